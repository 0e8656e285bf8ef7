"""PyTorch DDP across separate Slurm allocations. The input is the seed.

scavenge run --input 1 --gang 2 --checkpoint --pilots 2 --partition scavenger \\
    -- torchrun examples/ddp/train.py
"""

import os
import time

import torch
import torch.distributed as dist
from torch import nn

import scavenge

STEPS = int(os.environ.get("STEPS", "200"))
SAVE_EVERY = 25
# Stands in for the time that a real model's step takes.
STEP_SECONDS = float(os.environ.get("STEP_SECONDS", "0.05"))


def train(task: scavenge.Task, device: torch.device) -> None:
    seed, rank = int(task.input or 0), dist.get_rank()
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1)).to(device)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    done = 0
    if saved := task.saved("state.pt"):
        state = torch.load(saved, map_location=device)
        model.load_state_dict(state["model"])
        optimiser.load_state_dict(state["optimiser"])
        done = state["done"]
    print(f"rank {rank} starts after step {done}", flush=True)
    parallel = nn.parallel.DistributedDataParallel(model)

    for step in range(done + 1, STEPS + 1):
        # A step's data depends on the step alone, so a resumed run sees what an unbroken one does.
        random = torch.Generator().manual_seed(hash((seed, step, rank)))
        x = torch.randn(64, 8, generator=random).to(device)
        loss = nn.functional.mse_loss(parallel(x), x.sin().sum(1, keepdim=True))
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        time.sleep(STEP_SECONDS)

        # The members are warned a moment apart, and must stop at the same step.
        warned = torch.tensor(int(task.warned), device=device)
        dist.all_reduce(warned)
        if rank == 0 and task.checkpoint and (warned or step % SAVE_EVERY == 0):
            state = {"model": model.state_dict(), "optimiser": optimiser.state_dict(), "done": step}
            with task.saving("state.pt") as path:
                torch.save(state, path)
            print(f"saved step {step}", flush=True)
        if warned:
            dist.barrier()
            task.again()
            return

    if rank == 0:
        torch.save(model.state_dict(), task.output / "weights.pt")
        task.result = {"members": dist.get_world_size(), "resumed_after": done}


if __name__ == "__main__":
    has_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if has_gpu else "cpu")
    dist.init_process_group("nccl" if has_gpu else "gloo")
    for task in scavenge.tasks():
        train(task, device)
    dist.destroy_process_group()
