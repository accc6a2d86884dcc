"""Airflow gives up, or goes away. Each test prints how soon the GPU was free, for docs/reliability.md."""

import re
import time
from datetime import datetime

import pytest

from tests.support.dag_runs import kill
from tests.support.waits import eventually

slow = pytest.mark.slow
WATCH = "ray.job.watch_job"


def await_free_gpu(namespace, since, request):
    eventually(lambda: not namespace.workers(), "the GPU pod to go")
    print(f"\nGPU FREE {time.time() - since:.1f} s {request.node.name}")


def ended_at(run):
    return datetime.fromisoformat(
        run.wait("the run to end", lambda: run.airflow.api("GET", run.path)["end_date"])
    ).timestamp()


@pytest.mark.parametrize(
    ("state", "task"),
    [
        ("failed", None),
        *(
            pytest.param(*it, marks=slow)
            for it in [("success", "watch_job"), ("failed", "watch_job"), ("success", None)]
        ),
    ],
)
def test_a_mark_stops_the_job_and_frees_its_busy_gpu_without_the_teardown(trigger, namespace, request, state, task):
    run = trigger("busy")
    run.await_line("start 1 is under way")
    run.pause()
    marked_at = time.time()
    run.mark(state, task)
    await_free_gpu(namespace, marked_at, request)
    assert [entry["event"] for entry in run.journal()] == ["start", "stop"]
    run.pause(False)
    run.ends(state)
    eventually(lambda: not namespace.leftovers(), "the namespace to be empty")


@slow
def test_a_mark_during_creation_leaves_nothing_to_start_later(trigger, namespace):
    run = trigger("stuck")
    run.wait("the trigger", lambda: "no node can take it yet" in run.log("create_cluster"))
    run.mark("failed", "create_cluster")
    eventually(lambda: not namespace.leftovers(), "the namespace to be empty")


@slow
@pytest.mark.parametrize(
    ("dag", "message"), [("execution_timeout", "execution_timeout (20 s)"), ("sensor_timeout", "timeout (20 s)")]
)
def test_a_tasks_timeout_stops_the_job_even_across_a_triggerer_restart(
    trigger, airflow, namespace, request, dag, message
):
    run = trigger(dag)
    run.wait("the sensor", lambda: run.states[WATCH] == "deferred")
    due = datetime.fromisoformat(run.tasks[WATCH]["start_date"]).timestamp() + 20
    airflow.processes["triggerer"].terminate()
    airflow.processes["triggerer"].wait()
    airflow.start("triggerer")
    await_free_gpu(namespace, due, request)
    run.ends("failed")
    assert f"{message} passed" in run.log(WATCH)
    assert [entry["event"] for entry in run.journal()] == ["start", "stop"]
    namespace.assert_nothing_left()


@slow
def test_a_run_timeout_removes_the_cluster_though_it_skips_the_teardown(trigger, namespace, request):
    run = trigger("run_timeout")
    run.await_line("start 1 is under way", WATCH)
    await_free_gpu(namespace, ended_at(run), request)
    assert (run.states["ray.delete_cluster"], run.journal()[-1]["event"]) == ("skipped", "stop")
    eventually(lambda: not namespace.leftovers(), "the namespace to be empty")


@pytest.mark.slow
def test_a_run_timeout_between_tasks_does_too_and_the_users_callback_runs(trigger, namespace, request):
    run = trigger("timeout_between_tasks")
    run.wait("the GPU pod", namespace.workers)
    await_free_gpu(namespace, ended_at(run), request)
    assert run.states["ray.delete_cluster"] == "skipped"
    called = run.folder.with_suffix(".callback")
    assert eventually(lambda: called.exists() and called.read_text(), "the user's callback") == "timed_out"
    eventually(lambda: not namespace.leftovers(), "the namespace to be empty")


@slow
def test_while_the_dag_is_paused_the_workers_go_and_the_outcome_outlasts_the_cluster(trigger, namespace, request):
    run = trigger("forgettable")
    run.await_line("start 1 is under way")
    run.pause()
    run.let_exit(1)
    await_free_gpu(namespace, time.time(), request)
    assert namespace.list("RayCluster")
    eventually(lambda: not namespace.leftovers(), "the lease to take the rest")
    run.pause(False)
    run.ends("success")
    assert (run.xcom("watch_job")["start"], len(run.starts())) == (1, 1)


@slow
def test_with_airflow_gone_kubernetes_removes_all_and_the_job_is_not_run_again(trigger, airflow, namespace, request):
    run = trigger("forgettable")
    run.await_line("start 1 is under way")
    components = list(airflow.processes)
    for component in components:
        kill(airflow, component)
    try:
        await_free_gpu(namespace, time.time(), request)
        eventually(lambda: not namespace.leftovers(), "the lease to take everything")
    finally:
        for component in components:
            airflow.start(component)
        eventually(lambda: airflow._token(), "Airflow to be back")
    run.ends("failed")
    assert "Cluster.orphan_timeout" in run.log("watch_job")
    assert (run.tasks["watch_job"]["try_number"], len(run.starts())) == (1, 1)


@slow
def test_a_triggerer_that_stalls_or_dies_never_harms_the_job(trigger, airflow, namespace):
    run = trigger("lean")
    run.await_line("start 1 is under way")

    def copies_started():
        return run.log("watch_job").count(") starting")

    stalled = airflow.family("triggerer")
    airflow.start("triggerer", "second triggerer")
    try:
        for process in stalled:
            process.suspend()
        run.wait("the hand-over", lambda: copies_started() == 2)
    finally:
        for process in stalled:
            process.resume()
    try:
        run.wait("Airflow's wrong call of on_kill", lambda: "on_kill" in run.log("watch_job"))
    finally:
        kill(airflow, "second triggerer")
    run.let_exit(1)
    run.ends("success")
    assert [entry["event"] for entry in run.journal()] == ["start", "exit"]
    namespace.assert_nothing_left()


@slow
def test_200_mb_of_log_survive_a_cut_and_cost_the_triggerer_little(trigger, airflow, namespace, relay):
    extra = namespace.connection_extra(server=relay.url)
    body = {"connection_id": "kubernetes_default", "conn_type": "kubernetes", "extra": extra}
    airflow.api("DELETE", "connections/kubernetes_default")
    airflow.api("POST", "connections", body)
    relay.inject("cut at 50 MB", part="/api/v0/logs/", times=2)

    def resident_mb():
        return sum(process.memory_info().rss for process in airflow.family("triggerer")) / 1e6

    run = trigger("chatty")
    run.wait("the cluster", lambda: run.states["create_cluster"] == "success")
    sizes = [resident_mb()]
    airflow.wait_for(
        "the run to end", lambda: sizes.append(resident_mb()) or run.state in ("success", "failed") or None, 380
    )
    print(f"\nTRIGGERER GREW BY {max(sizes) - sizes[0]:.0f} MB")
    assert (run.state, run.xcom("watch_job")) == ("success", 1)
    assert max(sizes) - sizes[0] < 50
    log = run.log("watch_job")
    shown = [int(number) for number in re.findall(r"^line (\d+)", log, re.MULTILINE)]
    left_out = sum(map(int, re.findall(r"\[(\d+) lines are left out", log)))
    assert (shown == sorted(set(shown)), shown[0], shown[-1]) == (True, 0, 999_999)
    assert len(shown) + left_out == 1_000_000
    assert relay.injected["cut at 50 MB"] == 2
