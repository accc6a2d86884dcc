"""The tasks of one cluster and its jobs, wired so that it is always removed and a failure is always red."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from airflow.providers.common.compat.sdk import TriggerRule

from airflow_kuberay.errors import SpecError
from airflow_kuberay.operators import (
    AutoscaleRayClusterOperator,
    CreateRayClusterOperator,
    DeleteRayClusterOperator,
    SubmitRayJobOperator,
)
from airflow_kuberay.sensors import RayJobSensor
from airflow_kuberay.spec.base import is_template
from airflow_kuberay.spec.cluster import Cluster
from airflow_kuberay.spec.job import Job
from airflow_kuberay.spec.values import seconds
from airflow_kuberay.tasks.run_failure import remove_on_failure
from airflow_kuberay.tasks.verdict import RayVerdictOperator

# The rest of a job's arguments concern its outcome, and go to the sensor alone.
_ALSO_FOR_SUBMIT = {
    *("retries", "retry_delay", "retry_exponential_backoff", "max_retry_delay", "retry_policy"),
    *("queue", "executor", "executor_config", "priority_weight", "weight_rule", "owner", "params"),
    *("on_failure_callback", "email", "email_on_failure", "execution_timeout"),
}
# These decide whether the job starts at all.
_ONLY_FOR_SUBMIT = {"depends_on_past", "wait_for_downstream"}
# Said outright, since a DAG's default_args are meant for its other tasks: these would stop a job or hide its failure.
_SENSOR_DEFAULTS: dict[str, Any] = {
    "timeout": None,
    "mode": None,
    "soft_fail": False,
    "never_fail": False,
    "silent_fail": False,
}
_NOT_FOR_A_JOB = {
    "conn_id": "Use ray_cluster(conn_id=).",
    "namespace": "Use Cluster(namespace=).",
    "task_id": "The job's name serves for that.",
    "trigger_rule": "Airflow allows none after a setup task. Put a task with that rule before the job.",
}


@dataclass(frozen=True)
class JobTasks:
    submit: SubmitRayJobOperator
    watch: RayJobSensor
    autoscale: AutoscaleRayClusterOperator | None


class Wiring:
    """Makes its tasks in whichever DAG and task group is open at the time."""

    def __init__(self, cluster: Cluster, conn_id: str | None, deferrable: bool) -> None:
        self.jobs: list[JobTasks] = []
        self._deferrable = deferrable
        self.create = CreateRayClusterOperator(
            task_id="create_cluster", cluster=cluster, conn_id=conn_id, deferrable=deferrable
        )

    def add_job(self, job: Job, arguments: dict[str, Any]) -> JobTasks:
        for name in arguments.keys() & _NOT_FOR_A_JOB.keys():
            raise SpecError(f"{name}={arguments[name]!r} is not an argument of a job. {_NOT_FOR_A_JOB[name]}")
        if isinstance(delay := arguments.get("retry_delay"), str):
            arguments = arguments | {"retry_delay": _delay(delay)}
        common = {"deferrable": arguments.get("deferrable", self._deferrable), "trigger_rule": TriggerRule.ALL_SUCCESS}
        for_submit = {name: value for name, value in arguments.items() if name in _ALSO_FOR_SUBMIT | _ONLY_FOR_SUBMIT}
        for_sensor = {name: value for name, value in arguments.items() if name not in _ONLY_FOR_SUBMIT}
        submit = SubmitRayJobOperator(task_id="submit_job", cluster=self.create, job=job, **for_submit | common)
        watch = RayJobSensor(task_id="watch_job", job=submit, **_SENSOR_DEFAULTS | for_sensor | common)
        autoscale = None
        if _may_scale(self.create.cluster):
            autoscale = AutoscaleRayClusterOperator(task_id="autoscale", job=submit, execution_timeout=None, **common)
        self.jobs.append(JobTasks(submit, watch, autoscale))
        return self.jobs[-1]

    def close(self) -> None:
        last: dict[str, Any] = {"retries": 3, "retry_delay": timedelta(seconds=15)}
        last |= {"depends_on_past": False, "wait_for_downstream": False}
        delete = DeleteRayClusterOperator(
            task_id="delete_cluster", cluster=self.create, deferrable=self._deferrable, **last
        )
        delete.set_upstream([task for job in self.jobs for task in (job.watch, job.autoscale) if task])
        job_tasks = [task.task_id for job in self.jobs for task in (job.submit, job.watch)]
        # The task that failed has already told whoever wants to know.
        finish = RayVerdictOperator(
            task_id="finish", job_tasks=job_tasks, on_failure_callback=[], email_on_failure=False, **last
        )
        finish.set_upstream([job.watch for job in self.jobs])
        for teardown in (delete, finish):
            teardown.as_teardown(setups=self.create, on_failure_fail_dagrun=True)
        remove_on_failure(delete.dag, self.create.task_id, delete.task_id)


def _delay(text: str) -> timedelta:
    try:
        return timedelta(seconds=seconds(text))
    except ValueError as error:
        raise SpecError(f"retry_delay={text!r} {error}.") from None


def _may_scale(cluster: Cluster) -> bool:
    groups = cluster.workers
    return is_template(groups) or any(is_template(group) or group.max_replicas is not None for group in groups)
