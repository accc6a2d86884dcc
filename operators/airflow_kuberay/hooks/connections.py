"""From an Airflow connection to a platform."""

from __future__ import annotations

import asyncio
import importlib
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from airflow.providers.common.compat.sdk import AirflowNotFoundException, BaseHook, Connection, conf

from airflow_kuberay.errors import KubeRayError, SpecError
from airflow_kuberay.platforms.base import Platform
from airflow_kuberay.spec.names import digest

_KUBERNETES_DEFAULT = "kubernetes_default"
_AMBIENT = ""
_MODULES = {
    "kubernetes": "airflow_kuberay.hooks.kubernetes",
    "ray_local": "airflow_kuberay.platforms.local.platform",
    "ray_address": "airflow_kuberay.platforms.address",
}
_loaded: set[str] = set()


def default_conn_id() -> str:
    return str(conf.get("kuberay", "conn_id", fallback="") or _KUBERNETES_DEFAULT)


def get_connection(conn_id: str) -> Connection:
    """As in cncf-kubernetes, an undefined default stands for the pod's account or the default kubeconfig."""
    if conn_id != _AMBIENT:
        try:
            return BaseHook.get_connection(conn_id)
        except AirflowNotFoundException:
            if conn_id != _KUBERNETES_DEFAULT:
                raise KubeRayError(
                    f"Airflow has no connection {conn_id!r}. Create it, or name another with conn_id=."
                ) from None
    return Connection(conn_id=_AMBIENT, conn_type="kubernetes")


async def aget_connection(conn_id: str) -> Connection:
    """For a trigger. Airflow reports its own outages as "not found", which must not lead to another cluster."""
    if conn_id == _AMBIENT:
        return get_connection(conn_id)
    for pause_s in (0, 1, 2, 4, 8, 15, 30):
        await asyncio.sleep(pause_s)
        with suppress(AirflowNotFoundException):
            return await BaseHook.aget_connection(conn_id)
        # Under `dag.test()` only the blocking call works.
        with suppress(AirflowNotFoundException):
            return await asyncio.to_thread(BaseHook.get_connection, conn_id)
    raise KubeRayError(f"The triggerer cannot get the connection {conn_id!r}. Define it for the triggerer too.")


def namespace_for(connection: Connection, wanted: str | None) -> str:
    if connection.conn_type != "kubernetes":
        return ""
    extras = connection.extra_dejson
    return str(wanted or extras.get("namespace") or extras.get("extra__kubernetes__namespace") or "default")


@asynccontextmanager
async def open_platform(connection: Connection, namespace: str) -> AsyncIterator[Platform]:
    if (kind := connection.conn_type) not in _MODULES:
        raise SpecError(
            f"The connection {connection.conn_id!r} has the type {kind!r}. Use one of: {', '.join(_MODULES)}."
        )
    # Each of these takes up to a second to import, which is too long for the triggerer's loop.
    if kind not in _loaded:
        await asyncio.to_thread(importlib.import_module, _MODULES[kind])
        _loaded.add(kind)
    module: Any = sys.modules[_MODULES[kind]]
    # Reading the extras also has Airflow mask them, which is a blocking call to its supervisor.
    extras = await asyncio.to_thread(lambda: connection.extra_dejson)
    if kind == "kubernetes":
        opening = module.connect(connection.conn_id, digest(extras, length=64), extras, namespace)
    elif kind == "ray_address":
        opening = module.connect(connection.conn_id, _url(connection), connection.password or None)
    else:
        home = Path(os.environ.get("AIRFLOW_HOME", "~/airflow"))
        opening = module.connect(_absolute(extras.get("state_dir") or home / "kuberay-local"))
    async with opening as platform:
        yield platform


def _absolute(path: str | Path) -> Path:
    return Path(path).expanduser().absolute()


def _url(connection: Connection) -> str:
    """A connection given as a URI has its host and port apart."""
    host = connection.host or ""
    url = host if "://" in host or not host else f"{connection.schema or 'http'}://{host}"
    return f"{url}:{connection.port}" if connection.port and url.count(":") == 1 else url
