"""An actor that counts, and reports what the runtime environment gave it."""

import os

import pinned_example
import ray

from airflow_kuberay_runtime import set_result


@ray.remote
class Tally:
    total = 0

    def add_one(self):
        self.total += 1
        return f"{os.environ['COUNTER_NAME']} is at {self.total}"

    def package_version(self):
        return pinned_example.__version__


tally = Tally.remote()
readings = [ray.get(tally.add_one.remote()) for _ in range(5)]
print(*readings, sep="\n")
set_result({"last": readings[-1], "version": ray.get(tally.package_version.remote())})
