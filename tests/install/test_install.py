"""Installs the last commit as a user would, with the newest dependencies and not our pins: `make test-install`."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.demo import assert_demo_runs

ROOT = Path(__file__).parents[2]


def install(folder, requirement):
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--compile-bytecode"]
    subprocess.run([*uv, "--python", folder / "bin/python", requirement], check=True, cwd=folder)
    return folder / "bin"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", dist, ROOT], check=True)
    return next(dist.glob("*.whl"))


def test_a_wheel_runs_the_demo(wheel, tmp_path):
    assert_demo_runs(install(tmp_path / "venv", f"{wheel}[local]") / "airflow-kuberay", tmp_path)


def test_a_git_url_runs_the_demo(tmp_path):
    programs = install(tmp_path / "venv", f"airflow-provider-kuberay[local] @ git+file://{ROOT}")
    assert_demo_runs(programs / "airflow-kuberay", tmp_path)


def test_without_the_extra_there_is_no_ray_and_the_examples_still_load(wheel, tmp_path):
    programs = install(tmp_path / "venv", wheel)
    assert not (programs / "ray").exists()
    examples = list((tmp_path / "venv").glob("lib/*/site-packages/airflow_kuberay/example_dags/*.py"))
    assert len(examples) == len(list(ROOT.glob("dags/*.py")))
    for example in examples:
        subprocess.run([programs / "python", example], check=True)
    demo = subprocess.run([programs / "airflow-kuberay", "demo"], capture_output=True, text=True)
    assert (demo.returncode, "[local]" in demo.stderr) == (1, True)
