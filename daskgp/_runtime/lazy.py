"""Graphs that are handed to the user as Dask arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, DataNode, Task, TaskRef
lazy import dask.array as da

from .choice import check_cluster
from .graph import DaskGraph, Ref


class LazyGraph(DaskGraph):
    """A graph that runs when an array made from it is computed."""

    def __init__(self, n_threads: int = 1) -> None:
        super().__init__()
        check_cluster()
        self.n_threads = n_threads
        self._inputs: list[Any] = []

    def share(self, value: Any, owner: int = 0) -> Ref:
        if isinstance(value, TaskRef):  # A future, which the array must keep alive.
            self.tasks[value.key] = value
            return TaskRef(value.key)
        key = (f"input-{self.token}", len(self.tasks))
        self.tasks[key] = DataNode(key, value)
        return TaskRef(key)

    def blocks(self, array: da.Array) -> dict[tuple[int, ...], Ref]:
        """Return references to the blocks of an array, by index."""
        self._inputs.append(array)
        return {i: TaskRef((array.name, *i)) for i in np.ndindex(*array.numblocks)}

    def array(
        self,
        name: str,
        blocks: Mapping[tuple[int, ...], Ref],
        chunks: Sequence[Sequence[int]],
    ) -> da.Array:
        """Return the float64 array that has these blocks."""
        name = f"{name}-array-{self.token}"
        layer = dict(self.tasks)
        # An alias costs as much to schedule as a task, so a last task is renamed instead.
        tasks = [task for task in layer.values() if isinstance(task, Task)]
        last = {task.key for task in tasks}.difference(*(t.dependencies for t in tasks))
        for index, ref in blocks.items():
            key: Any = name, *index
            if ref.key in last:
                layer[key] = layer.pop(ref.key).substitute({}, key=key)
            else:
                layer[key] = Alias(key, ref.key)
        graph = HighLevelGraph.from_collections(name, layer, dependencies=self._inputs)
        meta = np.empty((0,) * len(chunks))
        return da.Array(graph, name, tuple(map(tuple, chunks)), meta=meta)
