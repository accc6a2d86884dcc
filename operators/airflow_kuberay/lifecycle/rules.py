"""Whether a task adopts the latest attempt or starts another. No I/O."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from airflow_kuberay.platforms.stored import Attempt, Mark, Outcome
from airflow_kuberay.records import JobRef, Record


class Step(Enum):
    ADOPT = auto()
    #: A new attempt with a new run key.
    START = auto()
    #: A new attempt that may resume from the checkpoints of the last.
    RETRY = auto()
    #: The job was submitted and all trace of it has gone, so starting it could run it twice.
    REFUSE = auto()


class Recollection(Record):
    """The last attempt that a task had to do with since it was last cleared."""

    max_tries: int
    number: int
    run_key: str
    #: It was seen to fail, so nothing is in flight.
    failed: bool


@dataclass(frozen=True)
class Caller:
    """The try of a task that wants the job to run."""

    role: Literal["submit", "sensor"]
    try_number: int
    max_tries: int
    retries: int
    spec_hash: str
    run_started: str
    #: Airflow's id of this try.
    try_id: str = ""
    recollection: Recollection | None = None

    @property
    def was_cleared(self) -> bool:
        return self.try_number > 1 and self.max_tries > self.retries

    @property
    def is_retry(self) -> bool:
        """A clear sets `max_tries` to the tries so far plus `retries`, which tells the first try after it."""
        return self.try_number > max(1, self.max_tries - self.retries + 1)

    @property
    def mark(self) -> Mark:
        return Mark(
            try_id=self.try_id,
            try_number=self.try_number,
            max_tries=self.max_tries,
            spec_hash=self.spec_hash,
            run_started=self.run_started,
            was_cleared=self.was_cleared,
        )


def next_step(latest: Attempt | None, ended: Outcome | None, caller: Caller, submitted: JobRef | None) -> Step:
    """`submitted` is what Airflow remembers of a submission, which outlasts the cluster."""
    if latest is None and caller.recollection:
        return Step.RETRY if caller.recollection.failed and caller.is_retry else Step.REFUSE
    if latest is None:
        return Step.START if submitted is None or _cleared_since_submission(submitted, caller) else Step.REFUSE
    own = latest.marks.get(caller.role)
    if own and own.try_number >= caller.try_number:
        # With another id, the run was deleted and made again under its old name.
        return Step.ADOPT if own.try_id == caller.try_id else Step.START
    # An edit of the DAG is no reason to repeat work that is done. A clear is.
    edited = own and own.spec_hash != caller.spec_hash and not (ended and ended.succeeded)
    if edited or _cleared_since(latest, caller):
        return Step.START
    failure = ended or latest.stopping
    if caller.is_retry and failure and not failure.succeeded and failure.retryable:
        return Step.RETRY
    return Step.ADOPT


def marks_for(step: Step, latest: Attempt | None, caller: Caller) -> dict[str, Mark]:
    """A cleared submit drops the sensor's mark: cleared with it, the sensor must not start yet another attempt."""
    inherits = latest and (step is Step.RETRY or caller.role == "sensor")
    return {**(latest.marks if latest and inherits else {}), caller.role: caller.mark}


def _cleared_since(attempt: Attempt, caller: Caller) -> bool:
    if own := attempt.marks.get(caller.role):
        return own.max_tries != caller.max_tries
    if caller.is_retry or not caller.was_cleared:
        return False
    origin = attempt.marks.get("submit")
    return origin is None or not origin.was_cleared or origin.run_started != caller.run_started


def _cleared_since_submission(submitted: JobRef, caller: Caller) -> bool:
    if caller.is_retry:
        return False
    return submitted.run_started != caller.run_started or (caller.was_cleared and not submitted.after_clear)
