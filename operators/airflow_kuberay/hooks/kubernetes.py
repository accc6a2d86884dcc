"""Kubernetes credentials, read by the cncf-kubernetes provider so that its connections mean the same here."""

from __future__ import annotations

import asyncio
import os
import ssl
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

from airflow.providers.cncf.kubernetes.hooks.kubernetes import AsyncKubernetesHook

from airflow_kuberay.errors import KubeRayError
from airflow_kuberay.platforms.base import Platform
from airflow_kuberay.platforms.kubernetes import platform
from airflow_kuberay.platforms.kubernetes.api import Access


def connect(
    conn_id: str, fingerprint: str, extras: Mapping[str, Any], namespace: str
) -> AbstractAsyncContextManager[Platform]:
    plain = {name.removeprefix("extra__kubernetes__"): value for name, value in extras.items() if value}
    return platform.connect(
        (conn_id, fingerprint), lambda: _load_access(conn_id, plain), namespace, plain.get("ray_dashboard_url")
    )


def _load_access(conn_id: str, extras: dict[str, Any]) -> Access:
    # The provider's async hook, unlike its blocking one, does not try the pod's own account by itself.
    if not {"kube_config", "kube_config_path"} & extras.keys() and "KUBERNETES_SERVICE_HOST" in os.environ:
        extras = extras | {"in_cluster": True}
    try:
        return asyncio.run(_read_access(extras))
    except Exception as error:
        # A YAML error quotes the kubeconfig, credentials and all.
        cause = type(error).__name__ if "yaml" in type(error).__module__ else str(error)
        whose = f"of the connection {conn_id!r}" if conn_id else "of this machine (kubernetes_default is not defined)"
        raise KubeRayError(
            f"Cannot load the Kubernetes credentials {whose}: {cause}. Set up the connection, "
            "or run without Kubernetes through one of the type ray_local."
        ) from None


async def _read_access(extras: dict[str, Any]) -> Access:
    hook = AsyncKubernetesHook(conn_id=None, connection_extras=extras)
    async with hook.get_conn() as client:
        config = client.configuration
    await client.close()
    tls = ssl.create_default_context(cafile=config.ssl_ca_cert)
    if config.cert_file:
        tls.load_cert_chain(config.cert_file, config.key_file)
    # Python 3.13 turned this on, and the certificates of many older clusters fail it.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not config.verify_ssl or str(extras.get("disable_verify_ssl")).lower() == "true":
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    token = config.api_key.get("BearerToken") or config.api_key.get("authorization")
    headers = {"Authorization": token.strip()} if token else {}
    return Access(str(config.host).rstrip("/"), tls, headers, config.tls_server_name, config.proxy)
