"""Preemption: against Slurm's own job arrays, and one eviction at a time."""

import dataclasses
import itertools
import random
import statistics
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from lab import Lab, cluster, lab, lacks_slurm, until
from sites import Site, Visit, Work
from study import Case, as_an_array, on_pilots

TASKS = 48
SEEDS = range(5)
STAY = 4
#: Forty steps of 250 ms. With SAVES, it resumes after the last one that it finished.
TASK = """#!/bin/bash
task=${SLURM_ARRAY_TASK_ID:-$1}
save=${SCAVENGE_CHECKPOINT:-.}/step.$task
step=$((10#$(cat "$save" 2>/dev/null || echo 0)))
mkfifo "tick.$$"; exec 3<>"tick.$$"
while ((step++ < 40)); do
    read -r -t 0.25 -u 3
    [[ ! $SAVES ]] || printf %02d $step 1<>"$save"
done
echo "$task" >>finished
"""
#: A later line of slurm.conf replaces an earlier one.
DEFAULTS = "AuthInfo=socket=$PWD/slurm/run/munge.sock\nSchedulerParameters=sched_interval=60"
#: On an empty cluster, jobs start at the passes that `batch_sched_delay` allows.
DEFAULT_SITE = Site(nodes=4, cycle=3, queue_wait=0, requeue_hold=120, grace=0)


def _visits(seed: int) -> Iterator[tuple[int, int]]:
    """When the owner asks for which node."""
    nodes = random.Random(seed)
    return ((at, nodes.randint(1, 4)) for at in itertools.count(8, 8))


def _owner(here: Lab, seed: int, over: threading.Event) -> None:
    started = time.monotonic()
    for at, node in _visits(seed):
        if over.wait(started + at - time.monotonic()):
            return
        here.run(f"sbatch -p owner -w n{node} --gres=gpu:2 -o /dev/null --wrap 'sleep {STAY}'")


def _weather(is_array: bool, saves: bool, settings: str, seed: int, grace: float) -> float:
    """Seconds until every task is done, on a cluster of its own."""
    with lab() as here, cluster(here, f'GRACE_TIME={grace} EXTRA_CONF="{settings}"'):
        here.variables["SAVES"] = "1" * saves
        (here.folder / "task").write_text(TASK)
        here.run("chmod +x task")
        over = threading.Event()
        owner = threading.Thread(target=_owner, args=(here, seed, over))
        try:
            owner.start()
            started = time.monotonic()
            if is_array:
                here.run(
                    f"sbatch -p scavenger --array 1-{TASKS} --requeue --gres gpu:1 -o /dev/null task"
                )
                until(lambda: len(set(here.read("finished").split())) == TASKS, pause=0.1)
            else:
                fleet = f"--pilots 4 --partition scavenger --gres gpu:2 {'--checkpoint' * saves}"
                # Where Slurm is tuned for haste, so is Scavenge.
                fleet += "" if settings else " --pace 100ms"
                here.run(f"scavenge run --range 1-{TASKS} --retries 0 {fleet} -- ./task")
            assert len(set(here.read("finished").split())) == TASKS
            return time.monotonic() - started
        finally:
            over.set()
            owner.join()


def _simulated(is_array: bool, saves: bool, site: Site, seed: int) -> float:
    """The same storm in the model of `study.py`, to show how far that can be trusted."""
    visits = [Visit(at, node - 1, STAY) for at, node in itertools.islice(_visits(seed), 500)]
    work = Work(TASKS, 10, loading=0, save_interval=0.25 if saves else None)
    case = Case(seed, dataclasses.replace(site, visits=visits), work)
    return (as_an_array if is_array else on_pilots)([case])[0].last_result


def _storms(settings: str, site: Site) -> Iterator[str]:
    if lacks_slurm():
        yield "this needs root and Slurm"
        return
    cases = [(is_array, saves) for saves in (True, False) for is_array in (False, True)]
    seconds: dict[tuple[bool, bool], list[float]] = {case: [] for case in cases}
    # The four run at once, against owners who take the same nodes at the same times.
    for seed in SEEDS:
        with ThreadPoolExecutor(len(cases)) as threads:
            runs = [threads.submit(_weather, *case, settings, seed, site.grace) for case in cases]
        for case, run in zip(cases, runs, strict=True):
            seconds[case].append(run.result())
    for (is_array, saves), runs_took in seconds.items():
        model = statistics.mean(_simulated(is_array, saves, site, seed) for seed in SEEDS)
        yield (
            f"{'with' if saves else 'without'} checkpoints, {'the array' if is_array else 'Scavenge'}: "
            f"{', '.join(f'{it:.1f}' for it in runs_took)} s; "
            f"the mean is {statistics.mean(runs_took):.1f} s, and the model's {model:.1f} s"
        )


def with_quick_slurm() -> Iterator[str]:
    """48 tasks of 10 s on 8 GPUs, with a node taken for 4 s every 8, and Slurm tuned to be quick"""
    return _storms("", Site(nodes=4, cycle=1, queue_wait=0, requeue_hold=5, grace=2))


def with_default_slurm() -> Iterator[str]:
    """the same with Slurm's default requeue hold and scheduler"""
    return _storms(DEFAULTS, dataclasses.replace(DEFAULT_SITE, grace=2))


def with_no_grace() -> Iterator[str]:
    """the same again with no GraceTime, which is Slurm's default too"""
    return _storms(DEFAULTS, DEFAULT_SITE)


def eviction() -> Iterator[str]:
    """from a warned task's exit to its start on an idle worker"""
    task = "trap 'echo $EPOCHREALTIME >>exits; exit' TERM; echo $EPOCHREALTIME $CUDA_VISIBLE_DEVICES >>starts"
    with lab() as here:
        (here.folder / "task").write_text(f"{task}; sleep 600 & wait")
        here.run("scavenge submit --checkpoint -- bash task")
        here.start("scavenge worker --devices 0")
        for count in range(1, 12):
            until(lambda count=count: len(here.read("starts").splitlines()) == count)  # type: ignore[misc]
            here.start(f"scavenge worker --devices {count}")
            until(lambda: here.status()["workers"] == 2)
            here.started[count - 1].terminate()
        until(lambda: len(here.read("starts").splitlines()) == 12)
        starts = [float(line.split()[0]) for line in here.read("starts").splitlines()[1:]]
        delays = [
            1e3 * (it - float(exit))
            for it, exit in zip(starts, here.read("exits").split(), strict=False)
        ]
    yield f"median {statistics.median(delays):.0f} ms, at most {max(delays):.0f} ms"
