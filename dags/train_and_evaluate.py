"""Two jobs on one cluster. The first one's result goes to the second, and the second's to an ordinary task."""

from airflow.sdk import DAG, task

from airflow_kuberay import Cluster, Job, Workers, ray_cluster

trainers = Cluster(
    image="rayproject/ray:2.61.0",
    workers=[Workers("train", replicas=1, gpus=1)],
    keep_workers=True,
)


@task
def report(score):
    print(f"The model's error is {score['error']:.3f}")


with DAG("train_and_evaluate", doc_md=__doc__):
    with ray_cluster(trainers) as cluster:
        model = cluster.run("train", Job("python train.py", working_dir="jobs/line_fit", driver_gpus=1), retries=1)
        score = cluster.run("evaluate", Job("python evaluate.py", args=[model.output], working_dir="jobs/line_fit"))
    report(score.output)
