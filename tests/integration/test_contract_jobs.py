"""What a job can count on, on every platform. The tests of a platform share one cluster."""

import asyncio
import json
import time
import uuid

import pytest
from airflow.sdk import literal

from airflow_kuberay import Job
from airflow_kuberay.errors import PermanentError
from airflow_kuberay.lifecycle.attempts import SUPERSEDED
from airflow_kuberay.lifecycle.endings import stop
from airflow_kuberay.lifecycle.waiting import Deadline, Waiter
from airflow_kuberay.lifecycle.watching import watch
from airflow_kuberay.spec.base import render
from tests.support.runs import Run
from tests.support.specs import python_job, small_cluster
from tests.support.waits import until

FOREVER = python_job("import time; print('under way'); time.sleep(600)")
HOSTILE = ["it's", '"quoted"', "a; echo b", "$HOME ${HOME} $(id) `id` $$", "{{ 1 + 1 }}", "two\nlines", "", "é ✓"]


@pytest.fixture
async def run(any_site):
    async with any_site.open() as platform:
        shared = Run(platform, small_cluster(), run_id="shared")
        await shared.create()
        yield shared


@pytest.fixture
def task():
    return uuid.uuid4().hex


async def test_local_code_runs_and_its_result_comes_back(run, tmp_path):
    files = {
        "job/main.py": "import os, helper, shapes, single\nfrom airflow_kuberay_runtime import set_result\n"
        "set_result([helper.N, shapes.N, single.N, sorted(set(os.listdir()) - {'__pycache__'})])",
        "job/helper.py": "N = 1",
        "job/.gitignore": "*.ckpt",
        "job/big.ckpt": "",
        "job/notes.md": "",
        "shapes/__init__.py": "N = 2",
        "single.py": "N = 3",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    job = Job("python main.py", working_dir="job", excludes=["*.md"], py_modules=["shapes", "single.py"])
    assert await run.result_of(job, folder=tmp_path) == [1, 2, 3, [".gitignore", "helper.py", "main.py"]]


async def test_text_reaches_the_job_unchanged(run):
    source = """
        import json, os, sys
        print('AIRFLOW_RAY_RESULT=' + json.dumps([sys.argv[1:], [os.environ.get(f'V{n}', '') for n in range(8)]]))
    """
    job = python_job(source, args=list(map(literal, HOSTILE)), env={f"V{n}": literal(v) for n, v in enumerate(HOSTILE)})
    assert await run.result_of(render(job, lambda value: value.resolve({}))) == [HOSTILE, HOSTILE]


async def test_a_failure_has_its_exit_code_and_last_lines(run):
    outcome = await run.outcome_of(Job("echo first && echo 'the cause' >&2 && exit 7"))
    assert (outcome.status, outcome.exit_code) == ("failed", 7)
    assert "exit code 7" in outcome.message.splitlines()[0]
    assert "the cause" in outcome.message.splitlines()


async def test_the_log_shows_while_the_job_runs_and_a_stop_from_outside_is_no_success(run, task):
    attempt = await run.submit(FOREVER, task=task)
    watching = asyncio.create_task(run.watch(attempt))
    await until(lambda: "under way" in run.log.lines, "the job's first line")
    assert not watching.done()
    await (await run.platform.dashboard(await run.state())).stop(attempt.name)
    assert (await watching).status == "stopped"
    assert run.log.lines.count("under way") == 1


async def test_a_retry_adopts_a_job_that_runs_or_has_succeeded(run, task):
    job = Job("echo AIRFLOW_RAY_RESULT=1")
    first = await run.submit(job, task=task, tries=(1, 2, 2))
    assert (await run.submit(job, task=task, tries=(2, 2, 2))).name == first.name
    assert (await run.watch(first)).result == "1"
    again = await run.submit(job, task=task, tries=(3, 2, 2))
    assert (await run.watch(again)).result == "1"
    assert len(await run.ray_jobs(first)) == 1


async def test_a_retry_of_a_failed_job_is_a_new_attempt_with_the_same_run_key(run, task):
    job = Job('echo AIRFLOW_RAY_RESULT=\\"$AIRFLOW_RAY_RUN_KEY\\"; test $AIRFLOW_RAY_ATTEMPT = 2')
    first = await run.submit(job, task=task)
    assert (await run.watch(first)).status == "failed"
    assert (await run.submit(job, task=task, role="sensor", tries=(1, 1, 1))).name == first.name
    assert await run.result_of(job, task=task, role="sensor", tries=(2, 1, 1)) == first.run_key


async def test_a_clear_stops_the_old_attempt_before_it_starts_one_new(run, task):
    first = await run.submit(FOREVER, task=task)
    second = await run.submit(FOREVER, task=task, tries=(2, 1, 0))
    assert (await run.submit(FOREVER, task=task, role="sensor", tries=(2, 1, 0))).name == second.name
    assert (second.number, second.run_key == first.run_key) == (2, False)
    outcome = await run.watch(second, Deadline(at=time.time(), message="Time is up.", retryable=False))
    assert outcome.message.startswith("Time is up.")
    assert len(await run.ray_jobs(first)) == 2


async def test_a_job_past_its_timeout_is_stopped(run):
    outcome = await run.outcome_of(FOREVER.replace(timeout=3))
    assert outcome.status == "stopped"
    assert "Job.timeout (3 s)" in outcome.message


async def test_a_job_that_is_stopped_gets_its_grace(run, task):
    source = """
        import signal, sys, time
        signal.signal(signal.SIGTERM, lambda *_: (time.sleep(4), print('saved a checkpoint'), sys.exit(0)))
        print('under way')
        time.sleep(600)
    """
    job = python_job(source, stop_grace=60)
    attempt = await run.submit(job.replace(entrypoint=f"exec {job.entrypoint}"), task=task)
    watching = asyncio.create_task(run.watch(attempt))
    await until(lambda: "under way" in run.log.lines, "the job's first line")
    await stop(run.waiter, attempt.name, SUPERSEDED)
    assert (await watching).status == "stopped"
    assert "saved a checkpoint" in (await watching).message


async def test_rays_token_is_hidden_from_the_log_and_the_result(run):
    outcome = await run.outcome_of(Job('echo "it is $RAY_AUTH_TOKEN"; echo AIRFLOW_RAY_RESULT=\\"$RAY_AUTH_TOKEN\\"'))
    assert "it is ***" in run.log.lines
    assert json.loads(outcome.result) == "***"


async def test_a_watch_that_does_not_own_the_job_leaves_it_running(run, task):
    attempt = await run.submit(FOREVER, task=task)
    hurried = Waiter(run.platform, run.log, Deadline(at=0, message="Time is up.", retryable=False))
    with pytest.raises(PermanentError, match="Time is up"):
        await watch(hurried, attempt.name, owns=False)
    assert not (await run.ray_jobs(attempt))[0].ended


async def test_teardown_stops_what_still_runs(run, task):
    attempt = await run.submit(FOREVER, task=task)
    watching = asyncio.create_task(run.watch(attempt))
    await until(lambda: "under way" in run.log.lines, "the job's first line")
    await run.delete()
    assert "torn down" in (await watching).message
