import json
import subprocess

import psutil


def assert_demo_runs(command, cwd):
    before = set(psutil.pids())
    demo = subprocess.run([command, "demo"], cwd=cwd, capture_output=True, text=True)
    print(demo.stdout, demo.stderr)
    assert demo.returncode == 0
    for step in ("from 0 to", "is ready.", "Resized 1000 of 1000", "Released the workers", "no cluster is left"):
        assert step in demo.stdout
    [result] = [line.partition(" result ")[2] for line in demo.stdout.splitlines() if " s  result " in line]
    assert json.loads(result)["images"] == 1000
    started = (process for process in psutil.process_iter(["cmdline"]) if process.pid not in before)
    words = (" ".join(process.info["cmdline"] or ()) for process in started)
    assert [line for line in words if "airflow " in line or "/tmp/ray-" in line or "local.supervisor" in line] == []
