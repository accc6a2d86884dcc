"""From a rendered Cluster to a RayCluster."""

from __future__ import annotations

import json
import math
import re
import shlex
from typing import TYPE_CHECKING, Any

from airflow_kuberay.errors import SpecError
from airflow_kuberay.spec.base import suggestion
from airflow_kuberay.spec.merge import merge
from airflow_kuberay.spec.names import digest, secret_name
from airflow_kuberay.spec.nodes import Head, Node, Workers, replica_range
from airflow_kuberay.spec.secret import Secret
from airflow_kuberay.spec.volume import Volume, volume_source

if TYPE_CHECKING:
    from airflow_kuberay.spec.cluster import Cluster

FIRST_RAY_WITH_TOKENS = "2.52.0"

_PINNED_ENV = {
    # Otherwise a task that asks for a GPU before any GPU worker exists may fail instead of waiting.
    "RAY_enable_infeasible_task_early_exit": "false",
    # Hides the GPUs from tasks that asked for none.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",
    # Or the driver's log calls it an error that no node fits, while we are adding one.
    "RAY_SCHEDULER_EVENTS": "0",
}
_PINNED_HEAD_ENV = {
    # A draining head looks healthy for 30 s.
    "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
    # A driver waits for its worker as long as Job.timeout allows, not Ray's 15 minutes.
    "RAY_JOB_START_TIMEOUT_SECONDS": str(7 * 86400),
}
# Only the first monitor reports load as JSON.
_LOAD_REPORT_ENV = {"RAY_enable_autoscaler_v2": "0", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}


def ray_version(cluster: Cluster) -> str | None:
    """As stated, or as the tag of one of Ray's own images has it. Other tags number other things."""
    tagged = re.search(
        r"(?:^|/)(?:rayproject|anyscale)/ray(?:-ml|-llm)?:(\d+\.\d+\.\d+)", cluster.head.image or cluster.image
    )
    return cluster.ray_version or (tagged[1] if tagged else None)


def ray_supports_tokens(cluster: Cluster) -> bool:
    """An unknown Ray is offered a token: one that is too old ignores it."""
    version = ray_version(cluster) or FIRST_RAY_WITH_TOKENS
    return [int(part) for part in version.split(".")] >= [int(part) for part in FIRST_RAY_WITH_TOKENS.split(".")]


def node_env(cluster: Cluster, node: Node) -> dict[str, str | Secret]:
    pinned = dict(_PINNED_ENV)
    if isinstance(node, Head):
        pinned |= _PINNED_HEAD_ENV
        if not cluster.overrides.get("spec", {}).get("enableInTreeAutoscaling"):
            pinned |= _LOAD_REPORT_ENV
    return {**pinned, **cluster.env, **node.env}


def start_params(cluster: Cluster, node: Node) -> dict[str, str]:
    """The options of `ray start`, not yet quoted for a shell."""
    keeps_clear = isinstance(node, Head) and bool(cluster.workers)
    params = {"num-cpus": "0" if keeps_clear else str(math.ceil(float(node.cpus)))}
    # Left unsaid, a pod without GPUs would offer whatever devices it can see on a GPU node.
    if node.gpus or not any("gpu" in name or "/mig-" in name for name in node.resources):
        params["num-gpus"] = str(node.gpus)
    if node.ray_resources:
        params["resources"] = json.dumps(node.ray_resources)
    for option, value in (cluster.ray_start_params | node.ray_start_params).items():
        params[option] = {"True": "true", "False": "false"}.get(str(value), str(value))
    return params


def secrets_of(cluster: Cluster) -> dict[str, tuple[str, Secret]]:
    """Every secret in use, with its variable's name, by its key in the run's own Secret."""
    return {
        secret_key(name, value): (name, value)
        for node in (cluster.head, *cluster.workers)
        for name, value in node_env(cluster, node).items()
        if isinstance(value, Secret)
    }


def secret_key(variable: str, secret: Secret) -> str:
    return f"{variable}-{digest(secret.serialize(), length=6)}"


def cluster_manifest(cluster: Cluster, name: str, *, kuberay_supports_tokens: bool = True) -> dict[str, Any]:
    # Whoever sets the mode by hand has made the choice.
    chosen = any("RAY_AUTH_MODE" in node_env(cluster, node) for node in (cluster.head, *cluster.workers))
    chosen |= "authOptions" in cluster.overrides.get("spec", {})
    token = kuberay_supports_tokens and ray_supports_tokens(cluster) and not chosen
    auth_env = {} if token or chosen else {"RAY_AUTH_MODE": "disabled"}

    def group(node: Node) -> dict[str, Any]:
        # KubeRay pastes these into a shell line.
        params = {option: shlex.quote(value) for option, value in start_params(cluster, node).items()}
        return {"rayStartParams": params, "template": _pod_template(cluster, node, name, auth_env)}

    spec: dict[str, Any] = {
        "headGroupSpec": group(cluster.head),
        "workerGroupSpecs": [_size(workers) | group(workers) for workers in cluster.workers],
    }
    if version := ray_version(cluster) or (token and FIRST_RAY_WITH_TOKENS):
        spec["rayVersion"] = version
    if token:
        spec["authOptions"] = {"mode": "token"}
    metadata = {
        "name": name,
        "namespace": cluster.namespace,
        "labels": cluster.labels,
        # A new head would know nothing of the job, and would accept it a second time.
        "annotations": {"ray.io/disable-provisioned-head-restart": "true", **cluster.annotations},
    }
    manifest = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": _without_empty(metadata), "spec": spec}
    merged: dict[str, Any] = merge(manifest, cluster.overrides)
    _check_overridden(merged, manifest)
    return merged


def _check_overridden(merged: dict[str, Any], plain: dict[str, Any]) -> None:
    for field in ("name", "namespace"):
        if (value := merged["metadata"].get(field)) != plain["metadata"].get(field):
            raise SpecError(
                f"Cluster.overrides sets metadata.{field} to {value!r}. Remove it: each run's cluster is named "
                "for the run, and lives in Cluster(namespace=)."
            )
    groups = [group["groupName"] for group in plain["spec"]["workerGroupSpecs"]]
    for group in merged["spec"].get("workerGroupSpecs", []):
        if (name := group.get("groupName")) not in groups:
            raise SpecError(
                f"Cluster.overrides has a worker group with groupName {name!r}, which is not in Cluster.workers. "
                + suggestion(str(name), groups)
            )


def _size(workers: Workers) -> dict[str, Any]:
    least, first, most = replica_range(workers)
    return {"groupName": workers.name, "replicas": first, "minReplicas": least, "maxReplicas": most}


def _pod_template(cluster: Cluster, node: Node, name: str, auth_env: dict[str, str]) -> dict[str, Any]:
    volumes = cluster.volumes | node.volumes
    sources, mounts = _volumes(volumes, node.shm or cluster.shm)
    limits = {"memory": node.memory, **node.resources, **({"nvidia.com/gpu": node.gpus} if node.gpus else {})}
    params = start_params(cluster, node)
    # KubeRay's own probes wait 10 s, look every 5 s, and in some versions need wget in the image.
    health = {
        "httpGet": {"path": "/api/local_raylet_healthz", "port": int(params.get("dashboard-agent-listen-port", 52365))},
        "timeoutSeconds": 5,
    }
    container = {
        "name": "ray",
        "image": node.image or cluster.image,
        "env": [_variable(*item, name) for item in {**node_env(cluster, node), **auth_env}.items()],
        # No CPU limit: throttling slows Ray's start and its heartbeats.
        "resources": {"requests": {"cpu": f"{round(float(node.cpus) * 1000)}m", **limits}, "limits": dict(limits)},
        "volumeMounts": mounts,
        # KubeRay deletes a dead head with its log, and this keeps the last lines in the status.
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "readinessProbe": health | {"periodSeconds": 1, "failureThreshold": 30},
        "livenessProbe": health | {"initialDelaySeconds": 30, "periodSeconds": 5, "failureThreshold": 120},
    }
    gpu_taint = [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}] if node.gpus else []
    pull_secrets = dict.fromkeys([*cluster.image_pull_secrets, *node.image_pull_secrets])
    pod = {
        "restartPolicy": "Never" if isinstance(node, Head) else None,
        "containers": [_without_empty(container)],
        "volumes": sources,
        "serviceAccountName": node.service_account or cluster.service_account,
        "imagePullSecrets": [{"name": secret} for secret in pull_secrets],
        "nodeSelector": cluster.node_selector | node.node_selector,
        "tolerations": [*cluster.tolerations, *node.tolerations, *gpu_taint],
        "priorityClassName": node.priority_class or cluster.priority_class,
    }
    sidecar = {"gke-gcsfuse/volumes": "true"} if any(volume.kind == "bucket" for volume in volumes.values()) else {}
    metadata = {"labels": cluster.labels | node.labels, "annotations": sidecar | cluster.annotations | node.annotations}
    template = _without_empty({"metadata": _without_empty(metadata), "spec": _without_empty(pod)})
    merged: dict[str, Any] = merge(merge(template, cluster.pod_overrides), node.pod_overrides)
    return merged


def _variable(name: str, value: str | Secret, cluster: str) -> dict[str, Any]:
    if isinstance(value, str):
        # Kubernetes expands $(NAME), and reads $$ as $.
        return {"name": name, "value": value.replace("$", "$$")}
    if value.source == "kubernetes":
        return {"name": name, "valueFrom": {"secretKeyRef": {"name": value.name, "key": value.key}}}
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": secret_name(cluster), "key": secret_key(name, value)}}}


def _volumes(volumes: dict[str, Volume], shm: str | None) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    sources, mounts = {}, []
    for path, volume in volumes.items():
        source = volume_source(volume)
        # A claim that is mounted twice must be listed once; each scratch folder is its own.
        name = "volume-" + digest(path if volume.kind == "scratch" else source, length=8)
        sources[name] = {"name": name, **source}
        mount = {"name": name, "mountPath": path, "readOnly": volume.read_only, "subPath": volume.sub_path}
        mounts.append(_without_empty(mount))
    if shm and "/dev/shm" not in volumes:
        sources["shared-mem"] = {"name": "shared-mem", "emptyDir": {"medium": "Memory", "sizeLimit": shm}}
        mounts.append({"name": "shared-mem", "mountPath": "/dev/shm"})
    return list(sources.values()), mounts


def _without_empty(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
