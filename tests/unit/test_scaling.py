from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_kuberay.scaling.decide import decide
from airflow_kuberay.scaling.snapshot import Group, Request, Snapshot, Worker

GPU = Group("gpu", {"CPU": 4, "GPU": 1}, replicas=0, least=0, most=4)
CPU = Group("cpu", {"CPU": 4}, replicas=0, least=0, most=4)
NOW, IDLE_TIMEOUT = 100, 30


def having(group, *idle_since, **changes):
    workers = [Worker(f"w{n}", {} if at is None else group.shape, at) for n, at in enumerate(idle_since)]
    return replace(group, workers=workers, replicas=len(workers), **changes)


def plan(groups, demand=(), floor=()):
    changes = decide(Snapshot(groups, demand, floor), IDLE_TIMEOUT, NOW).changes
    return {change.group: (change.replicas, *change.remove) for change in changes}


CASES = {
    "nothing waits": ([GPU], [], {}),
    "from zero in one step": ([GPU], [Request({"GPU": 1}, 3)], {"gpu": (3,)}),
    "never past the maximum": ([GPU], [Request({"GPU": 1}, 99)], {"gpu": (4,)}),
    "fractions share a worker": ([GPU], [Request({"GPU": 0.25}, 5)], {"gpu": (2,)}),
    "starting workers count": ([replace(GPU, replicas=2)], [Request({"GPU": 1}, 2)], {}),
    "CPU work buys no GPU": ([GPU, CPU], [Request({"CPU": 1}, 99)], {"cpu": (4,)}),
    "unless there is nothing else": ([GPU], [Request({"CPU": 1}, 1)], {"gpu": (1,)}),
    "spread bundles keep apart": ([CPU], [Request({"CPU": 1}, 3, spread=True)], {"cpu": (3,)}),
    "only the long idle go, by name": ([having(GPU, None, 10, 90)], [], {"gpu": (2, "w1")}),
    "never below the minimum": ([having(GPU, 10, 20, least=1)], [], {"gpu": (1, "w0")}),
    "an idle worker stays for waiting work": ([having(GPU, 10)], [Request({"GPU": 1}, 1)], {}),
}


@pytest.mark.parametrize(("groups", "demand", "expected"), CASES.values(), ids=CASES)
def test_plans(groups, demand, expected):
    assert plan(groups, demand) == expected


def test_a_floor_counts_busy_workers():
    assert plan([having(GPU, None)], floor=[Request({"GPU": 1}, 2)]) == {"gpu": (2,)}


def test_what_no_group_can_hold_is_reported_and_buys_nothing():
    result = decide(Snapshot([GPU], [Request({"GPU": 2}, 1)]), IDLE_TIMEOUT, NOW)
    assert (result.changes, result.infeasible) == ([], [{"GPU": 2}])


shapes = st.fixed_dictionaries({"CPU": st.integers(1, 5), "GPU": st.sampled_from([0, 0.5, 1, 2])})


@given(
    st.lists(st.none() | st.integers(0, NOW), min_size=1, max_size=4),
    st.lists(st.builds(Request, shapes, st.integers(1, 9), st.booleans()), max_size=3),
)
def test_a_plan_keeps_its_bounds_spares_the_busy_and_is_not_made_twice(idle_since, demand):
    group = having(GPU, *idle_since, least=1)
    replicas, *removed = plan([group], demand).get("gpu", (group.replicas,))
    assert 1 <= replicas <= group.most
    assert all(worker.idle_since is not None for worker in group.workers if worker.name in removed)
    after = replace(
        group, replicas=replicas, workers=[worker for worker in group.workers if worker.name not in removed]
    )
    assert plan([after], demand) == {}
