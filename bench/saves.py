"""`--checkpoint=process`: what a save costs, and what it gains over a job array."""

import json
import random
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from lab import Lab, cluster, lab, lacks_slurm, until

LACKS_CRIU = "this needs CRIU, which `scavenge get-criu` fetches"
HOLDS = "import os, sys, time; data = os.urandom(int(sys.argv[1]) * 10**6); time.sleep(900)"
#: It computes, and reads and writes a file every ten milliseconds or so.
WORKS = """import time
began = time.perf_counter()
for turn in range(200):
    total = sum(it * it for it in range(200_000))
    with open("total", "w+") as file:
        print(total, file=file)
print(time.perf_counter() - began)
"""
TASKS, SECONDS = 16, 45
#: The means of the seconds for which a node is idle, and for which its owner has it.
IDLE, STAY = 30, 4
SEEDS = range(3)
#: It has nothing of its own to resume from.
LONG_TASK = f"""#!/bin/bash
#SBATCH --array=1-{TASKS} --partition=scavenger --gres=gpu:1 --requeue --output=/dev/null
for ((step = 0; step < {SECONDS * 4}; step++)); do sleep 0.25; done
touch done.${{SLURM_ARRAY_TASK_ID:-$1}}
"""


def _has_criu() -> bool:
    with lab() as here:
        return "yes" in here.run(
            "scavenge submit --checkpoint=process --dry-run -- true && echo yes || true"
        )


def _saves(here: Lab) -> list[Any]:
    history = json.loads(here.run("scavenge why t/1 --json"))["history"]
    return [it["saves"] for it in history if it["saves"]]


def _one_size(megabytes: int) -> str:
    with lab("/var/tmp") as here:
        options = "--name t --checkpoint=process --save-every 1s"
        here.run(f"scavenge submit {options} -- {sys.executable} -c '{HOLDS}' {megabytes}")
        here.start("scavenge worker --slots 1")
        until(lambda: any(it["image_bytes"] > megabytes * 1e6 for it in _saves(here)), pause=0.5)
        (before,) = _saves(here)
        until(lambda: _saves(here)[0]["count"] >= before["count"] + 10, pause=0.5)
        (after,) = _saves(here)
        here.started[0].terminate()
        here.started[0].wait()
        here.start("scavenge worker --slots 1")
        until(lambda: len(_saves(here)) == 2, pause=0.5)
        pause = (after["paused_seconds"] - before["paused_seconds"]) / (
            after["count"] - before["count"]
        )
        return (
            f"{megabytes} MB: the task stands still for {pause:.2f} s, the image has "
            f"{after['image_bytes'] / 1e6:.0f} MB, and a restore takes {_saves(here)[1]['restore_seconds']:.2f} s"
        )


def _between_saves() -> str:
    with lab() as here:
        (here.folder / "works.py").write_text(WORKS)

        def seconds(name: str, options: str) -> float:
            here.run(f"scavenge run --local --name {name} {options} -- {sys.executable} works.py")
            return float(here.run(f"scavenge logs {name}/1"))

        saved = "--checkpoint=process --save-every 1h"
        ratios = [seconds(f"saved{at}", saved) / seconds(f"plain{at}", "") for at in range(21)]
    return f"between saves, a task takes {100 * (statistics.median(ratios) - 1):+.1f}% longer"


def cost() -> Iterator[str]:
    """the mean of ten saves of a process with random data, and the median slowdown of 21 pairs"""
    if not _has_criu():
        yield LACKS_CRIU
        return
    yield from map(_one_size, (100, 1000))
    yield _between_saves()


def _owner(here: Lab, node: int, seed: int, over: threading.Event) -> None:
    draw, at = random.Random(f"{seed} {node}"), time.monotonic()
    while not over.wait((at := at + STAY + draw.expovariate(1 / IDLE)) - time.monotonic()):
        here.run(f"sbatch -p owner -w n{node} --exclusive -o /dev/null --wrap 'sleep {STAY}'")


def _weather(command: str, seed: int) -> float:
    """Seconds until every task is done, on a cluster of its own."""
    with lab() as here, cluster(here, "GRACE_TIME=0"):
        (here.folder / "job.sh").write_text(LONG_TASK)
        over, started = threading.Event(), time.monotonic()
        with ThreadPoolExecutor(4) as owners:
            try:
                for node in range(1, 5):
                    owners.submit(_owner, here, node, seed, over)
                here.run(command)
                until(lambda: len(list(here.folder.glob("done.*"))) == TASKS, pause=0.2)
                return time.monotonic() - started
            finally:
                over.set()


def against_an_array() -> Iterator[str]:
    """16 unedited tasks of 45 s on 8 seats, whose nodes stay idle for 30 s on average, with no warning"""
    if lacks_slurm() or not _has_criu():
        yield f"this needs root and Slurm; and {LACKS_CRIU}"
        return
    # The test cluster's GPUs have no driver, so these tasks take two seats on each node without them.
    ours = f"scavenge run --no-wait --range 1-{TASKS} --checkpoint=process --gpus 0 --cpus 1"
    ours += " --pilots 4 --partition scavenger --cpus-per-task 2 --gres gpu:2 -- bash job.sh"
    commands = {"the array": "sbatch job.sh", "--checkpoint=process": ours}
    with ThreadPoolExecutor(len(commands) * len(SEEDS)) as threads:
        runs = {
            name: [threads.submit(_weather, it, seed) for seed in SEEDS]
            for name, it in commands.items()
        }
    for name, each in runs.items():
        yield f"{name}: {', '.join(f'{it.result():.0f}' for it in each)} s"
