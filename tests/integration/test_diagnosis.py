"""Real failures on the test cluster. The first line names the cause and the remedy, and the log has the evidence."""

import asyncio
import re

import pytest

from airflow_kuberay import Head, Job, Secret, Volume
from airflow_kuberay.errors import KubeRayError, PermanentError
from tests.support.runs import Run
from tests.support.specs import IMAGE, gpu_workers, python_job, small_cluster
from tests.support.waits import until

slow = pytest.mark.slow
PERMANENT, RETRYABLE = True, False
EAT_MEMORY = "[bytearray(50_000_000) for _ in range(200)]"


def case(name, spec, first_line, permanent, evidence=None, marks=slow):
    return pytest.param(spec, first_line, permanent, evidence, id=name, marks=marks)


def workers(**fields):
    return small_cluster(workers=[gpu_workers(**fields)])


HOPELESS = [
    case(
        "image without ray",
        small_cluster(env={"PATH": "/nowhere"}),
        "cannot run `ray start`.*Use one",
        PERMANENT,
        "command not found",
        (),
    ),
    case(
        "worker image without ray",
        workers(env={"PATH": "/usr/bin"}),
        "worker .*cannot run `ray start`",
        PERMANENT,
        "command not found",
    ),
    case(
        "unreachable registry",
        small_cluster(image="localhost:1/ray:1"),
        "cannot be reached. Check",
        RETRYABLE,
        "Failed to pull",
    ),
    case(
        "missing secret",
        small_cluster(env={"A": Secret("hf", key="k")}),
        'secret "hf" not found.*Create it',
        PERMANENT,
        "CreateContainerConfigError",
    ),
    case(
        "missing claim",
        workers(volumes={"/d": Volume.pvc("data")}),
        '"data" not found.*Create it',
        PERMANENT,
        "FailedScheduling",
    ),
    case(
        "missing config map",
        small_cluster(volumes={"/d": Volume.config_map("m")}),
        'configmap "m" not found',
        PERMANENT,
        "FailedMount",
    ),
    case(
        "missing service account",
        small_cluster(service_account="nobody"),
        '"nobody" not found.*Correct',
        PERMANENT,
        marks=(),
    ),
    case(
        "crash loop",
        workers(ray_start_params={"no-such-option": 1}),
        "keeps crashing with exit code 2",
        RETRYABLE,
        "No such option",
    ),
    case(
        "head too small",
        small_cluster(head=Head(cpus=0.1, memory="60Mi")),
        r"out of memory at its limit of 60Mi. Raise Head\(memory",
        RETRYABLE,
        "OOMKilled",
    ),
    case(
        "invalid for kuberay",
        small_cluster(
            overrides={"spec": {"gcsFaultToleranceOptions": {"redisAddress": "r"}}},
            annotations={"ray.io/ft-enabled": "false"},
        ),
        "KubeRay refuses it",
        PERMANENT,
    ),
    case(
        "no operator",
        small_cluster(overrides={"spec": {"managedBy": "kueue.x-k8s.io/multikueue"}}),
        "Check that the operator is running",
        RETRYABLE,
    ),
]


async def failure_of_creation(platform, spec):
    run = Run(platform, spec)
    with pytest.raises(KubeRayError) as failure:
        await run.create()
    print(failure.value)
    return str(failure.value).splitlines()[0], isinstance(failure.value, PermanentError), run.log


@pytest.mark.parametrize(("spec", "first_line", "permanent", "evidence"), HOPELESS)
async def test_a_hopeless_cluster_fails_long_before_its_timeout(kubernetes, spec, first_line, permanent, evidence):
    line, is_permanent, log = await failure_of_creation(kubernetes, spec)
    assert re.search(first_line, line)
    assert is_permanent == permanent
    assert evidence is None or log.has(evidence)


@slow
async def test_an_image_that_the_registry_does_not_know_is_not_retried(kubernetes, namespace):
    command = ["python", "-m", "http.server", "--bind", "127.0.0.1", "--directory", "/root", "5055"]
    probe = {"tcpSocket": {"host": "127.0.0.1", "port": 5055}, "periodSeconds": 1}
    container = {"name": "empty", "image": IMAGE, "command": command, "readinessProbe": probe}
    namespace.create(
        {"kind": "Pod", "metadata": {"name": "registry"}, "spec": {"hostNetwork": True, "containers": [container]}}
    )
    await until(lambda: "'ready': True" in str(namespace.get("Pod", "registry")["status"]), "the registry")
    line, permanent, _ = await failure_of_creation(kubernetes, small_cluster(image="localhost:5055/ray:typo"))
    assert ("does not have or will not give the image localhost:5055/ray:typo" in line, permanent) == (True, True)


async def test_a_quota_that_one_pod_exceeds(kubernetes, namespace):
    namespace.create(
        {"kind": "ResourceQuota", "metadata": {"name": "team"}, "spec": {"hard": {"requests.nvidia.com/gpu": "1"}}}
    )
    await until(lambda: namespace.get("ResourceQuota", "team")["status"], "the quota to take effect")
    line, permanent, _ = await failure_of_creation(kubernetes, workers(gpus=2))
    assert re.search("asks for requests.nvidia.com/gpu=2, and the quota team allows .*=1 in all. Raise", line)
    assert permanent


async def test_missing_gpus_keep_it_waiting_and_each_reason_is_said_once(kubernetes, namespace):
    run = Run(kubernetes, workers(gpus=1000))
    creating = asyncio.create_task(run.create())
    await until(lambda: run.log.has("Insufficient nvidia.com/gpu"), "the scheduler's words")
    [pod] = namespace.workers()
    about = {"kind": "Pod", "namespace": namespace.name, "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
    message = "Node scale up in zones us-central1-a associated with this pod failed: GCE out of resources."
    namespace.create(
        {
            "kind": "Event",
            "metadata": {"name": "e"},
            "involvedObject": about,
            "reason": "FailedScaleUp",
            "message": message,
        }
    )
    await until(lambda: run.log.has("the cloud has no such machine for now"), "the stock-out")
    assert not creating.done()
    creating.cancel()
    assert len(run.log.lines) == len(set(run.log.lines))


async def first_line_of(run, job):
    outcome = await run.outcome_of(job)
    print(outcome.message)
    assert not outcome.succeeded
    return outcome.message.splitlines()[0], outcome.retryable


@pytest.mark.slow
async def test_demand_that_no_worker_can_hold(kubernetes):
    run = Run(kubernetes, workers(max_replicas=4))
    await run.create()
    numbers = r"needs (1 CPU \+ )?2 GPU on one node.* the largest is a worker of 'gpu', with 1 CPU \+ 1 GPU"
    with pytest.raises(PermanentError, match=f"driver {numbers}"):
        await run.submit(Job("true", driver_gpus=2))
    asking = [
        "ray.get(ray.remote(num_gpus=2)(lambda: 1).remote())",
        "ray.get(ray.remote(num_gpus=2)(type('A', (), {'f': lambda _: 1})).remote().f.remote())",
        "ray.util.placement_group([{'GPU': 2}]).wait(600)",
    ]
    innocent = asyncio.create_task(run.outcome_of(python_job("import ray, time; ray.init(); time.sleep(600)")))
    for line, retryable in await asyncio.gather(
        *(first_line_of(run, python_job(f"import ray; {it}")) for it in asking)
    ):
        assert re.search(numbers, line)
        assert not retryable
    assert not innocent.done()
    innocent.cancel()
    assert not (await run.state()).workers


@slow
async def test_failures_of_the_job_itself(kubernetes):
    run = Run(kubernetes, small_cluster(head=Head(cpus=0.1, memory="2Gi")))
    await run.create()
    line, _ = await first_line_of(run, Job("true", pip=["--no-index", "no-such-package==1"]))
    assert re.search("pip could not install.*no-such-package==1. Correct Job.pip", line)
    line, _ = await first_line_of(run, Job("pyhton x.py"))
    assert "a command in Job.entrypoint was not found" in line
    line, _ = await first_line_of(run, python_job(EAT_MEMORY))
    assert re.search("out of memory.* Raise .*memory=", line)


@slow
async def test_a_worker_that_runs_out_of_memory(kubernetes):
    run = Run(kubernetes, workers(memory="1Gi"))
    await run.create()
    source = f"import ray; ray.get(ray.remote(num_gpus=1, max_retries=0)(lambda: {EAT_MEMORY}).remote())"
    line, _ = await first_line_of(run, python_job(source))
    assert re.search("out of memory.* Raise .*memory=", line)


@slow
async def test_a_preempted_worker(kubernetes, namespace):
    run = Run(kubernetes, workers(env={"RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0"}))
    await run.create()
    failing = asyncio.create_task(first_line_of(run, Job("echo under way; sleep 600", driver_gpus=1)))
    await until(lambda: "under way" in run.log.lines, "the job")
    [pod] = namespace.workers()
    namespace.evict(name := pod["metadata"]["name"])
    line, retryable = await failing
    assert f"the loss of the worker {name}: it was preempted or evicted" in line
    assert retryable
