"""Workers in network namespaces of their own: the answer, the bytes and the time.

Needs Linux, root, and iproute2. Nothing outside the new namespaces is touched.
"""

import math
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import dask
import numpy as np
import psutil
from distributed import Client, LocalCluster

from daskgp._inference import derivatives

from ._data import load, split, standardise
from ._harness import Run, best_time, options, print_table
from .cluster import warm_up
from .engine import estimator

HUB = "192.0.2.1"  # From a range that is reserved for examples.
CASES = [(10_000, 2, None), (10_000, 2, 1.0), (12_000, 4, None)]  # Rows, workers, Gb/s


def shell(line):
    subprocess.run(line.split(), check=True)


@contextmanager
def namespace(role):
    """Give the command prefix that runs a program in a new network namespace."""
    name = f"daskgp-{os.getpid()}-{role}"
    shell(f"ip netns add {name}")
    try:
        shell(f"ip -n {name} link set lo up")
        yield name, f"ip netns exec {name}"
    finally:
        shell(f"ip netns delete {name}")


@contextmanager
def hosts(count, gigabits):
    """Give the client of workers that reach each other only through a bridge."""
    with ExitStack() as stack:
        cluster = stack.enter_context(
            LocalCluster(n_workers=0, host=HUB, dashboard_address=f"{HUB}:0")
        )
        for i in range(count):
            name, inside = stack.enter_context(namespace(i))
            address, port = f"192.0.2.{i + 2}", f"port{os.getpid()}-{i}"
            shell(f"ip link add {port} type veth peer name eth0 netns {name}")
            shell(f"ip link set {port} master bridge0 up")
            shell(f"{inside} ip address add {address}/24 dev eth0")
            shell(f"{inside} ip link set eth0 up")
            if gigabits:
                limit = f"tbf rate {gigabits}gbit burst 1mb latency 50ms"
                shell(f"{inside} tc qdisc add dev eth0 root {limit}")
            words = [*inside.split(), sys.executable, "-m", "dask", "worker"]
            words += [cluster.scheduler_address, "--host", address, "--nthreads", "1"]
            worker = subprocess.Popen(
                [*words, "--no-dashboard"], stderr=subprocess.DEVNULL
            )
            stack.enter_context(worker)
            stack.callback(worker.terminate)
        client = stack.enter_context(Client(cluster))
        client.wait_for_workers(count, timeout=120)
        yield client


def traffic():
    """Return the bytes that the workers have sent, and those that reached the client."""
    counters = psutil.net_io_counters(pernic=True)
    ports = [c.bytes_recv for name, c in counters.items() if name.startswith("port")]
    return np.array([sum(ports), counters["bridge0"].bytes_recv])


def across_hosts(X, y, count, gigabits):
    row, results, triangle = {}, {}, 4 * len(X) ** 2

    def fit():
        results["model"] = estimator("daskgp", X, y)

    def gradient():
        results["gradient"] = derivatives.gradient(
            *results["model"]._model.process.solutions
        )

    def answers():
        model = results["model"]
        return model.alpha_, results["gradient"], model.predict(X[:200] + 0.1, True)[1]

    with hosts(count, gigabits):
        warm_up(X, y)
        for work in (fit, gradient):
            before = traffic()
            row[work.__name__] = best_time(work, 1)
            moved, to_client = (traffic() - before) / triangle
            row[f"{work.__name__} triangles"] = moved
            row[f"{work.__name__} to the client"] = to_client
        remote = answers()
    with dask.config.set(scheduler="threads"):
        fit()
        gradient()
        pairs = zip(remote, answers(), strict=True)
    return row | {"difference": max(abs(a - b).max() / abs(b).max() for a, b in pairs)}


def copies(count):
    """Return the triangles that a factorisation moves, by the sizing page's formula."""
    groups = math.isqrt(count)
    return count / groups + groups - 2


def main():
    parser = options(__doc__)
    parser.add_argument("--inside", action="store_true", help="set by this program")
    args = parser.parse_args()
    if not args.inside:
        with namespace("hub") as (_, inside):
            shell(f"{inside} ip link add bridge0 type bridge")
            shell(f"{inside} ip address add {HUB}/24 dev bridge0")
            shell(f"{inside} ip link set bridge0 up")
            again = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--inside"]
            subprocess.run([*inside.split(), *again], check=True)
        return
    run, rows = Run("network", args), []
    X, y, _, _ = split(*map(standardise, load("protein", args.data)), 12_000, 0)
    for n, count, gigabits in CASES:
        label = f"{n:,} rows, {count} workers, {gigabits or 'unlimited'} Gb/s"
        data = {"X": X[:n], "y": y[:n], "count": count, "gigabits": gigabits}
        row = run.measure(label, across_hosts, **data)
        rows.append([label, copies(count), *row.values()])
    print_table(["", "formula", *row], rows)


if __name__ == "__main__":
    main()
