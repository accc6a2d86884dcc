"""Asks Airflow what has become of a task or a run, for which it has no public way outside a task."""

from __future__ import annotations

from typing import Any

ENDED = ("success", "failed", "skipped", "upstream_failed", "removed")


def task_states(dag_id: str, run_id: str, task_id: str) -> dict[int, str | None]:
    """By map index. It blocks."""
    states = _airflow().get_task_states(dag_id=dag_id, task_ids=[task_id], run_ids=[run_id]).get(run_id, {})
    return {int(key.removeprefix(task_id).lstrip("_") or -1): state for key, state in states.items()}


def run_has_ended(dag_id: str, run_id: str) -> bool:
    return _airflow().get_dagrun_state(dag_id, run_id) in ENDED


def _airflow() -> Any:
    # Not at the top: every parse of a DAG would pay for it.
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    return RuntimeTaskInstance
