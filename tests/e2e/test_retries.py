"""`ensure`'s table under a real scheduler, counting the job's starts in a file."""

import os
import signal

import pytest

TASKS = ("create_cluster", "submit_job", "watch_job", "autoscale", "delete_cluster")
NEW_STARTS = {"create_cluster": 0, "submit_job": 1, "watch_job": 1, "autoscale": 0, "delete_cluster": 0, None: 1}


@pytest.mark.slow
def test_each_task_is_killed_once_and_the_job_still_starts_once(trigger, namespace):
    run = trigger("dying")
    run.await_line("start 1 is under way")
    run.let_exit(1)
    run.ends("success")
    assert {task: run.tasks[task]["try_number"] for task in TASKS} == dict.fromkeys(TASKS, 2)
    assert len(run.starts()) == 1
    namespace.assert_nothing_left()


@pytest.mark.slow
def test_a_failed_job_is_submitted_anew_and_resumes_from_its_checkpoint(trigger, namespace):
    run = trigger("lean")
    run.await_line("start 1 is under way")
    run.let_exit(1, code=1)
    run.let_exit(2)
    run.ends("success")
    assert run.xcom("watch_job") == {"start": 2, "resumed_from": "start 1"}
    assert [start["attempt"] for start in run.starts()] == [1, 2]
    namespace.assert_nothing_left()


@pytest.mark.slow
def test_clearing_each_task_while_the_job_runs(trigger, namespace):
    run, expected = trigger("lean"), 1
    run.await_line("start 1 is under way")
    for task, new_starts in NEW_STARTS.items():
        run.clear(task)
        expected += new_starts
        run.await_line(f"start {expected} is under way")
        run.wait(
            "the tasks to settle", lambda: [run.states[it] for it in TASKS[:3]] == ["success", "success", "deferred"]
        )
        assert (task, len(run.starts())) == (task, expected)
    run.let_exit(expected)
    run.ends("success")
    assert run.xcom("watch_job") == {"start": expected, "resumed_from": None}
    assert [start["alone"] for start in run.starts()] == [True] * expected
    namespace.assert_nothing_left()


@pytest.mark.slow
def test_clearing_each_task_after_the_run_has_ended(trigger, namespace):
    run, expected = trigger("lean"), 1
    for start in range(1, 9):
        run.let_exit(start)
    run.ends("success")
    for task, new_starts in NEW_STARTS.items():
        run.clear(task)
        run.ends("success")
        expected += new_starts
        assert (task, len(run.starts())) == (task, expected)
        namespace.assert_nothing_left()
    assert len({start["run_key"] for start in run.starts()}) == expected


@pytest.mark.slow
def test_a_sensor_that_is_cleared_as_it_resumes_does_not_report_the_old_job(trigger):
    run = trigger("lingering")
    run.let_exit(1)
    run.let_exit(2)
    run.await_line("The job succeeded.", "ray.job.watch_job")
    run.clear()
    run.ends("success")
    assert run.xcom("ray.job.watch_job")["start"] == 2


@pytest.mark.slow
def test_evicting_a_worker_that_pokes_leaves_the_job_for_the_retry(trigger, namespace):
    run = trigger("poking")
    run.await_line("start 1 is under way", "ray.job.watch_job")
    pid = run.tasks["ray.job.watch_job"]["pid"]
    assert pid in [process.pid for process in run.airflow.family("scheduler")]
    for how in (signal.SIGTERM, signal.SIGKILL):
        os.kill(pid, how)
    run.wait("the retry", lambda: run.log("ray.job.watch_job").count("Watching the job") == 2)
    run.let_exit(1)
    run.ends("success")
    assert [entry["event"] for entry in run.journal()] == ["start", "exit"]
    namespace.assert_nothing_left()


def test_a_mistake_that_no_retry_can_cure_is_not_retried(trigger, namespace):
    run = trigger("mistaken")
    run.ends("failed")
    assert (run.tasks["create_cluster"]["try_number"], run.tasks["create_cluster"]["max_tries"]) == (1, 2)
    namespace.assert_nothing_left()
