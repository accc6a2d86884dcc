"""One instance of something costly for all the triggers of a process that need it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass
class _Entry(Generic[T]):
    value: T
    users: int = 0


class Shared(Generic[T]):
    """Made for the first user of a key, and closed after the last."""

    def __init__(self, close: Callable[[T], Awaitable[None]] | None = None) -> None:
        self._close = close
        self._entries: dict[Hashable, _Entry[T]] = {}

    @asynccontextmanager
    async def use(self, key: Hashable, make: Callable[[], T]) -> AsyncIterator[T]:
        key = (asyncio.get_running_loop(), key)
        if key not in self._entries:
            self._entries[key] = _Entry(make())
        entry = self._entries[key]
        entry.users += 1
        try:
            yield entry.value
        finally:
            entry.users -= 1
            if not entry.users:
                del self._entries[key]
                if self._close:
                    # Airflow cancels a trigger again every second, which must not leave this half done.
                    await asyncio.shield(self._close(entry.value))
