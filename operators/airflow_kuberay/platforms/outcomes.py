"""From Ray's report of a job to its outcome."""

from __future__ import annotations

import signal

from airflow_kuberay.dashboard.client import RayJob
from airflow_kuberay.platforms.stored import Outcome


def outcome_of(job: RayJob) -> Outcome | None:
    """None until it has ended, and for a status that we have not met."""
    match job.status:
        case "SUCCEEDED":
            return Outcome(status="succeeded", exit_code=job.exit_code)
        case "STOPPED":
            return Outcome(status="stopped", message="The job was stopped from outside this task.")
        case "FAILED":
            return Outcome(status="failed", message=_explain(job), exit_code=job.exit_code)
    return None


def _explain(job: RayJob) -> str:
    if job.exit_code is None:
        return f"The job failed without an exit code ({job.error_type}).\n{job.message[-4000:]}"
    return f"The job failed with exit code {job.exit_code}{_signal_note(job.exit_code)}."


def _signal_note(exit_code: int) -> str:
    # A shell between Ray and the driver reports a signal as 128 plus its number.
    number = -exit_code if exit_code < 0 else exit_code - 128
    return f" ({signal.Signals(number).name})" if number in set(signal.Signals) else ""
