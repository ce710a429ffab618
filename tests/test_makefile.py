"""The commands that the Makefile chooses for each state of the virtual environment."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

VERSION = "{}.{}".format(*sys.version_info)


@pytest.fixture
def run_make(tmp_path):
    """A function that runs make on a project whose environment is complete."""
    shutil.copy(Path(__file__).parents[1] / "Makefile", tmp_path)
    (tmp_path / ".python-version").write_text(f"{VERSION}\n")
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/python").symlink_to(sys.executable)
    for name in "pyproject.toml", ".venv/pyvenv.cfg", ".venv/bin/pip", ".venv/.test":
        (tmp_path / name).touch(0o755)
    options = {"cwd": tmp_path, "env": {"PATH": os.environ["PATH"]}, "text": True}
    return lambda *arguments: subprocess.run(["make", *arguments], capture_output=True, **options)


def test_make_pytest_reuses_environment_and_passes_arguments(run_make):
    assert run_make("-n", "pytest", "ARGS=-k x").stdout == ".venv/bin/pytest -k x\n"


def test_make_recreates_environment_without_pip(run_make, tmp_path):
    (tmp_path / ".venv/bin/pip").unlink()
    commands = run_make("-n", "pytest").stdout
    assert commands.index("-m venv --clear .venv") < commands.index("pip install")


def test_make_recreates_environment_of_other_version_or_names_missing_python(run_make, tmp_path):
    (tmp_path / ".python-version").write_text("3.99\n")
    assert "python3.99 -m venv --clear .venv" in run_make("-n", "pytest").stdout
    result = run_make("pytest")
    assert result.returncode
    assert "needs Python 3.99, and python3.99 is missing" in result.stderr
    assert (tmp_path / ".venv/.test").exists()
