"""What the scaling decision sees, and what it returns."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

Resources = Mapping[str, float]


@dataclass(frozen=True)
class Worker:
    name: str
    free: Resources
    #: Since when it has held nothing. None while it is busy or has not joined Ray.
    idle_since: float | None = None


@dataclass(frozen=True)
class Group:
    name: str
    shape: Resources
    replicas: int
    least: int
    most: int
    #: Those that exist and are not on their way out. The rest of `replicas` are yet to be made.
    workers: Sequence[Worker] = ()


@dataclass(frozen=True)
class Request:
    """`count` bundles of one shape. If `spread`, no two of them share a node."""

    shape: Resources
    count: int
    spread: bool = False


@dataclass(frozen=True)
class Snapshot:
    groups: Sequence[Group]
    #: Tasks, actors and placement groups that wait for room.
    demand: Sequence[Request] = ()
    #: From `request_resources`: what the whole cluster should be able to hold, busy or not.
    floor: Sequence[Request] = ()
    head_shape: Resources = field(default_factory=dict)
    head_free: Resources = field(default_factory=dict)


@dataclass(frozen=True)
class Change:
    group: str
    replicas: int
    remove: tuple[str, ...]
    reason: str


@dataclass(frozen=True)
class Plan:
    changes: Sequence[Change] = ()
    #: Shapes that no group could hold at any size.
    infeasible: Sequence[Resources] = ()


def describe(shape: Resources) -> str:
    parts = (_memory(amount) if name == "memory" else f"{amount:g} {name}" for name, amount in sorted(shape.items()))
    return " + ".join(parts) or "no resources"


def _memory(size: float) -> str:
    return f"{size / 2**30:.3g} GiB memory" if size >= 2**30 else f"{math.ceil(size / 2**20)} MiB memory"
