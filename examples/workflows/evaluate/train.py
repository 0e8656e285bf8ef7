"""Trains for 60 epochs, and has every fifth evaluated on another GPU meanwhile."""

import json
import os
import sys
import time
from pathlib import Path

import scavenge

EVALUATE = Path(__file__).with_name("evaluate.py")
# Stands in for the time that a real epoch takes.
EPOCH_SECONDS = float(os.environ.get("EPOCH_SECONDS", "0.5"))

for task in scavenge.tasks():
    saved = task.saved("weights.json")
    state = json.loads(saved.read_text()) if saved else {"epoch": 0, "weight": 0.0}
    while True:
        # Save first, and submit what was saved, also just after resuming. However an eviction
        # falls, no evaluation is then missed, and a repeated one has the same bytes and adds nothing.
        if saved and state["epoch"] % 5 == 0:
            command = [sys.executable, EVALUATE, "{staged}"]
            scavenge.submit(command, [state["epoch"]], stage=saved, priority=1)
        if state["epoch"] == 60 or task.warned:
            break
        time.sleep(EPOCH_SECONDS)
        state = {"epoch": state["epoch"] + 1, "weight": state["weight"] * 0.9 + 0.3}
        with task.saving("weights.json") as path:
            path.write_text(json.dumps(state))
        saved = task.saved("weights.json")
        print("epoch", state["epoch"], flush=True)
    task.result = state
