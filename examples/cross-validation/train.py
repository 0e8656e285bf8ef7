"""One round of training for one fold of a ten-fold cross-validation.

A logistic regression on made-up data stands in for a network, so that this needs only Python.
Each round trains a few epochs, and leaves the file `converged` once the loss has stopped falling.
"""

import json
import math
import os
import random
import signal
import sys
import time
from pathlib import Path
from types import FrameType

FOLDS = 10
EPOCHS_PER_ROUND = 30
SECONDS_PER_EPOCH = 0.15
SMALLEST_GAIN = 2e-4

Sample = tuple[list[float], int]

warned = False


def hear_warning(_number: int, _frame: FrameType | None) -> None:
    global warned
    warned = True


def make_data() -> list[Sample]:
    rng = random.Random(0)
    points = [[rng.gauss(0, 1), rng.gauss(0, 1), 1.0] for _ in range(1000)]
    return [(x, int(2 * x[0] - x[1] + rng.gauss(0, 0.7) > 0)) for x in points]


def predict(weights: list[float], x: list[float]) -> float:
    return 1 / (1 + math.exp(-sum(w * value for w, value in zip(weights, x))))


def train_epoch(weights: list[float], data: list[Sample]) -> tuple[list[float], float]:
    """Returns the next weights, and the loss of the given ones."""
    time.sleep(SECONDS_PER_EPOCH)
    errors = [(predict(weights, x) - label, x) for x, label in data]
    slopes = [sum(error * x[i] for error, x in errors) / len(data) for i in range(3)]
    loss = -sum(math.log(1 - abs(error)) for error, _ in errors) / len(data)
    return [w - slope for w, slope in zip(weights, slopes)], loss


def save(path: Path, state: object) -> None:
    """Whole or not at all, as most sites kill without warning."""
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(state))
    draft.replace(path)


def main() -> None:
    signal.signal(signal.SIGTERM, hear_warning)
    fold, data = int(sys.argv[1]), make_data()
    training = [sample for i, sample in enumerate(data) if i % FOLDS != fold]
    saved = Path(os.environ["SCAVENGE_CHECKPOINT"], "state.json")
    weights, loss, epoch = json.loads(saved.read_text()) if saved.exists() else ([0.0] * 3, 9.0, 0)

    # Counted from the round, so that a round which was cut short only makes up what it lacks.
    while epoch < int(os.environ["SCAVENGE_ROUND"]) * EPOCHS_PER_ROUND and not warned:
        previous = loss
        weights, loss = train_epoch(weights, training)
        epoch += 1
        if previous - loss < SMALLEST_GAIN:
            saved.with_name("converged").touch()
        save(saved, [weights, loss, epoch])

    held_out = data[fold::FOLDS]
    right = sum(round(predict(weights, x)) == label for x, label in held_out)
    result = {"epochs": epoch, "loss": loss, "accuracy": right / len(held_out)}
    save(Path(os.environ["SCAVENGE_OUTPUT"], "result.json"), result)


if __name__ == "__main__":
    main()
