"""How HTTP requests reach a dashboard."""

from __future__ import annotations

import io
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import aiohttp

from airflow_kuberay.dashboard.client import Reply
from airflow_kuberay.errors import Unreachable

_CHUNK_BYTES = 64 * 1024


def new_session(**connector_options: Any) -> aiohttp.ClientSession:
    # No cap on connections: each followed log holds one, and must not starve the status checks.
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, **connector_options))


def describe_failure(error: BaseException) -> str:
    """Not the error's repr, which can hold the request's headers."""
    return str(error) or type(error).__name__


class HttpRoute:
    """What all routes share. A subclass says how a request is sent."""

    def __init__(self, token: str | None) -> None:
        # The API server's proxy strips Authorization, so Ray reads this one too.
        self._headers = {"X-Ray-Authorization": f"Bearer {token}"} if token else {}

    def _send(self, method: str, path: str, **options: Any) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        raise NotImplementedError

    async def request(
        self, method: str, path: str, params: Mapping[str, str], body: bytes | None, timeout_s: float
    ) -> Reply:
        async with self._open(method, path, params, aiohttp.ClientTimeout(total=timeout_s), body) as response:
            return Reply(response.status, await response.read())

    async def stream(self, path: str, params: Mapping[str, str], silence_s: float) -> AsyncGenerator[bytes]:
        timeout = aiohttp.ClientTimeout(total=None, sock_connect=10, sock_read=silence_s)
        async with self._open("GET", path, params, timeout, None) as response:
            if response.status != 200:
                raise Unreachable(f"Ray answered HTTP {response.status}: {(await response.text())[-200:]}")
            async for chunk in response.content.iter_chunked(_CHUNK_BYTES):
                yield chunk

    @asynccontextmanager
    async def _open(
        self, method: str, path: str, params: Mapping[str, str], limits: aiohttp.ClientTimeout, data: bytes | None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with self._send(
                method, path, params=params, data=data, headers=self._headers, timeout=limits, allow_redirects=False
            ) as response:
                yield response
        except (aiohttp.ClientError, OSError) as error:
            raise Unreachable(f"No answer from Ray's dashboard: {describe_failure(error)}") from None


class DirectRoute(HttpRoute):
    def __init__(self, session: aiohttp.ClientSession, url: str, token: str | None) -> None:
        super().__init__(token)
        self._session = session
        self._url = url.rstrip("/")

    def _send(self, method: str, path: str, **options: Any) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        # As a file, a large upload is sent in pieces and does not hold up the loop.
        data = options.pop("data")
        return self._session.request(method, self._url + path, data=data and io.BytesIO(data), **options)
