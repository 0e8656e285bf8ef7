"""Preemption: against Slurm's own job arrays, in the simulator, and one eviction at a time."""

import os
import random
import shutil
import statistics
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from lab import ROOT, Lab, lab, until

TASKS = 48
#: Forty steps of 250 ms. With SAVES, it resumes after the last one that it finished.
TASK = """#!/bin/bash
task=${SLURM_ARRAY_TASK_ID:-$1}
step=$((10#$(cat "step.$task" 2>/dev/null || echo 0)))
mkfifo "tick.$$"; exec 3<>"tick.$$"
while ((step++ < 40)); do
    read -r -t 0.25 -u 3
    [[ ! $SAVES ]] || printf %02d $step 1<>"step.$task"
done
echo "$task" >>finished
"""
#: A later line of slurm.conf replaces an earlier one.
DEFAULTS = "AuthInfo=socket=$PWD/slurm/run/munge.sock\nSchedulerParameters=sched_interval=60"


def _owner(here: Lab, seed: int, over: threading.Event) -> None:
    nodes = random.Random(seed)
    while not over.wait(8):
        node = nodes.randint(1, 4)
        here.run(f"sbatch -p owner -w n{node} --gres=gpu:2 -o /dev/null --wrap 'sleep 4'")


def _weather(is_array: bool, saves: bool, settings: str, seed: int) -> float:
    """Seconds until every task is done, on a cluster of its own."""
    with lab() as here:
        here.variables |= {"SLURM_CONF": f"{here.folder}/slurm/slurm.conf", "SAVES": "1" * saves}
        (here.folder / "task").write_text(TASK)
        here.run(
            f'chmod +x task; GRACE_TIME=2 EXTRA_CONF="{settings}" {ROOT}/tests/slurm/cluster up slurm'
        )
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
                here.run(f"scavenge run --range 1-{TASKS} --retries 0 {fleet} -- ./task")
            assert len(set(here.read("finished").split())) == TASKS
            return time.monotonic() - started
        finally:
            over.set()
            owner.join()
            here.run(f"[[ ! -e pool ]] || scavenge stop; {ROOT}/tests/slurm/cluster down slurm")


def _storms(settings: str, seeds: int) -> Iterator[str]:
    if os.geteuid() != 0 or not shutil.which("slurmctld"):
        yield "this needs root and Slurm"
        return
    cases = [(is_array, saves) for saves in (True, False) for is_array in (False, True)]
    seconds: dict[tuple[bool, bool], list[float]] = {case: [] for case in cases}
    # The four run at once, against owners who take the same nodes at the same times.
    for seed in range(seeds):
        with ThreadPoolExecutor(len(cases)) as threads:
            runs = [threads.submit(_weather, *case, settings, seed) for case in cases]
        for case, run in zip(cases, runs, strict=True):
            seconds[case].append(run.result())
    for saves in (True, False):
        ours, theirs = (seconds[is_array, saves] for is_array in (False, True))
        each = [", ".join(f"{it:.0f}" for it in runs) for runs in (ours, theirs)]
        yield (
            f"{'with' if saves else 'without'} checkpoints: Scavenge {each[0]} s, the array {each[1]} s: "
            f"{sum(theirs) / sum(ours):.2f} times as fast"
        )


def with_quick_slurm() -> Iterator[str]:
    """48 tasks of 10 s on 8 GPUs, with a node taken for 4 s every 8 (target: no slower than an array)"""
    return _storms("", 3)


def with_default_slurm() -> Iterator[str]:
    """the same with Slurm's default requeue hold and scheduler (target: 1.5 times as fast)"""
    return _storms(DEFAULTS, 1)


def efficiency() -> Iterator[str]:
    """simulated: GPU time in results, 900 one-hour tasks, pilots of two hours on average (target: 98%)"""
    test = "cargo test --quiet --release --locked --test simulator efficiency -- --nocapture"
    ended = subprocess.run(test.split(), cwd=ROOT, capture_output=True, text=True, check=False)
    lines = [line for line in ended.stdout.splitlines() if line.startswith("efficiency ")]
    yield from lines or [ended.stderr]


def eviction() -> Iterator[str]:
    """from a warned task's exit to its start on an idle worker (target: 100 ms)"""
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
