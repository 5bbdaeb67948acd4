"""A model of a Dask cluster: it plays a task graph out, event by event.

Workers run their ready tasks in priority order. One scheduler handles every finished
task in turn. A missing input is fetched once, and queues on both workers' links.
"""

import heapq
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from daskgp._runtime.cluster import PIECE

_SUBMITTED, _ARRIVED, _ENDED = range(3)


@dataclass(frozen=True)
class Machine:
    """The rates that the model rests on. ``calibration`` measures them."""

    flops: float  # Of one core, on a product of tiles
    kernel: float  # Seconds for an entry of K
    contraction: float  # Seconds for an entry's part in the gradient
    memory: float  # Bytes a second at which a core fills or adds a new tile
    reading: float  # Bytes a second of a tile that multiplies a vector
    transfer: float  # Bytes a second between two workers, with no wire to limit them
    transfer_cpu: float  # Seconds for each byte moved, at both ends together
    build: float  # The client's seconds to make a task
    submit: float  # Seconds to send a task and take it in, all charged to the scheduler
    schedule: float  # The scheduler's seconds to see a task through
    overhead: float  # A worker's seconds for each task
    latency: float  # Seconds from a task's end to the start of one that waits for it


class Job(NamedTuple):
    """A task: its worker, the positions of its inputs, and its result's bytes."""

    owner: int
    inputs: tuple[int, ...]
    size: int
    seconds: float
    rank: int  # The lowest goes first.


class Outcome(NamedTuple):
    seconds: float
    critical_path: float
    tasks: int
    moved: float  # Bytes, in all
    busiest_link: float  # Bytes into or out of one worker
    peak: float  # Bytes on the fullest worker


def critical_path(jobs):
    """Return the seconds that the graph would take with any number of free workers."""
    ends = []
    for job in jobs:
        ends.append(job.seconds + max((ends[i] for i in job.inputs), default=0.0))
    return max(ends)


def simulate(jobs, n_given, kept, held, machine, n_threads, link):
    """Play out ``jobs``, of which the first ``n_given`` have their results already.

    ``kept`` are the positions of results that outlive the graph, ``held`` is each
    worker's bytes at the start, and ``link`` the bytes a second of its connection.
    """
    n_workers, rate = len(held), min(link, machine.transfer)
    users = [[] for _ in jobs]
    for position, job in enumerate(jobs):
        for i in job.inputs:
            users[i].append(position)
    unread = [len(some) for some in users]
    unmet = [1 + sum(i >= n_given for i in job.inputs) for job in jobs]
    replicas, unpaid = defaultdict(dict), [0.0] * n_workers
    ready, idle = [[] for _ in held], [n_threads] * n_workers
    held, peak = list(held), list(held)
    sending, receiving = [0.0] * n_workers, [0.0] * n_workers
    sent, received = [0.0] * n_workers, [0.0] * n_workers
    now = scheduler = machine.build * (len(jobs) - n_given)
    events = [(now, _SUBMITTED, n_given)]

    def take(worker, size):
        held[worker] += size
        peak[worker] = max(peak[worker], held[worker])

    def fetch(i, here, now):
        there, size = jobs[i].owner, jobs[i].size
        sending[there] = max(sending[there], now) + size / rate
        receiving[here] = max(receiving[here], now) + size / rate
        sent[there] += size
        received[here] += size
        for worker in (here, there):
            unpaid[worker] += size * machine.transfer_cpu / 2
        take(here, size)
        return max(sending[there], receiving[here]) + machine.latency

    def dispatch(position, now):
        here, arrival = jobs[position].owner, now
        for i in jobs[position].inputs:
            if jobs[i].owner != here:
                if here not in replicas[i]:
                    replicas[i][here] = fetch(i, here, now)
                arrival = max(arrival, replicas[i][here])
        heapq.heappush(events, (arrival, _ARRIVED, position))

    def read(i):
        unread[i] -= 1
        if unread[i] == 0 and i >= n_given and i not in kept:
            for worker in (jobs[i].owner, *replicas.pop(i, ())):
                held[worker] -= jobs[i].size

    def meet_one_need(positions):
        for position in positions:
            unmet[position] -= 1
            if not unmet[position]:
                dispatch(position, scheduler + machine.latency)

    while events:
        now, event, position = heapq.heappop(events)
        here = jobs[position].owner
        if event == _SUBMITTED:
            piece = range(position, min(position + PIECE, len(jobs)))
            scheduler = max(scheduler, now) + machine.submit * len(piece)
            meet_one_need(piece)
            if piece.stop < len(jobs):
                heapq.heappush(events, (scheduler, _SUBMITTED, piece.stop))
        elif event == _ENDED:
            idle[here] += 1
            scheduler = max(scheduler, now) + machine.schedule
            for i in jobs[position].inputs:
                read(i)
            meet_one_need(users[position])
        else:
            heapq.heappush(ready[here], (jobs[position].rank, position))
        if events and events[0][0] == now and jobs[events[0][2]].owner == here:
            continue  # Let the worker choose among all that arrive together.
        while idle[here] and ready[here]:
            _, position = heapq.heappop(ready[here])
            idle[here] -= 1
            take(here, jobs[position].size)
            # Transfers run in one more thread, which takes its time from the tasks.
            seconds = jobs[position].seconds
            stolen = min(unpaid[here], seconds / n_threads)
            unpaid[here] -= stolen
            seconds += stolen + machine.overhead
            heapq.heappush(events, (now + seconds, _ENDED, position))
    totals = len(jobs) - n_given, sum(sent), max(sent + received), max(peak)
    return Outcome(now, critical_path(jobs), *totals), held
