"""How many GPUs a job asks Slurm for. submitit, Hydra and Snakemake all go by this rule."""

from __future__ import annotations

import re
from collections.abc import Mapping

_COUNT = re.compile(r"(?:[\w.+-]+:)?(\d+)")
_GRES = re.compile(r"(?:gres[/:])?(?P<name>[\w.+-]+)(?:[:=](?P<rest>[\w.+:=-]+))?")
#: A job sees a part of a card as one device.
_PARTS = ("shard", "mps")
_NOT_FOLLOWED = ("gpus_per_socket", "tres_per_task")


def per_node(options: Mapping[str, object], nodes: int = 1, ranks: int = 1) -> int:
    """Count from sbatch's `options`, spelt as in `gpus_per_node`, for `ranks` on each node."""
    for name in _NOT_FOLLOWED:
        if options.get(name):
            raise ValueError(f"{name} cannot be followed here; ask with gpus_per_node or gres")
    if each := options.get("gpus_per_task"):
        return count(each) * ranks
    if total := options.get("gpus"):
        if count(total) % nodes:
            raise ValueError(f"gpus={total} cannot be spread evenly over {nodes} nodes")
        return count(total) // nodes
    if given := options.get("gpus_per_node"):
        return count(given)
    return sum(map(_in_gres, filter(None, str(options.get("gres") or "").split(","))))


def count(gpus: object) -> int:
    """Read `2`, `a100:2` or `a100:1,v100:1`."""
    found = [_COUNT.fullmatch(entry) for entry in str(gpus).split(",")]
    if not all(found):
        raise ValueError(f"cannot read the GPUs {gpus!r}; write them as in 2 or a100:2")
    return sum(int(it[1]) for it in found if it)


def _in_gres(entry: str) -> int:
    found = _GRES.fullmatch(entry.strip())
    if found is None:
        raise ValueError(f"cannot read the gres {entry!r}; write it as in gpu:2 or gpu:a100:2")
    last = re.split("[:=]", found["rest"] or "")[-1]
    # The last part is a model if it is no number, and then one is meant.
    amount = int(last) if last.isdecimal() else 1
    return amount if found["name"] == "gpu" else int(found["name"] in _PARTS and amount > 0)
