import subprocess
import sys
from pathlib import Path

import pytest

import trainer
from benchmarks import gpu_check
from benchmarks.__main__ import parser, select
from benchmarks.accuracy import Result, markdown
from benchmarks.gpu_check import Stage
from tests.running import ROOT, environment
from trainer import cli

EXTRAS = (
    *("timm", "onnx", "onnxruntime", "onnxscript", "safetensors", "imagecodecs", "pillow_heif", "s3fs", "gcsfs"),
    *("aiohttp", "joblib", "submitit", "optuna", "cmaes", "torchmetrics", "mlflow", "wandb", "matplotlib"),
    *("playwright", "sklearn", "nbclient", "ipykernel"),
)
GPU_TEST = "from pytest import mark, skip\n@mark.gpu\ndef test_it(): "


@pytest.mark.slow
def test_without_a_gpu_it_says_so_and_fails(tmp_path):
    command = [sys.executable, "-m", "benchmarks.gpu_check", "--out", tmp_path]
    hidden = environment(CUDA_VISIBLE_DEVICES="")
    done = subprocess.run(command, cwd=ROOT, env=hidden, capture_output=True, encoding="utf-8", check=False)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "finds no CUDA GPU" in done.stderr


@pytest.mark.slow
def test_every_stage_gets_its_turn_and_its_place_in_the_report(tmp_path):
    endless = Stage("endless", ["timeit", "import time; time.sleep(600)"], 0.005)
    planned = [endless, Stage("broken", ["no_such_module"], 0.5), Stage("fine", ["this"], 1, lambda: "**found**")]
    assert not gpu_check.check(planned, tmp_path, "A machine.", budget=100)
    report = (tmp_path / "report.md").read_text(encoding="utf-8")
    for part in (
        "| endless | out of time |",
        "| broken | failed |",
        "no_such_module",
        "| fine | passed |",
        "**found**",
    ):
        assert part in report
    assert gpu_check.check(planned[2:], tmp_path, "A machine.")


@pytest.mark.slow
def test_the_gpu_tests_are_collected_without_any_extra(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({EXTRAS}))")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    tests, race, _ = gpu_check.stages(tmp_path, None)
    planned = [Stage("tests", [*tests.arguments, "--collect-only"], 1), Stage("race", [*race.arguments, "--help"], 1)]
    assert gpu_check.check(planned, tmp_path, "A machine."), (tmp_path / "report.md").read_text(encoding="utf-8")
    log = (tmp_path / "tests.log").read_text(encoding="utf-8")
    files = {Path(each).name for each in tests.arguments if each.endswith(".py")}
    assert {file for file in files if f"{file}::" not in log} <= {"test_photos.py"}  # which trains a timm model


@pytest.mark.parametrize(
    ("files", "status", "said"),
    [
        (["def test_it(): pass"], "failed", "1 deselected"),
        ([GPU_TEST + "skip()"], "failed", "No GPU test ran."),
        (["import absent_extra"], "failed", "needs absent_extra"),
        (["import absent_extra", GPU_TEST + "pass"], "passed", "1 passed, 1 skipped"),
        (["import benchmarks.absent", GPU_TEST + "pass"], "failed", "1 passed, 1 error"),
    ],
)
@pytest.mark.slow
def test_the_tests_pass_only_if_one_ran_and_none_is_broken(tmp_path, files, status, said):
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers = gpu")
    for number, text in enumerate(files):
        (tmp_path / f"test_{number}.py").write_text(text)
    outcome = gpu_check.run_stage(Stage("tests", [*gpu_check.PYTEST, str(tmp_path)], 1), 120, tmp_path / "log")
    assert outcome.status == status
    assert said in outcome.text


@pytest.mark.slow
def test_the_planned_commands_are_valid(tmp_path):
    tests, race, recipe = gpu_check.stages(tmp_path, None)
    assert str(ROOT / "tests" / "strategies" / "test_gpu.py") in tests.arguments

    asked = parser().parse_intermixed_args(race.arguments[1:])
    for job in select(asked.jobs, asked.only, asked.device):
        assert job.device == "cuda"
        assert {contender.role for contender in job.contenders} == {"ours", "peer", "limit"}

    small = ["dataset.train_size=20", "dataset.test_size=10", "loader.batch_size=10", "model.widths=[4]"]
    assert cli.main([*recipe.arguments[1:], *small, "train.epochs=1", "train.compile=false", "strategy=cpu"]) == 0
    assert recipe.findings().count("| shapes |") == 3
    assert trainer.compose(gpu_check.stages(tmp_path, tmp_path)[2].arguments[2:4]).dataset.root == str(tmp_path)


def test_the_accuracy_race_sets_the_mean_against_the_tutorial():
    assert "mean | 85.00% | 50.0 | 25% |" in markdown(Result(0.5, 200), [Result(0.8, 40), Result(0.9, 60)])
