"""A plain script with no Ray in it. `driver_gpus=1` puts it on a GPU worker."""

import os

import numpy as np
from samples import samples

from airflow_kuberay_runtime import set_result

print(f"Attempt {os.environ['AIRFLOW_RAY_ATTEMPT']}, on GPU {os.environ['CUDA_VISIBLE_DEVICES']}")
slope, intercept = np.polyfit(*samples(seed=0), deg=1)
set_result({"slope": slope, "intercept": intercept})
