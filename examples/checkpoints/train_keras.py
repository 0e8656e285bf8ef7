"""Checkpoints in Keras 3: a small regression, with an epoch for a step. The input is the seed.

scavenge run --input 1 --checkpoint --local --env KERAS_BACKEND=torch \\
    -- python examples/checkpoints/train_keras.py
"""

import os
import time

import keras
import numpy as np

import scavenge

STEPS = int(os.environ.get("STEPS", "1000"))
SAVE_SECONDS = float(os.environ.get("SAVE_SECONDS", "300"))
BATCH_SIZE, BATCHES_PER_EPOCH = 64, 4


def train(task: scavenge.Task) -> None:
    seed = int(task.input or 0)
    x = np.random.default_rng(seed).normal(size=(BATCH_SIZE * BATCHES_PER_EPOCH, 8))
    y = np.sin(x).sum(1, keepdims=True)
    if saved := task.saved("model.keras"):
        model = keras.saving.load_model(saved)
    else:
        keras.utils.set_random_seed(seed)
        layers = [keras.Input((8,)), keras.layers.Dense(32, "tanh"), keras.layers.Dense(1)]
        model = keras.Sequential(layers)
        model.compile(optimizer=keras.optimizers.Adam(0.01), loss="mse")
    # The optimiser counts batches, so one file holds all the state.
    done = int(model.optimizer.iterations.numpy()) // BATCHES_PER_EPOCH
    print(f"starts after step {done}", flush=True)

    last_save = time.monotonic()

    def end_epoch(epoch: int, _logs: object) -> None:
        nonlocal last_save
        model.stop_training = task.warned
        if model.stop_training or time.monotonic() - last_save >= SAVE_SECONDS:
            with task.saving("model.keras") as path:
                model.save(path)
            last_save = time.monotonic()
            print(f"saved step {epoch + 1}", flush=True)

    model.fit(
        x,
        y,
        batch_size=BATCH_SIZE,
        initial_epoch=done,
        epochs=STEPS,
        # The file does not hold the state of the shuffling.
        shuffle=False,
        callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=end_epoch)],
        verbose=0,
    )
    if not model.stop_training:
        model.save(task.output / "model.keras")
        task.result = {"loss": model.evaluate(x, y, verbose=0)}


if __name__ == "__main__":
    for task in scavenge.tasks():
        train(task)
