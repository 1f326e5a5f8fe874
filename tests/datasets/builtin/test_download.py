import hashlib
import os
import pickle
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.datasets.file_server import serving
from tests.datasets.published_files import (
    archive_bytes,
    assert_holds,
    cifar10_files,
    contents,
    dataset_config,
    gzipped,
    idx_files,
    load,
    md5,
    parquet_files,
    samples,
    write_files,
)
from tests.strategies.processes import posix_only
from trainer.config import compose, validate
from trainer.datasets import load_data
from trainer.datasets.builtin import cifar
from trainer.datasets.builtin.download import RemoteFile, Source
from trainer.datasets.builtin.mnist import FASHION_MNIST
from trainer.errors import UserError

COLOUR, GREY = samples((32, 32, 3)), samples((28, 28, 1))
NAME = "cifar-10-python.tar.gz"
BATCHES = cifar10_files(COLOUR)
ARCHIVE = archive_bytes(BATCHES)
HALF = len(ARCHIVE) // 2
PARQUET = parquet_files(COLOUR, cifar.CIFAR10.classes)
IDX = gzipped(idx_files(GREY))


@pytest.fixture
def server(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with serving() as server:
        server.files = {NAME: ARCHIVE, **PARQUET, **IDX}
        yield server


def source(url, files):
    return {"url": url, "files": [{"name": name, "checksum": f"md5:{md5(body)}"} for name, body in files.items()]}


def download(root, url, **changes):
    return load("cifar10", root, sources={"only": source(url, {NAME: ARCHIVE})}, **changes)


def test_a_download_is_unpacked_and_not_repeated(tmp_path, server):
    for _ in range(2):
        assert_holds(download(tmp_path / "new", server.url), COLOUR)
    assert server.requests == [(f"/{NAME}", 0)]
    assert {path.name: body for path, body in contents(tmp_path).items()} == {NAME: ARCHIVE, **BATCHES}


def test_torchvision_reads_what_was_downloaded(tmp_path, server, monkeypatch):
    from torchvision import datasets

    download(tmp_path, server.url)
    load("fashion_mnist", tmp_path, sources={"only": source(server.url, IDX)})
    monkeypatch.setattr(datasets.cifar, "check_integrity", lambda path, _md5: Path(path).is_file())
    assert (datasets.CIFAR10(tmp_path).data == COLOUR["train"][0]).all()
    assert (datasets.FashionMNIST(tmp_path).data.numpy()[..., None] == GREY["train"][0]).all()


def test_the_shipped_sources_are_torchvisions(tmp_path):
    from torchvision import datasets

    def shipped(name):
        sources = dataset_config(name, tmp_path).arguments["sources"].values()
        return [(f"{s['url']}/{file['name']}", file["checksum"].split(":")[1]) for s in sources for file in s["files"]]

    for name, theirs in (("mnist", datasets.MNIST), ("fashion_mnist", datasets.FashionMNIST)):
        assert shipped(name) == [(url + file, digest) for url in theirs.mirrors for file, digest in theirs.resources]
    for name, ours, theirs in (
        ("cifar10", cifar.CIFAR10, datasets.CIFAR10),
        ("cifar100", cifar.CIFAR100, datasets.CIFAR100),
    ):
        *parquet, archive = shipped(name)
        assert archive == (theirs.url, theirs.tgz_md5)
        assert ours.digests == {theirs.meta["md5"], *dict(parquet + theirs.train_list + theirs.test_list).values()}
    assert FASHION_MNIST.classes == datasets.FashionMNIST.classes


def test_sources_are_replaced_from_the_command_line(tmp_path, server):
    overrides = [
        "dataset=cifar10",
        f"dataset.root={tmp_path}",
        "dataset.sources.huggingface=null",
        f"dataset.sources.torchvision.url={server.url}/mirror/",
        f"dataset.sources.torchvision.files.0.checksum=md5:{md5(ARCHIVE)}",
    ]
    config = validate(compose(overrides)).dataset
    assert [s["url"] for s in config.arguments["sources"].values() if s] == [f"{server.url}/mirror/"]
    assert_holds(load_data(config), COLOUR)
    assert server.requests == [(f"/mirror/{NAME}", 0)]


def test_sources_are_tried_in_order_until_one_delivers(tmp_path, server, monkeypatch):
    digests = {hashlib.sha256(body).hexdigest() for body in PARQUET.values()}
    monkeypatch.setattr(cifar, "CIFAR10", replace(cifar.CIFAR10, digests=digests))
    sources = {
        "z": source(f"{server.url}/gone", {NAME: ARCHIVE}),
        "y": source(server.url, PARQUET),
        "x": source(server.url, {NAME: ARCHIVE}),
    }
    data = load("cifar10", tmp_path, sources=sources)
    assert_holds(data, COLOUR)
    assert data.warnings == []
    assert [path for path, _ in server.requests] == [f"/gone/{NAME}", *(f"/{name}" for name in PARQUET)]


@pytest.mark.parametrize(
    ("left_over", "faults", "starts"),
    [
        (None, ["cut"], [0, HALF]),
        (None, ["cut", "no ranges"], [0, HALF]),
        (None, [503], [0, 0]),
        (None, ["labelled gzip"], [0]),
        (ARCHIVE[:100], [], [100]),
        (ARCHIVE, [], []),
        (b"x" * 100, [], [100, 0]),
        (ARCHIVE + b"x", [], [len(ARCHIVE) + 1, 0]),
    ],
    ids=["cut", "no ranges", "busy", "labelled gzip", "earlier part", "earlier whole", "wrong part", "too long"],
)
@pytest.mark.slow
def test_a_troubled_download_ends_whole(tmp_path, server, left_over, faults, starts):
    server.faults = list(faults)
    if left_over:
        write_files(tmp_path, {RemoteFile(NAME, f"md5:{md5(ARCHIVE)}").partial_name: left_over})
    download(tmp_path, server.url)
    assert (tmp_path / NAME).read_bytes() == ARCHIVE
    assert [start for _, start in server.requests] == starts
    assert not list(tmp_path.rglob("*.partial"))


def test_when_all_fail_one_message_says_why_and_what_to_put_where(tmp_path, server):
    server.faults = ["garbled", 404]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        urls = [server.url, server.url.replace("//", "//me:secret@"), f"http://127.0.0.1:{closed.getsockname()[1]}"]
        with pytest.raises(UserError) as caught:
            load("mnist", tmp_path, sources={url: source(url, IDX) for url in urls})
    message = str(caught.value)
    for part in ("checksum", "HTTP 404", "could not connect", str(tmp_path / "MNIST" / "raw"), *IDX):
        assert part in message
    assert "secret" not in message
    assert contents(tmp_path) == {}


def test_a_silent_server_times_out(tmp_path, server):
    server.faults = ["silent"]
    with pytest.raises(UserError, match=r"no answer for 0\.1 s"):
        download(tmp_path, server.url, timeout=0.1)


def test_the_proxy_is_used(tmp_path, server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", server.url)
    with serving() as origin:
        download(tmp_path, origin.url)
    assert (server.requests, origin.requests) == ([(f"{origin.url}/{NAME}", 0)], [])


def test_hf_endpoint_replaces_only_hugging_face(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1/hub/")
    sources = dataset_config("cifar10", tmp_path).arguments["sources"].values()
    first, second = (Source(**fields).address(RemoteFile("file", "")) for fields in sources)
    assert first.startswith("http://127.0.0.1/hub/datasets/uoft-cs/cifar10/resolve/")
    assert second.startswith("https://www.cs.toronto.edu/")


def test_download_false_asks_no_server_and_makes_no_folder(tmp_path, server):
    with pytest.raises(UserError, match=r"dataset\.download is false.\n.*absent does not exist"):
        download(tmp_path / "absent", server.url, download=False)
    assert server.requests == list(tmp_path.iterdir()) == []


def test_a_root_that_is_a_file(tmp_path, server):
    with pytest.raises(UserError, match=r"notes\.txt is a file"):
        download(write_files(tmp_path, {"notes.txt": b"mine"}) / "notes.txt", server.url)


@pytest.mark.parametrize("others", [IDX, {}], ids=["whole set", "alone"])
def test_a_users_damaged_file_is_neither_replaced_nor_deleted(tmp_path, server, others):
    before = contents(write_files(tmp_path / "MNIST/raw", others | {"train-images-idx3-ubyte.gz": b"\x1f\x8bcut"}))
    with pytest.raises(UserError, match=r"train-images-idx3-ubyte\.gz"):
        load("mnist", tmp_path, sources={"only": source(server.url, IDX)})
    assert (contents(tmp_path), server.requests) == (before, [])


def test_a_browsers_unfinished_download_is_left_alone(tmp_path, server):
    write_files(tmp_path, {f"{NAME}.partial": b"mine"})
    assert_holds(download(tmp_path, server.url), COLOUR)
    assert (tmp_path / f"{NAME}.partial").read_bytes() == b"mine"


@posix_only
def test_a_link_to_a_disk_that_is_away_is_not_replaced(tmp_path, server):
    links = [tmp_path / NAME, write_files(tmp_path / "cifar-10-batches-py", {}) / "test_batch"]
    for link in links:
        link.symlink_to(tmp_path / "away")
    with pytest.raises(UserError, match="is in the way"):
        download(tmp_path, server.url)
    links[0].unlink()
    assert_holds(download(tmp_path, server.url), COLOUR)
    assert links[1].is_symlink()


@pytest.mark.parametrize("form", ["http://{}/gone/?token=hush", "http://me:hush@{}/gone", "http://me:hush/hush@{}"])
def test_the_secrets_in_an_address_are_not_shown(tmp_path, server, capsys, form):
    with pytest.raises(UserError, match="every download failed") as caught:
        download(tmp_path, form.format(server.url.removeprefix("http://")))
    assert "hush" not in f"{caught.value}{capsys.readouterr()}"


def test_only_missing_files_are_fetched(tmp_path, server):
    *present, missing = IDX
    write_files(tmp_path / "MNIST/raw", {name: IDX[name] for name in present})
    assert_holds(load("mnist", tmp_path, sources={"only": source(server.url, IDX)}), GREY)
    assert server.requests == [(f"/{missing}", 0)]


def test_an_archive_cannot_choose_where_it_is_unpacked(tmp_path, server):
    server.files[NAME] = archive_bytes(BATCHES, folder="../..")
    root = tmp_path / "a" / "b"
    load("cifar10", root, sources={"only": source(server.url, {NAME: server.files[NAME]})})
    assert {path.parent for path in contents(tmp_path)} == {root, root / "cifar-10-batches-py"}


def test_a_read_only_root_downloads_to_the_cache(tmp_path, server, monkeypatch):
    root = write_files(tmp_path / "root", {})
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    access = os.access  # permission bits do not bind the superuser, who often runs the tests
    monkeypatch.setattr(os, "access", lambda path, mode: (path, mode) != (root, os.W_OK) and access(path, mode))
    assert_holds(download(root, server.url), COLOUR)
    assert Path(load("cifar10", root).source).is_relative_to(tmp_path / "cache")
    assert list(root.iterdir()) == []


@pytest.mark.slow
def test_several_processes_share_one_download(tmp_path, server):
    server.faults = ["held"]
    config = pickle.dumps(dataset_config("cifar10", tmp_path, sources={"only": source(server.url, {NAME: ARCHIVE})}))
    script = f"import pickle, trainer.datasets as d; print(len(d.load_data(pickle.loads({config!r})).train))"
    processes = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) for _ in range(3)]
    first_lines = [process.stdout.readline() for process in processes]
    server.release.set()
    assert [process.communicate()[0].split()[-1] for process in processes] == ["20"] * 3
    assert sum(line.startswith("Waiting") for line in first_lines) == 2
    assert len(server.requests) == 1
