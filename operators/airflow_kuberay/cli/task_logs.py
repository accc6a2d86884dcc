"""Reads what the tasks of a run have logged, from the files of a local Airflow."""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple


class Line(NamedTuple):
    timestamp: str
    task_id: str
    logger: str
    text: str


class TaskLogs:
    def __init__(self, home: Path, dag_id: str, run_id: str) -> None:
        self._folder = home / "logs" / f"dag_id={dag_id}" / f"run_id={run_id}"
        self._offsets: dict[Path, int] = {}

    def new_lines(self) -> list[Line]:
        """From workers and triggers alike, in the order of their writing."""
        lines = []
        for path in self._folder.rglob("*.log"):
            with path.open("rb") as file:
                file.seek(self._offsets.get(path, 0))
                whole, newline, _ = file.read().rpartition(b"\n")
            self._offsets[path] = self._offsets.get(path, 0) + len(whole + newline)
            task_id = path.relative_to(self._folder).parts[0].removeprefix("task_id=")
            for entry in (json.loads(raw) for raw in whole.splitlines() if raw.startswith(b"{")):
                lines.append(Line(entry.get("timestamp", ""), task_id, entry.get("logger", ""), str(entry["event"])))
        return sorted(lines, key=lambda line: line.timestamp)
