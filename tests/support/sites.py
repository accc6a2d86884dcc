import asyncio

from airflow.sdk import Connection

from airflow_kuberay.hooks.connections import open_platform


class Site:
    """A connection, and the namespace in which to use it."""

    def __init__(self, kind, namespace="", **fields):
        self.kind = kind
        self.namespace = namespace
        self.connection = Connection(conn_id="test", conn_type=kind, **fields)

    def open(self):
        return open_platform(self.connection, self.namespace)

    def run(self, step):
        async def on_platform():
            async with self.open() as platform:
                return await step(platform)

        return asyncio.run(on_platform())
