"""Causes and statuses that the test cluster cannot produce."""

import pytest

from airflow_kuberay.dashboard.client import RayJob
from airflow_kuberay.errors import Conflict, PermanentError, Unreachable
from airflow_kuberay.lifecycle.leases import why_gone
from airflow_kuberay.platforms.kubernetes.diagnosis import cluster_trouble, pod_trouble
from airflow_kuberay.platforms.kubernetes.pods import parse_pod
from airflow_kuberay.platforms.kubernetes.rayjobs import parse_job
from airflow_kuberay.platforms.kubernetes.refusals import refusal
from airflow_kuberay.platforms.outcomes import explain, outcome_of
from airflow_kuberay.platforms.states import Lease
from airflow_kuberay.platforms.stored import Terms

EPOCH, LATER = "1970-01-01T00:00:00Z", "1970-01-01T05:00:00Z"
UNSCHEDULED = {"conditions": [{"type": "PodScheduled", "status": "False", "message": "0/3 nodes are available"}]}


def pod(status):
    container = {"name": "ray", "resources": {"limits": {"memory": "4Gi"}}}
    return {
        "metadata": {"name": "p", "creationTimestamp": EPOCH},
        "spec": {"containers": [container]},
        "status": status,
    }


def container(**fields):
    return {"containerStatuses": [{"name": "ray", "image": "not-found/denied:1", **fields}]}


def pulling(message):
    return container(state={"waiting": {"reason": "ErrImagePull", "message": message}})


def killed(restarts, finished):
    ended = {"exitCode": 137, "reason": "OOMKilled", "startedAt": EPOCH, "finishedAt": finished}
    return container(
        restartCount=restarts, state={"waiting": {"reason": "CrashLoopBackOff"}}, lastState={"terminated": ended}
    )


PODS = {
    "a private image": (pulling("pull access denied"), None, "image_pull_secrets", True),
    "a busy registry": (pulling("not-found/denied:1: 429 Too Many Requests"), None, "cannot be reached", False),
    "a stock-out on AWS": (UNSCHEDULED, ("FailedScheduling", "InsufficientInstanceCapacity"), "no such machine", False),
    "the cloud's quota": (UNSCHEDULED, ("FailedScaleUp", "GCE quota exceeded"), "cloud's quota", False),
    "a node on its way": (UNSCHEDULED, ("TriggeredScaleUp", "pod triggered scale-up"), "0/3 nodes", False),
    "a slow volume": ({}, ("FailedMount", "timed out waiting for the condition"), "not mounted yet", False),
    "node pressure": ({"reason": "Evicted", "message": "low on ephemeral-storage"}, None, "ephemeral-storage", False),
    "out of memory after hours": (killed(3, LATER), None, "limit of 4Gi. Raise Workers(memory=)", False),
    "out of memory at each start": (killed(3, EPOCH), None, "limit of 4Gi", True),
}


@pytest.mark.parametrize(("status", "event", "text", "hopeless"), PODS.values(), ids=PODS)
def test_pods(status, event, text, hopeless):
    trouble = pod_trouble(pod(status), [{"reason": event[0], "message": event[1]}] if event else [], now=60)
    assert (text in trouble.text, trouble.hopeless) == (True, hopeless), trouble


@pytest.mark.parametrize(
    "message",
    [
        'pods "w-abc" is forbidden: exceeded quota: team, requested: pods=1, used: pods=4, limited: pods=4',
        'Internal error occurred: failed calling webhook "policy": context deadline exceeded',
    ],
)
def test_a_refusal_that_time_may_cure_is_waited_out(message):
    cluster = {"status": {"conditions": [{"type": "ReplicaFailure", "status": "True", "message": message}]}}
    trouble = cluster_trouble(cluster, [])
    assert (trouble.hopeless, "w-abc" in trouble.text) == (False, False)


@pytest.mark.parametrize(
    ("deployment", "job", "expected"),
    [
        ("Complete", "SUCCEEDED", "succeeded"),
        ("Complete", "STOPPED", "stopped"),
        ("Complete", "SOMETHING_NEW", "unknown"),
        ("Failed", "RUNNING", "failed"),
        ("ValidationFailed", "", "failed"),
        ("Retrying", "FAILED", None),
        ("Hibernating", "DREAMING", None),
    ],
)
def test_somebody_elses_rayjob_succeeds_only_when_complete_and_succeeded(deployment, job, expected):
    state = parse_job({"metadata": {"name": "j"}, "status": {"jobDeploymentStatus": deployment, "jobStatus": job}})
    assert (state.reported and state.reported.status) == expected


def test_kuberays_copy_of_the_log_is_left_out():
    message = "Job entrypoint command failed with exit code 1, last available logs (truncated):\nthe secret"
    state = parse_job({"metadata": {"name": "j"}, "status": {"jobDeploymentStatus": "Failed", "message": message}})
    assert state.reported.message.endswith("exit code 1")


def test_statuses_that_we_have_not_met_mean_not_yet():
    odd = pod({"phase": "Migrating", **container(state={"waiting": {"reason": "Thawing"}})})
    assert (pod_trouble(odd, [], 60), parse_pod(odd).present, parse_pod(odd).ready) == (None, True, False)
    assert outcome_of(RayJob("j", "PAUSED")) is None


@pytest.mark.parametrize(
    ("exit_code", "words", "first_line"),
    [
        (-9, "", "(SIGKILL): its driver was killed"),
        (1, "ray.exceptions.OutOfMemoryError", "as a node ran out of memory"),
        (1, "ray.exceptions.NodeDiedError", "a worker that it ran on was lost"),
        (None, "something new", "without an exit code"),
    ],
)
def test_jobs(exit_code, words, first_line):
    assert first_line in explain(RayJob("j", "FAILED", message=words, exit_code=exit_code)).splitlines()[0]


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (502, b"<html>Bad gateway", Unreachable),
        (409, b'{"kind": "Status", "message": "the object has been modified"}', Conflict),
        (403, b'{"kind": "Status", "message": "violates PodSecurity"}', PermanentError),
        (404, b'{"kind": "Status", "message": "namespaces \\"ml\\" not found"}', PermanentError),
    ],
)
def test_refusals(status, body, kind):
    assert type(refusal("POST", "/apis/batch", status, body, {})) is kind


@pytest.mark.parametrize(
    ("now", "setting"), [(10, "deleted"), (60, "orphan_timeout (60 s)"), (500, "max_lifetime (500 s)")]
)
def test_a_cluster_that_has_gone_names_the_setting(now, setting):
    assert setting in why_gone(Lease("c", "u", Terms(orphan_timeout=60, max_lifetime=500), started=0, expires=60), now)
