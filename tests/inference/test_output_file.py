"""What overwrite=true may not replace, and what a full disk leaves."""

import os
import shutil
import signal
from pathlib import Path

import pytest

import trainer
from tests.models.own_parts import fit_sides, write_photos
from trainer import UserError, cli
from trainer.inference.output_file import writing

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs links and limits")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    photos = sorted(write_photos(home / "photos", count=4).glob("*/*"))
    (home / "labels.csv").write_text("path,label\n" + "".join(f"{each},{each.parent.name}\n" for each in photos))
    data = ("dataset=csv", f"dataset.file={home / 'labels.csv'}", "transform=photos", "transform.size=16")
    fit_sides(home / "run", *data, "train.max_steps=1")
    trainer.load(home / "run").export(home / "model.safetensors")
    (home / "site").mkdir()
    (home / "site" / "index.html").write_text("mine")
    (home / "sweep").mkdir()
    for name in ("sweep.json", "results.csv"):
        (home / "sweep" / name).write_text("{}")
    return home


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("task=predict run=run input=photos output=labels.csv", "dataset.file"),
        ("task=evaluate run=run output=photos/../labels.csv", "dataset.file"),
        ("task=evaluate run=run dataset=folder dataset.root=photos output=labels.csv", "dataset.file"),
        ("task=predict run=run input=photos output=run/metrics.csv", "record of a run"),
        ("task=evaluate run=run output=run/summary.json", "record of a run"),
        ("task=evaluate run=run output=sweep/results.csv", "record of a run"),
        ("task=export run=model.safetensors output=model.safetensors", "not replaced"),
        ("task=audit run=run output=site", "not from an audit"),
    ],
)
@pytest.mark.slow
def test_overwrite_spares_inputs_records_and_files_that_were_not_named(home, monkeypatch, capsys, command, message):
    monkeypatch.chdir(home)
    before = contents(home)
    assert cli.main([*command.split(), "overwrite=true"]) == 2
    assert message in capsys.readouterr().err
    assert contents(home) == before


def test_the_python_methods_spare_them_too(home):
    with pytest.raises(UserError, match=r"dataset\.file"):
        trainer.load(home / "run").evaluate(output=home / "labels.csv", overwrite=True)
    with pytest.raises(UserError, match="the file being exported"):
        trainer.load(home / "model.safetensors").export(home / "model.safetensors", overwrite=True)


@posix_only
def test_a_link_is_neither_replaced_nor_followed(home, tmp_path):
    shutil.copy(home / "labels.csv", tmp_path / "mine.csv")
    for target in ("mine.csv", "absent.csv"):
        (link := tmp_path / f"to-{target}").symlink_to(target)
        with pytest.raises(UserError, match=f"a link to {target}"):
            trainer.load(home / "run").evaluate(output=link, overwrite=True)
        assert link.readlink() == Path(target)
    assert (tmp_path / "mine.csv").read_bytes() == (home / "labels.csv").read_bytes()


def test_a_second_file_is_replaced_only_together_with_the_first(tmp_path):
    def write(text):
        with writing(tmp_path / "model.onnx", overwrite=True) as draft:
            for each in (draft, draft.with_name("model.onnx.data")):
                each.write_text(text)

    (second := tmp_path / "model.onnx.data").write_text("mine")
    with pytest.raises(UserError, match="is taken"):
        write("first")
    assert contents(tmp_path) == {second: b"mine"}
    second.unlink()
    write("first")
    write("again")
    assert list(contents(tmp_path).values()) == [b"again"] * 2


@posix_only
@pytest.mark.slow
@pytest.mark.parametrize("name", ["model.pt2", "model.onnx", "model.safetensors"])
def test_an_export_that_does_not_fit_says_so_and_leaves_nothing(home, tmp_path, capsys, name):
    import resource

    model, limits = trainer.load(home / "run"), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN  # as Python sets it, so a write fails instead
    with pytest.raises(UserError, match="cannot be written: File too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            model.export(tmp_path / name)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())
