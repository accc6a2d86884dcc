"""A whole Airflow on loopback, in a home of its own. `airflow standalone` would listen on every interface."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx
import psutil

from airflow_kuberay.errors import KubeRayError
from airflow_kuberay.platforms.local.processes import die_with_parent, inherited_env, kill_all

T = TypeVar("T")

_COMPONENTS = {
    "api-server": ("--host", "127.0.0.1"),
    "dag-processor": (),
    "scheduler": ("--skip-serve-logs",),
    "triggerer": ("--skip-serve-logs",),
}
_START_S = 180
_STOP_S = 8


class LocalAirflow:
    def __init__(self, home: Path, dags: Path, port: int = 0, env: Mapping[str, str] | None = None) -> None:
        self.home = home
        port = _check_port(port)
        self.url = f"http://127.0.0.1:{port}"
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.env = {
            **inherited_env(),
            "AIRFLOW_HOME": str(home),
            "AIRFLOW__API__PORT": str(port),
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__CORE__DAGS_FOLDER": str(dags),
            "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW__CORE__PARALLELISM": "4",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "true",
            "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
            "AIRFLOW__KUBERAY__CONN_ID": "ray_local",
            "AIRFLOW__KUBERAY__DEPLOYMENT": str(home),
            "AIRFLOW_CONN_RAY_LOCAL": '{"conn_type": "ray_local"}',
            "NO_PROXY": ",".join(filter(None, [os.environ.get("NO_PROXY"), "127.0.0.1"])),
            **(env or {}),
        }
        self._client = httpx.Client(base_url=self.url, trust_env=False, timeout=60)

    def __enter__(self) -> Self:
        (self.home / "components").mkdir(parents=True, exist_ok=True)
        try:
            if (migration := self.command("db", "migrate")).returncode:
                raise KubeRayError(f"Airflow could not set up its database:\n{migration.stdout[-2000:]}")
            for component in _COMPONENTS:
                self.start(component)
            token = self.wait_for("Airflow's API server", self._token)
            self._client.headers["Authorization"] = f"Bearer {token}"
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()
        family = [member for component in self.processes for member in self.family(component)]
        for process in self.processes.values():
            process.terminate()
        kill_all(psutil.wait_procs(family, timeout=_STOP_S)[1])
        for process in self.processes.values():
            process.wait()

    def start(self, component: str, name: str | None = None) -> None:
        with self._log(name or component).open("ab") as log:
            self.processes[name or component] = subprocess.Popen(
                [sys.executable, "-m", "airflow", component, *_COMPONENTS[component]],
                env=self.env,
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=die_with_parent,
            )

    def family(self, name: str) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self.processes[name].pid)
            return [parent, *parent.children(recursive=True)]
        return []

    def command(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-m", "airflow", *arguments]
        return subprocess.run(
            command, env=self.env, cwd=self.home, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    def api(self, method: str, path: str, body: Any = None) -> Any:
        """None for what does not exist."""
        response = self._client.request(method, f"/api/v2/{path}", json=body)
        if response.is_error and response.status_code != 404:
            raise KubeRayError(f"Airflow answered {method} {path} with HTTP {response.status_code}: {response.text}")
        return response.json() if response.is_success and response.content else None

    def wait_for(self, what: str, look: Callable[[], T | None], timeout_s: float = _START_S) -> T:
        deadline = time.monotonic() + timeout_s
        while (seen := look()) is None:
            self.check_alive()
            if time.monotonic() > deadline:
                raise KubeRayError(f"Waited {timeout_s:g} s for {what}. Airflow's logs are in {self.home}.")
            time.sleep(0.5)
        return seen

    def check_alive(self) -> None:
        for name, process in self.processes.items():
            if process.poll() is not None:
                raise KubeRayError(f"Airflow's {name} has ended:\n{self._log(name).read_text()[-2000:]}")

    def await_dag(self, dag_id: str) -> None:
        def look() -> Any:
            for error in self.api("GET", "importErrors")["import_errors"]:
                raise KubeRayError(f"Airflow cannot load {error['filename']}:\n{error['stack_trace']}")
            return self.api("GET", f"dags/{dag_id}")

        self.wait_for(f"the DAG {dag_id}", look)

    def _token(self) -> str | None:
        with suppress(httpx.TransportError):
            return str(self._client.get("/auth/token").raise_for_status().json()["access_token"])
        return None

    def _log(self, name: str) -> Path:
        return self.home / "components" / f"{name}.log"


def _check_port(port: int) -> int:
    try:
        with socket.create_server(("127.0.0.1", port)) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise KubeRayError(f"Cannot listen on port {port}: {error}. Choose another with --port.") from None
