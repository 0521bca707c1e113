import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

FOLDERS = ("flows", "augment", "train", "eval", "store", "userio")


def call(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(root, tmp_path_factory):
    """The working tree's source, committed to a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("unprior", *FOLDERS):
        shutil.copytree(root / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(root / name, folder)
    for command in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "test"]):
        call("git", *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, repository)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_module_and_recipe(root, wheel):
    expected = {
        Path(parent, name).relative_to(root).as_posix()
        for parent, _, names in os.walk(root / "unprior", followlinks=True)
        for name in names
        if not name.endswith(".pyc")
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info" not in name} == expected


def test_the_trainers_requirements_are_among_the_packages(root):
    project = tomllib.loads((root / "pyproject.toml").read_text())
    assert set(project["dependency-groups"]["train"]) < set(project["project"]["dependencies"])


def test_the_demo_runs_when_installed_from_a_wheel_and_from_a_git_url(wheel, repository, tmp_path, prefect_url):
    results = []
    for name, requirement in (("wheel", wheel), ("git", f"git+{repository.as_uri()}")):
        call(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path / name, requirement)
        options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / name)}}
        assert str(tmp_path / name) in call(sys.executable, "-c", "import unprior.flows as f; print(f)", **options)
        results.append(json.loads(call(tmp_path / name / "bin" / "unprior", "demo", "--json", **options)))
    assert {stage["status"] for stage in results[1]["augment"]["stages"].values()} == {"cached"}
    accuracy = {(run["model"], run["method"]): run["metrics"]["test"]["accuracy"] for run in results[0]["runs"]}
    assert all(accuracy[model, "ddg"] > accuracy[model, "plain"] + 5 for model in ("updn", "san"))
    printed = subprocess.run([tmp_path / name / "bin" / "unprior", "demo"], capture_output=True, text=True, **options)
    assert 15 < len((printed.stdout + printed.stderr).splitlines()) <= 30
