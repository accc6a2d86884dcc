"""The tasks of one cluster and its jobs, wired so that it is always removed and a failure is always red."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from airflow.providers.common.compat.sdk import TriggerRule
from airflow.providers.standard.operators.empty import EmptyOperator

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

# The rest of a job's arguments concern its outcome, and go to the sensor alone.
_ALSO_FOR_SUBMIT = {
    *("retries", "retry_delay", "retry_exponential_backoff", "max_retry_delay", "retry_policy"),
    *("queue", "executor", "executor_config", "priority_weight", "weight_rule", "owner", "params"),
    *("on_failure_callback", "email", "email_on_failure", "execution_timeout"),
}
# These decide whether the job starts at all.
_ONLY_FOR_SUBMIT = {"trigger_rule", "depends_on_past", "wait_for_downstream"}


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
        where: dict[str, Any] = {} if conn_id is None else {"conn_id": conn_id}
        self.create = CreateRayClusterOperator(
            task_id="create_cluster", cluster=cluster, deferrable=deferrable, **where
        )

    def add_job(self, job: Job, arguments: dict[str, Any]) -> JobTasks:
        deferrable = arguments.get("deferrable", self._deferrable)
        for_submit = {name: value for name, value in arguments.items() if name in _ALSO_FOR_SUBMIT | _ONLY_FOR_SUBMIT}
        for_sensor = {name: value for name, value in arguments.items() if name not in _ONLY_FOR_SUBMIT}
        submit = SubmitRayJobOperator(
            task_id="submit_job", cluster=self.create, job=job, deferrable=deferrable, **for_submit
        )
        # A DAG's default of "all_done" would have the sensor start a job whose submission was meant not to happen.
        after_submit: dict[str, Any] = {
            "job": submit,
            "deferrable": deferrable,
            "trigger_rule": TriggerRule.ALL_SUCCESS,
        }
        watch = RayJobSensor(task_id="watch_job", **for_sensor | after_submit)
        autoscale = None
        if _may_scale(self.create.cluster):
            autoscale = AutoscaleRayClusterOperator(task_id="autoscale", execution_timeout=None, **after_submit)
        self.jobs.append(JobTasks(submit, watch, autoscale))
        return self.jobs[-1]

    def close(self) -> None:
        delete = DeleteRayClusterOperator(
            task_id="delete_cluster",
            cluster=self.create,
            deferrable=self._deferrable,
            retries=3,
            retry_delay=timedelta(seconds=15),
            depends_on_past=False,
            wait_for_downstream=False,
        )
        delete.as_teardown(setups=self.create, on_failure_fail_dagrun=True)
        delete.set_upstream([task for job in self.jobs for task in (job.watch, job.autoscale) if task])
        # A run's state comes from its leaves. With the teardown as the only one, a failed job would be green.
        finish = EmptyOperator(task_id="finish", trigger_rule=TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS)
        finish.set_upstream([job.watch for job in self.jobs])


def _may_scale(cluster: Cluster) -> bool:
    groups = cluster.workers
    return is_template(groups) or any(is_template(group) or group.max_replicas is not None for group in groups)
