import json
from contextlib import contextmanager

import pytest

from airflow_kuberay.platforms.local.store import Folder, SecretsFile, StatusFile, read
from tests.support.runs import Run
from tests.support.sites import Site
from tests.support.specs import small_cluster


@contextmanager
def site_of(kind, request, folder):
    local = Site("ray_local", extra=json.dumps({"state_dir": str(folder)}))
    if kind == "kubernetes":
        with request.getfixturevalue("kube").namespace() as namespace:
            yield Site(kind, namespace.name, extra=namespace.connection_extra())
        return
    try:
        if kind == "ray_local":
            yield local
        else:
            local.run(lambda platform: Run(platform, small_cluster(), run_id="somebody else's").create())
            cluster = Folder(folder, next(folder.glob("*/")).name)
            yield Site(
                kind, host=read(cluster.status, StatusFile).url, password=read(cluster.secrets, SecretsFile).token
            )
    finally:
        for left in list(folder.glob("*/")):
            local.run(lambda platform, name=left.name: Run(platform, cluster=name).delete())


@pytest.fixture(scope="module", params=["ray_local", "kubernetes", "ray_address"])
def any_site(request, tmp_path_factory):
    with site_of(request.param, request, tmp_path_factory.mktemp("state")) as site:
        yield site


@pytest.fixture(params=["ray_local", "kubernetes"])
def site(request, tmp_path_factory):
    """A platform that provisions."""
    with site_of(request.param, request, tmp_path_factory.mktemp("state")) as site:
        yield site


@pytest.fixture
async def platform(site):
    async with site.open() as opened:
        yield opened


@pytest.fixture
async def kubernetes(namespace):
    async with Site("kubernetes", namespace.name, extra=namespace.connection_extra()).open() as opened:
        yield opened


@pytest.fixture
def relayed(namespace, relay):
    """Opens the Kubernetes platform by way of the relay."""
    return lambda **how: Site(
        "kubernetes", namespace.name, extra=namespace.connection_extra(server=relay.url, **how)
    ).open()
