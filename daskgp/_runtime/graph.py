"""Task graphs, written as plain loops.

An algorithm calls ``graph.task`` once for each step. The order of the calls is a
valid serial order, and it is also the tasks' priority.
"""

import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dask.task_spec import Task, TaskRef
from dask.typing import Key

from .workarounds import one_blas_thread, reused_memory

# Stands for a value in a task's arguments: the value itself, a reference to an
# earlier task, or a future.
type Ref = Any


def identity(value: Any) -> Any:
    """Return the value: a task that gives it a key, or another key."""
    return value


class Graph:
    """A graph that runs each task as it is added, in the calling thread."""

    n_owners = 1
    n_threads = 1

    def task(
        self,
        label: tuple[Any, ...],
        function: Callable[..., Any],
        *args: Ref,
        owner: int = 0,
        cost: float = 0.0,
        after: Ref = None,
        is_instant: bool = False,
    ) -> Ref:
        """Add ``function(*args)``, which must not change its arguments.

        ``label`` is a name and indices, for the dashboard. ``owner`` numbers the
        worker that should run the task, ``cost`` is its share of the progress
        bar, and ``after`` is a task with a small result that must finish first.
        A task that ``is_instant`` takes no time, and goes ahead of all others.
        """
        return function(*args)

    def inner(self, function: Callable[..., Any], *args: Ref) -> Ref:
        """Return a call that runs inside the one task that takes it.

        Nothing else sees its result, so that task may overwrite it.
        """
        return function(*args)

    def share(self, value: Any, owner: int = 0) -> Ref:
        """Make the caller's value available to many tasks, sending it once."""
        return value

    def run(
        self, fetch: Sequence[Ref], keep: Sequence[Ref] = ()
    ) -> tuple[list[Any], list[Ref]]:
        """Return the values of ``fetch``, and handles to ``keep``.

        Kept results stay where they were made for as long as their handles live.
        Later graphs of the same backend take the handles as arguments.
        """
        return list(fetch), list(keep)


class _Input(NamedTuple):
    """Stands for a task's result within a ``_Call``."""

    key: Key


class _Call(NamedTuple):
    """A function, and arguments that may be inputs or further calls."""

    function: Callable[..., Any]
    args: tuple[Any, ...]

    def run(self, inputs: dict[Key, Any]) -> Any:
        def value(arg: Any) -> Any:
            if type(arg) is _Call:
                return arg.run(inputs)
            return inputs[arg.key] if type(arg) is _Input else arg

        return self.function(*map(value, self.args))


class _Inner:
    """A call, and the tasks or futures behind its inputs.

    Dask's own nested tasks would each be pickled, checked and set up on their own.
    """

    def __init__(self, function: Callable[..., Any], args: Sequence[Ref]) -> None:
        self.refs: dict[Key, TaskRef] = {}
        self.call = _Call(function, tuple(map(self._argument, args)))

    def _argument(self, arg: Ref) -> Any:
        if isinstance(arg, _Inner):
            self.refs |= arg.refs
            return arg.call
        if isinstance(arg, TaskRef):
            self.refs[arg.key] = arg
            return _Input(arg.key)
        return arg


def _run(call: _Call, keys: tuple[Key, ...], after: Any, *values: Any) -> Any:
    with one_blas_thread(), reused_memory():
        return call.run(dict(zip(keys, values, strict=True)))


class DaskGraph(Graph):
    """A graph that records its tasks for a Dask scheduler."""

    def __init__(self) -> None:
        self.token = uuid.uuid4().hex
        self.tasks: dict[Key, Any] = {}
        self.owners: dict[Key, int] = {}
        self.costs: dict[Key, float] = {}
        self.priorities: dict[Key, int] = {}  # The highest goes first.

    def task(
        self,
        label: tuple[Any, ...],
        function: Callable[..., Any],
        *args: Ref,
        owner: int = 0,
        cost: float = 0.0,
        after: Ref = None,
        is_instant: bool = False,
    ) -> Ref:
        key = (f"{label[0]}-{self.token}", *label[1:], len(self.tasks))
        body = _Inner(function, args)
        refs = body.refs.values()
        self.tasks[key] = Task(key, _run, body.call, tuple(body.refs), after, *refs)
        self.owners[key] = owner
        self.costs[key] = cost
        self.priorities[key] = 0 if is_instant else -len(self.tasks)
        return TaskRef(key)

    def inner(self, function: Callable[..., Any], *args: Ref) -> Ref:
        return _Inner(function, args)
