"""Scores the model that it is given as JSON, in Ray tasks."""

import json
import sys

import numpy as np
import ray
from samples import samples

from airflow_kuberay_runtime import set_result


@ray.remote
def squared_error(model, seed):
    x, y = samples(seed)
    return np.mean((model["slope"] * x + model["intercept"] - y) ** 2)


errors = ray.get([squared_error.remote(json.loads(sys.argv[1]), seed) for seed in range(1, 5)])
set_result({"error": np.sqrt(np.mean(errors))})
