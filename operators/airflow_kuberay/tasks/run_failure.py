"""A DAG's failure callback. `dagrun_timeout` skips teardowns, and between two tasks no trigger is there to react."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from airflow_kuberay.hooks.connections import default_conn_id, get_connection, namespace_for, open_platform
from airflow_kuberay.hooks.task_states import ENDED, task_states
from airflow_kuberay.lifecycle.cancelling import cancel_cluster
from airflow_kuberay.lifecycle.waiting import Waiter
from airflow_kuberay.spec.names import Owner
from airflow_kuberay.tasks.blocking import run_blocking
from airflow_kuberay.tasks.rendering import render_value
from airflow_kuberay.tasks.targets import deployment

log = logging.getLogger(__name__)

# The DAG processor ends a file's work, the user's own callbacks included, after 50 s.
_WITHIN_S = 15


@dataclass(frozen=True)
class RemoveClusters:
    #: The ids of the create and the delete task of each cluster.
    pairs: tuple[tuple[str, str], ...]

    def __call__(self, context: Mapping[str, Any]) -> None:
        dag, run_id = context["dag"], context["run_id"]
        doomed = []
        for create_id, delete_id in self.pairs:
            # A teardown that is still to come means that the run has been cleared since, and needs its cluster.
            states = task_states(dag.dag_id, run_id, delete_id)
            for index in (index for index, state in states.items() if state in ENDED and state != "success"):
                create = dag.get_task(create_id)
                conn_id, namespace = render_value([create.conn_id, create.namespace], context)
                connection = get_connection(conn_id or default_conn_id())
                name = Owner(deployment(), dag.dag_id, run_id, create_id, index).name
                doomed.append((connection, namespace_for(connection, namespace), name))
        run_blocking(_remove_all(doomed))


def remove_on_failure(dag: Any, create_id: str, delete_id: str) -> None:
    """One callback serves all the DAG's clusters at once, ahead of the user's own."""
    given = dag.on_failure_callback or []
    callbacks = list(given) if isinstance(given, list | tuple) else [given]
    earlier = callbacks.pop(0).pairs if callbacks and isinstance(callbacks[0], RemoveClusters) else ()
    dag.on_failure_callback = [RemoveClusters((*earlier, (create_id, delete_id))), *callbacks]
    dag.has_on_failure_callback = True


async def _remove_all(doomed: list[tuple[Any, str, str]]) -> None:
    async def remove(connection: Any, namespace: str, name: str) -> None:
        try:
            async with asyncio.timeout(_WITHIN_S + 5), open_platform(connection, namespace) as platform:
                await cancel_cluster(Waiter(platform, log), name, _WITHIN_S)
        except Exception:
            log.exception("The cluster %s is left for its lease to remove.", name)

    await asyncio.gather(*(remove(*cluster) for cluster in doomed))
