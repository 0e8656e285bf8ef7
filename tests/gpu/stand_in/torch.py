"""A stand-in for the calls of PyTorch that card.py makes, on the cards of tests/tasks/nvml.c."""

import os
from pathlib import Path
from types import SimpleNamespace

int32 = None
_BY_NUMBER = [2, 1] if os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" else [1, 2]
_CARDS = [
    int(it[4:]) if it.startswith("GPU-") else _BY_NUMBER[int(it)]
    for it in os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")
]


def _properties(at):
    card = _CARDS[at]
    return SimpleNamespace(
        uuid=card, name=f"Card {card}", total_memory=(16 if card == 1 else 80) << 30
    )


cuda = SimpleNamespace(
    device_count=lambda: len(_CARDS), get_device_properties=_properties, synchronize=lambda: None
)


class _Numbers(int):
    def __add__(self, other):
        return _Numbers(int(self) + other)

    def item(self):
        return self

    min = max = item


def zeros(count, dtype, device):
    if count * 4 > _properties(0).total_memory:
        raise RuntimeError("CUDA out of memory")
    kind = "clients" if "CUDA_MPS_PIPE_DIRECTORY" in os.environ else "users"
    with Path(os.environ["SCAVENGE_TEST_LAB"], kind, str(_CARDS[0])).open("a") as file:
        print(os.getpid(), file=file)
    return _Numbers()
