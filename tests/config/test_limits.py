"""Absurd input is refused by name, and ordinary input of the same kinds is not."""

import pytest

from tests.running import fit, loaders
from trainer import cli, compose
from trainer.config.vetting import vet_yaml
from trainer.errors import UserError
from trainer.sweeps.space import Space


def multiplying(line):
    return "\n".join(line.format(this=f"a{level + 1}", last=f"a{level}") for level in range(30))


ALIASES = "a0: &a0 [x]\n" + multiplying("{this}: &{this} [*{last}, *{last}]")
FILES = {
    "nested": ("a: " + "[" * 5000 + "]" * 5000, "32 levels"),
    "indented": ("\n".join(" " * level + "a:" for level in range(1000)), "32 levels"),
    "nested by aliases": ("a0: &a0 [x]\n" + multiplying("{this}: &{this} [[[*{last}]]]"), "32 levels"),
    "aliases": (ALIASES, "100,000 values"),
    "merges": ("a0: &a0 {x: 1}\n" + multiplying("{this}: &{this} {{<<: [*{last}, *{last}]}}"), "100,000|32 levels"),
    "own alias": ("a: &a [*a]", "inside its own anchor"),
    "long": ("#" * 3_000_000, "2,000,000 characters"),
    "own defaults": ("defaults: [odd, _self_]", "model/odd: see that it does not include itself"),
    "texts": ("a0: x\n" + multiplying("{this}: ${{.{last}}}${{model.{last}}}"), "100,000 values"),
    "lists": ("a0: [x]\n" + multiplying("{this}: ['${{..{last}}}', '${{model[{last}]}}']"), "100,000 values"),
    "selections": ("a0: x\n" + multiplying("{this}: ${{oc.select:.{last}}}${{oc.select:.{last}}}"), "100,000 values"),
    "circle": ("a: {b: '${model.c}'}\nc: {d: '${model.a}'}", "lead back to it"),
    "nested interpolation": ("a: " + "${" * 2000 + "b" + "}" * 2000, "32 levels"),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.slow
def test_an_option_file_that_never_ends(tmp_path, name):
    text, message = FILES[name]
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "odd.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(UserError, match=message):
        compose(["model=odd"], tmp_path)


def test_defaults_that_double(tmp_path):
    (tmp_path / "model").mkdir()
    for level in range(31):
        included = f"defaults: [m{level + 1}@x, m{level + 1}@y]" if level < 30 else "a: 1"
        (tmp_path / "model" / f"m{level}.yaml").write_text(included, encoding="utf-8")
    with pytest.raises(UserError, match="more than 200 files"):
        compose(["model=m0"], tmp_path)


def test_aliases_interpolations_and_long_lists_in_measure_are_read(tmp_path):
    (tmp_path / "model").mkdir()
    text = (
        "defaults: [lenet, _self_]\na: &a {x: 1}\nb: {<<: *a, y: '${..a.x}'}\nc: ${model.b}\nd: " + "[" * 30 + "]" * 30
    )
    (tmp_path / "model" / "mine.yaml").write_text(text, encoding="utf-8")
    assert compose(["model=mine"], tmp_path).model.c == {"x": 1, "y": 1}
    vet_yaml(f"weights: {[0.5] * 21_000}", "a weight for each class")


@pytest.mark.parametrize("sweep", [[], ["-m"]])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["+model.a=" + "[" * 5000 + "]" * 5000], "model.a is nested more than 32 levels"),
        (["output_dir=" + "${" * 2000 + "}" * 2000], "output_dir is nested more than 32 levels"),
        (["+model" + ".a" * 2000 + "=1"], "more than 32 parts"),
        (["+model.a=[{" + ALIASES.replace("\n", ", ") + "}]"], "100,000 values"),
        (["+model.a0=x", *multiplying("+model.{this}=${{.{last}}}${{.{last}}}").split()], "100,000 values"),
        (["loader.num_workers=10000"], "loader.num_workers=10000: must be at most"),
        (["train.threads=100000"], "train.threads=100000: must be at most"),
        (["loader.prefetch_factor=1e9"], "loader.prefetch_factor=1000000000: must be at most 1,024"),
        (["strategy=ddp", "strategy.devices=1e9"], "strategy.devices=1000000000: must be at most"),
        (["dataset.train_size=1e9"], "dataset.train_size=1000000000.0: must be at most 1,000,000"),
        (["model=speednet", "model.depth=1000000"], "model.depth=1000000: must be at most"),
        (["model=convnet", "model.widths=[8,100000]"], "model.widths=[8,100000]: must be at most"),
        (["optimizer=muon", "optimizer.iterations=1000000"], "optimizer.iterations=1000000: must be at most"),
        (["dataset.train_size=20", "transform.train.crop.size=100000"], "must be at most 16,384"),
        (
            ["dataset.train_size=20", "transform=rand_augment", "transform.train.augment.num_ops=1000000"],
            "at most 100.",
        ),
    ],
)
@pytest.mark.slow
def test_an_absurd_override(tmp_path, monkeypatch, capsys, sweep, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert cli.main([*sweep, *arguments]) == 2
    assert message in capsys.readouterr().err


def test_the_arguments_of_a_users_own_target_have_no_limit():
    config = compose(["model=custom", "model._target_=mine.Net", "+model.depth=1000000"])
    assert config.model.depth == 1_000_000


@pytest.mark.parametrize(
    "arguments",
    [
        ["seed=range(1000000)"],
        ["seed=shuffle(range(1000000000000000000000))"],
        ["optimizer.lr=range(0,1,1e-12)"],
        ["seed=range(100)", "dataset.split_seed=range(100)", "train.epochs=range(1,101)"],
        ["hydra/sweeper=search", "seed=range(1000000000)"],
    ],
)
def test_a_sweep_of_a_million_jobs(tmp_path, monkeypatch, capsys, arguments):
    monkeypatch.chdir(tmp_path)
    assert cli.main(["-m", *arguments]) == 2
    assert "10,000" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_sweep_at_the_limit():
    assert len(Space.of(["seed=range(100)", "optimizer.lr=range(1,101)"], None).grid()) == 10_000


@pytest.mark.slow
def test_what_cannot_fit_in_memory(tmp_path, monkeypatch):
    for module in ("loading.memory", "training.ranks"):
        monkeypatch.setattr(f"trainer.{module}.available_memory", lambda: 1_000_000_000)
    with pytest.raises(UserError, match=r"32 images of 4000×4000 takes 6\.1 GB.*free memory, 1\.0 GB"):
        loaders("transform=imagenet", "transform.train.crop.size=4000")
    with pytest.raises(UserError, match="20 images of 16000×16000"):
        loaders("transform=imagenet", "transform.eval.resize.size=16000")
    with pytest.raises(UserError, match=r"batches ahead.*Lower loader\.prefetch_factor"):
        loaders("loader.num_workers=4", "loader.prefetch_factor=1000")
    with pytest.raises(UserError, match=r"strategy\.devices=4.*at most 3"):
        fit(tmp_path / "run", "strategy=ddp", "strategy.devices=4")
    assert len(loaders("loader.num_workers=64", "loader.batch_size=1000000000").train) == 1
