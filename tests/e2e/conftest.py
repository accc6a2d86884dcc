import json
import shutil
import uuid
from pathlib import Path

import pytest

from airflow_kuberay.cli.local_airflow import LocalAirflow
from airflow_kuberay.cli.task_logs import TaskLogs
from tests.support.wheels import write_wheel

ROOT = Path(__file__).parents[2]


class DagRun:
    """A run, as a user sees it through Airflow's API and logs."""

    def __init__(self, airflow, dag_id, run_id):
        self.airflow, self.dag_id, self.run_id = airflow, dag_id, run_id
        self.path = f"dags/{dag_id}/dagRuns/{run_id}"

    @property
    def state(self):
        return self.airflow.api("GET", self.path)["state"]

    @property
    def tasks(self):
        return {
            task["task_id"]: task for task in self.airflow.api("GET", f"{self.path}/taskInstances")["task_instances"]
        }

    @property
    def states(self):
        return {task_id: task["state"] for task_id, task in self.tasks.items()}

    def wait(self, what, look, timeout=240):
        try:
            return self.airflow.wait_for(what, lambda: look() or None, timeout)
        except BaseException:
            print(self.states, self.log(), sep="\n")
            raise

    def ends(self, expected):
        state = self.wait("the run to end", lambda: (state := self.state) in ("success", "failed") and state)
        print(self.states, self.log(), sep="\n")
        assert state == expected

    def await_line(self, text, task_id="watch_job"):
        self.wait(f"{text!r} in the log of {task_id}", lambda: text in self.log(task_id).splitlines())

    def xcom(self, task_id):
        entry = self.airflow.api("GET", f"{self.path}/taskInstances/{task_id}/xcomEntries/return_value?stringify=false")
        return entry and entry["value"]

    def log(self, task_id=None):
        lines = TaskLogs(self.airflow.home, self.dag_id, self.run_id).new_lines()
        if task_id:
            return "\n".join(line.text for line in lines if line.task_id == task_id)
        return "\n".join(f"{line.timestamp[11:21]} {line.task_id}: {line.text[:600]}" for line in lines)


@pytest.fixture(scope="session")
def airflow(kube, tmp_path_factory):
    """A real scheduler, triggerer, DAG processor and API server."""
    home = tmp_path_factory.mktemp("airflow")
    dags = shutil.copytree(Path(__file__).with_name("dags"), home / "dags")
    write_wheel(dags / "jobs/counter/wheels", "pinned_example", "2.26.0")
    env = {
        "AIRFLOW__KUBERAY__CONN_ID": "kubernetes_default",
        "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
        "PYTHONPATH": str(ROOT),
    }
    with LocalAirflow(home, dags, env=env) as running:
        yield running


@pytest.fixture
def connected(airflow, namespace):
    """Airflow's default Kubernetes connection leads to this test's namespace, with only the Role that we ship."""
    connection = {"connection_id": "kubernetes_default", "conn_type": "kubernetes"}
    airflow.api("DELETE", "connections/kubernetes_default")
    airflow.api("POST", "connections", connection | {"extra": namespace.connection_extra()})


@pytest.fixture
def trigger(airflow, connected):
    runs = []

    def start(dag_id, **conf):
        airflow.await_dag(dag_id)
        runs.append(DagRun(airflow, dag_id, f"run-{uuid.uuid4().hex[:8]}"))
        body = {"dag_run_id": runs[-1].run_id, "logical_date": None, "conf": json.loads(json.dumps(conf))}
        airflow.api("POST", f"dags/{dag_id}/dagRuns", body)
        return runs[-1]

    yield start
    for run in runs:
        if run.state not in ("success", "failed"):
            airflow.api("PATCH", run.path, {"state": "failed"})
