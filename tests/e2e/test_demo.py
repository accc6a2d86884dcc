import sys
from pathlib import Path

from tests.support.demo import assert_demo_runs


def test_the_demo_runs_and_leaves_no_process(tmp_path):
    assert_demo_runs(Path(sys.executable).with_name("airflow-kuberay"), tmp_path)
