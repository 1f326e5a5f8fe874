import json

import numpy as np
import pytest
import torch
from torchmetrics.functional.classification import multiclass_calibration_error

from trainer.objectives import Evaluation
from trainer.objectives.classification import Classification


def honest(samples, classes=6, signal=3.2):
    """Logits whose softmax is the true chance of each class. By default 95% of the answers are right."""
    labels = torch.randint(classes, (samples,))
    return signal * (torch.randn(samples, classes) + signal * torch.eye(classes)[labels]), labels


def temperature(logits, labels):
    return Classification().calibrate(logits, labels)["temperature"]


def summary_of(logits, labels, **fitted):
    objective = Classification()
    objective.fitted = fitted
    columns = {name: each.numpy() for name, each in objective.keep(objective.calibrated(logits), labels).items()}
    return objective.summary(Evaluation(list(map(str, range(logits.shape[1]))), np.arange(len(labels)), columns))


@pytest.mark.parametrize("scale", [0.02, 0.5, 1, 3, 50])
def test_the_scale_of_the_logits_is_found(scale):
    logits, labels = honest(4000)
    assert temperature(logits * scale, labels) == pytest.approx(scale, rel=0.1)


FAULTS = {"too sure": lambda logits: 3 * logits, "smoothed": lambda logits: (0.9 * logits.softmax(1) + 0.1 / 6).log()}


@pytest.mark.parametrize("held_out", [200, 1800])
@pytest.mark.parametrize("fault", FAULTS)
def test_other_images_are_calibrated_by_it(fault, held_out):
    before, after = [], []
    for _ in range(20):
        logits, labels = honest(held_out + 500)
        logits = FAULTS[fault](logits)
        fitted = temperature(logits[500:], labels[500:])
        before.append(summary_of(logits[:500], labels[:500])["calibration_error"])
        after.append(summary_of(logits[:500], labels[:500], temperature=fitted)["calibration_error"])
    assert np.mean(after) < 0.03 < np.mean(before)


def test_answers_that_are_all_right_or_all_wrong_move_it_as_far_as_their_number_allows():
    logits = torch.tensor([[2.0, 0, 0]])
    right, wrong = (
        [temperature(logits.repeat(n, 1), torch.full((n,), label)) for n in (1, 30, 3000)] for label in (0, 1)
    )
    assert 1 > right[0] > right[1] > right[2] > 0.15
    assert 1 < wrong[0] < wrong[1] < wrong[2] < 500
    assert right[0] > 0.7 and wrong[0] < 2


@pytest.mark.filterwarnings("error")
def test_logits_that_say_nothing_leave_it_at_one():
    labels, nan = torch.zeros(5, dtype=torch.int64), torch.full((5, 3), torch.nan)
    for logits in (nan, torch.full((5, 3), torch.inf), torch.zeros(5, 3), torch.randn(5, 1), nan[:0]):
        assert temperature(logits, labels[: len(logits)]) == 1


@pytest.mark.filterwarnings("error")
def test_broken_rows_and_ruled_out_classes_play_no_part():
    logits, labels = honest(300)
    broken = torch.tensor([[torch.nan] * 6, [torch.inf, *[0] * 5], [-torch.inf] * 6, [3e38, *[-3e38] * 5]])
    wider = torch.cat([torch.cat([logits, broken]), torch.full((304, 1), -torch.inf)], 1)
    assert temperature(wider, torch.cat([labels, torch.tensor([1, 1, 1, 0])])) == temperature(logits, labels)


def test_a_huge_split_is_sampled_alike_each_time_and_from_all_of_it():
    logits, labels = honest(30_000, 100)
    logits[:6000] = 0  # were only the first rows read, the answer would be 1
    assert temperature(2 * logits, labels) == temperature(2 * logits, labels) == pytest.approx(2, rel=0.1)


def test_without_a_temperature_the_outputs_are_untouched():
    logits, _ = honest(3)
    assert Classification().calibrated(logits) is logits


def test_the_error_is_torchmetrics():
    logits, labels = honest(2000, signal=1.5)
    for scale in (0.3, 1, 1.5):
        expected = multiclass_calibration_error((scale * logits).softmax(1), labels, 6, n_bins=15).item()
        assert summary_of(scale * logits, labels)["calibration_error"] == pytest.approx(expected, abs=1e-5)


def test_the_table_counts_what_each_threshold_keeps():
    chances = torch.tensor([[0.55, 0.45], [0.75, 0.25], [0.08, 0.92], [0.96, 0.04], [torch.nan] * 2])
    summary = summary_of(chances.log(), torch.tensor([1, 0, 0, 0, 0]))
    found = {row["threshold"]: (row["samples"], row["share_kept"], row["accuracy"]) for row in summary["by_confidence"]}
    assert [found[each] for each in (0.5, 0.7, 0.95, 0.99)] == [
        (4, 0.8, 0.5),
        (3, 0.6, 2 / 3),
        (1, 0.2, 1),
        (0, 0, None),
    ]
    assert json.loads(json.dumps(summary, allow_nan=False)).keys() == Classification().summary(None).keys()


def test_ties_go_to_the_first_class_at_any_rank():
    names = list(map(str, range(40)))
    columns = Classification().answers(torch.full((1, 40), 1 / 40), names, top_k=50)
    assert [values[0] for name, values in columns.items() if name.startswith("label")] == names


def test_unsure_is_never_the_name_of_a_class():
    chances = torch.tensor([[0.9, 0.1], [0.6, 0.4], [0.25, 0.75]])
    assert Classification().answers(chances, ["a", "b"], unsure_below=0.75)["label"] == ["a", "unsure", "b"]
    columns = Classification().answers(chances, ["Unsure", "b"], unsure_below=0.75)
    assert columns["label"] == ["Unsure", "(unsure)", "b"]
    assert (columns["likeliest"], columns["unsure"]) == (["Unsure", "Unsure", "b"], [False, True, False])
