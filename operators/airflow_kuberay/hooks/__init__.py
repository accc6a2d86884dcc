"""The connection types. A task's connection alone decides where its cluster runs."""

from __future__ import annotations

import asyncio
from typing import Any

from airflow.providers.common.compat.sdk import BaseHook

from airflow_kuberay.errors import KubeRayError


class _RayHook(BaseHook):
    conn_name_attr = "conn_id"

    def __init__(self, conn_id: str) -> None:
        super().__init__()
        self.conn_id = conn_id


class RayLocalHook(_RayHook):
    conn_type = default_conn_name = "ray_local"
    hook_name = "Ray on this machine"


class RayAddressHook(_RayHook):
    conn_type = default_conn_name = "ray_address"
    hook_name = "Ray at an address"

    def test_connection(self) -> tuple[bool, str]:
        from airflow_kuberay.hooks.connections import open_platform

        async def ask(connection: Any) -> None:
            async with open_platform(connection, "") as platform:
                await platform.job("connection-test")

        try:
            asyncio.run(ask(self.get_connection(self.conn_id)))
        except KubeRayError as error:
            return False, str(error)
        return True, "Ray answers."
