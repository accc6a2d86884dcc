"""Asks Airflow what has become of a task or a run, for which it has no public way outside a task."""

from __future__ import annotations

from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

ENDED = ("success", "failed", "skipped", "upstream_failed", "removed")


def task_states(dag_id: str, run_id: str, task_id: str) -> dict[int, str | None]:
    """By map index. It blocks."""
    states = RuntimeTaskInstance.get_task_states(dag_id=dag_id, task_ids=[task_id], run_ids=[run_id]).get(run_id, {})
    return {int(key.removeprefix(task_id).lstrip("_") or -1): state for key, state in states.items()}


def run_has_ended(dag_id: str, run_id: str) -> bool:
    return RuntimeTaskInstance.get_dagrun_state(dag_id, run_id) in ENDED
