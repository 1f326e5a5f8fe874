import ast
import re

import pytest

from tests.running import ROOT

PACKAGE = ROOT / "trainer"
# Each may import those before it.
ORDER = [
    *("errors", "extras", "host", "launch", "console", "seeding", "signals", "zips", "config"),
    *("polling", "contention", "openmp"),
    *("runs", "datasets", "transforms", "loading", "models", "optim", "strategies"),
    *("engine", "reporting", "sweeps", "doctor", "tasks", "api", "cli", "__init__", "__main__"),
]


@pytest.mark.parametrize(
    "part", sorted(path.stem for path in PACKAGE.iterdir() if path.stem not in ("__pycache__", "py"))
)
def test_imports_point_one_way(part):
    files = [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/*.py")]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    imported = {module.split(".")[1] for module in modules if module.startswith("trainer.")}
    assert imported <= set(ORDER[: ORDER.index(part) + 1])


def test_the_wheel_lists_every_package():
    listed = re.findall(r'^    "trainer\.(\w+)",$', (ROOT / "pyproject.toml").read_text(encoding="utf-8"), re.MULTILINE)
    assert set(listed) == {"conf", *(path.parent.name for path in PACKAGE.glob("*/__init__.py"))}
