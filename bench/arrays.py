"""One unedited array script, under `sbatch` and under `scavenge sbatch`."""

import os
import shutil
import time
from collections.abc import Iterator
from functools import partial

from lab import ROOT, Lab, lab, until
from storm import DEFAULTS

ELEMENTS = 200
SCRIPT = f"""#!/bin/bash
#SBATCH --array=1-{ELEMENTS} --partition=scavenger --gres=gpu:1 --time=10 --output=logs/%a.out
sleep 0.2
echo $SLURM_ARRAY_TASK_ID
"""


def _has_logged(here: Lab, index: int) -> bool:
    return here.read(f"logs/{index}.out") == f"{index}\n"


def _seconds(command: str) -> float:
    """Until every element has written its log, on a cluster of its own."""
    with lab() as here:
        here.variables["SLURM_CONF"] = f"{here.folder}/slurm/slurm.conf"
        (here.folder / "job.sh").write_text(SCRIPT)
        here.run(f'mkdir logs; EXTRA_CONF="{DEFAULTS}" {ROOT}/tests/slurm/cluster up slurm')
        try:
            started = time.monotonic()
            here.run(f"{command} job.sh")
            for index in range(1, ELEMENTS + 1):
                until(partial(_has_logged, here, index), pause=0.1)
            return time.monotonic() - started
        finally:
            here.run(f"[[ ! -e pool ]] || scavenge stop; {ROOT}/tests/slurm/cluster down slurm")


def against_sbatch() -> Iterator[str]:
    """200 elements of 0.2 s on 8 GPUs, with Slurm's default scheduler"""
    if os.geteuid() != 0 or not shutil.which("slurmctld"):
        yield "this needs root and Slurm"
        return
    for _ in range(3):
        theirs, ours = _seconds("sbatch"), _seconds("scavenge sbatch")
        yield f"sbatch {theirs:.1f} s, Scavenge {ours:.1f} s: {theirs / ours:.1f} times as fast"
