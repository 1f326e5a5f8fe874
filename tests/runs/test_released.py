"""The first release wrote format_1_sweep/ and format_1_table/. Only their paths were edited. Never make them anew.

The sweep is a search by Optuna 2.10 that was stopped in the second of three jobs. The table's run was stopped after
step 3 of 4.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from PIL import Image
from torch import nn

import trainer
from tests.running import TINY, identical, weights, write_data
from tests.strategies.results import contents, summary
from tests.sweeps.tools import column, job_folders, resume
from trainer import cli
from trainer.config import changed_keys, import_target, load_stored, validate
from trainer.config.migration import RENAMED, upgrade_sweep
from trainer.datasets import load_data
from trainer.sweeps.folder import SweepFolder
from trainer.sweeps.planning import plan, plan_job
from trainer.sweeps.state import Job

HERE = Path(__file__).parent
ANIMALS = ["狗", "猫"]
# Every one in the first release's conf/.
TARGETS = [
    *("models.convnet.ConvNet", "models.mlp.MLP", "models.lenet.LeNet", "models.resnet.ResNet18"),
    *("models.speednet.SpeedNet", "models.from_timm.timm_model", "models.from_torchvision.torchvision_model"),
    *("models.losses.cross_entropy", "optim.optimizers.sgd", "optim.optimizers.adamw", "optim.muon.Muon"),
    *(f"optim.schedules.{name}" for name in ("step", "constant", "onecycle", "linear", "cosine")),
    *("transforms.flips.AlternatingFlip", "datasets.mnist.load_mnist", "datasets.mnist.load_fashion_mnist"),
    *("datasets.cifar.load_cifar10", "datasets.cifar.load_cifar100", "datasets.table.load_table"),
    *("datasets.shapes.load_shapes", "datasets.arrays.load_arrays", "datasets.folder.load_folder"),
    *("datasets.given.ask_for_data", "datasets.hugging_face.load_parquet"),
]


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_data("images.npz")
    rows = ["file,label"]
    for number in range(20):
        Image.fromarray(np.full((4, 4, 3), 200 * (number % 2) + number, np.uint8)).save(f"{number}.bmp")
        rows.append(f"{number}.bmp,{'猫狗'[number % 2]}")
    Path("labels.csv").write_bytes("\n".join(rows).encode("gb18030"))


def stored(name):
    return shutil.copytree(HERE / name, Path("run").absolute())


def jobs(sweep):
    return json.loads((sweep / "sweep.json").read_text(encoding="utf-8"))["jobs"]


def total(run):
    return sum(float(value.abs().sum()) for value in weights(run).values())


@pytest.mark.slow
def test_a_search_resumes_and_is_extended_with_its_jobs_untouched():
    sweep = stored("format_1_sweep")
    before = jobs(sweep)
    first, second = (sweep / job["folder"] for job in before)
    files = contents(first)
    assert resume(sweep) == 0
    assert column(sweep, "status") == ["finished"] * 3
    assert total(second) == pytest.approx(15.11502, abs=1e-4)  # as when the first release resumes it
    three = jobs(sweep)
    assert resume(sweep, "hydra.sweeper.n_trials=5") == 0
    assert jobs(sweep)[:3] == three
    for job, was in zip(three[:2], before, strict=True):  # a copy from elsewhere loses its working_dir, and only that
        config, config_was = (Job(**each).read_config() for each in (job, was))
        assert job | {"config": ""} == was | {"config": ""}
        assert changed_keys(validate(config_was), validate(config)).keys() <= {"working_dir"}
    assert files.items() <= contents(first).items()
    assert [summary(job)["steps"] for job in job_folders(sweep)] == [8] * 5
    assert len({float(rate) for rate in column(sweep, "optimizer.lr")}) == 5


@pytest.mark.parametrize("data", ["folder dataset.root=x", "csv dataset.file=x", "parquet dataset.root=x"])
@pytest.mark.slow
def test_the_new_jobs_of_a_stored_search_read_the_data_as_its_first_did(data):
    sweep, space, _ = plan([*f"dataset={data}".split(), "seed=1,2"], None)
    fresh = plan_job(sweep, space, ["seed=1"], 0, 2).read_config().dataset
    sweep = SweepFolder(HERE / "format_1_sweep").read()
    dataset = plan_job(sweep, space, ["seed=2"], 2, 3).read_config().dataset
    assert {key for key in dataset if dataset[key] is True} - {"merge_configs"} == {"download"}
    assert (dataset.decode_size, dataset.get("merge_configs", True)) == (None, True)
    assert fresh.stable_split and fresh.colour_profiles
    assert (fresh.value_range, dataset.value_range, dataset.get("split_lists")) == ("auto", None, None)


@pytest.mark.parametrize(("objective", "transform"), [("classification", "imagenet"), ("multilabel", "photos_flip")])
@pytest.mark.slow
def test_the_new_jobs_of_a_stored_sweep_keep_the_transform_that_was_the_default(objective, transform):
    arguments = ["dataset=csv", "dataset.file=x", f"objective={objective}"]
    first = trainer.compose([*arguments, f"transform={transform}"])
    stored = json.loads((HERE / "format_1_sweep/sweep.json").read_bytes()) | {"arguments": arguments}
    stored["jobs"][0]["config"] = OmegaConf.to_yaml(first)
    assert trainer.compose(upgrade_sweep(stored)["arguments"]).transform == first.transform


def test_a_table_keeps_its_class_names_though_the_guess_has_changed():
    """The first release took these labels for gb18030, and chardet does not."""
    run = stored("format_1_table")
    assert resume(run) == 0
    assert (summary(run)["steps"], summary(run)["classes"]) == (4, ANIMALS)
    assert total(run) == pytest.approx(15.98449, abs=1e-4)  # as when the first release resumes it
    assert cli.main(["task=evaluate", f"run={run}", "split=train", "output=rows.csv"]) == 0
    rows = [line.split(",") for line in Path("rows.csv").read_text(encoding="utf-8").splitlines()[1:]]
    assert len(rows) == 15
    assert all(label == "猫狗"[int(Path(path).stem) % 2] for path, label, *_ in rows)


@pytest.mark.slow
def test_choosing_the_dataset_again_brings_none_of_the_newer_defaults():
    run, again = stored("format_1_table"), ("dataset=csv", "dataset.file=labels.csv")
    assert resume(run, *again, "dataset.val_fraction=0.25") == 0
    assert total(run) == pytest.approx(15.98449, abs=1e-4)
    report = trainer.load(run, again).evaluate()
    assert (report["split"], report["trained_on"], report["loss"]) == ("val", 0, summary(run)["val"]["loss"])


@pytest.mark.slow
def test_a_run_that_starts_from_a_stored_one_has_its_split():
    run = stored("format_1_table")
    assert resume(run) == 0
    start = ["dataset=csv", "dataset.file=labels.csv", "dataset.val_fraction=0.25", f"train.init_from={run}"]
    start.append("dataset.encoding=gb18030")
    old, new = (load_data(validate(config).dataset) for config in (load_stored(run), trainer.compose(start)))
    assert sorted(map(old.val.images.name, old.val.rows)) == sorted(map(new.val.images.name, new.val.rows))


def test_a_run_predicts():
    run = stored("format_1")
    with np.load("images.npz") as arrays:
        images, labels = arrays["x_test"], arrays["y_test"]
    model = trainer.load(run)
    result = model.predict(list(images))
    assert -np.log(result.probabilities[range(12), labels]).mean() == pytest.approx(model.evaluate()["loss"], abs=1e-5)
    Image.fromarray(images[0]).save("a.png")
    assert cli.main(["task=predict", f"run={run}", "input=a.png"]) == 0
    assert f"a.png,{result.labels[0]},{result.confidences[0]:.4f}"[:-1] in Path("predictions.csv").read_text("utf-8")


def test_a_checkpoint_needs_its_folder():
    file = stored("format_1") / "checkpoints" / "best.pt"
    assert trainer.load(file).classes == ["0", "1", "2"]
    with pytest.raises(trainer.UserError, match="from its run's folder"):
        trainer.load(shutil.copy(file, "alone.pt"))


@pytest.mark.slow
def test_a_run_exports():
    import onnxruntime
    from safetensors.torch import load_file

    run, images = stored("format_1"), torch.rand(3, 1, 6, 6)
    for name in ("model.onnx", "model.safetensors"):
        assert cli.main(["task=export", f"run={run}", f"output={name}"]) == 0
    assert identical(load_file("model.safetensors"), weights(run, "best"))
    (logits,) = onnxruntime.InferenceSession("model.onnx").run(None, {"images": images.numpy()})
    np.testing.assert_allclose(logits, trainer.load(run).module(images).detach(), atol=1e-5)


@pytest.mark.parametrize("name", TARGETS)
def test_a_stored_target_is_found(name):
    old = f"trainer.{name}"
    assert import_target(RENAMED.get(old, old), "key").__name__ == old.split(".")[-1]


def test_the_documented_names_lead_to_data():
    from trainer.datasets import ArrayImages, Data, Images, Split, load_data

    data = load_data(trainer.config.validate(trainer.compose(TINY)).dataset)
    assert isinstance(data, Data) and isinstance(data.train, Split) and isinstance(data.train.images, Images)
    assert isinstance(data.train.images, ArrayImages)
    assert len(data.train) == 180


def documented_net(num_classes, in_channels):
    from trainer.models.speednet import start_as_identity
    from trainer.models.whitening import Whitening

    whitening = Whitening(in_channels, patch=2)
    conv = nn.Conv2d(whitening.out_channels, 32, 3, stride=4, padding=1, bias=False)
    start_as_identity(conv)
    return nn.Sequential(whitening, conv, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, num_classes))


@pytest.mark.slow
def test_the_documented_layers_train():
    own = ["model=custom", "model._target_=tests.runs.test_released.documented_net", "output_dir=run"]
    assert trainer.fit(trainer.compose([*TINY, *own]))["steps"] == 12


def test_a_step_that_is_named_in_forms_is_batched(monkeypatch):
    from trainer.transforms.forms import FORMS
    from trainer.transforms.step import Step
    from trainer.transforms.window import Window

    class Blank(Step):
        def apply(self, images, params):
            return torch.zeros_like(images)

    monkeypatch.setitem(FORMS, "RandomInvert", lambda *_: Blank())
    step = ["transform=none", "+transform.train.mine._target_=torchvision.transforms.v2.RandomInvert"]
    with trainer.build_loaders(trainer.compose([*TINY, *step]), device="cpu") as loaders:
        assert not next(iter(loaders.train))[0].any()
    assert issubclass(Window, Step)


def test_the_first_names_of_the_package_remain():
    names = {"Interrupted", "RunError", "TrainerError", "UserError", "build_loaders", "compose", "fit"}
    assert names <= vars(trainer).keys()
