"""From submitit's parameters to the options of `scavenge run`."""

from __future__ import annotations

import re
import shutil
import warnings
from dataclasses import dataclass
from typing import Any

from submitit.slurm.slurm import SlurmExecutor

from .. import _gpus

#: None of these may be a name of submitit's too: it would take an unprefixed one for ours.
OWN = frozenset(
    [
        "after",
        "after_any",
        "checkpoint",
        "clusters",
        "container",
        "devices",
        "env",
        "fallback",
        "fleet",
        "gpus",
        "idle_exit",
        "local",
        "max_failures",
        "max_running",
        "mps",
        "no_heal",
        "no_time_min",
        "notify",
        "pace",
        "pilot_job_id",
        "pilot_time",
        "pilots",
        "pool",
        "priority",
        "retries",
        "sbatch",
        "slots",
    ]
)
_FOR_PILOTS = [
    "clusters",
    "fallback",
    "idle_exit",
    "no_heal",
    "no_time_min",
    "pace",
    "pilots",
    "sbatch",
    "time",
]
_PILOTS = 50
_MAIL = "use scavenge_notify"
_WITHOUT_EFFECT = {
    "mail_type": _MAIL,
    "mail_user": _MAIL,
    "srun_args": "ranks are not started by srun",
    "signal": "use slurm_signal_delay_s",
    "requeue": "a preempted job always is",
    **dict.fromkeys(["output", "error", "open_mode"], "logs go to the executor's folder"),
}


@dataclass
class Plan:
    name: str
    options: dict[str, Any]
    nodes: int
    ranks: int
    minutes: float
    #: After this many, it is told that its time is up.
    seconds: float
    cpus_per_rank: int
    gpus_per_rank: int | None
    setup: list[str]
    teardown: list[str]
    merges_logs: bool
    array_parallelism: int | None


def with_slurms_names(given: dict[str, Any]) -> dict[str, Any]:
    """Refuses the names that neither submitit nor Scavenge has."""
    names: dict[str, Any] = dict(SlurmExecutor._equivalence_dict())
    renamed = {names.get(name, name): value for name, value in given.items()}
    if given.get("mem_gb") is not None:
        renamed["mem"] = round(given["mem_gb"] * 1024)
    known = OWN | SlurmExecutor._valid_parameters()
    if unknown := sorted(set(renamed) - known):
        raise ValueError(f"Unavailable parameter(s): {unknown}; these are known: {sorted(known)}")
    return renamed


def plan(parameters: dict[str, Any]) -> Plan:
    own = {name: it for name, it in parameters.items() if name in OWN and it is not None}
    left = {name: it for name, it in parameters.items() if name not in OWN and it is not None}
    extra = left.pop("additional_parameters", {})
    left.update({name.replace("-", "_"): value for name, value in extra.items()})
    if left.pop("dependency", None):
        raise ValueError("Slurm's dependency cannot work here; give scavenge_after=job.batch")
    for name in [name for name in _WITHOUT_EFFECT if left.pop(name, None)]:
        warnings.warn(f"{name} has no effect under Scavenge: {_WITHOUT_EFFECT[name]}", stacklevel=5)

    nodes = int(left.pop("nodes", 1))
    ranks = max(1, int(left.pop("ntasks_per_node", int(left.pop("ntasks", nodes)) // nodes)))
    cpus, gpus_per_rank = int(left.pop("cpus_per_task", 0)), left.get("gpus_per_task")
    gpus, export = _take_gpus(left, nodes, ranks), left.pop("export", None)
    minutes, delay = _minutes(left.pop("time", 5)), left.pop("signal_delay_s", 90)
    # Slurm sends a signal that is due at the start with its next look, in half a minute.
    seconds = minutes * 60 - delay if minutes * 60 > delay else 30
    options = {
        "gpus": gpus,
        "cpus": cpus * ranks or (ranks if ranks > 1 else None),
        "mem_hint": _memory(left),
        "gang": nodes if nodes > 1 else None,
        "checkpoint": "file",
        "slice": f"{round(seconds * 1000)}ms",
        "grace": f"{max(delay, 1)}s",
        "retries": 0,
        "max_failures": 0,
        # The job's modules are found through the driver's path.
        "export": f"{export},PYTHONPATH" if export else None,
    }
    if own.get("checkpoint") == "process":
        # The job hears of nothing, so its time is a plain limit.
        options["slice"], options["timeout"] = None, f"{round(minutes * 60)}s"
    if not left.pop("use_srun", True):
        options["gang"], nodes, ranks = None, 1, 1
    result = Plan(
        name=left.pop("job_name", "submitit"),
        options=options,
        nodes=nodes,
        ranks=ranks,
        minutes=minutes,
        seconds=seconds,
        cpus_per_rank=cpus or 1,
        gpus_per_rank=_gpus.count(gpus_per_rank) if gpus_per_rank else None,
        setup=list(left.pop("setup", [])),
        teardown=list(left.pop("teardown", [])),
        merges_logs=left.pop("stderr_to_stdout", False),
        array_parallelism=left.pop("array_parallelism", None),
    )
    options.update(_placement(own, left, result))
    return result


def _placement(own: dict[str, Any], for_slurm: dict[str, Any], job: Plan) -> dict[str, Any]:
    own["time"] = own.pop("pilot_time", None)
    if any(own.get(name) for name in ("local", "slots", "devices")) or not shutil.which("sbatch"):
        return {**{name: it for name, it in own.items() if name not in _FOR_PILOTS}, "local": True}
    if "fleet" in own and "pilots" not in own and not for_slurm:
        return own
    flags = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in for_slurm.items()
        if value is not False
    ]
    more = own.pop("sbatch", [])
    flags += [more] if isinstance(more, str) else more
    time_for = f"{round(job.minutes * 60)}s"
    return {"pilots": max(_PILOTS, job.nodes), "time_for": time_for, "sbatch": flags, **own}


def _take_gpus(left: dict[str, Any], nodes: int, ranks: int) -> int:
    """The GPUs of each node. What says which ones stays in `left`, for the pilots."""
    if "num_gpus" in left:
        left["gpus_per_node"] = left.pop("num_gpus")
    gpus = _gpus.per_node(left, nodes, ranks)
    # A pilot is one task on one node.
    for name in "gpus", "gpus_per_task":
        if given := left.pop(name, None):
            if "," in str(given):
                raise ValueError(f"{name}={given} names several models; use gpus_per_node")
            left["gpus_per_node"] = f"{str(given).rpartition(':')[0]}:{gpus}".lstrip(":")
    if not left.get("gpus_per_node"):
        left.pop("gpus_per_node", None)
    return gpus


def _memory(left: dict[str, Any]) -> str | None:
    """Zero is all of a node's, and stays in `left`."""
    if not str(left.get("mem", 0)).strip("0GMB"):
        return None
    size = str(left.pop("mem"))
    return f"{size}M" if size.isdigit() else size


def _minutes(time: object) -> float:
    """From a number, or from sbatch's `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`."""
    if isinstance(time, (int, float)):
        return time
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", str(time)):
        raise ValueError(f"cannot read the time {time!r}; give minutes, or as in 4:00:00")
    days, _, clock = str(time).rpartition("-")
    parts = [int(part) for part in clock.split(":")]
    units = [60, 1, 1 / 60] if days or len(parts) == 3 else [1, 1 / 60]
    return int(days or 0) * 1440 + sum(it * unit for it, unit in zip(parts, units, strict=False))
