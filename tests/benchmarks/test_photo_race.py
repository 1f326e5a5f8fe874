import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import timm
import torch
from huggingface_hub import constants
from PIL import Image
from safetensors.torch import save_file

import trainer
from benchmarks import accuracy, photo_race
from benchmarks.contenders import photo_peers


@pytest.fixture
def photos(tmp_path):
    root = tmp_path / "my photos, all"
    for split, count in {"train": 5, "test": 2}.items():
        for channel, name in enumerate(["red", "green"]):
            (root / split / name).mkdir(parents=True)
            for number in range(count):
                colour = [20 * count + number] * 3
                colour[channel] = 255
                Image.new("RGB", (40, 30), tuple(colour)).save(root / split / name / f"{number}.png")
    return root


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An empty cache of weights, and no network."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return tmp_path / "hub"


@pytest.fixture
def resnet(hub):
    folder, commit = hub / f"models--timm--{photo_race.RESNET}", "0" * 40
    (folder / "snapshots" / commit).mkdir(parents=True)
    (folder / "refs").mkdir()
    (folder / "refs" / "main").write_text(commit, encoding="ascii")
    weights = folder / "snapshots" / commit / "model.safetensors"
    save_file(timm.create_model("resnet18").state_dict(), weights)
    return weights


def race(tmp_path, *arguments):
    return accuracy.main([*map(str, arguments), "--out", str(tmp_path / "out")])


def save(tmp_path, results):
    (tmp_path / "out").mkdir()
    content = json.dumps({"format_version": 1, "photos": results})
    (tmp_path / "out" / "accuracy.json").write_text(content, encoding="utf-8")


def result(score, seconds):
    return {"role": "peer", "machine": "a machine", "status": "ok", "accuracy": score, "seconds": seconds}


@pytest.mark.slow
def test_ours_and_a_peer_are_scored_and_our_cache_starts_empty(tmp_path, photos, resnet, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "warm"))
    save(tmp_path, {"earlier": {"timm": result(0.5, 10)}})
    assert race(tmp_path, photos, "--only", "timm,finetune", "--epochs", 1) == 0
    results = photo_race.load(tmp_path / "out")
    assert list(results) == ["earlier", photos.name]
    assert list(results[photos.name]) == ["timm, 1 epoch", "experiment=finetune, 1 epoch"]
    assert all(run["accuracy"] in {0, 0.25, 0.5, 0.75, 1} for run in results[photos.name].values())
    assert not (tmp_path / "warm" / "trainer").exists()


@pytest.mark.slow
def test_a_failure_is_reported_and_keeps_the_earlier_result(tmp_path, photos, resnet, capsys):
    save(tmp_path, {photos.name: {"timm, 5 epochs": result(0.5, 10)}})
    resnet.write_bytes(b"cut short")
    assert race(tmp_path, photos, "--only", "timm") == 1
    assert "exit status 1; see" in capsys.readouterr().err
    assert photo_race.load(tmp_path / "out") == {photos.name: {"timm, 5 epochs": result(0.5, 10)}}


def test_a_missing_peer_says_how_to_install_it(tmp_path, photos):
    absent = photo_race.Entry("no_such_peer", (), epochs=1)
    record = photo_race.run(absent, photos, tmp_path, "", tmp_path / "log")
    assert record["status"] == "missing"
    assert "no_such_peer is not installed. Run benchmarks/install_peers.sh" in record["error"]


def test_the_chart_is_redrawn_from_the_results(tmp_path, capsys):
    missing = {"role": "peer", "machine": "a machine", "status": "missing", "error": "fastai is not installed"}
    save(tmp_path, {"$1 or $2": {"timm": result(0.875, 200), "fastai": missing}})
    assert race(tmp_path, "--redraw") == 0
    assert "| fastai | missing: fastai is not installed |" in capsys.readouterr().out
    words = set(ElementTree.parse(tmp_path / "out" / "accuracy.svg").getroot().itertext())
    assert {"$1 or $2", "timm", "87.5% in 200 s"} <= words
    assert "fastai" not in words


@pytest.mark.parametrize(
    ("extra", "arguments", "message"),
    [
        ("val/red", [], "also holds val/"),
        ("test/blue", [], "must hold the same folders"),
        (".git", ["--only", "keras"], "There is no contender 'keras'"),
        (".git", ["--only", "timm"], "Cannot download timm/resnet18.a1_in1k"),
    ],
)
def test_bad_input_is_refused_before_the_race(tmp_path, photos, hub, capsys, extra, arguments, message):
    (photos / extra).mkdir(parents=True)
    assert race(tmp_path, photos, *arguments) == 2
    assert message in capsys.readouterr().err


def test_a_folder_of_neither_kind_is_refused(tmp_path, capsys):
    assert race(tmp_path, tmp_path) == 2
    assert "neither cifar-10-batches-py nor train/ and test/" in capsys.readouterr().err


def test_cifar_goes_to_the_tutorial(tmp_path, monkeypatch):
    (tmp_path / "cifar-10-batches-py").mkdir()
    monkeypatch.setattr(accuracy, "timed", lambda *arguments: sys.exit(arguments[0]))
    with pytest.raises(SystemExit, match=r"benchmarks\.tutorial"):
        race(tmp_path, tmp_path, "--seeds", 1)


def test_epochs_change_only_those_that_fine_tune():
    labels = [entry.label for entry in photo_race.select("photos-30, fastai", 2)]
    assert labels == ["experiment=photos train.time_limit=30", "fastai, 2 epochs"]


def test_the_peers_hold_out_the_share_that_our_fine_tuning_does(photos):
    entry = photo_race.ENTRIES["finetune"]
    config = trainer.compose(["experiment=finetune", "dataset=folder", "dataset.root=x"])
    assert (config.dataset.val_fraction, config.train.epochs) == (photo_peers.VALIDATION_SHARE, entry.epochs)
    data = photo_peers.splits(photos)
    assert (len(data.train), len(data.val), len(data.test)) == (9, 1, 4)
    assert {Path(path) for path, _ in data.train + data.val} == set(photos.glob("train/*/*"))


@pytest.mark.parametrize(("has_bf16", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_a_peer_gets_channels_last_and_the_fastest_precision(monkeypatch, has_bf16, dtype):
    monkeypatch.setattr(photo_peers, "cpu_has_bf16", lambda: has_bf16)
    model, seen = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3)), []
    model[0].register_forward_hook(lambda _, inputs, output: seen.append(output))
    photo_peers.speed_up(model)
    assert model(torch.rand(2, 3, 8, 8)).dtype == torch.float32
    assert seen[0].dtype == dtype
    assert seen[0].is_contiguous(memory_format=torch.channels_last)
