"""Limits how much of a job's log reaches Airflow. A triggerer's logging blocks its loop, and so all other tasks."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Sequence

BYTES_PER_SECOND = 50_000
BURST_BYTES = 3_000_000
_BURST_BYTES_PER_SECOND = 250_000
# What a record costs Airflow beyond its text.
_BYTES_PER_RECORD = 200
_MOST_RECORDS_AT_ONCE = 50
_LAST_LINES = 50


class Throttle:
    def __init__(self, show: Callable[[str], None], clock: Callable[[], float] = time.monotonic) -> None:
        self._show = show
        self._clock = clock
        self._allowance = float(BURST_BYTES)
        self._filled_at = clock()
        self._left_out = 0
        self._latest: deque[str] = deque(maxlen=_LAST_LINES)

    def offer(self, lines: Sequence[str]) -> float:
        """Shows them or leaves them out. Returns how long to pause before the next."""
        now = self._clock()
        self._allowance = min(BURST_BYTES, self._allowance + (now - self._filled_at) * BYTES_PER_SECOND)
        self._filled_at = now
        if self._allowance < 0:
            self._left_out += len(lines)
            self._latest.extend(lines)
            return 0
        records = lines if len(lines) <= _MOST_RECORDS_AT_ONCE else ["\n".join(lines)]
        if records:
            self._own_up(self._left_out)
        for record in records:
            self._show(record)
        cost = sum(len(record) + _BYTES_PER_RECORD for record in records)
        self._allowance -= cost
        return cost / _BURST_BYTES_PER_SECOND

    def finish(self) -> None:
        """The end of a log is always shown."""
        last_lines = [line[:1000] for line in self._latest]
        self._own_up(self._left_out - len(last_lines))
        if last_lines:
            self._show("\n".join(last_lines))

    def _own_up(self, count: int) -> None:
        if count:
            self._show(f"[{count} lines are left out: the job logs more than {BYTES_PER_SECOND // 1000} kB a second.]")
        self._left_out = 0
        self._latest.clear()
