"""What a rule asks of Slurm, in the resources of Snakemake's Slurm plugin."""

import argparse
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from scavenge import _gpus

#: The resources that say where a job runs, and sbatch's name for each.
_PLACES = {
    "slurm_partition": "partition",
    "slurm_account": "account",
    "qos": "qos",
    "constraint": "constraint",
    "gres": "gres",
}
_READ = [
    *("--partition -p", "--account -A", "--qos -q", "--constraint -C", "--nodes -N", "--gres"),
    *("--gpus -G", "--gpus-per-node", "--gpus-per-task", "--gpus-per-socket", "--tres-per-task"),
]
#: These are about one job, and would mean something else for a pilot.
_WITHOUT_EFFECT = ["--mail-type", "--mail-user", "--job-name -J", "--output -o", "--error -e"]


@dataclass
class SlurmRequest:
    gpus: int
    #: The fleet options of `scavenge run` for its pilots.
    fleet: dict[str, Any]
    #: The options in `slurm_extra` that have no effect.
    ignored: list[str]


def slurm_request(resources: Mapping[str, Any]) -> SlurmRequest:
    """Raises a ValueError for a request that cannot be followed."""
    options = {name: resources[key] for key, name in _PLACES.items() if resources.get(key)}
    model, gpus = resources.get("gpu_model"), resources.get("gpu") or resources.get("nvidia_gpu")
    if model or gpus:
        options["gpus"] = f"{model}:{gpus or 1}" if model else gpus
    extra, others = _parse(str(resources.get("slurm_extra") or ""))
    options.update(extra)
    if str(options.pop("nodes", resources.get("nodes") or 1)).partition("-")[0] != "1":
        raise ValueError("a job runs on one node; leave out nodes, or use Snakemake's Slurm plugin")

    count = _gpus.per_node(options)
    asked = [options.pop(name, None) for name in ("gpus_per_task", "gpus", "gpus_per_node")]
    if (given := next(filter(None, asked), None)) and count:
        entries = filter(None, str(options.get("gres", "")).split(","))
        kept = [entry for entry in entries if not _gpus.per_node({"gres": entry})]
        options["gres"] = ",".join([*(f"gpu:{it}" for it in str(given).split(",")), *kept])
    fleet = {name: options.pop(name) for name in _PLACES.values() if name in options}
    ignored = [f"--{name.replace('_', '-')}" for name in options]
    return SlurmRequest(count, {**fleet, "sbatch": others}, ignored)


def _parse(extra: str) -> tuple[dict[str, str], list[str]]:
    """The options in `slurm_extra` that matter here, and its other words."""
    words = shlex.split(extra)
    # People wrap the whole of it in a second pair of quotes.
    if len(words) == 1 and " -" in words[0]:
        words = shlex.split(words[0])
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for spellings in _READ + _WITHOUT_EFFECT:
        parser.add_argument(*spellings.split(), default=argparse.SUPPRESS)
    try:
        known, others = parser.parse_known_args(words)
    except argparse.ArgumentError as error:
        raise ValueError(f"cannot read slurm_extra: {error}") from None
    # sbatch takes any beginning of a name that is unique.
    names = [spellings.split()[0] for spellings in _READ]
    for start in (word.partition("=")[0] for word in others if word.startswith("--")):
        if any(name.startswith(start) for name in names):
            raise ValueError(f"cannot read slurm_extra: write {start} out in full")
    return vars(known), others
