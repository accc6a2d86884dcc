"""A job that keeps a journal in a shared folder, and ends when and how a file there tells it to."""

import fcntl
import json
import os
import signal
import sys
import time
from pathlib import Path

from airflow_kuberay_runtime import set_result

folder = Path("/shared") / os.environ["AIRFLOW_CTX_DAG_RUN_ID"]
folder.mkdir(exist_ok=True)


def take_number(number=1):
    try:
        (folder / f"start-{number}").touch(exist_ok=False)
    except FileExistsError:
        return take_number(number + 1)
    return number


def note(event, **fields):
    with (folder / "journal").open("a") as journal:
        journal.write(json.dumps({"start": start, "event": event, "time": time.time(), **fields}) + "\n")


def is_alone():
    try:
        fcntl.flock(os.open(folder / "lock", os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def keep_a_gpu_busy():
    """Detached, so that stopping the job does not leave the worker idle."""
    import ray

    @ray.remote(num_gpus=1, lifetime="detached")
    class Busy:
        def ping(self):
            pass

    ray.init(namespace="test")
    for earlier in ray.util.list_named_actors():
        ray.kill(ray.get_actor(earlier))
    ray.get(Busy.options(name=f"busy-{start}").remote().ping.remote())


def on_stop(*_):
    note("stop")
    os._exit(143)


start = take_number()
signal.signal(signal.SIGTERM, on_stop)
run_key = os.environ["AIRFLOW_RAY_RUN_KEY"]
note("start", attempt=int(os.environ["AIRFLOW_RAY_ATTEMPT"]), run_key=run_key, alone=is_alone())
checkpoint = folder / run_key
resumed_from = checkpoint.read_text() if checkpoint.exists() else None
checkpoint.write_text(f"start {start}")
if "--gpu" in sys.argv:
    keep_a_gpu_busy()
    # Ray has put its own handler in place.
    signal.signal(signal.SIGTERM, on_stop)
print(f"start {start} is under way", flush=True)

began, order = time.monotonic(), folder / f"exit-{start}"
while not (
    order.exists() and (words := order.read_text().split()) and time.monotonic() - began > float([*words, 0][1])
):
    time.sleep(0.1)
set_result({"start": start, "resumed_from": resumed_from})
signal.signal(signal.SIGTERM, signal.SIG_IGN)
note("exit", code=int(words[0]))
os._exit(int(words[0]))
