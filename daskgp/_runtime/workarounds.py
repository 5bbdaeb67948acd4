"""Every change that we make to a process as a whole, or to a cluster's scheduler.

Each says what it works around, and each is undone when its last user leaves, except the
hooks for a fork, which change only the child.
"""

import asyncio
import ctypes
import os
import pickle
import platform
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from pkgutil import resolve_name
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import dask
import dask.threaded
import psutil
import scipy.linalg  # noqa: F401  Loads SciPy's BLAS before the libraries are listed.
from numba.core.compiler_lock import global_compiler_lock
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController
lazy from distributed import Client, Scheduler, SchedulerPlugin
lazy from distributed.protocol.pickle import dumps


class Lock:
    """A lock that is free in a forked child, whoever held it in the parent."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}

    def __enter__(self) -> None:
        self._locks.setdefault(os.getpid(), threading.Lock()).acquire()

    def __exit__(self, *exc_info: object) -> None:
        self._locks[os.getpid()].release()


class _Hold:
    """A block that is safe to nest, and to overlap between threads.

    The first user in calls ``make``, and the last one out passes its result to ``undo``.
    """

    def __init__(self, make: Callable[[], Any], undo: Callable[[Any], Any]) -> None:
        self._make, self._undo = make, undo
        self._users: list[int] = []
        self.lock = Lock()
        self.original: Any = None  # While it is held.
        _holds.add(self)

    def __enter__(self) -> None:
        with self.lock:
            if not self._users:
                self.original = self._make()
            self._users.append(threading.get_ident())

    def __exit__(self, *exc_info: object) -> None:
        self._leave(threading.get_ident())

    def _leave(self, thread: int) -> None:
        with self.lock:
            self._users.remove(thread)
            if not self._users:
                self._undo(self.original)
                self.original = None

    def forget_other_threads(self) -> None:
        for thread in [user for user in self._users if user != threading.get_ident()]:
            self._leave(thread)


_holds: WeakSet[_Hold] = WeakSet()

# BLAS threads. Tasks already fill the cores, and BLAS would start as many again in each.

_ACCELERATE = "/System/Library/Frameworks/Accelerate.framework/Accelerate"


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def blas_kernels() -> set[str | None]:
    """Return the processor that each BLAS has chosen its code for, if it tells."""
    return {library.get("architecture") for library in _blas().info()} or {None}


def _is_per_thread(library: LibController) -> bool:
    # threadpoolctl can tell by experiment, but that leaves threads and limits behind.
    uses_openmp = getattr(library, "threading_layer", None) == "openmp"
    return library.internal_api == "mkl" or (
        library.internal_api == "openblas" and uses_openmp and sys.platform != "win32"
    )


def _swap(get: Callable[[], int], put: Callable[[int], Any], value: int) -> int:
    previous = get()
    put(value)
    return previous


@cache
def _thread_limits() -> list[Callable[[int], int]]:
    """Return functions that set a limit on the calling thread, and return the old one."""
    limits = [
        # MKL returns 0 if the thread had no limit of its own, and takes that back.
        library.set_num_threads
        if library.internal_api == "mkl"
        else partial(_swap, library.get_num_threads, library.set_num_threads)
        for library in filter(_is_per_thread, _blas().lib_controllers)
    ]
    # threadpoolctl does not know Accelerate. Since macOS 15 it has a switch: 1 is serial.
    if sys.platform == "darwin":
        apple = ctypes.CDLL(_ACCELERATE)
        if hasattr(apple, "BLASSetThreading"):
            limits.append(
                partial(_swap, apple.BLASGetThreading, apple.BLASSetThreading)
            )
    return limits


def _set_process_limits(
    counts: Mapping[LibController, int],
) -> dict[LibController, int]:
    previous = {library: library.num_threads or 1 for library in counts}
    # threadpoolctl heeds only the thread that last set a limit, until it is told not to.
    OpenBLASController.clear_controlling_thread(force=True)
    for library, count in counts.items():
        library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread(force=True)
    return previous


_process_limit = _Hold(
    lambda: _set_process_limits(
        {lib: 1 for lib in _blas().lib_controllers if not _is_per_thread(lib)}
    ),
    _set_process_limits,
)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread. Some limits are per thread, so every thread must enter."""
    previous = [(limit, limit(1)) for limit in _thread_limits()]
    try:
        with _process_limit:
            yield
    finally:
        for limit, count in reversed(previous):
            limit(count)


def callers_blas_threads() -> int:
    """Return the number of threads that BLAS may use outside our tasks."""
    with _process_limit.lock:
        held = _process_limit.original or {}
        counts = [held.get(lib, lib.num_threads) for lib in _blas().lib_controllers]
    return max(filter(None, counts), default=1)


# The allocator. Dask starts workers with MALLOC_TRIM_THRESHOLD_ set, so that freed memory
# returns to the system. glibc then maps fresh pages for every array above 128 KiB, and
# the page faults triple the time of the loops that work in cache-sized strips.

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From malloc.h
_REUSED = 2**21  # Tiles are larger, and still return at once.


def _mallopt(trim: int, mmap: int) -> None:
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, trim)
    libc.mallopt(_M_MMAP_THRESHOLD, mmap)


@cache
def reused_memory() -> AbstractContextManager[None]:
    """Return a block in which this process keeps a few megabytes of freed memory."""
    if platform.libc_ver()[0] != "glibc":
        return nullcontext()
    # What glibc read at start-up. A LocalCluster changes its parent's os.environ later.
    try:
        environment = psutil.Process().environ()
    except psutil.AccessDenied:  # As in a server that has dropped its privileges.
        return nullcontext()
    trim = environment.get("MALLOC_TRIM_THRESHOLD_", "")
    is_eager = trim.isdigit() and int(trim) < _REUSED
    if not is_eager or "MALLOC_MMAP_THRESHOLD_" in environment:
        return nullcontext()
    return _Hold(
        lambda: _mallopt(8 * _REUSED, _REUSED), lambda _: _mallopt(int(trim), 2**17)
    )


# Dask's settings. Some can be given in no other way, and all threads share them.

_settings_lock = Lock()


@contextmanager
def dask_settings(settings: Mapping[str, Any]) -> Iterator[None]:
    """Change settings in one thread at a time. Overlaps would restore the wrong value."""
    with _settings_lock, dask.config.set(settings):
        yield


# Forks. A child inherits Dask's thread pools and clients without their threads, and locks
# that nobody will release. Nothing changes for the parent.

inherited_clients: list[Client] = []


def _after_fork() -> None:
    global_compiler_lock.release()
    dask.threaded.default_pool, dask.threaded.pools_lock = None, threading.Lock()
    dask.threaded.pools.clear()
    for hold in _holds:
        hold.forget_other_threads()
    if "distributed" in sys.modules:
        inherited_clients.extend(Client._instances)


if sys.platform != "win32":
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=_after_fork,
    )

# The scheduler. A worker that cannot unpickle a task shuts down. A task that found no
# worker is woken only for the one that it prefers, though a replacement has another
# address. And a worker that pauses for lack of memory keeps its tasks for ever.

VERSION = "daskgp:__version__"
# Text, because the worker may be unable to unpickle any function of ours.
_CHECK = """import daskgp
if (version := getattr(daskgp, "__version__", "an older version")) != {!r}:
    raise ImportError(f"it has {{version}}")"""
_NAMES_US = re.compile(rb"\x8c.daskgp\.", re.DOTALL)  # A module's name in a pickle.
_TICK = 0.5  # Seconds between looks at the tasks that cannot run.
_STALL_TICKS = 40  # A paused worker that can recover does so in a few heartbeats.


class _Guard:
    """A scheduler plugin that keeps our tasks on workers that can run them."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.clients: set[str] = set()
        self.checks: dict[str, asyncio.Task[None]] = {}
        self.faults: dict[str, str] = {}
        # Tasks share this set as their restriction. An empty one would restrict nothing.
        self.passed = {"daskgp"}
        self._is_ours: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()
        self._watcher = asyncio.create_task(self._watch())
        for address in scheduler.workers:
            self.checks[address] = asyncio.create_task(self._check(address))

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self.checks[worker] = asyncio.create_task(self._check(worker))
        self._steer(scheduler.tasks.values())

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        if worker not in scheduler.workers:  # Unless it is back already.
            self.checks.pop(worker).cancel()
            self.passed.discard(worker)
            self.faults.pop(worker, None)
        if not self._all_passed():
            self._steer(scheduler.tasks.values())

    def update_graph(self, scheduler: Scheduler, *, tasks: list[Any], **_: Any) -> None:
        if not self._all_passed():
            self._steer(scheduler.tasks[key] for key in tasks)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        self.clients.discard(client)
        if not self.clients:
            scheduler.remove_plugin("daskgp")
            for job in (self._watcher, *self.checks.values()):
                job.cancel()
            for task, is_ours in self._is_ours.items():
                task.loose_restrictions |= is_ours

    def _all_passed(self) -> bool:
        return self.passed.issuperset(self.scheduler.workers)

    def refusal(self) -> str | None:
        """Say what is wrong with the workers that are left out, if any are."""
        for address, fault in self.faults.items():
            return (
                f"{len(self.faults)} of {len(self.scheduler.workers)} workers cannot run "
                f"daskgp {resolve_name(VERSION)}. At {address}: {fault}. Install that "
                "version there, and restart them."
            )
        return None

    async def _check(self, address: str) -> None:
        code = _CHECK.format(resolve_name(VERSION))
        message = {"op": "run", "function": dumps(exec), "args": dumps([code, {}])}
        ask = partial(self.scheduler.broadcast, msg=message, on_error="return")
        if isinstance(reply := (await ask(workers=[address]))[address], Exception):
            # If it has died, its removal cancels this check.
            await asyncio.sleep(_TICK)
            reply = (await ask(workers=[address]))[address]
        if isinstance(reply, Exception):
            self.faults[address] = repr(reply)
        elif reply["status"] == "OK":
            self.passed.add(address)
        else:
            self.faults[address] = reply["exception_text"]
        self._steer(self.scheduler.tasks.values())

    def _ours(self, tasks: Iterable[Any]) -> list[Any]:
        """Return the tasks that need daskgp, unless somebody has pinned them.

        The keys do not tell, once Dask has fused a lazy result with its user's tasks.
        """
        tasks = [task for task in tasks if task.run_spec is not None]
        names_us: dict[
            str, bool
        ] = {}  # Pickling is slow, so one task speaks for its kind.
        for task in tasks:
            if task not in self._is_ours:
                kind = (
                    task.prefix.name if isinstance(task.key, str) else task.group.name
                )
                if kind not in names_us:
                    text = dumps(task.run_spec, buffer_callback=lambda _: None)
                    names_us[kind] = bool(_NAMES_US.search(text))
                self._is_ours[task] = names_us[kind] and (
                    task.loose_restrictions
                    or self.scheduler.valid_workers(task) is None
                )
        return [task for task in tasks if self._is_ours[task]]

    def _steer(self, tasks: Iterable[Any]) -> None:
        """Keep tasks from the workers that have not passed, and wake those that wait."""
        is_loose, moves = self._all_passed(), dict[Any, Any]()
        for task in self._ours(tasks):
            preferred, task.loose_restrictions = task.worker_restrictions, is_loose
            if (
                task.state == "no-worker"
                or not preferred
                or not preferred <= self.passed
            ):
                task.worker_restrictions = self.passed
            # The queue ignores restrictions, so a task has to leave it.
            if move := {"no-worker": "processing", "queued": "released"}.get(
                task.state
            ):
                moves[task.key] = move
        self.scheduler.transitions(moves, "daskgp")

    def _fail_waiting(self, error: Exception) -> None:
        for task in self._ours([*self.scheduler.unrunnable, *self.scheduler.queued]):
            if task.state in ("no-worker", "queued"):
                blame = {"cause": task.key, "exception": pickle.dumps(error)}
                moves = self.scheduler.transition(task.key, "erred", "daskgp", **blame)
                self.scheduler.transitions(moves, "daskgp")

    async def _watch(self) -> None:
        scheduler, last, still = self.scheduler, None, 0
        while True:
            await asyncio.sleep(_TICK)
            self._steer(scheduler.unrunnable)
            if self.faults and len(self.faults) == len(scheduler.workers):
                self._fail_waiting(ImportError(self.refusal()))
            paused = [
                w for w in scheduler.workers.values() if w.status.name == "paused"
            ]
            is_busy = any(w.processing for w in scheduler.running) or any(
                w.executing for w in paused
            )
            now = [(w.address, w.nbytes, w.memory.spilled) for w in paused]
            still = still + 1 if paused and not is_busy and now == last else 0
            last = now
            if still >= _STALL_TICKS:
                stuck = self._ours(task for w in paused for task in w.processing)
                scheduler.transitions(
                    {task.key: "released" for task in stuck}, "daskgp"
                )
                self._steer(scheduler.unrunnable)
                self._fail_waiting(
                    MemoryError(
                        "The workers have paused for lack of memory, and can spill no "
                        "more. Raise their memory_limit, or lower block_size."
                    )
                )


async def guard_scheduler(
    client: str, version: str, dask_scheduler: Scheduler
) -> tuple[dict[str, Any], str | None]:
    """Describe each worker that passes, and say why any other does not.

    This runs on the scheduler. The plugin stays until its last client leaves.
    """
    if version != resolve_name(VERSION):
        raise ImportError(f"it has {resolve_name(VERSION)}")
    if "daskgp" not in dask_scheduler.plugins:
        # The base class comes late, so that a small fit never imports distributed.
        plugin = type("Guard", (_Guard, SchedulerPlugin), {})(dask_scheduler)
        dask_scheduler.add_plugin(plugin, name="daskgp")
    guard: Any = dask_scheduler.plugins["daskgp"]
    guard.clients.add(client)
    if pending := [check for check in guard.checks.values() if not check.done()]:
        await asyncio.wait(pending)
    workers = dask_scheduler.workers.items()
    return {a: w.identity() for a, w in workers if a in guard.passed}, guard.refusal()
