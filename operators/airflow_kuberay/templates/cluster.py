"""`ray_cluster`: any number of jobs on one cluster, inside a DAG of the user's own."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from types import TracebackType
from typing import Any, Self

from airflow.providers.common.compat.sdk import TaskGroup, XComArg
from airflow.sdk.definitions._internal.mixins import DependencyMixin

from airflow_kuberay.errors import SpecError
from airflow_kuberay.spec.cluster import Cluster
from airflow_kuberay.spec.job import Job
from airflow_kuberay.templates.wiring import JobTasks, Wiring


def ray_cluster(
    cluster: Cluster, *, group_id: str = "ray", conn_id: str | None = None, deferrable: bool = True
) -> ClusterGroup:
    """A task group that creates `cluster`, runs the jobs given to its `run`, and removes it. Use it in `with`."""
    return ClusterGroup(cluster, TaskGroup(group_id, add_suffix_on_collision=True), conn_id, deferrable)


class _Node(DependencyMixin):
    """Takes >> and << as a task does."""

    def set_upstream(self, other: Any, edge_modifier: Any = None) -> None:
        for root in self.roots:
            root.set_upstream(other, edge_modifier)

    def set_downstream(self, other: Any, edge_modifier: Any = None) -> None:
        for leaf in self.leaves:
            leaf.set_downstream(other, edge_modifier)


class ClusterGroup(_Node):
    def __init__(self, cluster: Cluster, group: TaskGroup, conn_id: str | None, deferrable: bool) -> None:
        self._group = group
        with group:
            self._wiring = Wiring(cluster, conn_id, deferrable)
        self._is_open = self._is_closed = False

    @property
    def roots(self) -> Sequence[Any]:
        return self._group.roots

    @property
    def leaves(self) -> Sequence[Any]:
        return self._group.leaves

    def __enter__(self) -> Self:
        self._group.__enter__()
        self._is_open = True
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if error is None:
                if not self._wiring.jobs:
                    raise SpecError(
                        f"The ray_cluster {self._group.group_id!r} has no job. Call its run() in the block."
                    )
                self._wiring.close()
                self._is_closed = True
                self._put_off_creation()
        finally:
            self._is_open = False
            self._group.__exit__(kind, error, traceback)

    def run(self, name: str, job: Job, **task_arguments: Any) -> JobRun:
        """Adds a job. The arguments are those of any task, such as `retries` and `outlets`."""
        if not self._is_open:
            raise SpecError(f"run({name!r}, ...) is outside its `with ray_cluster(...)` block. Move it inside.")
        with TaskGroup(name):
            return JobRun(self._wiring.add_job(job, task_arguments), self)

    def _put_off_creation(self, job: JobTasks | None = None, coming: Iterable[Any] = ()) -> None:
        """What every job waits for, the cluster waits for too, or its GPUs would stand idle meanwhile.

        `coming` are tasks that Airflow is about to put before `job`.
        """
        if not self._is_closed:
            return
        create = self._wiring.create
        direct, awaited_by_each = set(), []
        for tasks in self._wiring.jobs:
            before = _past_branches([*tasks.submit.upstream_list, *(coming if tasks is job else ())])
            direct |= before
            awaited_by_each.append(before.union(*(task.get_flat_relatives(upstream=True) for task in before)))
        needs_cluster = {create, *create.get_flat_relatives(upstream=False)}
        for task in direct.intersection(*awaited_by_each) - needs_cluster - set(create.upstream_list):
            create.set_upstream(task)


class JobRun(_Node):
    """One job of a `ray_cluster`."""

    def __init__(self, tasks: JobTasks, cluster: ClusterGroup) -> None:
        self._tasks = tasks
        self._cluster = cluster

    @property
    def output(self) -> XComArg:
        """The job's result."""
        return self._tasks.watch.output

    @property
    def roots(self) -> Sequence[Any]:
        return [self._tasks.submit]

    @property
    def leaves(self) -> Sequence[Any]:
        return [self._tasks.watch]

    def set_upstream(self, other: Any, edge_modifier: Any = None) -> None:
        super().set_upstream(other, edge_modifier)
        self._cluster._put_off_creation()

    def update_relative(self, other: Any, upstream: bool = True, edge_modifier: Any = None) -> None:
        if upstream:
            self._cluster._put_off_creation(self._tasks, other.leaves)


def _past_branches(tasks: Iterable[Any]) -> set[Any]:
    """A branch skips each child that it does not name, so creation may only wait for what comes before it."""
    found = set()
    for task in tasks:
        found |= _past_branches(task.upstream_list) if task.inherits_from_skipmixin else {task}
    return found
