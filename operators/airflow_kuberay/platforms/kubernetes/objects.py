"""What all our Kubernetes objects have in common."""

from __future__ import annotations

from datetime import datetime
from typing import Any, TypeVar

from airflow_kuberay.platforms.kubernetes.api import Object
from airflow_kuberay.platforms.states import Lease
from airflow_kuberay.records import Record
from airflow_kuberay.spec.names import PREFIX, Owner

R = TypeVar("R", bound=Record)


def dig(item: Any, *keys: str) -> Any:
    for key in keys:
        item = (item or {}).get(key)
    return item


def epoch(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def condition(item: Object, kind: str) -> Object:
    return next((entry for entry in dig(item, "status", "conditions") or () if entry["type"] == kind), {})


def holds(item: Object, kind: str) -> bool:
    return condition(item, kind).get("status") == "True"


def annotation_key(kind: type[Record]) -> str:
    return f"{PREFIX}/{kind.__name__.lower()}"


def annotate(*records: Record) -> dict[str, str]:
    return {annotation_key(type(record)): record.model_dump_json() for record in records}


def record_of(item: Object, kind: type[R]) -> R | None:
    text = dig(item, "metadata", "annotations", annotation_key(kind))
    return None if text is None else kind.model_validate_json(text)


def metadata(name: str, owner: Owner, lease: Lease | None, *records: Record) -> Object:
    fields: Object = {"name": name, "labels": owner.labels, "annotations": owner.annotations | annotate(*records)}
    if lease:
        # Not as the controller: Kueue would then look to the lease for the cluster's admission.
        fields["ownerReferences"] = [{"apiVersion": "batch/v1", "kind": "Job", "name": lease.name, "uid": lease.uid}]
    return fields


def guarded(item: Object, record: Record) -> Object:
    """A merge patch that stores the record, unless the object has changed since it was read."""
    return {"metadata": {"resourceVersion": item["metadata"]["resourceVersion"], "annotations": annotate(record)}}
