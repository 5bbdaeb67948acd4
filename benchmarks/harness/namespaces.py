"""Workers in network namespaces of their own, joined by a bridge.

Needs Linux, root, and iproute2. Nothing outside the new namespaces is touched.
"""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import numpy as np
import psutil
from distributed import Client, LocalCluster

HUB = "192.0.2.1"  # From a range that is reserved for examples.
_INSIDE = "DASKGP_IN_HUB"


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


def move_to_hub():
    """Run this command again beside the bridge and exit, unless it is there already."""
    if os.environ.get(_INSIDE):
        return
    with namespace("hub") as (_, inside):
        shell(f"{inside} ip link add bridge0 type bridge")
        shell(f"{inside} ip address add {HUB}/24 dev bridge0")
        shell(f"{inside} ip link set bridge0 up")
        again = [*inside.split(), sys.executable, *sys.orig_argv[1:]]
        sys.exit(subprocess.call(again, env=os.environ | {_INSIDE: "1"}))


def traffic():
    """Return the bytes that the workers have sent, and those that reached the client."""
    counters = psutil.net_io_counters(pernic=True)
    ports = [c.bytes_recv for name, c in counters.items() if name.startswith("port")]
    return np.array([sum(ports), counters["bridge0"].bytes_recv])
