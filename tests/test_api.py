import pytest
import torch
from torch.utils.data import TensorDataset

import trainer
from tests.datasets.own_datasets import LABELS, PIXELS, Plain
from trainer.config import load_stored

NCHW = torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 255
FORMS = {
    "arrays": ((PIXELS, LABELS), "fused"),
    "tensors": ((NCHW, torch.tensor(LABELS)), "fused"),
    "TensorDataset": (TensorDataset(NCHW, torch.tensor(LABELS)), "fused"),
    "Dataset": (Plain(), "per-image"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.slow
def test_loaders_give_back_what_was_passed(form):
    given, path = FORMS[form]
    data = ["dataset=given", "dataset.val_fraction=0.25", "dataset.overlap=keep"]
    config = trainer.compose([*data, "transform=none", "loader.num_workers=0"])
    with trainer.build_loaders(config, train=given, test=given, classes=["a", "b", "c"]) as loaders:
        ((images, labels),) = loaders.test
        assert (loaders.train.samples, loaders.val.samples, loaders.train.path) == (30, 10, path)
    torch.testing.assert_close(images, NCHW)
    assert (labels.tolist(), loaders.classes) == (LABELS, ["a", "b", "c"])


@pytest.mark.slow
def test_a_run_says_that_its_data_was_given_and_resumes_only_with_it(tmp_path, capsys):
    config = trainer.compose(["model=mlp", "train.epochs=1", "dataset.val_fraction=0.25", f"output_dir={tmp_path}"])
    summary = trainer.fit(config, train=(PIXELS, LABELS))
    assert (summary["dataset"]["name"], summary["train"]["samples"]) == ("given", 30)
    assert not load_stored(tmp_path).transform.train
    assert "shapes" not in capsys.readouterr().out + (tmp_path / "config.yaml").read_text(encoding="utf-8")
    assert load_stored(tmp_path).dataset.name == "given" and config.dataset.name == "shapes"

    longer = trainer.compose(["task=resume", f"run={tmp_path}", "train.epochs=2"])
    with pytest.raises(trainer.UserError, match="takes its data from Python"):
        trainer.fit(longer)
    with pytest.raises(trainer.UserError, match="data has changed"):
        trainer.fit(longer, train=(255 - PIXELS, LABELS))
    assert trainer.fit(longer, train=(PIXELS, LABELS))["steps"] == 2


def test_data_needs_no_config():
    with trainer.build_loaders(train=(PIXELS, LABELS)) as loaders:
        assert (loaders.train.samples, loaders.train.shape) == (36, (3, 8, 10))


def test_misplaced_data_is_refused():
    with pytest.raises(trainer.UserError, match="by keyword"):
        trainer.fit((PIXELS, LABELS))
    with pytest.raises(trainer.UserError, match="go with train="):
        trainer.fit(trainer.compose(), val=(PIXELS, LABELS))


def test_data_from_python_keeps_every_key_of_the_split(tmp_path):
    import numpy as np
    import yaml

    images = np.random.default_rng(0).integers(0, 256, (40, 8, 8, 3), np.uint8)
    keys = {"group_duplicates": True, "split_seed": 3, "val_fraction": 0.25}
    words = [f"dataset.{key}={value}" for key, value in keys.items()]
    config = trainer.compose(["dataset=given", "model=mlp", "train.epochs=1", f"output_dir={tmp_path}", *words])
    trainer.fit(config, train=(images, np.arange(40) % 2))
    assert keys.items() <= yaml.safe_load((tmp_path / "config.yaml").read_text())["dataset"].items()
