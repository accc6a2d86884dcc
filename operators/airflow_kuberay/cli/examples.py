"""Airflow with the example DAGs, on the local platform."""

from __future__ import annotations

import asyncio
import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from airflow_kuberay.cli.local_airflow import LocalAirflow
from airflow_kuberay.errors import KubeRayError
from airflow_kuberay.lifecycle.teardown import begin_teardown, tear_down
from airflow_kuberay.lifecycle.waiting import Log, Waiter
from airflow_kuberay.platforms.local.platform import connect

DEMO_DAG = "image_resize"


def example_dags() -> Path:
    """In a wheel they are inside the package, and in a checkout beside its source root."""
    package = Path(__file__).parents[1]
    return package / "example_dags" if (package / "example_dags").is_dir() else package.parents[1] / "dags"


def local_clusters(home: Path) -> list[str]:
    return sorted(folder.name for folder in (home / "kuberay-local").glob("*") if folder.is_dir())


@contextmanager
def example_airflow(home: Path, log: Log, *, dags: Path | None = None, port: int = 0) -> Iterator[LocalAirflow]:
    if importlib.util.find_spec("ray") is None:
        raise KubeRayError("This runs Ray on this machine. Install the package with its extra: [local].")
    airflow = LocalAirflow(home, dags or example_dags(), port)
    try:
        with airflow:
            yield airflow
    finally:
        # They would otherwise wait out their leases for an Airflow that is not coming back.
        asyncio.run(_remove_clusters(home, log))


async def _remove_clusters(home: Path, log: Log) -> None:
    async with connect(home / "kuberay-local") as platform:
        for name in local_clusters(home):
            await tear_down(Waiter(platform, log), name, *await begin_teardown(platform, name))
