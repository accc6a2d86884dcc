"""Reads the load report of Ray's monitor."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from airflow_kuberay.scaling.snapshot import Request, Resources


@dataclass(frozen=True)
class Load:
    #: The head's clock when it wrote the report.
    time: float
    #: (used, total) of each resource, by node id. Ray camel-cases the resources' names here, and only here.
    usage: Mapping[str, Mapping[str, Sequence[float]]]
    demand: Sequence[Request]
    floor: Sequence[Request]

    def is_busy(self, node_id: str) -> bool:
        """Object store use counts: the node may hold the only copy of an object."""
        return any(used > 0 for used, _ in self.usage[node_id].values())

    def free(self, node_id: str, shape: Resources) -> dict[str, float]:
        usage = self.usage[node_id]
        amounts = {name: usage.get(_camel_case(name), (0, 0)) for name in shape}
        return {name: total - used for name, (used, total) in amounts.items()}


def parse_load(reply: Mapping[str, Any]) -> Load | None:
    status = reply.get("data", {}).get("clusterStatus") or {}
    if not (report := status.get("loadMetricsReport")):
        return None
    demand = [Request(_plain(shape), count) for shape, count in report.get("resourceDemand") or ()]
    for group, count in report.get("pgDemand") or ():
        demand += list(_placement_requests(group)) * count
    return Load(
        time=status["time"],
        usage=report.get("usageByNode") or {},
        # What is left out waits for room inside a placement group, or for one particular node.
        demand=[r for r in demand if r.shape and not any("_group_" in n or n.startswith("node:") for n in r.shape)],
        floor=[Request(_plain(shape), count) for shape, count in report.get("requestDemand") or () if _plain(shape)],
    )


def _placement_requests(group: Mapping[str, Any]) -> Iterator[Request]:
    bundles = [(_plain(shape), count) for shape, count in group["bundles"]]
    if group["strategy"] == "STRICT_PACK":
        whole: defaultdict[str, float] = defaultdict(float)
        for shape, count in bundles:
            for name, amount in shape.items():
                whole[name] += amount * count
        yield Request(dict(whole), 1)
    elif group["strategy"] == "STRICT_SPREAD":
        # One request, so that bundles of different shapes keep apart too.
        largest = {name: max(other.get(name, 0) for other, _ in bundles) for shape, _ in bundles for name in shape}
        yield Request(largest, sum(count for _, count in bundles), spread=True)
    else:
        yield from (Request(shape, count) for shape, count in bundles)


def _plain(shape: Resources) -> dict[str, float]:
    """Without the resources that a node finds out by itself, and a group's shape therefore cannot promise."""
    found_out = ("accelerator_type:", "object_store_memory", "bundle")
    return {name: amount for name, amount in shape.items() if amount > 0 and not name.startswith(found_out)}


def _camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)
