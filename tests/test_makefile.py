import os
import shutil
import subprocess
import sys

import pytest

from tests.running import ROOT

pytestmark = pytest.mark.skipif(os.name != "posix" or not shutil.which("make"), reason="needs make and a shell")


def planned(venv, *arguments):
    """What make would run. It runs none of it."""
    variables = {name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "PYTHON")}
    command = ["make", "--dry-run", f"VENV={venv}", *arguments]
    return subprocess.check_output(command, cwd=ROOT, env=variables, text=True)


def python_of_version(path, version):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec "{sys.executable}" -c "import sys; sys.version_info = {version}; $2"\n')
    path.chmod(0o755)
    return path


def test_training_installs_no_extras_and_testing_does(tmp_path):
    assert "--editable .\n" in planned(tmp_path, "train")
    assert '--editable ".[dev]"' in planned(tmp_path, "test")


def test_windows_has_its_own_folder_of_scripts(tmp_path):
    assert f"{tmp_path}/Scripts/python -m trainer" in planned(tmp_path, "train", "OS=Windows_NT")


@pytest.mark.parametrize(
    ("made_by", "asked", "is_remade"),
    [((3, 12), None, False), ((3, 9), None, True), ((3, 12), (3, 12), False), ((3, 12), (3, 14), True)],
)
def test_an_environment_of_the_wrong_python_is_made_anew(tmp_path, made_by, asked, is_remade):
    python_of_version(tmp_path / "bin" / "python", made_by)
    for name in ("pyvenv.cfg", ".runnable"):
        (tmp_path / name).touch()
    python = [f"PYTHON={python_of_version(tmp_path / 'other', asked)}"] if asked else []
    plan = planned(tmp_path, "train", *python)
    assert ("venv --clear" in plan, "pip install" in plan) == (is_remade, is_remade)
