"""What a run calls its result is what it says it is."""

import json

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import trainer
from tests.models.own_parts import SIDES, checkpoint, fit_sides, lit
from tests.objectives.evaluations import made_up
from tests.running import fit, identical, weights
from trainer.cli import main
from trainer.errors import UserError
from trainer.objectives.base import share_interval
from trainer.objectives.classification import Classification


def test_the_lower_loss_wins_a_tie_without_renewing_the_patience(tmp_path):
    summary = fit_sides(tmp_path, "train.epochs=8", "optimizer.lr=0.05", "train.patience=3")
    scores, losses = checkpoint(tmp_path)["scores"], checkpoint(tmp_path)["progress"]["losses"]
    tied = [epoch for epoch, score in scores.items() if score == max(scores.values())]
    best = min(tied, key=losses.__getitem__)
    assert best > tied[0] and len(scores) == tied[0] + 4
    assert summary["weights"]["step"] == 5 * (best + 1) and summary["val"]["loss"] == losses[best]


def test_accuracy_has_wilsons_interval(tmp_path, capsys):
    assert share_interval(0.8, 20) == pytest.approx([0.5840, 0.9193], abs=1e-4)
    assert share_interval(0, 10) == pytest.approx([0, 0.2775], abs=1e-4)
    test = fit_sides(tmp_path)["test"]
    assert test["accuracy_interval"] == share_interval(test["accuracy"], 20)
    assert "{:.1%} to {:.1%}".format(*test["accuracy_interval"]) in capsys.readouterr().out


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["train.epochs=8", "optimizer.lr=0.1"], ["Validation has only 8 images"]),
        (["dataset.train_size=1000", "optimizer.lr=0.1", "train.epochs=3"], []),
        (["dataset.train_size=1000", "optimizer.lr=0.0005"], ["A higher train.epochs"]),
        (["dataset.train_size=1000", "optimizer.lr=0", "train.epochs=1", "model=lenet"], ["commonest class"]),
    ],
)
@pytest.mark.slow
def test_a_run_says_when_its_result_is_doubtful(tmp_path, capsys, overrides, expected):
    cautions, said = fit_sides(tmp_path, *overrides)["cautions"], capsys.readouterr().out
    assert len(cautions) == len(expected)
    assert all(part in caution and caution in said for part, caution in zip(expected, cautions, strict=True))


@pytest.mark.slow
def test_a_test_loss_that_is_not_a_number_is_reported(tmp_path, capsys):
    images, labels = np.stack([lit(SIDES[n % 3], 16, 16, seed=n) for n in range(30)]), np.arange(30) % 3

    def loss(logits, labels):
        return torch.nn.functional.cross_entropy(logits, labels) * (float("nan") if len(labels) == 7 else 1)

    config = trainer.compose(["dataset=given", "model=lenet", "train.epochs=1", f"output_dir={tmp_path}"])
    summary = trainer.fit(config, train=(images, labels), test=(images[:7], labels[:7]), loss=loss)
    assert summary["status"] == "finished" and summary["test"]["loss"] is None
    assert "The test loss is nan" in capsys.readouterr().out


def test_an_output_that_is_not_a_number_is_in_nobodys_top_five():
    kept = Classification().keep(torch.full((1, 10), torch.nan), torch.tensor([3]))
    assert kept["label_rank"].item() >= 5


@pytest.mark.slow
def test_without_best_pt_the_last_weights_are_not_called_the_best(tmp_path):
    run = tmp_path / "run"
    assert fit_sides(run, "optimizer.lr=0", "model=lenet")["weights"]["step"] == 5
    (run / "checkpoints" / "best.pt").unlink()
    for use in (
        lambda: trainer.load(run),
        lambda: fit_sides(tmp_path / "next", f"train.init_from={run}", "model=lenet"),
    ):
        with pytest.raises(UserError, match="from step 5, and these are the last, from step 10"):
            use()
    assert main(["task=evaluate", f"run={run}"]) == 2
    assert main(["task=evaluate", f"run={run}", "weights=last"]) == 0
    fit_sides(tmp_path / "next", f"train.init_from={run / 'checkpoints' / 'last.pt'}", "model=lenet")

    (run / "summary.json").unlink()
    summary = trainer.fit(trainer.compose(["task=resume", f"run={run}"]))
    assert (summary["weights"]["file"], summary["weights"]["monitor"]) == ("checkpoints/last.pt", None)
    assert "best.pt is missing" in summary["warnings"][0]
    longer = trainer.fit(trainer.compose(["task=resume", f"run={run}", "train.epochs=3"]))
    assert (longer["weights"]["file"], longer["weights"]["step"]) == ("checkpoints/best.pt", 15)


@pytest.mark.slow
def test_an_edited_config_does_not_pass_for_the_runs_own(tmp_path):
    fit(tmp_path, "train.epochs=1", "optimizer.lr=0.0123")
    file, resume = tmp_path / "config.yaml", ["task=resume", f"run={tmp_path}", "train.epochs=2"]
    text = file.read_text("utf-8")
    file.write_text(text.replace("0.0123", "0.5"), "utf-8")
    with pytest.raises(UserError, match=r"optimizer.lr \(from 0.0123 to 0.5\). Undo that edit of .*config.yaml"):
        trainer.fit(trainer.compose(resume))
    file.write_text(text.replace("log_every: 50", "log_every: 3"), "utf-8")
    assert trainer.fit(trainer.compose(resume))["steps"] == 12


class Tutorial(torch.utils.data.Dataset):
    transform = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.5] * 3)])

    def __len__(self):
        return 30

    def __getitem__(self, index):
        return self.transform(lit(SIDES[index % 3], 16, 16, seed=index)), index % 3


@pytest.mark.slow
def test_a_dataset_that_normalizes_is_not_normalized_again(tmp_path):
    def first_image(*overrides):
        config = trainer.compose(["dataset=given", "dataset.val_fraction=0", *overrides])
        config.loader.shuffle, config.loader.num_workers = False, 0
        return next(iter(trainer.build_loaders(config, train=Tutorial()).train))[0][0]

    image = Tutorial()[0][0]
    assert torch.equal(first_image(), image)
    assert torch.allclose(first_image("transform.normalize.mean=0.25"), (image - 0.25) / 0.5)

    def run(*overrides):
        return trainer.fit(trainer.compose([*overrides, "loader.num_workers=0"]), train=Tutorial())

    start = ("dataset=given", "model=lenet", "scheduler=constant", "train.epochs=2")
    run(*start, f"output_dir={tmp_path / 'whole'}")
    run(*start, f"output_dir={tmp_path / 'parts'}", "train.epochs=1")
    run("task=resume", f"run={tmp_path / 'parts'}", "train.epochs=2")
    assert identical(weights(tmp_path / "whole"), weights(tmp_path / "parts"))
    model = trainer.load(tmp_path / "whole")
    expected = model.module(image[None]).softmax(1).detach()
    assert model.predict(lit("left", 16, 16)).probabilities == pytest.approx(expected.numpy(), abs=0.01)


def test_a_report_on_very_many_classes_lists_the_mistakes_in_place_of_the_matrix():
    report = Classification().report(made_up([str(n) for n in range(21_000)], [5, 5, 5, 20_999], [5, 7, 7, 0]))
    assert report["confusion"] is None and report["mistakes"] == [[5, 7, 2], [20_999, 0, 1]]
    assert report["per_class"]["5"]["recall"] == 1 / 3 and len(json.dumps(report)) < 2e6
