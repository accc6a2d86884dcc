import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from airflow_kuberay.platforms.local.processes import free_port
from tests.sandbox.install import apt_install
from tests.support.waits import eventually


def _programs():
    return max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)


@contextmanager
def running_postgres():
    """Yields a SQLAlchemy URL. PostgreSQL refuses to run as root."""
    apt_install([] if _programs() else ["postgresql"])
    programs, port = _programs().parent, str(free_port())
    user = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(prefix="chaos-postgres-") as data:
        if user:
            shutil.chown(data, "nobody")
        subprocess.run(
            [programs / "initdb", "-U", "airflow", "-E", "UTF8", data], check=True, capture_output=True, **user
        )
        options = ["-D", data, "-p", port, "-h", "127.0.0.1", "-k", data, "-F"]
        server = subprocess.Popen([programs / "postgres", *options], stderr=subprocess.DEVNULL, **user)
        try:
            ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", port]
            eventually(lambda: subprocess.run(ready).returncode == 0, "PostgreSQL")
            yield f"postgresql+psycopg2://airflow@127.0.0.1:{port}/postgres"
        finally:
            server.send_signal(signal.SIGQUIT)
            server.wait()
