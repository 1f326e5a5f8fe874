import importlib
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest
from pydantic import PositiveFloat

import trainer.config
from trainer.config import Component, build, checked, import_target, importing_from
from trainer.errors import UserError

USER_CODE = """\
def net(first=None, num_classes=2, depth=1, parts=None):
    if depth < 0:
        raise ValueError("too shallow")
    return first, num_classes, depth, parts

def anything(**keywords):
    return keywords

def needy(width):
    return width
"""


@dataclass
class Source:
    url: str
    retries: int = 1


@checked
def typed(lr: PositiveFloat = 1, mode: Literal["min", "max"] = "min", root: Path = Path(), sources: list[Source] = ()):
    return lr, mode, root, sources


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The user's working folder, and a typed target that can be named."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(trainer.config, "typed", typed, raising=False)
    (tmp_path / "my_nets.py").write_text(USER_CODE)
    with importing_from():
        yield tmp_path
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]


def make(target, *args, offered=None, **arguments):
    return build(Component(_target_=target, **arguments), "model", *args, **(offered or {}))


def refusal(target, **arguments):
    with pytest.raises(UserError) as caught:
        make(target, **arguments)
    return str(caught.value)


def test_offered_keywords_go_only_where_they_are_named_and_not_configured():
    offered = {"num_classes": 10, "in_channels": 3}
    assert make("my_nets.net", "x", offered=offered) == ("x", 10, 1, None)
    assert make("my_nets.net", offered=offered, num_classes=5)[1] == 5
    assert make("my_nets.net", offered=offered, num_classes=None)[1] == 10
    assert make("my_nets.anything", offered=offered, a=1) == {"a": 1}
    assert make("my_nets.anything", offered=offered, num_classes=None) == {"num_classes": 10}


def test_nested_targets_are_built():
    inner = {"_target_": "my_nets.needy", "width": 7}
    assert make("my_nets.net", parts=[inner, {"named": inner}, 1])[3] == [7, {"named": 7}, 1]
    assert make("my_nets.net", parts={"_target_": "my_nets.needy", "_partial_": True})[3](4) == 4
    assert "model.parts.0.widht is not an argument" in refusal("my_nets.net", parts=[inner | {"widht": 1}])


def test_the_packages_own_targets_get_converted_arguments():
    built = make("trainer.config.typed", lr="1e-3", root="data", sources=[{"url": "u"}])
    assert built == (0.001, "min", Path("data"), [Source("u")])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lr": "abc"}, "model.lr=abc: must be a number."),
        ({"lr": 0}, "model.lr=0: must be greater than 0."),
        ({"lr": True}, "model.lr=true: must be a number, not true or false."),
        ({"lr": float("inf")}, "model.lr=Infinity: must be a finite number."),
        ({"mode": "mx"}, "model.mode=mx: must be min or max. Did you mean max?"),
        ({"root": 3}, "model.root=3: must be a path."),
        ({"sources": [{}]}, "model.sources.0.url is missing."),
        ({"sources": [{"url": "u", "retry": 2}]}, "model.sources.0.retry is not a key. Did you mean retries?"),
        ({"mod": "min"}, "model.mod is not an argument of trainer.config.typed. Did you mean mode?"),
    ],
)
def test_the_signature_is_the_schema(arguments, message):
    assert refusal("trainer.config.typed", **arguments) == message


def test_a_missing_argument_and_a_failing_constructor(folder):
    assert "Add +model.width=VALUE" in refusal("my_nets.needy")
    message = refusal("my_nets.net", depth=-1)
    assert message == f"model: my_nets.net failed at {folder / 'my_nets.py'}, line 3: too shallow"


def test_a_target_that_is_not_there(folder):
    assert "my_nets has no neddy. Did you mean needy?" in refusal("my_nets.neddy")
    assert "Did you mean decoder?" in refusal("json.decodr.JSONDecoder")
    assert f"no module my_net in {folder}" in refusal("my_net.net")
    assert "Did you mean my_nets?" in refusal("my_net.net")
    assert "a class or a function" in refusal("math.pi")
    for target in ("Net", "my_nets.py", "my_nets:net", "models/net.Net", ".net"):
        assert "such as my_file.Net" in refusal(target)


@pytest.mark.parametrize(
    ("line", "cause"), [("1 / 0", "ZeroDivisionError"), ("def (", "SyntaxError"), ("import my_absent", "my_absent")]
)
def test_an_error_in_the_users_module_names_its_line(folder, line, cause):
    (folder / "my_broken.py").write_text(f"x = 1\n{line}\n")
    importlib.invalidate_caches()
    message = refusal("my_broken.Net")
    assert f"{folder / 'my_broken.py'}, line 2" in message
    assert cause in message


def test_a_given_folder_comes_before_the_current_one(folder):
    (folder / "old" / "my_package").mkdir(parents=True)
    (folder / "old" / "my_nets.py").write_text("net = 'old'")
    (folder / "old" / "my_package" / "inner.py").write_text("net = 'inner'")
    with importing_from([None, "old"]):
        assert import_target("my_nets.net", "model") == "old"
        assert import_target("my_package.inner.net", "model") == "inner"
