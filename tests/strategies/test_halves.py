"""train.split_batch."""

import pytest
import torch

import trainer
from tests.running import fit, identical, weights
from trainer.errors import UserError

MIRRORNET = ("model=mirrornet", "model.widths=[16,32]", "loader.batch_size=65", "train.precision=fp32")


@pytest.mark.slow
def test_two_halves_give_the_gradient_of_the_whole_batch(tmp_path):
    for name in ("true", "false"):
        fit(tmp_path / name, f"train.split_batch={name}", "train.precision=fp32", "loader.batch_size=45")
    assert not identical(weights(tmp_path / "true"), weights(tmp_path / "false"))
    torch.testing.assert_close(weights(tmp_path / "true"), weights(tmp_path / "false"))


@pytest.mark.slow
def test_a_resume_on_one_thread_gives_the_weights_of_two(tmp_path):
    threads = torch.get_num_threads()
    plain = (*MIRRORNET, "scheduler=constant", "train.progressive_resize=null")
    summary = fit(tmp_path / "two", *plain, "train.threads=2")
    fit(tmp_path / "one", *plain, "train.threads=2", "train.epochs=1")
    trainer.fit(trainer.compose(["task=resume", f"run={tmp_path / 'one'}", "train.epochs=2", "train.threads=1"]))
    assert identical(weights(tmp_path / "one"), weights(tmp_path / "two"))
    assert (summary["strategy"]["threads"], torch.get_num_threads()) == (2, threads)


def test_a_model_that_draws_random_numbers_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"train\.split_batch=false"):
        fit(tmp_path, "model=mlp", "model.dropout=0.5", "train.split_batch=true")
