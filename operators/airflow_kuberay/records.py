"""The base of everything that is stored: annotations, local state, XCom values and trigger events."""

from __future__ import annotations

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, field_validator

from airflow_kuberay.errors import PermanentError

FORMAT_VERSION = 1


def check_version(version: int) -> int:
    if version > FORMAT_VERSION:
        raise PermanentError(
            f"This was stored in format {version} by a newer airflow-provider-kuberay; this one reads up to "
            f"{FORMAT_VERSION}. Install the same release on all of Airflow's components."
        )
    return version


class Part(BaseModel):
    """A piece of a record. Unknown fields are kept, so a rolling upgrade loses nothing."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Record(Part):
    version: int = FORMAT_VERSION

    _check_version = field_validator("version")(check_version)


class ClusterRef(Record):
    """The XCom of the task that created a cluster."""

    conn_id: str
    namespace: str
    cluster: str


class JobRef(ClusterRef):
    """The XCom of the task that submitted a job."""

    job: str
    key: str
    attempt: int
    run_started: str
    after_clear: bool
