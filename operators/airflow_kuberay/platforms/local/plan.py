"""From a rendered Cluster to what a local supervisor needs."""

from __future__ import annotations

import uuid

from airflow_kuberay.platforms.local.store import GroupPlan, Launch, PlanFile
from airflow_kuberay.platforms.stored import Settings
from airflow_kuberay.spec.cluster import Cluster
from airflow_kuberay.spec.manifest import node_env, secret_key, start_params
from airflow_kuberay.spec.nodes import Node, replica_range
from airflow_kuberay.spec.secret import Secret
from airflow_kuberay.spec.values import quantity

# All the nodes share this machine's /dev/shm.
_LARGEST_OBJECT_STORE = 512 * 2**20
_SMALLEST_OBJECT_STORE = 80 * 2**20


def plan_for(cluster: Cluster) -> PlanFile:
    groups = {}
    for workers in cluster.workers:
        least, first, most = replica_range(workers)
        groups[workers.name] = GroupPlan(launch=_launch(cluster, workers), replicas=first, least=least, most=most)
    head = _launch(cluster, cluster.head)
    return PlanFile(uid=uuid.uuid4().hex, settings=Settings.of(cluster), head=head, groups=groups)


def _launch(cluster: Cluster, node: Node) -> Launch:
    memory = int(quantity(node.memory))
    store = max(_SMALLEST_OBJECT_STORE, min(_LARGEST_OBJECT_STORE, memory * 3 // 10))
    env = node_env(cluster, node)
    return Launch(
        params={"memory": str(memory), "object-store-memory": str(store), **start_params(cluster, node)},
        env={name: value for name, value in env.items() if isinstance(value, str)},
        secret_env={name: secret_key(name, value) for name, value in env.items() if isinstance(value, Secret)},
    )
