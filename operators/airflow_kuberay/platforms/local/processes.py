"""One `ray start` process, and all that it starts."""

from __future__ import annotations

import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from airflow_kuberay.platforms.local.store import NodeStatus

# Despite its name, this is what keeps Ray on loopback on any system.
ONLY_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
# As long as Kubernetes gives a pod.
_GRACE_S = 30
_no_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_ports_given: set[int] = set()


def free_port() -> int:
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port: int = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def adopt_orphans() -> None:
    """So that a job's daemons stay our descendants, and can be found at the end."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent(how: signal.Signals = signal.SIGTERM) -> None:
    _prctl(_PR_SET_PDEATHSIG, how)


def kill_all(processes: Iterable[psutil.Process]) -> None:
    doomed = list(processes)
    for process in doomed:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(doomed, timeout=2)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value)


class NodeProcess:
    def __init__(
        self, name: str, group: str | None, params: Mapping[str, str], env: Mapping[str, str], log: Path
    ) -> None:
        self.status = NodeStatus(name=name, group=group, created=time.time())
        self._health_url = f"http://127.0.0.1:{params['dashboard-agent-listen-port']}/api/local_raylet_healthz"
        self.ended_at = 0.0
        self._kill_at: float | None = None
        self._family: set[psutil.Process] = set()
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", *_arguments(params)],
                env=env,
                cwd=log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                preexec_fn=lambda: die_with_parent(signal.SIGKILL),
            )

    def look(self) -> None:
        if self.status.exit_code is not None:
            return
        if (exit_code := self._process.poll()) is not None:
            kill_all(self._family)
            self.status = self.status.replace(ready=False, exit_code=exit_code)
        elif self._kill_at and time.monotonic() > self._kill_at:
            self.kill()
        elif not self.status.ready and not self.status.leaving:
            self._note_family()
            with suppress(OSError), _no_proxy.open(self._health_url, timeout=0.5):
                self.status = self.status.replace(ready=True)

    def drain(self) -> None:
        if not self.status.leaving:
            self._note_family()
            self.status = self.status.replace(leaving=True)
            self._kill_at = time.monotonic() + _GRACE_S
            self._process.terminate()

    def kill(self) -> None:
        self._note_family()
        self._process.kill()
        self._process.wait()
        self.status = self.status.replace(leaving=True)
        self.look()

    def _note_family(self) -> None:
        if self._process.returncode is None:
            with suppress(psutil.Error):
                self._family |= set(psutil.Process(self._process.pid).children(recursive=True))


def _arguments(params: Mapping[str, str]) -> Iterable[str]:
    """As KubeRay reads them: true or false makes a flag, except for the two options that take such a value."""
    for option, value in params.items():
        if value not in ("true", "false") or option in ("include-dashboard", "log-color"):
            yield f"--{option}={value}"
        elif value == "true":
            yield f"--{option}"


def inherited_env() -> dict[str, str]:
    """Airflow's own settings hold its credentials, which are not for jobs."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "_AIRFLOW"))}
    for name in ("RAY_ADDRESS", "RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"):
        env.pop(name, None)
    return env | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), env.get("PATH", os.defpath)])}
