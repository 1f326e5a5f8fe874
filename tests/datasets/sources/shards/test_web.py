"""Shards over HTTP and on the Hugging Face Hub: what is asked for, and what is asked for again."""

import os

import fsspec
import pytest

from tests.datasets.file_server import serving
from tests.datasets.sources.shards.making import batches_of, forget_clients, load, loader_of, write_shard, write_sorted
from tests.datasets.sources.shards.web_server import REPOSITORY, WebServer
from trainer.datasets.sources.shards import storage
from trainer.errors import RunError, UserError

HUB = f"hf://{REPOSITORY}"
WHOLE = "dataset.val_fraction=0"


@pytest.fixture
def server(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(storage, "FIRST_PAUSE", 0.01)
    forget_clients()
    with serving(WebServer, write_sorted(tmp_path / "served", "parquet", shards=4)) as server:
        yield server
    forget_clients()


@pytest.fixture
def hub(server, monkeypatch):
    """The mock is named in fsspec's options, as HF_ENDPOINT is read only at the import."""
    hub = pytest.importorskip("huggingface_hub")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": server.url, "token": False})
    assert fsspec.filesystem("hf").endpoint == server.url
    assert hub.hf_hub_url("a/b", "c", endpoint=server.url).startswith(server.url)
    return server


def pattern(server):
    return f"'{server.url}/train-{{00..03}}.parquet'"


@pytest.mark.slow
def test_the_hub_is_listed_twice_and_sends_each_byte_once(hub):
    loader = loader_of(HUB, WHOLE, "loader.persistent_workers=false")
    hub.sent = 0
    assert batches_of(loader) == batches_of(loader_of(hub.folder, WHOLE))
    assert 0.5 < hub.sent / sum(map(len, hub.revisions["main"].values())) < 1.1
    assert sum("/tree/" in path for path in hub.requests) == 2
    assert sum(path.startswith("/api/") for path in hub.requests) <= 5


@pytest.mark.slow
def test_a_commit_during_a_run_changes_only_later_runs(hub):
    expected, loader = batches_of(loader_of(hub.folder)), loader_of(HUB)
    write_shard(hub.folder / "train-02.parquet", range(1000, 1064), [2] * 64)
    hub.commit()
    assert batches_of(loader) == expected
    assert batches_of(loader_of(HUB)) == batches_of(loader_of(hub.folder)) != expected


@pytest.mark.parametrize(("fault", "problem"), [("gated", "is gated.*HF_TOKEN"), (451, "HTTP 451")])
def test_a_refusal_of_the_hub_is_final(hub, fault, problem):
    hub.faults = [fault]
    with pytest.raises(UserError, match=rf"{HUB}/train-00\.parquet: .*{problem}"):
        load(HUB)


@pytest.mark.parametrize("status", [400, 405, 410, 451])
def test_a_final_status_is_not_asked_for_again(server, status):
    server.faults = [status] * 2  # for HEAD, and then for GET
    with pytest.raises(UserError, match=rf"train-00\.parquet: the server refuses it with HTTP {status}"):
        load(f"{server.url}/train-00.parquet")


@pytest.mark.parametrize("status", [408, 429, 500, 503])
@pytest.mark.slow
def test_a_passing_status_is_asked_for_again(server, status):
    server.faults = [status] * 12
    assert len(load(pattern(server), WHOLE).train) == 256


@pytest.mark.slow
def test_a_request_that_stalls_is_made_again(server):
    loader = loader_of(pattern(server), "dataset.timeout=2")
    server.faults = ["silent"]
    assert batches_of(loader) == batches_of(loader_of(server.folder))


@pytest.mark.slow
def test_a_folder_whose_listing_stalls_is_not_taken_for_empty(server):
    write_shard(server.folder / "val/0.parquet", [300, 301], [0, 1])
    server.commit()
    server.stalling_folders = {"val"}
    assert len(load(f"{server.url}/", "dataset.timeout=2").val) == 2


def test_a_server_that_stays_silent_is_given_up(server):
    server.faults = ["silent"] * 100
    with pytest.raises(RunError, match=r"raise dataset\.timeout"):
        load(pattern(server), "dataset.timeout=0.2")


def test_a_long_request_is_not_cut_off_and_the_users_options_stay(server, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "http", {"client_kwargs": {"headers": {"X-Token": "hush"}}})
    system = storage.Storage(server.url, 120).system
    session = fsspec.asyn.sync(system.loop, system.set_session)
    assert (session.timeout.total, session.timeout.sock_read, session.headers["X-Token"]) == (None, 30, "hush")


@pytest.mark.slow
def test_the_proxy_is_used_and_its_password_is_kept_nowhere(server, tmp_path, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", server.url.replace("//", "//me:hush@"))
    with serving(WebServer, server.folder) as origin:
        assert len(load(pattern(origin), WHOLE, "dataset.cache=true").train) == 256
    assert not origin.requests and any(path.startswith(origin.url) for path in server.requests)
    assert not any(b"hush" in path.read_bytes() for path in (tmp_path / "cache").rglob("*") if path.is_file())
