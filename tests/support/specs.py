"""Clusters small enough for a node with two cores, and jobs that a test can steer."""

import os
import shlex
import textwrap

from airflow_kuberay import Cluster, Head, Job, Workers
from tests.sandbox.install import RAY_IMAGE

IMAGE = os.environ.get("KUBERAY_TEST_IMAGE", RAY_IMAGE)


def small_cluster(**fields):
    defaults = {
        "image": IMAGE,
        "head": Head(cpus=0.1, memory="3Gi"),
        "ray_start_params": {"object-store-memory": 100_000_000},
        "env": {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": ""} | fields.pop("env", {}),
    }
    return Cluster(**defaults | fields)


def gpu_workers(name="gpu", **fields):
    return Workers(name, **{"cpus": 0.1, "memory": "2Gi", "gpus": 1} | fields)


def python_job(source, **fields):
    return Job(f"python -uc {shlex.quote(textwrap.dedent(source))}", **fields)
