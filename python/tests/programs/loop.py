"""A hand-written PyTorch loop over a loader with workers, alone or below torchrun."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from witness import IS_FIRST_RANK, asked, finish, in_step

import scavenge

EPOCHS = 3
rank, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
if ranks > 1:
    dist.init_process_group("gloo")


def train(task):
    torch.manual_seed(1)
    x = torch.randn(32 * ranks, 4)
    data = TensorDataset(x, x.sin().sum(1, keepdim=True))
    sampler = DistributedSampler(data, ranks, rank)
    shield = scavenge.shield_worker if asked("shield") else None
    loader = DataLoader(data, 4, sampler=sampler, num_workers=2, worker_init_fn=shield)
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    done = 0
    if state := task.load():
        model.load_state_dict(state["model"])
        optimiser.load_state_dict(state["optimiser"])
        done = state["done"]
    parallel = nn.parallel.DistributedDataParallel(model) if ranks > 1 else model

    for epoch in range(done // len(loader), EPOCHS):
        sampler.set_epoch(epoch)
        for step, (x, y) in enumerate(loader, epoch * len(loader) + 1):
            if step <= done:
                continue
            optimiser.zero_grad()
            nn.functional.mse_loss(parallel(x), y).backward()
            in_step(step)
            optimiser.step()
            warned = torch.tensor(int(task.warned))
            if ranks > 1:
                dist.all_reduce(warned)
            if IS_FIRST_RANK and task.checkpoint and (warned or step % 3 == 0):
                state = {"model": model.state_dict(), "optimiser": optimiser.state_dict()}
                task.save({**state, "done": step})
                print(f"saved step {step}", file=sys.stderr)
            if warned:
                if ranks > 1:
                    dist.barrier()
                return task.again()
    finish(model)


for task in scavenge.tasks():
    train(task)
if ranks > 1:
    dist.destroy_process_group()
