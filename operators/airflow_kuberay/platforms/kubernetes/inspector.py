"""Fetches what a diagnosis needs beyond the objects themselves. A healthy cluster costs it no request."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from cachetools import TTLCache

from airflow_kuberay.platforms.kubernetes import diagnosis
from airflow_kuberay.platforms.kubernetes.api import EVENTS, PODS, Api, Object
from airflow_kuberay.platforms.kubernetes.objects import dig, epoch
from airflow_kuberay.platforms.kubernetes.pods import CLUSTER_LABEL, parse_pod
from airflow_kuberay.platforms.kubernetes.rayclusters import owned_pods
from airflow_kuberay.platforms.kubernetes.refusals import Forbidden
from airflow_kuberay.platforms.states import ClusterState, Node, Trouble

T = TypeVar("T")

_ASK_EVERY_S = 4
_OPERATOR_PATIENCE_S = 25
# KubeRay's init container hides its errors for this long.
_INIT_IS_QUIET_S = 120
_MOST_PODS_SHOWN = 3
_MOURNING_S = 120


class Inspector:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._namespace = namespace
        self._answers: TTLCache[tuple[str, str], Any] = TTLCache(10_000, _ASK_EVERY_S)
        self._dead_heads: TTLCache[str, tuple[Trouble, Object]] = TTLCache(1000, _MOURNING_S)

    def note_head(self, pod: Object) -> None:
        """KubeRay deletes a dead head so soon that a look may come too late."""
        trouble = diagnosis.pod_trouble(pod, (), self._api.now())
        if trouble and (trouble.fatal or trouble.permanent) and parse_pod(pod).ended:
            for owner in pod["metadata"].get("ownerReferences", ()):
                self._dead_heads[owner["uid"]] = trouble, pod

    async def examine(self, cluster: Object, pods: Sequence[Object]) -> tuple[list[Node], Trouble | None]:
        now = self._api.now()
        pods = owned_pods(cluster, pods)
        nodes, groups_asked = [], set()
        for pod in sorted(pods, key=lambda pod: (pod["metadata"]["creationTimestamp"], pod["metadata"]["name"])):
            node = parse_pod(pod)
            # The pods of a group are alike, so the oldest one that is stuck speaks for the rest.
            stuck = not node.ready and node.present and now - node.created > _ASK_EVERY_S
            ask = stuck and node.group not in groups_asked
            groups_asked |= {node.group} if ask else set()
            trouble = diagnosis.pod_trouble(pod, await self._events(pod["metadata"]["uid"]) if ask else (), now)
            if ask and not trouble and await self._waits_without_ray(pod, now):
                trouble = diagnosis.NO_RAY_IN_IMAGE
            nodes.append(parse_pod(pod, trouble))
        return nodes, await self._cluster_trouble(cluster, nodes, now)

    async def evidence(self, cluster: ClusterState) -> list[str]:
        suspects = {node.name for node in cluster.nodes if node.trouble or not (node.ready or node.leaving)}
        lines = [] if cluster.head and not cluster.trouble else _listed(cluster.name, await self._events(cluster.uid))
        if (dead := self._dead_heads.get(cluster.uid)) and dead[1]["metadata"]["name"] not in suspects:
            lines += await self._pod_evidence(dead[1])
        if suspects:
            pods, _ = await self._api.list(PODS.path(self._namespace), f"{CLUSTER_LABEL}={cluster.name}")
            for pod in [pod for pod in pods if pod["metadata"]["name"] in suspects][:_MOST_PODS_SHOWN]:
                lines += await self._pod_evidence(pod)
        return lines

    async def _cluster_trouble(self, cluster: Object, nodes: Sequence[Node], now: float) -> Trouble | None:
        created = epoch(cluster["metadata"]["creationTimestamp"])
        has_head = any(node.group is None and node.ready for node in nodes)
        if not has_head and (dead := self._dead_heads.get(cluster["metadata"]["uid"])):
            return diagnosis.dead_head(cluster, dead[0])
        if has_head or now - created < _ASK_EVERY_S or "deletionTimestamp" in cluster["metadata"]:
            return diagnosis.cluster_trouble(cluster, ())
        events = await self._events(cluster["metadata"]["uid"])
        if trouble := diagnosis.cluster_trouble(cluster, events):
            return trouble
        untouched = (
            not (nodes or events) and not dig(cluster, "status", "conditions") and not cluster["spec"].get("suspend")
        )
        if untouched and now - created > _OPERATOR_PATIENCE_S and now - await self._newest_pod() > _OPERATOR_PATIENCE_S:
            return diagnosis.NO_OPERATOR
        return None

    async def _newest_pod(self) -> float:
        """An operator that is making other clusters' pods is only busy."""

        async def ask() -> float:
            pods, _ = await self._api.list(PODS.path(self._namespace), "ray.io/node-type=head")
            return max((epoch(pod["metadata"]["creationTimestamp"]) for pod in pods), default=0)

        return await self._remembered(("newest pod", ""), ask)

    async def _waits_without_ray(self, pod: Object, now: float) -> bool:
        for container in dig(pod, "status", "initContainerStatuses") or ():
            started = dig(container, "state", "running", "startedAt")
            if container["name"] == "wait-gcs-ready" and started and now - epoch(started) > _INIT_IS_QUIET_S:
                log = await self._remembered(("log", pod["metadata"]["uid"]), lambda: self._log(pod, "wait-gcs-ready"))
                return "ray: command not found" in log
        return False

    async def _pod_evidence(self, pod: Object) -> list[str]:
        name, status = pod["metadata"]["name"], pod.get("status") or {}
        lines = [f"{name}: {status.get('phase')}", *_listed(name, await self._events(pod["metadata"]["uid"]))]
        for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
            if not container.get("ready"):
                where, restarts = f"{name}/{container['name']}", container.get("restartCount", 0)
                lines.append(f"{where}: {container.get('state')}, after {restarts} restarts")
                crashed_before = bool(restarts and dig(container, "state", "running"))
                log = await self._log(pod, container["name"], previous=str(crashed_before).lower())
                lines += [f"{where} | {line}" for line in log.splitlines()]
        return lines

    async def _log(self, pod: Object, container: str, **params: str) -> str:
        path = PODS.path(self._namespace, pod["metadata"]["name"]) + "/log"
        return await self._api.text(path, container=container, tailLines="20", limitBytes="16000", **params)

    async def _events(self, uid: str) -> list[Object]:
        async def ask() -> list[Object]:
            with suppress(Forbidden):
                events, _ = await self._api.list(
                    EVENTS.path(self._namespace), fieldSelector=f"involvedObject.uid={uid}"
                )
                return sorted(events, key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or "")
            return []

        return await self._remembered(("events", uid), ask)

    async def _remembered(self, key: tuple[str, str], ask: Callable[[], Awaitable[T]]) -> T:
        answer: T | None = self._answers.get(key)
        if answer is None:
            answer = self._answers[key] = await ask()
        return answer


def _listed(name: str, events: Sequence[Object]) -> list[str]:
    return [f"{name}: {event.get('reason')}: {event.get('message')}" for event in events[-10:]]
