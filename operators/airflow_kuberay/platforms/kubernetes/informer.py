"""A live copy of one kind of object in one namespace, kept by a single watch for all who read it."""

from __future__ import annotations

import asyncio
import contextvars
import logging
import random
from collections import defaultdict
from collections.abc import Callable
from contextlib import aclosing, suppress

from airflow_kuberay.errors import KubeRayError
from airflow_kuberay.platforms.kubernetes.api import Api, Object

log = logging.getLogger(__name__)

_FIRST_LIST_S = 5


class Informer:
    def __init__(
        self, api: Api, path: str, selector: str, key: Callable[[Object], str], announce: Callable[[str, Object], None]
    ) -> None:
        self._api = api
        self._path = path
        self._selector = selector
        self._key = key
        self._announce = announce
        self._objects: defaultdict[str, dict[str, Object]] | None = None
        self._has_tried = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def cached(self, key: str) -> list[Object] | None:
        """None while the copy cannot be trusted. The first call starts the watch."""
        if self._task is None or self._task.done():
            # A context of its own: it outlives the trigger that starts it, and must not write to that task's log.
            self._task = asyncio.create_task(self._run(), context=contextvars.Context())
        # A triggerer that has just started would otherwise ask for each of its objects singly.
        if not self._has_tried.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_tried.wait(), _FIRST_LIST_S)
            self._has_tried.set()
        return None if self._objects is None else list(self._objects.get(key, {}).values())

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _run(self) -> None:
        while True:
            try:
                await self._follow()
            except KubeRayError as error:
                log.debug("Readers ask the API server directly until the watch is back: %s", error)
            finally:
                self._objects = None
                self._has_tried.set()
            await asyncio.sleep(random.uniform(0.5, 2))

    async def _follow(self) -> None:
        """Returns when the server has forgotten our place."""
        items, version = await self._api.list(self._path, self._selector)
        self._objects = defaultdict(dict)
        for item in items:
            self._note("ADDED", item)
        self._has_tried.set()
        while True:
            async with aclosing(self._api.watch(self._path, self._selector, version)) as events:
                async for event in events:
                    if event["type"] == "ERROR":
                        return
                    version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        self._note(event["type"], event["object"])
                    await asyncio.sleep(0)

    def _note(self, change: str, item: Object) -> None:
        assert self._objects is not None
        key, name = self._key(item), item["metadata"]["name"]
        item["metadata"].pop("managedFields", None)
        self._objects[key][name] = item
        if change == "DELETED":
            del self._objects[key][name]
            if not self._objects[key]:
                del self._objects[key]
        self._announce(key, item)
