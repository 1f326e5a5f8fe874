import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import trainer
from tests.audit.spoilt import ODD_NAME, audit, photo, recipe, rows_of, suspects, write_spoilt
from tests.running import ROOT, write_data
from tests.training.frozen import COLOURS, write_weights
from trainer import cli
from trainer.audit.advice import retraining
from trainer.audit.examine import Subject, examine
from trainer.config import validate

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_spoilt(tmp_path_factory.mktemp("my photos"))


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_weights(tmp_path_factory.mktemp("weights") / "model.safetensors")


@pytest.fixture(scope="module")
def alone(root, weights, tmp_path_factory):
    return audit(tmp_path_factory.mktemp("audit"), *recipe(root, weights))


@pytest.fixture(scope="module")
def run(root, weights, tmp_path_factory):
    return trainer.fit(trainer.compose([*recipe(root, weights), f"output_dir={tmp_path_factory.mktemp('run')}"]))


def names(rows, column="path"):
    return [Path(row[column]).name for row in rows]


def test_each_planted_fault_is_found(alone):
    assert list(rows_of(alone / "suspects.csv")[0]) == ["path", "issue", "label", "suggested", "score"]
    top = {Path(row["path"]).name: (row["label"], row["suggested"]) for row in suspects(alone, "label")[:2]}
    assert top == {ODD_NAME: ("blue", "red"), "wrong.png": ("red", "green")}
    leaks = suspects(alone, "leak")
    assert (names(leaks), names(leaks, "suggested")) == (["3.png", "leak.jpg"], ["leak.jpg", "3.png"])
    duplicates = suspects(alone, "duplicate")
    assert (names(duplicates), names(duplicates, "suggested")) == (["smaller.jpg"], ["4.png"])
    assert names(suspects(alone, "outlier"))[0] == "stray.png"
    for issue in ("label", "outlier"):
        scores = [float(row["score"]) for row in suspects(alone, issue)]
        assert scores == sorted(scores, reverse=True) and 0.5 < scores[0] <= 1


def test_test_labels_are_questioned_only_on_request(alone, root, weights, tmp_path):
    assert "mistake.png" not in names(suspects(alone, "label"))
    assert "mistake.png" in names(suspects(audit(tmp_path, *recipe(root, weights), "audit.test_labels=true"), "label"))
    changed = {row["path"].partition("/")[0] for row in rows_of(tmp_path / "suggested.csv")}
    assert changed == {"train"}


def test_the_suggested_corrections_leave_nothing_sure_to_find(alone, root, weights, tmp_path):
    before = {file: file.read_bytes() for file in root.rglob("*.*")}
    again = audit(tmp_path, *recipe(root, weights), f"dataset.corrections={alone / 'suggested.csv'}")
    assert not suspects(again, "leak") and not suspects(again, "duplicate")
    assert not {ODD_NAME, "wrong.png"} & set(names(suspects(again, "label")))
    earlier = rows_of(alone / "suggested.csv")
    assert len(earlier) >= 4 and rows_of(again / "suggested.csv")[: len(earlier)] == earlier
    assert before == {file: file.read_bytes() for file in root.rglob("*.*")}


def test_a_rejected_suspect_is_not_raised_again_for_that_issue(root, weights, tmp_path):
    (file := tmp_path / "kept.csv").write_text("path,action,issue\nwrong.png,keep,label\nsmaller.jpg,keep,outlier\n")
    again = audit(tmp_path / "audit", *recipe(root, weights), f"dataset.corrections={file}")
    assert "wrong.png" not in names(suspects(again, "label")) and "smaller.jpg" in names(suspects(again, "duplicate"))


def test_of_a_leak_into_validation_the_larger_copy_stays_and_a_rejected_pair_is_not_raised(weights, tmp_path):
    root = write_spoilt(tmp_path / "photos")
    (root / "val" / "green").mkdir(parents=True)
    (root / "train/green/smaller.jpg").rename(root / "val/green/smaller.jpg")

    def leaks(*overrides):
        config = validate(trainer.compose(["task=audit", *recipe(root, weights), *overrides]))
        found = examine(Subject.of(config))
        return {found.catalogue.name(image) for each in found.suspects["leak"] for image in each.images}

    assert leaks() == {"train/red/3.png", "val/green/smaller.jpg"}
    (file := tmp_path / "kept.csv").write_text(
        "path,action,issue\ngreen/4.png,keep,duplicate\nred/3.png,keep,duplicate"
    )
    assert leaks(f"dataset.corrections={file}") == {"train/red/3.png"}


def test_the_command_that_a_run_ends_with_audits_it_from_the_cache(run, capsys):
    assert cli.main(shlex.split(run["next_steps"][-1]["command"])[3:]) == 0
    assert ": 0 computed" in capsys.readouterr().out
    page = Path(run["run_dir"], "audit", "index.html").read_text(encoding="utf-8")
    assert f"Accuracy <b>{run['val']['accuracy']:.2%}</b>" in page


def test_the_test_splits_mistakes_are_shown_only_on_request(run, root, weights, tmp_path):
    trainer.fit(trainer.compose([*recipe(root, weights), "dataset.val_fraction=0", f"output_dir={tmp_path / 'run'}"]))
    page = (audit(tmp_path / "unasked", f"run={tmp_path / 'run'}") / "index.html").read_text(encoding="utf-8")
    assert "add split=test" in page and "Runner-up" not in page and "Train a model" not in page

    page = (audit(tmp_path / "asked", f"run={run['run_dir']}", "split=test") / "index.html").read_text(encoding="utf-8")
    assert f"Accuracy <b>{run['test']['accuracy']:.2%}</b>" in page
    mistakes = page.partition('id="mistakes"')[2].partition("</section>")[0]
    assert "mistake.png" in mistakes and "Runner-up" in mistakes and 'class="heat"' in mistakes
    assert "<img src=x" not in page and not re.search(r"https?://", page)


@pytest.mark.parametrize("has_run", [False, True])
def test_the_command_on_the_page_trains_with_the_corrections(run, alone, weights, tmp_path, monkeypatch, has_run):
    output = audit(tmp_path / "audit", f"run={run['run_dir']}") if has_run else alone
    given = re.search('id="given">(.*?)</script>', (output / "index.html").read_text(encoding="utf-8"))[1]
    monkeypatch.chdir(tmp_path)
    Path("corrections.csv").write_text("path,action\nstray.png,remove\n")
    words = [*shlex.split(json.loads(given)["command"])[3:], "dataset.corrections=corrections.csv"]
    assert cli.main([*words, "model.name=test_vit", f"model.weights_file={weights}", "output_dir=again"]) == 0
    again = json.loads(Path("again/summary.json").read_bytes())
    assert sum(again[name]["samples"] - run[name]["samples"] for name in ("train", "val", "test")) == -1


def test_scores_on_images_that_the_model_knows_come_with_a_warning(run, tmp_path, capsys):
    page = (audit(tmp_path, f"run={run['run_dir']}", "split=train") / "index.html").read_text(encoding="utf-8")
    warning = "The model was trained on {0} of the {0} train images".format(run["train"]["samples"])
    assert warning in page and warning in " ".join(capsys.readouterr().out.split())


def test_the_commands_keep_what_the_audit_was_told_about_the_data(run, root, tmp_path):
    moved = shutil.copytree(root, tmp_path / "moved")
    (file := tmp_path / "kept.csv").write_text("path,action\nstray.png,keep\n")
    told = f"dataset.root={moved}", f"dataset.corrections={file}"
    subject = Subject.of(validate(trainer.compose(["task=audit", f"run={run['run_dir']}", *told])))
    examined = examine(subject)
    assert {f"run={run['run_dir']}", *told} <= set(shlex.split(retraining(examined, "dataset.group_duplicates=true")))
    words = shlex.split(retraining(examined, "dataset.corrections=new.csv"))
    assert [each for each in words if each.startswith("dataset.")] == [told[0], "dataset.corrections=new.csv"]


def test_a_model_trained_from_scratch_is_audited_with_either_features(root, weights, tmp_path):
    data = ["dataset=folder", f"dataset.root={root}", "transform.size=32", "model=convnet_small", "train.epochs=1"]
    summary = trainer.fit(trainer.compose([*data, "dataset.overlap=keep", f"output_dir={tmp_path / 'run'}"]))
    words = shlex.split(summary["next_steps"][0]["command"])
    assert words[3:7] == ["experiment=photos", "dataset=folder", "dataset.overlap=keep", f"dataset.root={root}"]
    pretrained = "audit.backbone=test_vit", f"audit.weights_file={weights}", "audit.size=64"
    output = audit(tmp_path / "pretrained", f"run={tmp_path / 'run'}", *pretrained)
    assert set(names(suspects(output, "label"))[:2]) == {ODD_NAME, "wrong.png"}
    output = audit(tmp_path / "own", f"run={tmp_path / 'run'}", "audit.backbone=run")
    assert "leak.jpg" in names(suspects(output, "leak"))
    assert "Start from a pretrained model" in (output / "index.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("size", ["auto", "48"])
def test_a_run_is_audited_on_other_data_that_lacks_a_class(run, root, tmp_path, size):
    for name in ("green", "red"):
        shutil.copytree(root / "test" / name, tmp_path / "other" / "test" / name)
    other = "dataset=folder", f"dataset.root={tmp_path / 'other'}", f"audit.size={size}"
    page = (audit(tmp_path / "audit", f"run={run['run_dir']}", *other) / "index.html").read_text(encoding="utf-8")
    assert "green taken for blue: 1" in page and "red taken for red: 9" in page


def test_a_run_of_the_first_release_is_audited(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_data("images.npz")
    output = audit(tmp_path, f"run={ROOT / 'tests' / 'runs' / 'format_1'}", "audit.backbone=run")
    assert re.search(r"taken for", (output / "index.html").read_text(encoding="utf-8"))
    assert all(re.fullmatch(r"(train|test) image \d+", row["path"]) for row in rows_of(output / "suspects.csv"))


@pytest.mark.parametrize("objective", ["multilabel", "regression"])
def test_other_objectives_get_their_wrong_labels_and_largest_errors(weights, tmp_path, objective):
    lines = ["file,target"]
    for number in range(120):
        name, is_light = list(COLOURS)[number % 3], number % 2
        photo(number, np.add(COLOURS[name], 60 * is_light - 30)).save(tmp_path / f"{number}.png")
        target = name + ";light" * is_light if objective == "multilabel" else 10 + 5 * is_light + number % 7 / 10
        spoilt = {"multilabel": "blue;light", "regression": 150}[objective]
        lines.append(f"{number}.png,{spoilt if number in (3, 117) else target}")
    (tmp_path / "table.csv").write_text("\n".join(lines))
    model = recipe(tmp_path, weights)[:5]
    data = [
        f"objective={objective}",
        "dataset=csv",
        f"dataset.file={tmp_path / 'table.csv'}",
        "dataset.label_column=target",
        "dataset.check_labels=false",  # or the run would stop at the wrong targets
    ]
    trainer.fit(trainer.compose([*model, *data, f"output_dir={tmp_path / 'run'}"]))
    output = audit(tmp_path / "audit", f"run={tmp_path / 'run'}", "split=train")
    top = suspects(output, "label")[:2]
    assert set(names(top)) == {"3.png", "117.png"}
    for row in top:
        assert row["suggested"] == "light;red" if objective == "multilabel" else 12 < float(row["suggested"]) < 19
    assert "Largest errors" in (output / "index.html").read_text(encoding="utf-8")
    loaders = trainer.build_loaders(trainer.compose([*model, *data, f"dataset.corrections={output / 'suggested.csv'}"]))
    labels = np.concatenate([each for loader in (loaders.train, loaders.val) for _, each in loader])
    assert labels[:, 0].sum() == 40 if objective == "multilabel" else labels.max() < 20


def test_a_handful_of_sound_images_gives_a_table_with_its_heading(weights, tmp_path):
    for number in range(4):
        (tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        photo(number).save(tmp_path / "photos" / "ab"[number % 2] / f"{number}.png")
    output = audit(tmp_path / "audit", *recipe(tmp_path / "photos", weights))
    assert (output / "suspects.csv").read_text(encoding="utf-8-sig").strip() == "path,issue,label,suggested,score"
    assert (output / "index.html").read_text(encoding="utf-8").count("<li>") == 3


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("output={alone}", "overwrite=true"),
        ("output={root}/audit", "inside the data"),
        ("output={tmp}/report.html", "name a folder"),
        ("audit.backbone=run", "Add run="),
        ("audit.weights_file={tmp}/none", "audit.weights_file"),
        ("input={root}", "dataset.root=PATH"),
    ],
)
def test_a_mistake_gets_one_message(alone, root, weights, tmp_path, capsys, override, message):
    override = override.format(alone=alone, root=root, tmp=tmp_path)
    assert cli.main(["task=audit", *recipe(root, weights), f"output={tmp_path / 'audit'}", override]) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())
