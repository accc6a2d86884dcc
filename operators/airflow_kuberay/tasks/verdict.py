"""The last task of a template, which makes the run red unless its jobs succeeded.

A run's state comes from its leaves, and the teardown must be one so that its failure counts. An ordinary second leaf
would not do: marking the run failed skips it, and the teardown's success then turns the run green.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from airflow.providers.common.compat.sdk import AirflowFailException, BaseOperator

from airflow_kuberay.hooks.task_states import task_states


class RayVerdictOperator(BaseOperator):
    ui_color = "#e8f7e4"

    def __init__(self, *, job_tasks: Sequence[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.job_tasks = job_tasks

    def execute(self, context: Any) -> None:
        ti, dag = context["ti"], context["dag"]

        def state_of(task_id: str) -> str | None:
            states = task_states(ti.dag_id, ti.run_id, task_id)
            return states.get(ti.map_index, states.get(-1))

        for task in map(dag.get_task, self.job_tasks):
            if (state := state_of(task.task_id)) in ("failed", "upstream_failed"):
                raise AirflowFailException(f"The run is red because {task.task_id} is {state}. See that task.")
            unexplained = state == "skipped" and not _skips_by_design(task)
            if unexplained and all(state_of(before) == "success" for before in task.upstream_task_ids):
                raise AirflowFailException(f"The run is red because it was cut short before {task.task_id}.")


def _skips_by_design(task: Any) -> bool:
    tolerant = getattr(task, "soft_fail", False) or getattr(task, "never_fail", False)
    return tolerant or any(before.inherits_from_skipmixin for before in task.upstream_list)
