"""A cluster that lends idle nodes, a job array on it, and what theory allows there.

`tests/simulator/site.rs` follows the same rules for Scavenge's pilots. All times are seconds.
"""

import heapq
import itertools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

GPUS_OF_A_NODE = 2


class Visit(NamedTuple):
    """An owner asks for a node, and keeps it for `stay` once the jobs there have gone."""

    at: float
    node: int
    stay: float


@dataclass(frozen=True)
class Site:
    nodes: int
    #: The mean time between the scheduler's passes, which is when jobs start.
    cycle: float
    #: How long a job must have been in the queue before a pass considers it.
    queue_wait: float
    requeue_hold: float
    #: From the owner's request to SIGTERM, which ends a task at once.
    grace: float
    visits: list[Visit] = field(default_factory=list)


@dataclass(frozen=True)
class Work:
    tasks: int
    seconds: float
    #: What each attempt spends before it works.
    loading: float
    #: `None` for tasks that never save.
    save_interval: float | None


class Outcome(NamedTuple):
    last_result: float
    gpu_seconds: float
    fallback_gpu_seconds: float = 0


def random_visits(nodes: int, idle: float, stay: float, until: float, seed: int) -> list[Visit]:
    """Each node is idle and taken in turn, for exponentially distributed times of these means."""
    draw, visits = random.Random(seed), []
    for node in range(nodes):
        at = 0.0 if draw.random() < stay / (idle + stay) else draw.expovariate(1 / idle)
        while at < until:
            visits.append(Visit(at, node, draw.expovariate(1 / stay)))
            at += visits[-1].stay + draw.expovariate(1 / idle)
    return visits


def least_gpu_seconds(work: Work, idle: float) -> float:
    """What the tasks cost on average, whoever schedules them, if nodes stay idle for `idle` on average."""
    piece = min(work.save_interval or math.inf, work.seconds)
    whole, rest = divmod(work.seconds - piece, piece)
    first = math.expm1((work.loading + piece) / idle)
    later = math.exp(work.loading / idle) * (
        whole * math.expm1(piece / idle) + math.expm1(rest / idle)
    )
    return work.tasks * idle * (first + later)


@dataclass(eq=False)
class _Job:
    task: int
    started: float


class JobArray:
    """`sbatch --array --requeue`, with a GPU for each element."""

    def __init__(self, site: Site, work: Work, seed: int) -> None:
        self.site, self.work, self.draw = site, work, random.Random(seed)
        self.now = self.gpu_seconds = 0.0
        self.agenda: list[tuple[float, int, Callable[..., None], tuple[object, ...]]] = []
        self.order = itertools.count()
        #: When each waiting element may start.
        self.pending = dict.fromkeys(range(work.tasks), site.queue_wait)
        self.saved = [0.0] * work.tasks
        self.jobs: list[list[_Job]] = [[] for _ in range(site.nodes)]
        self.owners: list[list[Visit]] = [[] for _ in range(site.nodes)]
        self.taken_until = [0.0] * site.nodes

    def run(self) -> Outcome:
        for visit in self.site.visits:
            self._at(visit.at, self._ask_for_node, visit)
        self._at(0, self._scheduling_pass)
        while self.pending or any(self.jobs):
            self.now, _, step, arguments = heapq.heappop(self.agenda)
            step(*arguments)
        return Outcome(self.now, self.gpu_seconds)

    def _at(self, time: float, step: Callable[..., None], *arguments: object) -> None:
        heapq.heappush(self.agenda, (time, next(self.order), step, arguments))

    def _scheduling_pass(self) -> None:
        self._at(self.now + self.site.cycle * self.draw.uniform(0.5, 1.5), self._scheduling_pass)
        free = [
            node
            for node, jobs in enumerate(self.jobs)
            if not self.owners[node] and self.taken_until[node] <= self.now
            for _ in range(GPUS_OF_A_NODE - len(jobs))
        ]
        ready = (
            sorted(task for task, time in self.pending.items() if time <= self.now) if free else []
        )
        for node, task in zip(free, ready, strict=False):
            del self.pending[task]
            self.jobs[node].append(job := _Job(task, self.now))
            lasts = self.work.loading + self.work.seconds - self.saved[task]
            self._at(self.now + lasts, self._end, node, job)

    def _ask_for_node(self, visit: Visit) -> None:
        self.owners[visit.node].append(visit)
        for job in self.jobs[visit.node]:
            self._at(self.now + self.site.grace, self._preempt, visit.node, job)
        self._hand_over(visit.node)

    def _preempt(self, node: int, job: _Job) -> None:
        if job in self.jobs[node]:
            self._end(node, job)
            self.pending[job.task] = self.now + self.site.requeue_hold + self.site.queue_wait
            if interval := self.work.save_interval:
                worked = max(0, self.now - job.started - self.work.loading)
                self.saved[job.task] += worked - worked % interval

    def _end(self, node: int, job: _Job) -> None:
        if job in self.jobs[node]:
            self.jobs[node].remove(job)
            self.gpu_seconds += self.now - job.started
            self._hand_over(node)

    def _hand_over(self, node: int) -> None:
        while self.owners[node] and not self.jobs[node]:
            stay = self.owners[node].pop().stay
            self.taken_until[node] = max(self.now, self.taken_until[node]) + stay
