"""The scaling decision: pack what waits onto workers, add those it lacks, remove those that stayed idle."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from airflow_kuberay.scaling.snapshot import Change, Group, Plan, Request, Resources, Snapshot, describe

_ROUNDING = 1e-6


@dataclass
class _Slot:
    """A node to pack onto: the head, a worker, or one still to come (without a name)."""

    name: str | None
    free: dict[str, float]
    capacity: dict[str, float]
    needed: bool = False


@dataclass
class _Pool:
    group: Group
    slots: list[_Slot]
    added_for: list[str] = field(default_factory=list)


def decide(snapshot: Snapshot, idle_timeout: float, now: float) -> Plan:
    pools = [_pool(group) for group in sorted(snapshot.groups, key=lambda group: _weight(group.shape))]
    head = _Slot(None, dict(snapshot.head_free), dict(snapshot.head_shape))
    infeasible = []
    for requests, is_floor in ((snapshot.demand, False), (snapshot.floor, True)):
        for request in sorted(requests, key=lambda request: _weight(request.shape), reverse=True):
            if any(_room(shape, request.shape) for shape in (snapshot.head_shape, *(p.group.shape for p in pools))):
                _place(request, head, pools, is_floor)
            elif not is_floor:
                infeasible.append(request.shape)
    changes = (_change(pool, idle_timeout, now) for pool in pools)
    return Plan([change for change in changes if change], infeasible)


def _pool(group: Group) -> _Pool:
    # Busy workers first, so that work and floors settle on them and the idle ones can go.
    workers = sorted(group.workers, key=lambda worker: (worker.idle_since is not None, worker.name))
    slots = [_Slot(worker.name, dict(worker.free), dict(group.shape)) for worker in workers]
    return _Pool(group, slots + [_new_slot(group) for _ in range(group.replicas - len(slots))])


def _new_slot(group: Group) -> _Slot:
    return _Slot(None, dict(group.shape), dict(group.shape))


def _weight(shape: Resources) -> tuple[float, ...]:
    return shape.get("GPU", 0), shape.get("CPU", 0), shape.get("memory", 0)


def _room(space: Resources, shape: Resources) -> int:
    """How many bundles of `shape` fit."""
    fits = (int((space.get(name, 0) + _ROUNDING) / amount) for name, amount in shape.items() if amount > 0)
    return max(0, min(fits, default=1 << 30))


def _place(request: Request, head: _Slot, pools: Sequence[_Pool], is_floor: bool) -> None:
    left = request.count

    def fill(slot: _Slot) -> None:
        nonlocal left
        space = slot.capacity if is_floor else slot.free
        if taken := min(left, _room(space, request.shape), 1 if request.spread else left):
            for name, amount in request.shape.items():
                space[name] = space.get(name, 0) - taken * amount
            slot.needed = True
            left -= taken

    for slot in (head, *(slot for pool in pools for slot in pool.slots)):
        fill(slot)

    able = [pool for pool in pools if pool.group.most and _room(pool.group.shape, request.shape)]
    if not request.shape.get("GPU"):
        # Work that needs no GPU buys one only when nothing else could ever run it.
        able = [pool for pool in able if not pool.group.shape.get("GPU")] or able
    for pool in able:
        if left and len(pool.slots) < pool.group.most:
            pool.added_for.append(f"{left} x ({describe(request.shape)}) {'requested' if is_floor else 'waiting'}")
        while left and len(pool.slots) < pool.group.most:
            pool.slots.append(_new_slot(pool.group))
            fill(pool.slots[-1])


def _change(pool: _Pool, idle_timeout: float, now: float) -> Change | None:
    group = pool.group
    if pool.added_for:
        return Change(group.name, len(pool.slots), (), ", ".join(pool.added_for))
    needed = {slot.name for slot in pool.slots if slot.needed}
    idle = sorted(
        (worker.idle_since, worker.name)
        for worker in group.workers
        if worker.idle_since is not None and now - worker.idle_since >= idle_timeout and worker.name not in needed
    )[: max(0, group.replicas - group.least)]
    if not idle:
        return None
    names = tuple(name for _, name in idle)
    reason = f"{', '.join(names)} idle for {now - idle[-1][0]:.0f} s"
    return Change(group.name, group.replicas - len(names), names, reason)
