"""What the training programs share. Their arguments are words that choose a variant."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import torch

torch.set_num_threads(1)
OUTPUT = Path(os.environ.get("SCAVENGE_OUTPUT", ".")).resolve()
IS_FIRST_RANK = os.environ.get("LOCAL_RANK", "0") == "0"


def asked(word):
    return word in sys.argv[1:]


def note(file, words):
    with open(file, "a") as lines:
        lines.write(f"{words}\n")


def in_step(step):
    """Records the step, and lets a test choose the one in which trouble comes."""
    if IS_FIRST_RANK:
        note("steps", step)
    if asked(f"kill-saving={step}"):
        torch.save = write_half_and_die
    if asked(f"hold={step}") and os.environ["SCAVENGE_ATTEMPT"] == "1":
        note("holding", f"{os.getuid()} {os.environ.get('SLURM_NTASKS')}")
        while not os.path.exists(os.environ["SCAVENGE_WARNING"]):
            time.sleep(0.02)
        # The rest of a slow step, in which the signal arrives and does what harm it can.
        time.sleep(1)


def write_half_and_die(value, file, **options):
    torch.serialization.save(value, file, **options)
    if isinstance(file, (str, Path)):
        os.truncate(file, os.path.getsize(file) // 2)
        os.kill(os.getpid(), signal.SIGKILL)


def finish(model, **facts):
    if IS_FIRST_RANK:
        weights = {name: value.tolist() for name, value in model.state_dict().items()}
        (OUTPUT / "result.json").write_text(json.dumps({"weights": weights, **facts}))
