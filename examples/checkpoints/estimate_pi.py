"""Checkpoints with only the standard library: a Monte Carlo estimate of pi. The input is the seed.

scavenge run --input 1 --checkpoint --local -- python examples/checkpoints/estimate_pi.py
"""

import json
import os
import pickle
import random
import signal
import sys
import time
from pathlib import Path
from types import FrameType

STEPS = int(os.environ.get("STEPS", "500"))
SAVE_SECONDS = float(os.environ.get("SAVE_SECONDS", "300"))
POINTS_PER_STEP = 100_000

warned = False


def hear_warning(_number: int, _frame: FrameType | None) -> None:
    """Only takes note, as the signal may come in the middle of a step."""
    global warned
    warned = True


def save(path: Path, state: object) -> None:
    """Whole or not at all, even if the node dies."""
    draft = path.with_suffix(".draft")
    with draft.open("wb") as file:
        pickle.dump(state, file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def main() -> None:
    signal.signal(signal.SIGTERM, hear_warning)
    saved = Path(os.environ["SCAVENGE_CHECKPOINT"], "state.pickle")
    done, hits, rng = 0, 0, random.Random(int(sys.argv[1]))
    if saved.exists():
        done, hits, rng = pickle.loads(saved.read_bytes())
    print(f"starts after step {done}", flush=True)

    last_save = time.monotonic()
    for step in range(done + 1, STEPS + 1):
        hits += sum(rng.random() ** 2 + rng.random() ** 2 < 1 for _ in range(POINTS_PER_STEP))
        must_stop = warned
        if must_stop or time.monotonic() - last_save >= SAVE_SECONDS:
            save(saved, (step, hits, rng))
            last_save = time.monotonic()
            print(f"saved step {step}", flush=True)
        if must_stop:
            # "Not finished", which also holds if the signal was no warning of Scavenge's.
            sys.exit(75)

    result = {"pi": 4 * hits / (STEPS * POINTS_PER_STEP)}
    Path(os.environ["SCAVENGE_OUTPUT"], "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
