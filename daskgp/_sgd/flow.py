"""Graph after graph of tasks that each belong to one of the same few nodes.

A *node* is a partition of the rows, together with the parameter server beside it.
"""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dask.task_spec import TaskRef

from .._runtime.backend import INLINE, Backend
from .._runtime.graph import Ref, identity

_RUNS_PER_RELEASE = 16
_NODES_PER_TASK = 8


class Message:
    """What one node sends: an item for each node that it addresses."""

    def __init__(self, items: dict[int, Any]) -> None:
        self.items = items

    def __sizeof__(self) -> int:  # Dask spills and places by this.
        return sum(item.nbytes for item in self.items.values())

    def packed(self, nodes: tuple[int, ...]) -> Message:
        """Return only what is for some nodes, in the form in which it travels."""
        return Message(
            {node: item for node, item in self.items.items() if node in nodes}
        )


class _Bundle:
    """What the nodes of one worker send to those of another."""

    def __init__(self, nodes: tuple[int, ...], *messages: Message) -> None:
        self.messages = [sent.packed(nodes) for sent in messages]

    def __sizeof__(self) -> int:
        return sum(sent.__sizeof__() for sent in self.messages)


def _inbox(
    node: int, senders: tuple[int, ...], *received: Message | _Bundle
) -> list[Any]:
    opened = (
        item.messages if isinstance(item, _Bundle) else [item] for item in received
    )
    messages = dict(zip(senders, itertools.chain(*opened), strict=True))
    return [messages[sender].items.get(node) for sender in sorted(senders)]


class _GroupResult(NamedTuple):
    """One node's result, among those of a task. ``run`` updates the shared list."""

    task: list[Ref]
    position: int


def _together(*values: Any) -> tuple[Any, ...]:
    return values


class Flow:
    """Builds tasks for every node at once. Node i runs on worker ``owners[i]``.

    An argument that is a list has an item for each node. Any other argument goes
    to all of them.
    """

    def __init__(self, backend: Backend, owners: Sequence[int]) -> None:
        self._backend = backend
        self._owners = [owner % backend.n_owners for owner in owners]
        self._graph = backend.graph()
        self.nodes = list(range(len(owners)))
        self._nodes_at = {
            worker: tuple(i for i in self.nodes if self._owners[i] == worker)
            for worker in sorted(set(self._owners))
        }
        self._groups = []  # The nodes that share a ``grouped`` task.
        for nodes in self._nodes_at.values():
            threads = backend.n_threads // backend.n_owners
            count = min(max(threads, -(-len(nodes) // _NODES_PER_TASK)), len(nodes))
            self._groups += [nodes[i::count] for i in range(count)]
        self.n_runs = 0
        self._fetched: list[Ref] = []

    def each(self, name: str, function: Callable[..., Any], *args: Any) -> list[Ref]:
        """Add a task at each node."""
        return [
            self._graph.task((name, i), function, *own, owner=self._owners[i])
            for i, own in enumerate(self._by_node(args))
        ]

    def grouped(
        self, name: str, function: Callable[..., Any], *args: Any, at: int | None = None
    ) -> list[Ref]:
        """As ``each``, but the nodes of a thread share one task, which spares the scheduler.

        Given ``at``, the work for all the nodes runs at that one.
        """
        calls = self.inner(function, *args)
        if self._backend is INLINE or len(calls) == 1:
            return self.keep(name, calls)
        members: dict[int, _GroupResult] = {}
        for nodes in self._groups:
            owner = self._owners[nodes[0] if at is None else at]
            own = (calls[node] for node in nodes)
            task = [self._graph.task((name, nodes[0]), _together, *own, owner=owner)]
            members |= {node: _GroupResult(task, i) for i, node in enumerate(nodes)}
        return [members[node] for node in self.nodes]

    def inner(self, function: Callable[..., Any], *args: Any) -> list[Ref]:
        """Return a call for each node, which runs inside the task that takes it."""
        return [self._graph.inner(function, *own) for own in self._by_node(args)]

    def keep(self, name: str, calls: list[Ref]) -> list[Ref]:
        """Turn calls into tasks, whose results can be kept, sent or used twice."""
        return self.each(name, identity, calls)

    def share(self, value: Any, node: int = 0) -> Ref:
        """Send the caller's value to a node, once."""
        return self._graph.share(value, self._owners[node])

    def deliver(self, messages: list[Ref]) -> list[Ref]:
        """Return each node's inbox: the item from each sender, or None.

        One bundle goes from each worker to each other, with only what is for it.
        """
        nodes_at = self._nodes_at
        received: dict[int, list[Ref]] = {worker: [] for worker in nodes_at}
        for worker, origin in itertools.product(nodes_at, repeat=2):
            sent = [messages[i] for i in nodes_at[origin]]
            if origin != worker:
                args = nodes_at[worker], *sent
                sent = [self._graph.task(("bundle",), _Bundle, *args, owner=origin)]
            received[worker] += sent
        senders = tuple(itertools.chain(*nodes_at.values()))
        return [
            self._graph.inner(_inbox, node, senders, *received[worker])
            for node, worker in enumerate(self._owners)
        ]

    def run(self, fetch: Sequence[Ref], *keep: list[Ref]) -> list[Any]:
        """Run the tasks so far, and return the values of ``fetch``.

        The lists in ``keep`` are updated in place, for use in later tasks. Items
        that are plain values, and not tasks, stay as they are.
        """
        self.n_runs += 1
        if self._backend is INLINE:
            return list(fetch)
        values = [holder[i] for holder, i in _places([list(fetch)])]
        handles = list(values)
        wanted, kept = _tasks_in([values]), _tasks_in([*keep, handles])
        if kept:
            refs = ([items[i] for items, i in places] for places in (wanted, kept))
            results = itertools.chain(*self._graph.run(*refs))
            for (items, i), result in zip(wanted + kept, results, strict=True):
                items[i] = result
            self._graph = self._backend.graph()
            # A client that has just released futures delays its next graph by 10 ms.
            if self._backend.is_cluster and self.n_runs % _RUNS_PER_RELEASE:
                self._fetched += handles
            else:
                self._fetched = []
        return [
            value[item.position] if isinstance(item, _GroupResult) else value
            for item, value in zip(fetch, values, strict=True)
        ]

    def _by_node(self, args: tuple[Any, ...]) -> list[list[Any]]:
        """Return each node's arguments. Without a list among them, there is one node."""
        count = next((len(arg) for arg in args if type(arg) is list), 1)
        return [
            [self._argument(a[i] if type(a) is list else a) for a in args]
            for i in range(count)
        ]

    def _argument(self, item: Any) -> Ref:
        if not isinstance(item, _GroupResult):
            return item
        if isinstance(item.task[0], TaskRef):
            return self._graph.inner(operator.getitem, item.task[0], item.position)
        return item.task[0][item.position]


def _places(lists: Sequence[list[Ref]]) -> list[tuple[list[Ref], int]]:
    """Return the list that holds each item's reference, and its position there."""
    return [
        (item.task, 0) if isinstance(item, _GroupResult) else (items, i)
        for items in lists
        for i, item in enumerate(items)
    ]


def _tasks_in(lists: Sequence[list[Ref]]) -> list[tuple[list[Ref], int]]:
    return [(items, i) for items, i in _places(lists) if isinstance(items[i], TaskRef)]
