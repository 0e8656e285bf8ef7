"""Checkpoints in PyTorch: a small regression. The input is the seed.

scavenge run --input 1 --checkpoint --local -- python examples/checkpoints/train_torch.py
"""

import os
import time

import torch
from torch import nn

import scavenge

STEPS = int(os.environ.get("STEPS", "20000"))
SAVE_SECONDS = float(os.environ.get("SAVE_SECONDS", "300"))


def train(task: scavenge.Task, device: torch.device) -> None:
    torch.manual_seed(int(task.input or 0))
    model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1)).to(device)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    done = 0
    if saved := task.saved("state.pt"):
        state = torch.load(saved, map_location="cpu")
        model.load_state_dict(state["model"])
        optimiser.load_state_dict(state["optimiser"])
        torch.set_rng_state(state["random"])
        done = state["done"]
    print(f"starts after step {done}", flush=True)

    def loss_on(count: int) -> torch.Tensor:
        x = torch.randn(count, 8).to(device)
        return nn.functional.mse_loss(model(x), x.sin().sum(1, keepdim=True))

    last_save = time.monotonic()
    for step in range(done + 1, STEPS + 1):
        optimiser.zero_grad()
        torch.autograd.backward(loss_on(64))
        optimiser.step()
        must_stop = task.warned
        if must_stop or time.monotonic() - last_save >= SAVE_SECONDS:
            state = {
                "model": model.state_dict(),
                "optimiser": optimiser.state_dict(),
                "random": torch.get_rng_state(),
                "done": step,
            }
            with task.saving("state.pt") as path:
                torch.save(state, path)
            last_save = time.monotonic()
            print(f"saved step {step}", flush=True)
        if must_stop:
            return

    torch.save(model.state_dict(), task.output / "weights.pt")
    task.result = {"loss": loss_on(1000).item()}


if __name__ == "__main__":
    for task in scavenge.tasks():
        train(task, torch.device("cuda" if torch.cuda.is_available() else "cpu"))
