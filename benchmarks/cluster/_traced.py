"""A backend that takes daskgp's real graphs, prices each task and computes nothing."""

import math
from typing import NamedTuple

import numpy as np

from daskgp._gaussian.data import Data
from daskgp._gaussian.hyperparameters import Hyperparameters
from daskgp._gaussian.likelihood import Likelihood
from daskgp._runtime import Backend, Graph
from daskgp._runtime.choice import running_on
from daskgp.kernels._covariance import Covariance
from daskgp.linalg._tiled import TiledSolver

from ..gp._peers import sklearn_kernel
from ._simulation import Job, simulate

FEATURES = 9
# Flops for each entry of the first argument, and each row of the second.
_FLOPS = {
    "subtract_outer": 2,
    "subtract_product": 2,
    "subtract_inner": 2,
    "subtract_square": 1,
    "add_gram": 1,
    "divide": 1,
    "solve": 1,
    "multiply": 1,
    "negated_product": 1,
    "cholesky": 1 / 3,
    "invert": 1 / 3,
    "gram": 1 / 3,
}


class Value(NamedTuple):
    """A result's shape, and the time and results that go into it within a task."""

    shape: tuple[int, ...]
    seconds: float = 0.0
    inputs: tuple[Result, ...] = ()


class Result:
    """Stands for a finished task, or a shared input."""

    __slots__ = ("owner", "shape")
    seconds = 0.0

    def __init__(self, shape, owner):
        self.shape, self.owner = shape, owner

    @property
    def inputs(self):
        return (self,)


def _price(machine, name, args):
    """Return the shape of a task function's result, and its seconds."""

    def passes(shape):
        return 8 * math.prod(shape) / machine.memory

    def algebra(name, C, A):
        if name == "iadd":
            return passes(C.shape)
        depth = A.shape[0 if name in ("subtract_inner", "add_gram") else -1]
        # A product with one vector waits for memory.
        return max(
            _FLOPS[name] * math.prod(C.shape) * depth / machine.flops,
            _bytes(A) / machine.reading if C.shape[1] == 1 else 0.0,
        )

    if name in ("solve", "multiply"):  # These overwrite their second argument.
        args = args[1::-1]
    first = args[0]
    if name in _FLOPS:
        return first.shape, algebra(name, first, args[:2][-1])
    match name:
        case "update":
            step, terms = args[1].__name__, args[3 :: args[2]]
            return first.shape, sum(algebra(step, first, A) for A in terms)
        case "identity" | "total":
            return first.shape, 0.0
        case "copy":
            return first.shape, passes(first.shape)
        case "zeros":
            return first, passes(first)
        case "log_determinant":
            return (), 0.0
        case "add_diagonal":
            return first.shape, 0.0
        case "block":
            shape = first.shape[0], args[-1].shape[0]
            return shape, machine.kernel * math.prod(shape) / (
                2 if len(args) == 1 else 1
            )
        case "_contract":
            entries = math.prod(first.shape) / (2 if args[2] is None else 1)
            return (FEATURES + 2,), machine.contraction * entries
    raise NotImplementedError(f"The model has no price for {name}.")


class _TracedGraph(Graph):
    def __init__(self, backend):
        self._backend, self._tasks = backend, {}
        self.n_owners, self.n_threads = backend.n_owners, backend.n_threads

    def inner(self, function, *args):
        name = getattr(function, "func", function).__name__
        shape, seconds = _price(self._backend.machine, name, args)
        parts = [a for a in args if type(a) in (Value, Result)]
        inputs = tuple(result for part in parts for result in part.inputs)
        return Value(shape, seconds + sum(part.seconds for part in parts), inputs)

    def task(self, label, function, *args, owner=0, after=None, is_instant=False, **_):
        value = self.inner(function, *args)
        result = self.share(value, owner)
        inputs = value.inputs + ((after,) if after else ())
        self._tasks[result] = (
            inputs,
            value.seconds,
            0 if is_instant else len(self._tasks),
        )
        return result

    def share(self, value, owner=0):
        return Result(value.shape, owner % self.n_owners)

    def run(self, fetch, keep=()):
        backend, tasks = self._backend, self._tasks
        used = (result for inputs, *_ in tasks.values() for result in inputs)
        given = {result: ((), 0.0, 0) for result in used if result not in tasks}
        place = {result: i for i, result in enumerate([*given, *tasks])}
        jobs = [
            Job(r.owner, tuple({place[u] for u in inputs}), _bytes(r), *rest)
            for r, (inputs, *rest) in (given | tasks).items()
        ]
        kept = {place[result] for result in keep}
        rates = backend.machine, backend.threads_each, backend.link
        outcome, backend.held = simulate(jobs, len(given), kept, backend.held, *rates)
        backend.outcomes.append(outcome)
        return [np.zeros(result.shape) for result in fetch], list(keep)


def _bytes(result):
    return 8 * math.prod(result.shape)


class Traced(Backend):
    """An imagined cluster, with memory to spare. ``link`` is in bytes a second."""

    is_cluster = True

    def __init__(self, machine, n_workers, threads_each, link):
        self.machine, self.threads_each, self.link = machine, threads_each, link
        self.n_owners, self.n_threads = n_workers, n_workers * threads_each
        self.held, self.outcomes = [0.0] * n_workers, []

    def graph(self):
        return _TracedGraph(self)

    def memory(self):
        return math.inf


def model(machine, n, n_workers, threads_each, link=math.inf, gradient=True, size=None):
    """Return the modelled figures of a fixed fit on n rows, and of its gradient."""
    backend, zeros = Traced(machine, n_workers, threads_each, link), np.zeros((n, 1))
    X = np.zeros((n, FEATURES))
    kernel, data = (
        sklearn_kernel(FEATURES),
        Data(X, zeros, zeros, np.zeros(1), np.ones(1)),
    )
    hyperparameters = Hyperparameters(kernel, Covariance.of(kernel, X))
    with running_on(backend):
        evaluation = Likelihood(data, hyperparameters, TiledSolver(size))(kernel.theta)
        stages = {"fit": (backend.outcomes[:], n**3 / 3)}
        if gradient:
            evaluation.gradient()
            stages["gradient"] = backend.outcomes[-1:], 2 * n**3 / 3
    row = {"tiles": len(evaluation.posterior.factors[0].factor().sizes)}
    for name, (outcomes, flops) in stages.items():
        *sums, _ = map(sum, zip(*outcomes, strict=True))
        total = dict(zip(outcomes[0]._fields, sums, strict=False))
        total["shares"] = max(o.peak for o in outcomes) / (4 * n * n / n_workers)
        ideal = flops / (machine.flops * backend.n_threads)
        total["efficiency"] = ideal / total["seconds"]
        row[name] = total
    return row
