"""Timing, peak memory, stored results and tables, shared by every benchmark."""

import argparse
import json
import sys
import threading
import time
from functools import partial
from pathlib import Path

import psutil

from .processes import call

HERE = Path(__file__).parents[1]


def options(description, parts=(), on_request=()):
    """Return a command-line parser with the options that every benchmark takes.

    A benchmark that can be run a part at a time names its ``parts``, and any that run
    only ``on_request``.
    """
    command = f"python -m benchmarks {sys.argv[0]}"
    parser = argparse.ArgumentParser(command, description=description)
    parser.add_argument("--data", type=Path, default=HERE / "data", help="data folder")
    parser.add_argument(
        "--results", type=Path, default=HERE / "results", help="where rows are stored"
    )
    parser.add_argument(
        "--resume", action="store_true", help="keep the rows of an earlier run"
    )
    if parts:
        choices = [*parts, *on_request]
        parser.add_argument("--parts", nargs="+", choices=choices, default=list(parts))
    return parser


def add_peers_option(parser):
    """Let a benchmark's user leave the other libraries out."""
    parser.add_argument(
        "--no-peers", dest="peers", action="store_false", help="run only daskgp"
    )


def best_time(work, repeats=3):
    """Return the shortest of several timings of ``work()``, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def steady_time(work, seconds, longest):
    """Return the best of about ``seconds`` of runs, or one run if it exceeds ``longest``."""
    first = best_time(work, 1)
    if first > longest:
        return first
    return min(first, best_time(work, max(2, int(seconds / first))))


class PeakMemory:
    """Sample a process's resident memory; ``bytes`` is its peak above the start."""

    def __init__(self, pid=None):
        self._process = psutil.Process(pid)
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self.bytes = 0

    def _watch(self):
        while not self._done.wait(0.005):
            self.bytes = max(self.bytes, self._process.memory_info().rss - self._start)

    def __enter__(self):
        self._start = self._process.memory_info().rss
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._done.set()
        self._thread.join()


def _foreign_cpu_seconds():
    machine, own = psutil.cpu_times(), psutil.Process().cpu_times()
    return machine.user + machine.system - sum(own[:4])


def _watched(workload, arguments):
    start, foreign = time.perf_counter(), _foreign_cpu_seconds()
    row = workload(**arguments)
    load = (_foreign_cpu_seconds() - foreign) / (time.perf_counter() - start)
    return {**row, "foreign_cores": round(load, 3)}


class Run:
    """Measure workloads, each in a new process, and store each row as it arrives.

    A row's ``foreign_cores`` is what other processes used meanwhile: near 0 when
    the machine was idle.
    """

    def __init__(self, name, args):
        args.results.mkdir(parents=True, exist_ok=True)
        self._path = args.results / f"{name}.json"
        keep = args.resume and self._path.exists()
        self._rows = json.loads(self._path.read_text()) if keep else {}

    def measure(self, label, workload, environment=None, **arguments):
        """Return the dictionary that ``workload(**arguments)`` returns.

        ``environment`` names a peer that needs its own: see ``processes``.
        """
        if label not in self._rows:
            work = partial(_watched, workload, arguments)
            self._rows[label] = call(work, environment)
            self._path.write_text(json.dumps(self._rows, indent=1))
            scalars = self._rows[label].items()
            print(label, {k: v for k, v in scalars if type(v) is not list}, flush=True)
        return self._rows[label]


def print_table(header, rows):
    """Print a Markdown table, with floats to three significant digits."""

    def cell(value):
        if not isinstance(value, float):
            return str(value)
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"

    print()
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(cell, row)) + " |")


def print_targets(targets):
    """Print ``(name, figure, "<=" or ">=", target)`` rows with their verdicts."""
    rows = []
    for name, figure, sense, target in targets:
        met = figure <= target if sense == "<=" else figure >= target
        rows.append([name, figure, f"{sense} {target}", "met" if met else "MISSED"])
    if rows:
        print_table(["Ratio", "Measured", "Target", ""], rows)
