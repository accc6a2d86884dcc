"""The Airflow DAGs of test_tasks_alone.py."""

from airflow.sdk import DAG

from airflow_kuberay import (
    AutoscaleRayClusterOperator,
    CreateRayClusterOperator,
    DeleteRayClusterOperator,
    Job,
    RayJobSensor,
    SubmitRayJobOperator,
)
from tests.support.specs import small_cluster

with DAG("guest"):
    job = Job("echo AIRFLOW_RAY_RESULT=$CUDA_VISIBLE_DEVICES", driver_gpus=1)
    submit = SubmitRayJobOperator(task_id="submit", cluster="theirs", job=job)
    RayJobSensor(task_id="watch", job=submit)
    AutoscaleRayClusterOperator(task_id="autoscale", job=submit)

with DAG("onlooker"):
    RayJobSensor(task_id="good", job="their-good-job")
    RayJobSensor(task_id="bad", job="their-bad-job")

with DAG("remover"):
    DeleteRayClusterOperator(task_id="delete", cluster="theirs")

with DAG("undeferred", default_args={"deferrable": False}):
    create = CreateRayClusterOperator(task_id="create", cluster=small_cluster())
    delete = DeleteRayClusterOperator(task_id="delete", cluster="{{ ti.xcom_pull(task_ids='create') }}")
    for mode in ("poke", "reschedule"):
        job = Job(f"sleep 8; echo AIRFLOW_RAY_RESULT='\"{mode}\"'")
        submit = SubmitRayJobOperator(task_id=f"submit_{mode}", cluster=create.output, job=job)
        RayJobSensor(task_id=mode, job=submit.output, mode=mode, poke_interval=2) >> delete
