"""What the releases stored gives the answers that they gave. Never make stored/ anew.

Each folder in stored/ was written by the commit that it is named after, in fp32 on one thread. Its runs were stopped
after step 6 of 12, the sweep in the second of its three jobs, and the model files are exports of runs/folder. Paths
were made relative, in checkpoints too, and logs, locks and event files were left out. Nothing else was edited. The
Parquet files hold generated images, and are stored because their fingerprint depends on pyarrow's version.

answers.json is what a63ed3f returned from the functions below. For runs/folder of c1dd556, that commit itself gives the
same validation rows, confidences, evaluated loss and last weights. Its resume names another epoch as the best, because
it did not yet break a tie by the loss.
"""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch

import trainer
from tests.released.stored_data import write_data
from trainer import cli

STORED = Path(__file__).parent / "stored"
# With the data that each was trained on.
RUNS = {
    "a63ed3f/folder": "dataset=folder dataset.root=photos dataset.corrections=corrections.csv",
    "a63ed3f/table": "dataset=csv dataset.file=groups.csv",
    "a63ed3f/parquet": "dataset=parquet dataset.root=parquet",
    "a63ed3f/shards": "dataset=shards dataset.root=shards",
    "a63ed3f/arrays": "dataset=arrays dataset.file=arrays.npz",
    "a63ed3f/multilabel": "objective=multilabel dataset=csv dataset.file=tags.csv",
    "a63ed3f/regression": "objective=regression dataset=csv dataset.file=sizes.csv",
    "c1dd556/folder": "dataset=folder dataset.root=plain",
}
EXPORTS = [
    *("a63ed3f/model.onnx", "a63ed3f/model.safetensors", "a63ed3f/model.pt2"),
    *("c1dd556/model.onnx", "c1dd556/model.safetensors"),
]
SCORES = ("samples", "trained_on", "loss", "accuracy", "macro_f1", "mean_average_precision", "mae", "confusion")


@pytest.fixture
def path(name, tmp_path, monkeypatch):
    """A copy of the stored run, sweep or export, with its data in the current folder."""
    release, own = name.split("/")
    folder = shutil.copytree(STORED / release, tmp_path.resolve() / release)
    write_data(folder)
    monkeypatch.chdir(folder)
    return folder / "runs" / own


@pytest.fixture
def answers(name):
    return read_json(STORED / "answers.json")[name]


def read_json(file):
    return json.loads(file.read_text(encoding="utf-8"))


def read_csv(file):
    with file.open(encoding="utf-8-sig", newline="") as lines:
        return list(csv.DictReader(lines))


def roughly(value):
    """Equal to `value`, except for the rounding that differs between CPUs."""
    if isinstance(value, dict):
        return {key: roughly(each) for key, each in value.items()}
    if isinstance(value, list):
        return [roughly(each) for each in value]
    return pytest.approx(value, rel=1e-5, abs=1e-4) if isinstance(value, float) else value


def succeed(*arguments):
    assert cli.main(list(arguments)) == 0


def scores(report):
    return {key: report[key] for key in SCORES if key in report}


def labels_by_name(run, split):
    succeed("task=evaluate", f"run={run}", f"split={split}", "output=rows.csv", "overwrite=true")
    rows = read_csv(Path("rows.csv"))
    return {row["path"].replace(str(Path.cwd()), ".").replace("\\", "/"): row["label"] for row in rows}


def result(run):
    summary = read_json(run / "summary.json")
    weights = torch.load(run / "checkpoints" / "last.pt", weights_only=True)["model"]
    return {
        **{key: summary[key] for key in ("status", "steps", "classes")},
        **{split: scores(summary[split] or {}) for split in ("train", "val", "test")},
        "weights": {key: float(value.abs().sum()) for key, value in weights.items()},
        "val_rows": labels_by_name(run, "val"),
    }


def resumed(run):
    succeed("task=resume", f"run={run}")
    return result(run)


def resumed_sweep(sweep):
    succeed("task=resume", f"run={sweep}")
    rows = read_csv(sweep / "results.csv")
    return [{"rank": row["rank"], "folder": row["folder"], **result(sweep / row["folder"])} for row in rows]


def evaluated(run):
    model = trainer.load(run)
    return {
        "auto": scores(model.evaluate()),
        "train": scores(model.evaluate(split="train")),
        "val": scores(model.evaluate(split="val")),
        "val_rows": labels_by_name(run, "val"),
    }


def evaluated_on_other_data(file):
    command = ["task=evaluate", f"run={file}", "dataset=folder", "dataset.root=plain", "output=report.json"]
    assert cli.main(command) == 2  # some of these images taught it, and the file cannot say which
    succeed(*command, "dataset.overlap=keep")
    return scores(read_json(Path("report.json")))


def predicted(path):
    model = trainer.load(path)
    return {"classes": model.classes, "probabilities": model.predict("new").probabilities.tolist()}


def continued(run, data):
    """Two steps of a new run that starts from the weights of `run`."""
    model = "model=mlp model.hidden=[3] train.precision=fp32 train.threads=1 strategy=cpu"
    sizes = "transform=imagenet transform.train.crop.size=4 transform.eval.resize.size=5 transform.eval.crop.size=4"
    transform = "transform=normalize" if run.name in ("arrays", "multilabel", "regression") else sizes
    training = "dataset.val_fraction=0.25 loader.batch_size=8 train.max_steps=2 output_dir=next"
    succeed(*f"{data} {model} {transform} {training}".split(), f"train.init_from={run}")
    return result(Path("next").absolute())


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.slow
def test_a_run_resumes(path, answers):
    assert resumed(path) == roughly(answers["resumed"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a63ed3f/sweep"])
def test_a_sweep_resumes_and_leaves_its_finished_job_alone(path, answers):
    finished = path / "0_lr-0.03" / "checkpoints" / "last.pt"
    before = finished.read_bytes()
    assert resumed_sweep(path) == roughly(answers["resumed"])
    assert finished.read_bytes() == before


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.slow
def test_a_run_is_evaluated(path, answers):
    assert evaluated(path) == roughly(answers["evaluated"])


@pytest.mark.parametrize("name", ["c1dd556/folder", "a63ed3f/table"])
@pytest.mark.slow
def test_a_run_scores_other_data_without_the_images_that_taught_it(path, answers):
    other = shutil.copytree("plain", "other")
    shutil.copy("new/102.bmp", "other/ant")
    report, own = trainer.load(path).evaluate(other), answers["evaluated"]
    assert (report["left_out"], report["trained_on"]) == (own["train"]["samples"], 0)


@pytest.mark.parametrize("name", [*RUNS, *EXPORTS])
@pytest.mark.slow
def test_a_run_or_an_export_predicts(path, answers):
    assert predicted(path) == roughly(answers["predicted"])


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.slow
def test_an_export_is_evaluated(path, answers):
    assert evaluated_on_other_data(path) == roughly(answers["evaluated"])


@pytest.mark.parametrize("name", ["a63ed3f/folder"])
def test_a_checkpoint_predicts_without_its_folder(path, answers):
    alone = shutil.copy(path / "checkpoints" / "best.pt", "alone.pt")
    assert predicted(alone) == roughly(answers["predicted"])


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        *((name, "safetensors") for name in RUNS),
        *(
            pytest.param(name, suffix, marks=pytest.mark.slow)
            for name in ("a63ed3f/folder", "a63ed3f/regression", "c1dd556/folder")
            for suffix in ("onnx", "pt2")
        ),
    ],
)
@pytest.mark.slow
def test_a_run_exports(path, answers, suffix):
    succeed("task=export", f"run={path}", f"output=new.{suffix}")
    assert predicted(f"new.{suffix}") == roughly(answers["predicted"])


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.slow
def test_a_run_that_starts_from_a_stored_one_keeps_its_split(name, path, answers):
    found = continued(path, RUNS[name])
    assert found["val_rows"] == answers["evaluated"]["val_rows"]
    assert found == roughly(answers["continued"])
