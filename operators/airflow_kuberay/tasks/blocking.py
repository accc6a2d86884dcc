"""Runs the async lifecycle from a task, which is blocking code."""

from __future__ import annotations

import asyncio
import contextvars
import threading
from collections.abc import Coroutine
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from airflow.providers.common.compat.sdk import AirflowTaskTimeout

T = TypeVar("T")

_WIND_DOWN_S = 120


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """In a thread, because Airflow raises its timeout from a signal handler, which would break a loop anywhere."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(asyncio.run(work))
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    try:
        return result.result()
    except AirflowTaskTimeout:
        # A wait knows the same deadline, and is now stopping what it waited for.
        wait([result], _WIND_DOWN_S)
        raise
