"""Each task without its usual neighbours, and without deferring."""

import pytest

from tests.support.foreign import their_cluster, their_job


def test_tasks_work_on_what_somebody_else_made(trigger, namespace):
    made = namespace.create(their_cluster())

    guest = trigger("guest")
    guest.ends("success")
    assert guest.xcom("watch") == 0
    assert "from 0 to 1 workers" in guest.log("autoscale")
    cluster = namespace.get("RayCluster", "theirs")
    assert cluster["spec"]["workerGroupSpecs"][0]["replicas"] == 0
    assert cluster["metadata"].get("annotations") == made["metadata"].get("annotations")

    onlooker = trigger("onlooker")
    onlooker.await_line("Waiting for a job named their-good-job to exist.", "good")
    namespace.create(their_job("their-good-job", "echo AIRFLOW_RAY_RESULT=[1,2]"))
    namespace.create(their_job("their-bad-job", "echo their trouble; exit 3"))
    onlooker.ends("failed")
    assert (onlooker.states, onlooker.xcom("good")) == ({"good": "success", "bad": "failed"}, [1, 2])
    assert "their trouble" in onlooker.log("bad").splitlines()

    trigger("remover").ends("success")
    assert not namespace.list("RayCluster") + namespace.list("Pod")


@pytest.mark.slow
def test_tasks_wait_on_the_worker_when_told_to(trigger, namespace):
    run = trigger("undeferred")
    run.ends("success")
    assert (run.xcom("poke"), run.xcom("reschedule")) == ("poke", "reschedule")
    assert "DEFERRED" not in run.log()
    assert "Rescheduling" in run.log("reschedule")
    namespace.assert_nothing_left()
