import shutil

import pytest
from omegaconf import OmegaConf

from trainer.config import changed_keys, compose, load_stored, pin_paths, validate
from trainer.config.migration import upgrade_config
from trainer.config.tree import unresolved
from trainer.config.trust import remember_config
from trainer.errors import UserError


@pytest.fixture
def run(tmp_path):
    """A run that was made with a --config-dir that no longer exists."""
    own = tmp_path / "conf"
    (own / "model").mkdir(parents=True)
    (own / "model" / "mine.yaml").write_text("_target_: my.Net\ndepth: 3")
    config = compose(["model=mine", "transform=cifar", "seed=5", "strategy.devices=[1]"], own)
    OmegaConf.save(pin_paths(config), tmp_path / "config.yaml")
    remember_config(unresolved(pin_paths(config)))
    shutil.rmtree(own)
    return tmp_path


def changes(run, *overrides):
    changed = changed_keys(validate(load_stored(run)), validate(compose(["task=resume", f"run={run}", *overrides])))
    assert (changed.pop("task"), changed.pop("run")) == (("train", "resume"), (None, str(run)))
    return changed


def test_a_run_reopens_with_its_own_values(run):
    assert changes(run) == {}
    assert changes(run, "model.depth=4", "seed=6") == {"model.depth": (3, 4), "seed": (5, 6)}


@pytest.mark.slow
def test_a_group_replaces_its_node_and_values_go_on_top(run):
    assert changes(run, "strategy=ddp") == {"strategy.name": ("auto", "ddp"), "strategy.devices": ([1], "auto")}
    assert changes(run, "strategy.devices=2", "strategy=ddp")["strategy.devices"] == ([1], 2)
    assert all(key.startswith("dataset.") for key in changes(run, "dataset=mnist"))


def test_a_key_newer_than_the_run_can_be_set(run):
    stored = OmegaConf.load(run / "config.yaml")
    del stored.train.patience, stored["loader"]
    OmegaConf.save(stored, run / "config.yaml")
    changed = changes(run, "train.patience=2", "loader.num_workers=1")
    assert changed == {"train.patience": (None, 2), "loader.num_workers": ("auto", 1)}


def test_the_order_of_steps_is_a_change(run):
    reordered = load_stored(run)
    reordered.transform.train = dict(reversed(list(reordered.transform.train.items())))
    changed = changed_keys(validate(load_stored(run)), validate(reordered))
    assert changed == {"transform.train": (["crop", "flip"], ["flip", "crop"])}
    assert list(changes(run, "transform.train.flip=null")) == ["transform.train.flip"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["task=resume"], "Add run=FOLDER"),
        (["run=."], "Add task=resume"),
        (["task=resume", "run=nope"], "nope does not exist"),
        (["task=resume", "run=empty"], "has no config.yaml"),
        (["task=resume", "run=config.yaml"], "is a file"),
        (["task=resume", "run=.", "experiment=tutorial"], "experiment cannot be changed"),
    ],
)
@pytest.mark.slow
def test_a_wrong_request_is_refused(run, monkeypatch, overrides, message):
    monkeypatch.chdir(run)
    (run / "empty").mkdir()
    with pytest.raises(UserError, match=message):
        compose(overrides)


@pytest.mark.parametrize("content", [b"", b"a: [1", b"- 1", b"text", b"7", b"port: 80", b"\xff\xfe\x00", b"a: ${b"])
def test_a_damaged_config_is_named(tmp_path, content):
    (tmp_path / "config.yaml").write_bytes(content)
    with pytest.raises(UserError, match=r"config\.yaml"):
        load_stored(tmp_path)


def test_a_stored_config_that_multiplies_is_refused(tmp_path):
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}' if n else 'x'] * 9)}]" for n in range(12)]
    (tmp_path / "config.yaml").write_text("\n".join(lines), encoding="utf-8")
    with pytest.raises(UserError, match="expands to more than 100,000 values"):
        load_stored(tmp_path)


@pytest.mark.parametrize(("columns", "kept"), [({"label": "y"}, None), ({"image": "x", "label": "y"}, [0, 4095])])
def test_a_value_range_that_an_earlier_table_of_pixels_ignored_stays_ignored(columns, kept):
    dataset = {"_target_": "trainer.datasets.sources.table.load.load_table", "value_range": [0, 4095]}
    upgraded = upgrade_config({"dataset": dataset}, lambda: {"dataset": {"columns": columns}})
    assert upgraded["dataset"]["value_range"] == kept
