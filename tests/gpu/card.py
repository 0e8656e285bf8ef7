"""card.py list | hold NAME [MIB] | serve: what the checks do on a card, through PyTorch."""

import json
import os
import sys
import time
from pathlib import Path

import torch


def cards():
    all_cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return [
        {"uuid": f"GPU-{it.uuid}", "name": it.name, "mib": it.total_memory >> 20}
        for it in all_cards
    ]


def hold(name, mib="64"):
    """Computes until the file `go` exists, and then fails if the sum is wrong."""
    numbers, rounds = torch.zeros(int(mib) << 18, dtype=torch.int32, device="cuda"), 0
    Path(f"held.{name}").touch()
    while not Path("go").exists():
        for _ in range(20):
            numbers += 1
        rounds += 20
        torch.cuda.synchronize()
        time.sleep(0.001)
    assert numbers.min().item() == numbers.max().item() == rounds, "the GPU's sum is wrong"
    if output := os.environ.get("SCAVENGE_OUTPUT"):
        Path(output, "result.json").write_text(json.dumps({"cards": cards()}))


def serve():
    import scavenge

    ones = torch.ones(100, device="cuda" if torch.cuda.is_available() else "cpu")
    for task in scavenge.tasks():
        task.result = {"pid": os.getpid(), "sum": (ones * int(task.input)).sum().item()}


if sys.argv[1] == "list":
    print(json.dumps(cards()))
else:
    {"hold": hold, "serve": serve}[sys.argv[1]](*sys.argv[2:])
