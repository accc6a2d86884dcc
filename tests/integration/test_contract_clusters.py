"""What a cluster can count on, on every platform that provisions."""

import asyncio
import json

import pytest

from airflow_kuberay import Autoscaling, Job, Secret
from airflow_kuberay.errors import Conflict
from airflow_kuberay.platforms.states import Size
from airflow_kuberay.spec.manifest import secrets_of
from tests.support.runs import Run
from tests.support.specs import gpu_workers, python_job, small_cluster
from tests.support.waits import until


async def test_workers_go_when_the_last_job_ends_and_come_back_for_the_next(platform):
    spec = small_cluster(workers=[gpu_workers(replicas=1)], env={"PASSWORD": Secret.from_connection("db"), "A": "$(B)"})
    run = Run(platform, spec, secrets=dict.fromkeys(secrets_of(spec), "s3cret-value"))
    await run.create()
    before = await run.state()
    await run.create()
    assert (await run.state()).uid == before.uid
    assert [worker.ready for worker in before.workers] == [True]

    job = Job('echo $PASSWORD; echo AIRFLOW_RAY_RESULT=[${#PASSWORD},\\"$A\\",$CUDA_VISIBLE_DEVICES]', driver_gpus=1)
    assert await run.result_of(job) == [12, "$(B)", 0]
    assert "s3cret" not in run.log.text
    assert not (await run.state()).staying("gpu")
    with pytest.raises(Conflict):
        await platform.resize(before, {"gpu": Size(1, 1)})

    first, second = [await run.submit(Job("true"), task=task) for task in ("first", "second")]
    assert (await run.watch(first)).succeeded
    assert [worker.ready for worker in (await run.state()).staying("gpu")] == [True]
    assert (await run.watch(second)).succeeded
    assert not (await run.state()).staying("gpu")

    await run.delete()
    assert (await run.state(), await platform.lease(run.name)) == (None, None)
    await run.delete()


async def test_it_grows_from_zero_and_drops_only_the_idle_worker(platform):
    spec = small_cluster(workers=[gpu_workers(max_replicas=2)], autoscaling=Autoscaling(idle_timeout=2))
    source = """
        import os, time, ray
        from airflow_kuberay_runtime import set_result
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On

        @ray.remote
        class Holder:
            def where(self):
                return ray.get_runtime_context().get_node_id(), os.environ["RAY_CLOUD_INSTANCE_ID"]

        holders = [Holder.options(num_gpus=1, num_cpus=0).remote() for _ in range(2)]
        places = ray.get([holder.where.remote() for holder in holders])
        reserves_nothing = Holder.options(num_cpus=0, scheduling_strategy=On(places[0][0], soft=False)).remote()
        ray.get(reserves_nothing.where.remote())
        for holder in holders:
            ray.kill(holder)
        while sum(node["Alive"] for node in ray.nodes()) > 2:
            time.sleep(0.2)
        set_result({"kept": ray.get(reserves_nothing.where.remote())[1], "idle": places[1][1]})
    """
    run = Run(platform, spec)
    await run.create()
    assert not (await run.state()).workers
    result = await run.result_of(python_job(source))
    [shrink] = [line for line in run.log.lines if "from 2 to 1" in line]
    assert result["idle"] in shrink
    assert not run.log.has("from 1 to 0")
    assert result["kept"] != result["idle"]


async def test_clusters_run_side_by_side_and_one_goes_without_the_other(platform):
    one, other = (Run(platform, small_cluster(env={"WHO": who}, keep_workers=True)) for who in ("one", "other"))
    await asyncio.gather(one.create(), other.create())
    job = Job('echo AIRFLOW_RAY_RESULT=\\"$WHO\\"')
    assert json.loads((await one.outcome_of(job)).result) == "one"
    await one.delete()
    assert await other.result_of(job) == "other"


async def test_the_lease_lasts_while_somebody_waits_and_then_takes_everything(platform):
    run = Run(platform, small_cluster(orphan_timeout=10))
    await run.create()
    attempt = await run.submit(Job("sleep 12"))
    assert (await run.watch(attempt)).succeeded

    async def all_gone():
        return not (await run.state() or await platform.lease(run.name) or await platform.job(attempt.name, fresh=True))

    await until(all_gone, "the lease to take the cluster and its records")
