"""Needs two GPUs at one time."""

import os

import ray

from airflow_kuberay_runtime import set_result


@ray.remote(num_gpus=1)
class OnGpu:
    def describe(self):
        return [os.environ["RAY_CLOUD_INSTANCE_ID"], os.environ["CUDA_VISIBLE_DEVICES"]]


actors = [OnGpu.remote() for _ in range(2)]
set_result(dict(ray.get([actor.describe.remote() for actor in actors])))
