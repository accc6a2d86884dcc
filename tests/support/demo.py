import json
import os
import subprocess
import uuid

import psutil


def assert_demo_runs(command, cwd):
    # Every process that the demo starts inherits this.
    mark = uuid.uuid4().hex
    demo = subprocess.run([command, "demo"], cwd=cwd, env=os.environ | {"DEMO": mark}, capture_output=True, text=True)
    print(demo.stdout, demo.stderr)
    assert demo.returncode == 0
    for step in ("from 0 to", "is ready.", "Resized 1000 of 1000", "Released the workers", "no cluster is left"):
        assert step in demo.stdout
    [result] = [line.partition(" result ")[2] for line in demo.stdout.splitlines() if " s  result " in line]
    assert json.loads(result)["images"] == 1000
    processes = (process.info for process in psutil.process_iter(["cmdline", "environ"]))
    assert [it["cmdline"] for it in processes if (it["environ"] or {}).get("DEMO") == mark] == []
