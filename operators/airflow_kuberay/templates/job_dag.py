"""`ray_job_dag`: one job on a cluster of its own."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from airflow.providers.common.compat.sdk import DAG

from airflow_kuberay.spec.cluster import Cluster
from airflow_kuberay.spec.job import Job
from airflow_kuberay.templates.wiring import Wiring


def ray_job_dag(
    dag_id: str,
    *,
    cluster: Cluster,
    job: Job,
    conn_id: str | None = None,
    retries: int | None = None,
    retry_delay: timedelta | float | str | None = None,
    outlets: Sequence[Any] | None = None,
    deferrable: bool = True,
    **dag_arguments: Any,
) -> DAG:
    """A DAG that creates `cluster`, runs `job` on it and removes it. Other arguments are the DAG's."""
    given = {"retries": retries, "retry_delay": retry_delay, "outlets": outlets}
    with DAG(dag_id, **dag_arguments) as dag:
        # Airflow takes the file that built the DAG for the DAG's own, and relative paths start there.
        dag.fileloc = inspect.stack(0)[1].filename
        wiring = Wiring(cluster, conn_id, deferrable)
        wiring.add_job(job, {name: value for name, value in given.items() if value is not None})
        wiring.close()
    return dag
