"""An unedited array script and a loop of calls, under `sbatch` and under `scavenge sbatch`."""

import time
from collections.abc import Iterator
from functools import partial

from lab import Lab, cluster, lab, lacks_slurm, until
from storm import DEFAULTS

ELEMENTS = 200
SCRIPT = f"""#!/bin/bash
#SBATCH --array=1-{ELEMENTS} --partition=scavenger --gres=gpu:1 --time=10 --output=logs/%a.out
sleep 0.2
echo $SLURM_ARRAY_TASK_ID
"""
CALLS = 1000
JOB = """#!/bin/bash
#SBATCH --partition=scavenger --gres=gpu:1 --time=10
echo $1
"""


def _has_logged(here: Lab, index: int) -> bool:
    return here.read(f"logs/{index}.out") == f"{index}\n"


def _seconds(command: str) -> float:
    """Until every element has written its log, on a cluster of its own."""
    with lab() as here, cluster(here, f'EXTRA_CONF="{DEFAULTS}"'):
        (here.folder / "job.sh").write_text(SCRIPT)
        here.run("mkdir logs")
        started = time.monotonic()
        here.run(f"{command} job.sh")
        for index in range(1, ELEMENTS + 1):
            until(partial(_has_logged, here, index), pause=0.1)
        return time.monotonic() - started


def _loop_seconds(command: str) -> tuple[float, float]:
    """Until the loop has ended, and until every job has written its log."""
    with lab() as here, cluster(here, f'EXTRA_CONF="{DEFAULTS}"'):
        (here.folder / "job.sh").write_text(JOB)
        here.run("mkdir logs")
        started = time.monotonic()
        loop = here.seconds(
            f"for n in $(seq {CALLS}); do {command} -o logs/$n.out job.sh $n; done >ids"
        )
        for index in range(1, CALLS + 1):
            until(partial(_has_logged, here, index), pause=0.1)
        return loop, time.monotonic() - started


def _against_a_loop() -> Iterator[str]:
    for command in "sbatch", "scavenge sbatch":
        loop, whole = _loop_seconds(command)
        yield f"{command}: the loop of calls takes {loop:.1f} s, and all jobs {whole:.1f} s"


def against_sbatch() -> Iterator[str]:
    """200 elements of 0.2 s, and a loop of 1,000 calls, on 8 GPUs with Slurm's default scheduler"""
    if lacks_slurm():
        yield "this needs root and Slurm"
        return
    for _ in range(3):
        theirs, ours = _seconds("sbatch"), _seconds("scavenge sbatch")
        yield f"sbatch {theirs:.1f} s, Scavenge {ours:.1f} s: {theirs / ours:.1f} times as fast"
    yield from _against_a_loop()
