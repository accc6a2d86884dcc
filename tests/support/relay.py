"""Stands between a client and the real API server, and misbehaves on request."""

import asyncio
import json
import random
import ssl
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
from aiohttp import web

STATUSES = {
    "429": (429, "Too many requests"),
    "500": (500, "etcdserver: leader changed"),
    "503": (503, "the server is currently unable to handle the request"),
    "quota conflict": (409, 'Operation cannot be fulfilled on resourcequotas "q": the object has been modified'),
}
NOISE = ("429", "500", "503", "reset", "lost reply")


@dataclass
class Rule:
    fault: str
    method: str
    part: str
    times: float


class Relay:
    def __init__(self, kube):
        self._upstream = kube.client.configuration
        self._rules = []
        self._streams = {}
        self._silenced = set()
        #: (time, method, path and query, the client's port)
        self.requests = []
        self.injected = Counter()
        #: The share of requests that meet a random fault.
        self.noise = 0
        self.random = random.Random(0)
        #: Changes the path and the headers of a request on its way.
        self.rewrite = lambda path, headers: (path, headers)

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.url = asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def inject(self, fault, method="", part="", times=1):
        """`part` is a part of the path and query. A `$` in it stands for their end."""
        self._rules.append(Rule(fault, method, part, times))

    def heal(self):
        self._rules, self.noise = [], 0

    def cut_streams(self):
        for request in list(self._streams.values()):
            self._loop.call_soon_threadsafe(_reset, request)

    def silence_watches(self):
        """The connections stay open and carry nothing more."""
        self._silenced |= set(self.open_watches())

    def open_watches(self):
        return [key for key, request in list(self._streams.items()) if "watch=true" in request.raw_path]

    def unspent(self):
        return [rule for rule in self._rules if rule.times]

    def count(self, method="", part=""):
        return sum(method in sent and part in path for _, sent, path, _ in self.requests)

    async def _start(self):
        tls = ssl.create_default_context(cafile=self._upstream.ssl_ca_cert)
        connector = aiohttp.TCPConnector(ssl=tls, limit=0)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        self._runner = web.ServerRunner(
            web.Server(self._serve, handler_cancellation=True, access_log=None), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()

    def _fault_for(self, request):
        for rule in self._rules:
            if rule.times and rule.method in request.method and rule.part in request.raw_path + "$":
                rule.times -= 1
                return rule.fault
        return self.random.choice(NOISE) if self.random.random() < self.noise else None

    async def _serve(self, request):
        port = request.transport.get_extra_info("peername")[1]
        self.requests.append((time.monotonic(), request.method, request.raw_path, port))
        if fault := self._fault_for(request):
            self.injected[fault] += 1
        if fault in STATUSES:
            status, message = STATUSES[fault]
            return web.json_response(
                {"kind": "Status", "message": message}, status=status, headers={"Retry-After": "2"}
            )
        if fault == "expired watch":
            return web.Response(text=json.dumps({"type": "ERROR", "object": {"kind": "Status", "code": 410}}) + "\n")
        if fault != "reset":
            with suppress(aiohttp.ClientError, ConnectionError):
                return await self._forward(request, fault)
        return _reset(request)

    async def _forward(self, request, fault):
        wanted = ("authorization", "x-ray-authorization", "content-type")
        headers = {name.lower(): value for name, value in request.headers.items() if name.lower() in wanted}
        path, headers = self.rewrite(request.raw_path, headers)
        body = await request.content.read()
        async with self._session.request(
            request.method, self._upstream.host + path, data=body or None, headers=headers
        ) as reply:
            if fault == "lost reply":
                return _reset(request)
            response = web.StreamResponse(status=reply.status)
            await response.prepare(request)
            self._streams[id(request)] = request
            try:
                sent = 0
                async for chunk in reply.content.iter_any():
                    if id(request) in self._silenced:
                        await asyncio.Event().wait()
                    if fault == "cut at 50 MB" and (sent := sent + len(chunk)) > 50e6:
                        return _reset(request)
                    await response.write(chunk)
                if id(request) in self._silenced:
                    await asyncio.Event().wait()
            finally:
                del self._streams[id(request)]
                self._silenced.discard(id(request))
            return response


def _reset(request):
    if request.transport:
        request.transport.abort()
    return web.Response(status=502)
