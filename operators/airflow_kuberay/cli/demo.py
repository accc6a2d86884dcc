"""`airflow-kuberay demo`: runs one example DAG and tells what happens."""

from __future__ import annotations

import json
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from airflow_kuberay.cli.examples import DEMO_DAG, example_airflow, local_clusters
from airflow_kuberay.cli.local_airflow import LocalAirflow
from airflow_kuberay.cli.task_logs import TaskLogs
from airflow_kuberay.errors import KubeRayError

_RUN = f"dags/{DEMO_DAG}/dagRuns/demo"
_LONGEST_RUN_S = 900
_COLOURS = {"create_cluster": "cyan", "submit_job": "blue", "watch_job": "magenta", "autoscale": "yellow"}


class Narrator:
    def __init__(self) -> None:
        self._console = Console(highlight=False, soft_wrap=True)
        self._started = time.monotonic()

    def say(self, who: str, text: str, style: str = "") -> None:
        clock = f"{time.monotonic() - self._started:4.0f} s  "
        self._console.print(
            Text.assemble((clock, "dim"), (f"{who:15}", _COLOURS.get(who, "cyan")), Text.from_ansi(text, style=style))
        )

    def info(self, message: str, /, *args: Any) -> None:
        self.say("", message % args)

    warning = info


def demo() -> None:
    narrator = Narrator()
    home = Path(tempfile.mkdtemp(prefix="airflow-kuberay-demo-"))
    narrator.info("Starting Airflow in %s", home)
    with example_airflow(home, narrator) as airflow:
        airflow.await_dag(DEMO_DAG)
        narrator.info("Triggering the DAG %s. Watch it at %s", DEMO_DAG, f"{airflow.url}/dags/{DEMO_DAG}")
        airflow.api("POST", f"dags/{DEMO_DAG}/dagRuns", {"dag_run_id": "demo", "logical_date": None})
        if _follow(airflow, narrator) != "success":
            raise KubeRayError(f"The run failed. Its logs are in {home / 'logs'}.")
        result = airflow.api("GET", f"{_RUN}/taskInstances/watch_job/xcomEntries/return_value")["value"]
        narrator.say("result", result if isinstance(result, str) else json.dumps(result), "bold")
        if left := local_clusters(home):
            raise KubeRayError(f"The run left clusters behind: {', '.join(left)}.")
        narrator.say("", "The run is green, and no cluster is left.", "bold green")
    shutil.rmtree(home)


def _follow(airflow: LocalAirflow, narrator: Narrator) -> str:
    logs = TaskLogs(airflow.home, DEMO_DAG, "demo")

    def look() -> str | None:
        state: str = airflow.api("GET", _RUN)["state"]
        for line in logs.new_lines():
            # Both tasks that scale the cluster report it, and once is enough here.
            repeated = line.task_id == "watch_job" and line.text.startswith("Scaling ")
            if "airflow_kuberay" in line.logger and not repeated:
                narrator.say(line.task_id, line.text)
        return state if state in ("success", "failed") else None

    return airflow.wait_for("the run to end", look, _LONGEST_RUN_S)
