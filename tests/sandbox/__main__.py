"""`make cluster`: runs the sandbox until Ctrl-C."""

import signal
import sys
from contextlib import suppress

from tests.sandbox.install import RAY_IMAGE, obstacle
from tests.sandbox.node import running_sandbox

if reason := obstacle():
    sys.exit(f"The sandbox cannot run here: {reason}.")
signal.signal(signal.SIGTERM, signal.default_int_handler)
with suppress(KeyboardInterrupt), running_sandbox() as kubeconfig:
    print(f"Kubernetes and KubeRay are running, with the image {RAY_IMAGE}. Ctrl-C removes them.")
    print(f"export KUBERAY_TEST_KUBECONFIG={kubeconfig}", flush=True)
    signal.pause()
