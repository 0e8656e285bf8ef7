"""stepper.py INPUT STEPS SAVE_EVERY [deaf]: a task that checkpoints and records each step.

It saves every SAVE_EVERY steps and on SIGTERM, after which it exits 0. A deaf one ignores SIGTERM.
It takes no last step while the file hold or hold.INPUT exists.
"""

import os
import signal
import sys
import time
from pathlib import Path

name, steps, save_every = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
warned = False
saved = Path(os.environ["SCAVENGE_CHECKPOINT"], "step")


def warn(*_):
    global warned
    warned = "deaf" not in sys.argv


def record(line):
    with open("record", "a") as file:
        file.write(line + "\n")


def save(step):
    draft = saved.with_suffix(".draft")
    draft.write_text(str(step))
    draft.replace(saved)


signal.signal(signal.SIGTERM, warn)
step = int(saved.read_text()) if saved.exists() else 0
record(f"start {name} {step}")
while step < steps:
    time.sleep(0.1)
    if step + 1 < steps or not (Path("hold").exists() or Path(f"hold.{name}").exists()):
        step += 1
        record(f"step {name} {step}")
        if step % save_every == 0 or step == steps:
            save(step)
    if warned:
        # Slow enough to be cut short by a keeper that does not wait for it.
        time.sleep(0.3)
        save(step)
        record(f"saved {name} {step}")
        sys.exit(0)
Path(os.environ["SCAVENGE_OUTPUT"], "result.json").write_text(f'{{"steps": {step}}}')
