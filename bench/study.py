"""900 tasks on a simulated site: Scavenge's own machines, a job array, and what theory allows."""

import dataclasses
import functools
import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from lab import ROOT
from sites import GPUS_OF_A_NODE, JobArray, Outcome, Site, Work, least_gpu_seconds, random_visits

HOUR = 3600
#: The means of the times for which a node is idle, and for which its owner has it.
IDLE, STAY = 2 * HOUR, HOUR / 2
SEEDS = 20
SAVE_INTERVAL = 300
#: The seconds for which a task stands still for a save, and for a restore.
SAVES = {"--checkpoint=process": (10, 15), "--checkpoint=process at 60 s a save": (60, 75)}
PLOT = ROOT / "docs/gain.png"


@dataclasses.dataclass
class Case:
    seed: int
    site: Site
    work: Work


def _cases(nodes: int, seconds: float, saves: bool) -> list[Case]:
    """Slurm's defaults: backfill every 30 s, a requeue hold of two minutes, and no GraceTime."""
    work = Work(900, seconds, loading=15, save_interval=SAVE_INTERVAL if saves else None)
    span = 3 * _soonest(nodes, work) + 20 * seconds + HOUR
    sites = [
        Site(nodes, 30, 60, 120, 0, random_visits(nodes, IDLE, STAY, span, seed))
        for seed in range(SEEDS)
    ]
    return [Case(seed, site, work) for seed, site in enumerate(sites)]


def _soonest(nodes: int, work: Work) -> float:
    """If every idle GPU were at work until the very end."""
    return least_gpu_seconds(work, IDLE) / (nodes * GPUS_OF_A_NODE * IDLE / (IDLE + STAY))


def as_an_array(cases: list[Case]) -> list[Outcome]:
    return [JobArray(case.site, case.work, case.seed).run() for case in cases]


def on_pilots(cases: list[Case], option: str = "") -> list[Outcome]:
    options = {
        "races": option == "--race",
        "has_a_fallback": option == "--fallback",
        "saves_processes": SAVES.get(option),
    }
    command = [_simulator(), "the_promises_hold", "--nocapture"]

    def simulate(case: Case) -> Outcome:
        with tempfile.NamedTemporaryFile("w") as file:
            json.dump(dataclasses.asdict(case) | options, file)
            file.flush()
            printed = subprocess.check_output(command, env={"SIM_CASE": file.name}, text=True)
        return Outcome(*json.loads(printed.partition("\noutcome ")[2].splitlines()[0]))

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return list(threads.map(simulate, cases))


@functools.cache
def _simulator() -> str:
    build = "cargo test -q --profile quick --locked --test simulator --no-run --message-format json"
    messages = map(json.loads, subprocess.check_output(build.split(), cwd=ROOT).splitlines())
    built = (it for it in messages if it.get("executable"))
    return next(str(it["executable"]) for it in built if it["target"]["name"] == "simulator")


def _mean(values: list[float], digits: int) -> str:
    """With its standard error."""
    error = statistics.stdev(values) / len(values) ** 0.5
    return f"{statistics.mean(values):.{digits}f} ± {error:.{digits}f}"


def _percent_sooner(ours: list[Outcome], theirs: list[Outcome]) -> list[float]:
    pairs = zip(ours, theirs, strict=True)
    return [100 * (1 - own.last_result / other.last_result) for own, other in pairs]


def hour_long_tasks() -> Iterator[str]:
    """simulated: the last result of 900 one-hour tasks, and the useful share of the GPU time held"""
    for nodes, saves in ((32, True), (32, False), (128, True), (128, False)):
        cases = _cases(nodes, HOUR, saves)
        work, array = cases[0].work, as_an_array(cases)
        useful = 100 * work.tasks * work.seconds
        yield f"{nodes * GPUS_OF_A_NODE} GPUs, {'with' if saves else 'without'} checkpoints"
        limit = useful / least_gpu_seconds(work, IDLE)
        yield f"  the limit: {_soonest(nodes, work) / HOUR:.2f} h, {limit:.1f}% useful"
        for option in ["array", ""] + ([] if saves else [*SAVES, "--race", "--fallback"]):
            outcomes = array if option == "array" else on_pilots(cases, option)
            on_the_fallback = statistics.mean(it.fallback_gpu_seconds for it in outcomes) / HOUR
            yield (
                f"  {option or 'Scavenge'}: {_mean([it.last_result / HOUR for it in outcomes], 2)} h, "
                f"{_mean(_percent_sooner(outcomes, array), 1)}% sooner, "
                f"{_mean([useful / it.gpu_seconds for it in outcomes], 1)}% useful, "
                f"{on_the_fallback:.0f} GPU-hours on the fallback"
            )


def gain_by_length() -> Iterator[str]:
    """simulated: how much sooner 900 tasks end than as an array, by their length; draws the plot"""
    from matplotlib.figure import Figure

    minutes = [1, 2, 5, 15, 30, 60]
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for label, saves, option in (
        ("without checkpoints", False, ""),
        ("with checkpoints", True, ""),
        ("unedited, with --checkpoint=process", False, "--checkpoint=process"),
    ):
        gains = []
        for length in minutes:
            cases = _cases(32, length * 60, saves)
            gains.append(_percent_sooner(on_pilots(cases, option), as_an_array(cases)))
            yield f"{label}, {length} min: {_mean(gains[-1], 1)}% sooner"
        errors = [statistics.stdev(gain) / len(gain) ** 0.5 for gain in gains]
        means = [statistics.mean(gain) for gain in gains]
        axes.errorbar(minutes, means, errors, marker="o", capsize=3, label=label)
    axes.set_xscale("log")
    axes.set_xticks(minutes, map(str, minutes))
    axes.minorticks_off()
    axes.axhline(0, color="grey", linewidth=0.8)
    axes.set_title("900 tasks on 64 preemptible GPUs, simulated")
    axes.set(xlabel="Minutes that a task takes", ylabel="Percent sooner than a job array")
    axes.legend()
    figure.savefig(PLOT, dpi=110, metadata={"Software": None})
