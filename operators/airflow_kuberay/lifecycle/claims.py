"""Workers exist while a job claims them. A claim and the sizes that follow from it are one guarded write."""

from __future__ import annotations

from airflow_kuberay.errors import Conflict
from airflow_kuberay.lifecycle.waiting import Log
from airflow_kuberay.platforms.base import Platform
from airflow_kuberay.platforms.states import ClusterState, Size
from airflow_kuberay.platforms.stored import CREATION_CLAIM, Attempt, Claims


async def claim(platform: Platform, attempt: Attempt, log: Log) -> None:
    """Takes over the claim of creation, and that of the job's earlier attempt."""
    while (cluster := await _ours(platform, attempt.cluster)) and cluster.settings:
        holders = {key: name for key, name in cluster.claims.holders.items() if key != CREATION_CLAIM}
        claims = cluster.claims.replace(holders=holders | {attempt.key: attempt.name}, released=False)
        sizes = {
            group: Size(first, least, cluster.groups[group].size.remove)
            for group, (least, first) in cluster.settings.sizes.items()
            if cluster.claims.released and first
        }
        if claims == cluster.claims or await _write(platform, cluster, sizes, claims):
            if sizes:
                log.info("Restoring the workers, which were released after the last job.")
            return


async def release(platform: Platform, attempt: Attempt, log: Log) -> None:
    """Does nothing once a later attempt has the claim."""
    while (cluster := await _ours(platform, attempt.cluster)) and cluster.settings:
        holders = {key: name for key, name in cluster.claims.holders.items() if name != attempt.name}
        if holders or cluster.settings.keep_workers:
            claims = cluster.claims.replace(holders=holders)
            if claims == cluster.claims or await _write(platform, cluster, {}, claims):
                return
        elif await _empty(platform, cluster, log):
            return


async def release_all(platform: Platform, name: str, log: Log) -> None:
    while cluster := await _ours(platform, name):
        if await _empty(platform, cluster, log):
            return


async def _empty(platform: Platform, cluster: ClusterState, log: Log) -> bool:
    workers = cluster.workers
    if not cluster.claims.released:
        sizes = {group: Size(0, 0, tuple(w.name for w in workers if w.group == group)) for group in cluster.groups}
        if not await _write(platform, cluster, sizes, cluster.claims.replace(holders={}, released=True)):
            return False
        if workers:
            log.info("Released the workers: %s.", ", ".join(worker.name for worker in workers))
    # Only those seen before the write: any that came later belong to the next job.
    await platform.evict(cluster, workers)
    return True


async def _ours(platform: Platform, name: str) -> ClusterState | None:
    cluster = await platform.cluster(name, fresh=True)
    return cluster if cluster and cluster.settings and not cluster.deleting else None


async def _write(platform: Platform, cluster: ClusterState, sizes: dict[str, Size], claims: Claims) -> bool:
    try:
        await platform.resize(cluster, sizes, claims)
    except Conflict:
        return False
    return True
