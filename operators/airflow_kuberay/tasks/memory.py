"""What a task remembers of its job across retries, in case the cluster's own records go. It needs Airflow 3.3."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from airflow_kuberay.lifecycle.rules import Recollection

_KEY = "airflow-kuberay/job"


def recall(context: Mapping[str, Any]) -> Recollection | None:
    store = context.get("task_state_store")
    stored = None if store is None else store.get(_KEY)
    recollection = Recollection.model_validate(stored) if stored else None
    # The store outlasts a clear, and what happened before one no longer counts.
    return recollection if recollection and recollection.max_tries == context["ti"].max_tries else None


def remember(context: Mapping[str, Any], number: int, run_key: str, *, failed: bool = False) -> None:
    if (store := context.get("task_state_store")) is not None:
        recollection = Recollection(max_tries=context["ti"].max_tries, number=number, run_key=run_key, failed=failed)
        store.set(_KEY, recollection.model_dump())
