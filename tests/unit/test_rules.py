"""`ensure`'s table. A try is written (try number, max_tries), for tasks with one retry."""

from dataclasses import replace

import pytest

from airflow_kuberay.lifecycle.rules import Caller, Recollection, Step, marks_for, next_step
from airflow_kuberay.platforms.stored import Attempt, Outcome, Terms
from airflow_kuberay.records import JobRef

FIRST, RETRY, CLEARED, RETRY_OF_CLEARED, CLEARED_TWICE = (1, 1), (2, 1), (2, 2), (3, 2), (3, 3)
SUCCEEDED, FAILED = Outcome(status="succeeded"), Outcome(status="failed")
UNKNOWN = Outcome(status="unknown", retryable=False)


def submit(tries, spec="a", run="monday"):
    return Caller("submit", *tries, 1, spec, run, try_id=f"{tries} of {run}")


def sensor(tries, spec="a", run="monday"):
    return Caller("sensor", *tries, 1, spec, run, try_id=f"{tries} of {run}")


def attempt(*callers, **fields):
    marks = {caller.role: caller.mark for caller in callers}
    return Attempt(name="j-1", key="j", number=1, lease="c", cluster="c", run_key="k", created=0, marks=marks, **fields)


WATCHED = attempt(submit(FIRST), sensor(FIRST))
TABLE = {
    "the first submit": (None, None, submit(FIRST), Step.START),
    "the same try, after a wait": (attempt(submit(FIRST)), None, submit(FIRST), Step.ADOPT),
    "a retry of submit, job running": (attempt(submit(FIRST)), None, submit(RETRY), Step.ADOPT),
    "a retry of submit, job failed": (attempt(submit(FIRST)), FAILED, submit(RETRY), Step.RETRY),
    "the first sensor, job already failed": (attempt(submit(FIRST)), FAILED, sensor(FIRST), Step.ADOPT),
    "a retry of the sensor, job running": (WATCHED, None, sensor(RETRY), Step.ADOPT),
    "a retry of the sensor, job succeeded": (WATCHED, SUCCEEDED, sensor(RETRY), Step.ADOPT),
    "a retry of the sensor, job failed": (WATCHED, FAILED, sensor(RETRY), Step.RETRY),
    "a retry of the sensor, job being stopped": (WATCHED.replace(stopping=FAILED), None, sensor(RETRY), Step.RETRY),
    "a retry of the sensor, outcome unknown": (WATCHED, UNKNOWN, sensor(RETRY), Step.ADOPT),
    "a retry whose own attempt failed": (attempt(submit(FIRST), sensor(RETRY)), FAILED, sensor(RETRY), Step.ADOPT),
    "a retry with another spec": (WATCHED, None, sensor(RETRY, spec="b"), Step.START),
    "the same, job succeeded": (WATCHED, SUCCEEDED, sensor(RETRY, spec="b"), Step.ADOPT),
    "a run made again under its old id": (WATCHED, SUCCEEDED, submit(FIRST, run="friday"), Step.START),
    "an edit between submit and sensor": (attempt(submit(FIRST)), None, sensor(FIRST, "b"), Step.ADOPT),
    "a clear of submit": (WATCHED, SUCCEEDED, submit(CLEARED), Step.START),
    "a clear of the sensor": (WATCHED, SUCCEEDED, sensor(CLEARED), Step.START),
    "a clear of a sensor that never looked": (attempt(submit(FIRST)), None, sensor(CLEARED), Step.START),
    "a clear whose first try died": (WATCHED, SUCCEEDED, sensor(RETRY_OF_CLEARED), Step.START),
    "the sensor of a run that was cleared whole": (attempt(submit(CLEARED)), None, sensor(CLEARED), Step.ADOPT),
    "a second clear": (attempt(submit(CLEARED), sensor(CLEARED)), SUCCEEDED, sensor(CLEARED_TWICE), Step.START),
    "a later clear of the sensor alone": (
        attempt(submit(CLEARED)),
        SUCCEEDED,
        sensor(CLEARED, run="friday"),
        Step.START,
    ),
    "a clear of submit after one of the sensor": (attempt(sensor(CLEARED)), SUCCEEDED, submit(CLEARED), Step.START),
}


@pytest.mark.parametrize(("latest", "ended", "caller", "expected"), TABLE.values(), ids=TABLE)
def test_next_step(latest, ended, caller, expected):
    assert next_step(latest, ended, caller, None) is expected


@pytest.mark.parametrize(
    ("caller", "submit_was_cleared", "expected"),
    [
        (sensor(FIRST), False, Step.REFUSE),
        (sensor(RETRY), False, Step.REFUSE),
        (sensor(CLEARED), True, Step.REFUSE),
        (sensor(CLEARED), False, Step.START),
        (sensor(CLEARED_TWICE, run="friday"), True, Step.START),
    ],
)
def test_a_job_that_was_submitted_and_has_gone_runs_again_only_after_a_clear(caller, submit_was_cleared, expected):
    where = {"conn_id": "k", "namespace": "n", "cluster": "c", "job": "j-1", "key": "j", "attempt": 1}
    submitted = JobRef(**where, run_started="monday", after_clear=submit_was_cleared)
    assert next_step(None, None, caller, submitted) is expected


@pytest.mark.parametrize(("failed", "expected"), [(False, Step.REFUSE), (True, Step.RETRY)])
def test_a_retry_whose_cluster_has_expired_runs_the_job_only_if_it_saw_it_fail(failed, expected):
    caller = replace(submit(RETRY), recollection=Recollection(max_tries=1, number=1, run_key="k", failed=failed))
    assert next_step(None, None, caller, None) is expected


def test_clearing_a_whole_run_makes_one_attempt():
    second = WATCHED.replace(marks=marks_for(Step.START, WATCHED, submit(CLEARED)))
    assert next_step(second, None, sensor(CLEARED), None) is Step.ADOPT


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        (Terms(orphan_timeout=60), 160),
        (Terms(orphan_timeout=60, holds={"past": 120, "long": 900}), 900),
        (Terms(orphan_timeout=60, holds={"long": 900}, max_lifetime=120), 130),
    ],
)
def test_a_lease_ends_at_the_later_of_silence_and_holds_but_within_its_lifetime(terms, expected):
    assert terms.expiry(started=10, now=100) == expected
