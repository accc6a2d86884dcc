"""The Airflow DAG that chaos runs, and three that each break a guarantee, to show that the checker notices."""

import os
from datetime import timedelta
from pathlib import Path

from airflow.sdk import DAG

from airflow_kuberay import CreateRayClusterOperator, Job, RayJobSensor, SubmitRayJobOperator, Volume, ray_job_dag
from tests.support.specs import gpu_workers, small_cluster

CLUSTER = small_cluster(
    volumes={"/shared": Volume.host_path(Path(os.environ["AIRFLOW_HOME"]) / "shared")},
    workers=[gpu_workers(min_replicas="{{ params.least }}", max_replicas=1)],
    labels={"run": "{{ run_id }}"},
)
COMMAND = "python steered.py --gpu"
JOB = Job(COMMAND, working_dir=Path(__file__).parents[2] / "e2e/dags/jobs/steered")
COMMON = {"params": {"least": 1}, "default_args": {"retries": 4, "retry_delay": timedelta(seconds=1)}}

chaos = ray_job_dag("chaos", cluster=CLUSTER, job=JOB, **COMMON)
for teardown in chaos.teardowns:
    teardown.retry_delay = timedelta(seconds=1)
colour = ray_job_dag("breaks_colour", cluster=CLUSTER, job=JOB.replace(entrypoint=f"{COMMAND} || true"), **COMMON)
once = ray_job_dag("breaks_once", cluster=CLUSTER, job=JOB.replace(entrypoint=f"{COMMAND}; {COMMAND}"), **COMMON)

with DAG("breaks_gpu", **COMMON):
    create = CreateRayClusterOperator(task_id="create_cluster", cluster=CLUSTER.replace(keep_workers=True))
    RayJobSensor(task_id="watch_job", job=SubmitRayJobOperator(task_id="submit_job", cluster=create, job=JOB))
