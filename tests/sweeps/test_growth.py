import json
import shutil
from pathlib import Path

import pytest

from tests.compare.tools import compared, read_csv
from tests.released.stored_data import write_data
from tests.running import fit, identical, weights
from tests.sweeps.tools import column, job_folders, resume, sweep
from trainer.cli import main
from trainer.config import changed_keys, load_stored, validate

pytestmark = pytest.mark.slow
QUICK = ("train.epochs=1", "train.threads=1")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "sweep"


def changed(first, second):
    return set(changed_keys(*(validate(load_stored(run)) for run in (first, second))))


def test_a_sweep_gains_the_jobs_that_it_lacks_and_says_each_caution_once(folder, capsys):
    assert sweep(folder, *QUICK, "optimizer.lr=0.01,0.03") == 0
    assert capsys.readouterr().out.count("Validation has only") == 1
    assert resume(folder, "seed=1") == 2
    assert "add -m" in capsys.readouterr().err
    for _ in range(2):
        assert resume(folder, "-m", "seed=0,1") == 0
        assert column(folder, "seed") == ["0", "0", "1", "1"]
    assert resume(folder, "-m", "model=mlp", "optimizer.lr=3e-2", "seed=1", "tags=[late]") == 0
    assert column(folder, "model") == [*["lenet"] * 4, "mlp"]
    fit("alone", *QUICK, "model=mlp", "optimizer.lr=0.03", "seed=1")
    assert identical(weights("alone"), weights(job_folders(folder)[-1]))
    assert main(["task=compare", f"run={folder}", "tags=[late]", "output=t.csv"]) == 0
    assert sorted(row["n"] for row in read_csv("t.csv")) == ["1", "2", "2"]

    before = (folder / "sweep.json").read_bytes()
    assert resume(folder, "-m", "optimizer.lr=0.1,-1") == 2
    assert (folder / "sweep.json").read_bytes() == before


def test_an_added_job_follows_the_stored_ones_and_not_a_file_that_was_edited_since(folder):
    (file := Path("conf/experiment/mine.yaml")).parent.mkdir(parents=True)
    text = "# @package _global_\nvars: {rate: 0.01}\noptimizer: {lr: '${vars.rate}', momentum: 0.5}\n"
    file.write_text(text)
    assert sweep(folder, *QUICK, "experiment=mine") == 0
    file.write_text(text.replace("0.5", "0.8"))
    assert resume(folder, "-m", "vars.rate=0.01,0.02") == 0
    assert changed(*job_folders(folder)) == {"vars.rate", "optimizer.lr"}


def test_a_models_keys_reach_no_other_model_as_a_sweep_grows(folder):
    assert sweep(folder, *QUICK, "model=mlp", "model.hidden=[4]") == 0
    assert resume(folder, "-m", "model=lenet") == 0
    assert resume(folder, "-m", "model.dropout=0.0,0.5") == 0
    assert list(zip(column(folder, "model"), column(folder, "model.dropout"), strict=True)) == [
        ("mlp", "0.0"),
        ("lenet", "null"),
        ("mlp", "0.5"),
    ]


def test_a_released_sweep_grows_with_its_old_defaults(folder):
    write_data(folder.parent)
    shutil.copytree(Path(__file__).parents[1] / "released/stored/a63ed3f/runs/sweep", folder)
    assert resume(folder, "-m", "seed=1,2") == 0
    runs = job_folders(folder)
    assert [
        changed(old, new) - {"working_dir", "dataset.root"} for old, new in zip(runs[:3], runs[3:], strict=True)
    ] == [{"seed"}] * 3
    assert column(folder, "jobs_finished") == ["2"] * 6
    assert compared("sweep/*lr-0.01*", "sweep/*lr-0.003*")["seeds"] == 2


def test_a_strangers_arguments_bring_no_code_into_an_added_job(folder, capsys):
    assert sweep(folder, *QUICK) == 0
    stored = json.loads((folder / "sweep.json").read_text())
    stored["arguments"].append("+optimizer.extra._target_=os.getcwd")
    (folder / "sweep.json").write_text(json.dumps(stored))
    assert resume(folder, "-m", "optimizer=adamw") == 2
    assert "os.getcwd" in capsys.readouterr().err
