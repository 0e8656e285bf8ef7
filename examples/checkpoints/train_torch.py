"""Checkpoints in PyTorch: a small regression. The input is the seed.

scavenge run --input 1 --checkpoint --local -- python examples/checkpoints/train_torch.py
"""

import os
import time
from collections.abc import Iterator

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import scavenge

STEPS = int(os.environ.get("STEPS", "10000"))
SAVE_SECONDS = float(os.environ.get("SAVE_SECONDS", "300"))
BATCH_SIZE, BATCHES_PER_EPOCH = 64, 100


def batches(seed: int, done: int) -> Iterator[list[int]]:
    """An epoch's order depends on its number alone, so a resumed run can begin in the middle."""
    for step in range(done, STEPS):
        epoch, position = divmod(step, BATCHES_PER_EPOCH)
        if step == done or position == 0:
            generator = torch.Generator().manual_seed(hash((seed, epoch)))
            order = torch.randperm(BATCH_SIZE * BATCHES_PER_EPOCH, generator=generator)
        yield order.view(-1, BATCH_SIZE)[position].tolist()


def train(task: scavenge.Task, device: torch.device) -> None:
    seed = int(task.input or 0)
    torch.manual_seed(seed)
    x = torch.randn(BATCH_SIZE * BATCHES_PER_EPOCH, 8)
    data = TensorDataset(x, x.sin().sum(1, keepdim=True))
    model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Dropout(0.05), nn.Linear(32, 1))
    model.to(device)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    done = 0
    if saved := task.saved("state.pt"):
        state = torch.load(saved, map_location="cpu")
        model.load_state_dict(state["model"])
        optimiser.load_state_dict(state["optimiser"])
        torch.set_rng_state(state["random"])
        if device.type == "cuda" and state.get("gpu_random") is not None:
            torch.cuda.set_rng_state(state["gpu_random"])
        done = state["done"]
    print(f"starts after step {done}", flush=True)

    def loss_on(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return nn.functional.mse_loss(model(x.to(device)), y.to(device))

    loader = DataLoader(
        data,
        batch_sampler=batches(seed, done),
        num_workers=2,
        worker_init_fn=scavenge.shield_worker,
        # Or each start of the loader would draw from the generator that dropout uses.
        generator=torch.Generator().manual_seed(hash((seed, done))),
    )
    last_save = time.monotonic()
    for step, batch in enumerate(loader, done + 1):
        optimiser.zero_grad()
        torch.autograd.backward(loss_on(*batch))
        optimiser.step()
        must_stop = task.warned
        if must_stop or time.monotonic() - last_save >= SAVE_SECONDS:
            state = {
                "model": model.state_dict(),
                "optimiser": optimiser.state_dict(),
                "random": torch.get_rng_state(),
                # Dropout on a GPU draws from a generator of its own.
                "gpu_random": torch.cuda.get_rng_state() if device.type == "cuda" else None,
                "done": step,
            }
            with task.saving("state.pt") as path:
                torch.save(state, path)
            last_save = time.monotonic()
            print(f"saved step {step}", flush=True)
        if must_stop:
            return

    torch.save(model.state_dict(), task.output / "weights.pt")
    model.eval()
    task.result = {"loss": loss_on(*data.tensors).item()}


if __name__ == "__main__":
    for task in scavenge.tasks():
        train(task, torch.device("cuda" if torch.cuda.is_available() else "cpu"))
