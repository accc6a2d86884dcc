import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_kuberay import Cluster, Head, Secret, SpecError, Volume, Workers
from airflow_kuberay.platforms.kubernetes.rayclusters import parse_cluster, token_source
from airflow_kuberay.spec.manifest import cluster_manifest
from airflow_kuberay.spec.names import Owner, attempt_name

IMAGE = "rayproject/ray:2.61.0-gpu"


def pods(cluster):
    spec = cluster.manifest("c")["spec"]
    return [group["template"]["spec"] for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"])]


def env(pod):
    return {entry["name"]: entry.get("value", entry.get("valueFrom")) for entry in pod["containers"][0]["env"]}


def test_only_workers_that_ask_for_gpus_get_them():
    head, gpu, cpu = pods(Cluster(image=IMAGE, workers=[Workers("gpu", gpus=2), Workers("cpu")]))
    assert [pod["containers"][0]["resources"]["limits"].get("nvidia.com/gpu") for pod in (head, gpu, cpu)] == [
        None,
        2,
        None,
    ]
    assert ["tolerations" in pod for pod in (head, gpu, cpu)] == [False, True, False]


def test_pod_settings_of_the_cluster_and_of_a_group_add_up():
    cluster = Cluster(
        image=IMAGE,
        service_account="trainer",
        image_pull_secrets=["registry"],
        node_selector={"zone": "a", "pool": "general"},
        priority_class="batch",
        volumes={"/ckpt": Volume.pvc("checkpoints"), "/again": Volume.pvc("checkpoints", read_only=True)},
        workers=[Workers(shm="64Gi", resources={"rdma/ib": 1}, node_selector={"pool": "big"}, tolerations=["k=v"])],
    )
    head, worker = pods(cluster)
    assert (head["nodeSelector"]["pool"], worker["nodeSelector"]) == ("general", {"zone": "a", "pool": "big"})
    assert (worker["serviceAccountName"], worker["priorityClassName"]) == ("trainer", "batch")
    assert worker["imagePullSecrets"] == [{"name": "registry"}]
    assert worker["tolerations"] == [{"key": "k", "operator": "Equal", "value": "v"}]
    assert worker["containers"][0]["resources"]["limits"]["rdma/ib"] == "1"
    claim, shm = worker["volumes"]
    assert (claim["persistentVolumeClaim"], shm["emptyDir"]["sizeLimit"]) == ({"claimName": "checkpoints"}, "64Gi")
    assert [mount["mountPath"] for mount in worker["containers"][0]["volumeMounts"]] == ["/ckpt", "/again", "/dev/shm"]


def test_secrets_are_only_referred_to():
    [head] = pods(Cluster(image=IMAGE, env={"A": Secret("hf", key="token"), "B": Secret.from_connection("db")}))
    assert env(head)["A"] == {"secretKeyRef": {"name": "hf", "key": "token"}}
    assert env(head)["B"]["secretKeyRef"]["name"] == "c-env"


def test_the_pinned_environment_yields_to_the_user():
    name = "RAY_enable_infeasible_task_early_exit"
    assert env(pods(Cluster(image=IMAGE))[0])[name] == "false"
    assert env(pods(Cluster(image=IMAGE, head=Head(env={name: "true"})))[0])[name] == "true"


@pytest.mark.parametrize(
    ("image", "kuberay_can", "token"),
    [(IMAGE, True, True), (IMAGE, False, False), ("rayproject/ray:2.46.0", True, False), ("my/trainer:3", True, True)],
)
def test_authentication_is_a_token_or_explicitly_disabled(image, kuberay_can, token):
    manifest = cluster_manifest(Cluster(image=image), "c", kuberay_supports_tokens=kuberay_can)
    mode = env(manifest["spec"]["headGroupSpec"]["template"]["spec"]).get("RAY_AUTH_MODE")
    assert (token_source(manifest), mode) == ((("c", "auth_token"), None) if token else (None, "disabled"))


def test_overrides_reach_any_field():
    cluster = Cluster(
        image=IMAGE,
        workers=[Workers("w", pod_overrides={"spec": {"containers": [{"name": "ray", "livenessProbe": None}]}})],
        pod_overrides={"spec": {"hostIPC": True, "containers": [{"name": "sidecar", "image": "s"}]}},
        overrides={"spec": {"workerGroupSpecs": [{"groupName": "w", "numOfHosts": 2}]}},
    )
    _, worker = pods(cluster)
    assert (worker["hostIPC"], [container["name"] for container in worker["containers"]]) == (True, ["ray", "sidecar"])
    assert {"image", "livenessProbe"} & set(worker["containers"][0]) == {"image"}
    assert cluster.manifest("c")["spec"]["workerGroupSpecs"][0]["numOfHosts"] == 2


@pytest.mark.parametrize(
    ("fields", "name", "message"),
    [
        ({"overrides": {"metadata": {"name": "mine"}}}, "c", "sets metadata.name to 'mine'"),
        ({"overrides": {"spec": {"workerGroupSpecs": [{"groupName": "x"}]}}}, "c", "not in Cluster.workers"),
        ({"namespace": "{{ params.n }}"}, "c", "is a template"),
        ({}, "c" * 54, "up to 53"),
    ],
)
def test_what_cannot_become_a_manifest(fields, name, message):
    with pytest.raises(SpecError, match=message):
        Cluster(image=IMAGE, **fields).manifest(name)


def test_a_groups_shape_is_read_back_from_its_manifest():
    manifest = Cluster(image=IMAGE, workers=[Workers(gpus=2, cpus=1.5, ray_resources={"it's": 3})]).manifest("c")
    manifest["metadata"] |= {"uid": "u", "resourceVersion": "1"}
    state = parse_cluster(manifest, nodes=[])
    assert state.groups["workers"].shape == {"CPU": 2, "GPU": 2, "memory": 2**32, "it's": 3}
    assert state.head_shape == {"memory": 2**32}


owners = st.builds(Owner, st.text(), st.text(), st.text(), st.text(), st.integers(-1, 5000))


@given(owners, owners)
def test_names_are_valid_for_kuberay_and_differ_between_tasks(one, other):
    assert re.fullmatch(r"[a-z][-a-z0-9]{0,45}[a-z0-9]", attempt_name(one.name, "uid", 9999))
    assert re.fullmatch(r"([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)?", one.labels["airflow-kuberay/dag"], re.ASCII)
    assert (one.name == other.name) == (one == other)
