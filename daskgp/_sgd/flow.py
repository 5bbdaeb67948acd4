"""Graph after graph of tasks that each belong to one of the same few sites."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dask.task_spec import TaskRef

from .._runtime.backend import INLINE, Backend
from .._runtime.graph import Ref, identity

_RUNS_PER_RELEASE = 16
_SITES_PER_TASK = 8


class Mail:
    """What one site sends: an item for each site that it addresses."""

    def __init__(self, items: dict[int, Any]) -> None:
        self.items = items

    def __sizeof__(self) -> int:  # Dask spills and places by this.
        return sum(item.nbytes for item in self.items.values())

    def packed(self, sites: tuple[int, ...]) -> Mail:
        """Return only what is for some sites, in the form in which it travels."""
        return Mail({site: item for site, item in self.items.items() if site in sites})


class _Parcel:
    """What the sites of one worker send to those of another."""

    def __init__(self, sites: tuple[int, ...], *mail: Mail) -> None:
        self.mail = [sent.packed(sites) for sent in mail]

    def __sizeof__(self) -> int:
        return sum(sent.__sizeof__() for sent in self.mail)


def _inbox(site: int, senders: tuple[int, ...], *post: Mail | _Parcel) -> list[Any]:
    opened = (item.mail if isinstance(item, _Parcel) else [item] for item in post)
    mail = dict(zip(senders, itertools.chain(*opened), strict=True))
    return [mail[sender].items.get(site) for sender in sorted(senders)]


class _Member(NamedTuple):
    """One site's result, among those of a task. ``run`` updates the shared list."""

    task: list[Ref]
    position: int


def _together(*values: Any) -> tuple[Any, ...]:
    return values


class Flow:
    """Builds tasks for every site at once. Site i runs on worker ``owners[i]``.

    An argument that is a list has an item for each site. Any other argument goes
    to all of them.
    """

    def __init__(self, backend: Backend, owners: Sequence[int]) -> None:
        self._backend = backend
        self._owners = [owner % backend.n_owners for owner in owners]
        self._graph = backend.graph()
        self.sites = list(range(len(owners)))
        self._sites_at = {
            worker: tuple(i for i in self.sites if self._owners[i] == worker)
            for worker in sorted(set(self._owners))
        }
        self._crews = []  # The sites that share a ``grouped`` task.
        for sites in self._sites_at.values():
            threads = backend.n_threads // backend.n_owners
            count = min(max(threads, -(-len(sites) // _SITES_PER_TASK)), len(sites))
            self._crews += [sites[i::count] for i in range(count)]
        self.n_runs = 0
        self._fetched: list[Ref] = []

    def each(self, name: str, function: Callable[..., Any], *args: Any) -> list[Ref]:
        """Add a task at each site."""
        return [
            self._graph.task((name, i), function, *own, owner=self._owners[i])
            for i, own in enumerate(self._by_site(args))
        ]

    def grouped(
        self, name: str, function: Callable[..., Any], *args: Any, at: int | None = None
    ) -> list[Ref]:
        """As ``each``, but the sites of a thread share one task, which spares the scheduler.

        Given ``at``, the work for all the sites runs at that one.
        """
        calls = self.inner(function, *args)
        if self._backend is INLINE or len(calls) == 1:
            return self.keep(name, calls)
        members: dict[int, _Member] = {}
        for sites in self._crews:
            owner = self._owners[sites[0] if at is None else at]
            own = (calls[site] for site in sites)
            task = [self._graph.task((name, sites[0]), _together, *own, owner=owner)]
            members |= {site: _Member(task, i) for i, site in enumerate(sites)}
        return [members[site] for site in self.sites]

    def inner(self, function: Callable[..., Any], *args: Any) -> list[Ref]:
        """Return a call for each site, which runs inside the task that takes it."""
        return [self._graph.inner(function, *own) for own in self._by_site(args)]

    def keep(self, name: str, calls: list[Ref]) -> list[Ref]:
        """Turn calls into tasks, whose results can be kept, sent or used twice."""
        return self.each(name, identity, calls)

    def share(self, value: Any, site: int = 0) -> Ref:
        """Send the caller's value to a site, once."""
        return self._graph.share(value, self._owners[site])

    def deliver(self, mail: list[Ref]) -> list[Ref]:
        """Return each site's inbox: the item from each sender, or None.

        One parcel goes from each worker to each other, with only what is for it.
        """
        sites_at = self._sites_at
        post: dict[int, list[Ref]] = {worker: [] for worker in sites_at}
        for worker, origin in itertools.product(sites_at, repeat=2):
            sent = [mail[i] for i in sites_at[origin]]
            if origin != worker:
                args = sites_at[worker], *sent
                sent = [self._graph.task(("parcel",), _Parcel, *args, owner=origin)]
            post[worker] += sent
        senders = tuple(itertools.chain(*sites_at.values()))
        return [
            self._graph.inner(_inbox, site, senders, *post[worker])
            for site, worker in enumerate(self._owners)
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
            value[item.position] if isinstance(item, _Member) else value
            for item, value in zip(fetch, values, strict=True)
        ]

    def _by_site(self, args: tuple[Any, ...]) -> list[list[Any]]:
        """Return each site's arguments. Without a list among them, there is one site."""
        count = next((len(arg) for arg in args if type(arg) is list), 1)
        return [
            [self._argument(a[i] if type(a) is list else a) for a in args]
            for i in range(count)
        ]

    def _argument(self, item: Any) -> Ref:
        if not isinstance(item, _Member):
            return item
        if isinstance(item.task[0], TaskRef):
            return self._graph.inner(operator.getitem, item.task[0], item.position)
        return item.task[0][item.position]


def _places(lists: Sequence[list[Ref]]) -> list[tuple[list[Ref], int]]:
    """Return the list that holds each item's reference, and its position there."""
    return [
        (item.task, 0) if isinstance(item, _Member) else (items, i)
        for items in lists
        for i, item in enumerate(items)
    ]


def _tasks_in(lists: Sequence[list[Ref]]) -> list[tuple[list[Ref], int]]:
    return [(items, i) for items, i in _places(lists) if isinstance(items[i], TaskRef)]
