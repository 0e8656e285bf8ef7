"""Run as a module, this does for a submitit job on one node what `srun` would."""

from __future__ import annotations

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from submitit.core.job_environment import JobEnvironment
from submitit.core.utils import JobPaths

JOB_ID = "SCAVENGE_SUBMITIT_JOB"
FIRST_HOST = "SCAVENGE_SUBMITIT_HOST"
#: When the attempt started, and after how many seconds its time is up.
STARTED, SECONDS = "SCAVENGE_SUBMITIT_STARTED", "SCAVENGE_SUBMITIT_SECONDS"
_PAUSE = 0.05
_THREADS = ("OMP", "MKL", "OPENBLAS", "NUMEXPR", "NUMBA", "RAYON")


@dataclass
class Settings:
    folder: str
    python: str
    name: str
    ranks: int
    cpus_per_rank: int
    gpus_per_rank: int | None
    merges_logs: bool


def forbid_another_attempt() -> None:
    """A task that was warned always runs again, so that attempt is the one to fail."""
    _shared("ended").touch()


def count_as_failed() -> None:
    """For a job that returns its failure as a value."""
    Path(os.environ["SCAVENGE_SCRATCH"], "failed").touch()


def _shared(name: str) -> Path:
    """A job whose processes are saved has no checkpoint folder, and its scratch folder lasts."""
    return Path(os.environ.get("SCAVENGE_CHECKPOINT") or os.environ["SCAVENGE_SCRATCH"], name)


def _main(settings: Settings) -> int:
    job_id, node = os.environ["SCAVENGE_INPUT"], int(os.environ.get("NODE_RANK", "0"))
    node = node if "SCAVENGE_GANG_SIZE" in os.environ else 0
    if _shared("ended").exists():
        if node == 0:
            _shared("ended").unlink()
            print("submitit does not requeue it: it has timed out for good", file=sys.stderr)
        return 1
    signal.signal(signal.SIGTERM, lambda *_: None)
    paths = [
        JobPaths(settings.folder, job_id, node * settings.ranks + local)
        for local in range(settings.ranks)
    ]
    processes = [_start(settings, own, node) for own in paths]
    # A job whose processes are saved is never warned.
    warning = Path(os.environ.get("SCAVENGE_WARNING") or _shared("no-warning"))
    while any(process.poll() is None for process in processes):
        if warning.exists():
            _see_out(processes, is_first=node == 0)
            return 1
        time.sleep(_PAUSE)
    failed = [own for own, it in zip(paths, processes, strict=True) if it.returncode != 0]
    if Path(os.environ["SCAVENGE_SCRATCH"], "failed").exists():
        failed = failed or paths
    for own in failed[:1]:
        log = own.stdout if settings.merges_logs else own.stderr
        subprocess.run(["tail", "-n", "20", log], stdout=sys.stderr, check=False)
    for own, process in zip(paths, processes, strict=True):
        # Such a rank leaves no word of its end in its log.
        if process.returncode < 0:
            cause = signal.strsignal(-process.returncode)
            print(f"rank {own.task_id} was ended by a signal: {cause}", file=sys.stderr)
    return 1 if failed else 0


def _start(settings: Settings, paths: JobPaths, node: int) -> subprocess.Popen[bytes]:
    _clear(paths)
    paths.folder.mkdir(parents=True, exist_ok=True)
    line = f"exec {settings.python} -u -m submitit.core._submit {shlex.quote(settings.folder)}"
    errors = paths.stdout if settings.merges_logs else paths.stderr
    with paths.stdout.open("ab") as out, errors.open("ab") as err:
        variables = _variables(settings, paths, node)
        return subprocess.Popen(["/bin/sh", "-c", line], stdout=out, stderr=err, env=variables)


def _clear(paths: JobPaths) -> None:
    """Of what an evicted attempt may have left. submitit refuses to save over a draft."""
    paths.result_pickle.unlink(missing_ok=True)
    Path(f"{paths.result_pickle}.save_tmp").unlink(missing_ok=True)
    draft = Path(f"{paths.submitted_pickle}.save_tmp")
    if paths.task_id == 0 and draft.exists():
        # The earlier pickle is deleted only once the draft is whole.
        draft.unlink() if paths.submitted_pickle.exists() else draft.rename(paths.submitted_pickle)


def _variables(settings: Settings, paths: JobPaths, node: int) -> dict[str, str]:
    variables = dict(os.environ)
    nodes, local = int(variables.get("SCAVENGE_GANG_SIZE", "1")), paths.task_id % settings.ranks
    array, _, index = str(paths.job_id).partition("_")
    numbers = {
        "SLURM_NTASKS": nodes * settings.ranks,
        "SLURM_NPROCS": nodes * settings.ranks,
        "SLURM_NTASKS_PER_NODE": settings.ranks,
        "SLURM_JOB_NUM_NODES": nodes,
        "SLURM_NNODES": nodes,
        "SLURM_NODEID": node,
        "SLURM_PROCID": paths.task_id,
        "SLURM_LOCALID": local,
        "SLURM_CPUS_PER_TASK": settings.cpus_per_rank,
    }
    variables.update({name: str(number) for name, number in numbers.items()})
    variables.update({"SUBMITIT_EXECUTOR": "scavenge", JOB_ID: array})
    variables["SLURM_JOB_NAME"] = settings.name
    for name, value in {"SLURM_ARRAY_JOB_ID": array, "SLURM_ARRAY_TASK_ID": index}.items():
        variables.update({name: value}) if index else variables.pop(name, None)
    variables.pop(FIRST_HOST, None)
    if nodes > 1:
        # `TorchDistributedEnvironment.export()` raises if it finds these.
        first, _ = variables.pop("MASTER_ADDR"), variables.pop("MASTER_PORT")
        variables.update(dict.fromkeys([FIRST_HOST, "SLURM_JOB_NODELIST", "SLURM_NODELIST"], first))
    for name in (f"{library}_NUM_THREADS" for library in _THREADS):
        if f"{name}=" in variables.get("SCAVENGE_DEFAULTS", ""):
            variables[name] = str(settings.cpus_per_rank)
    if (each := settings.gpus_per_rank) and variables.get("CUDA_VISIBLE_DEVICES"):
        seat = variables["CUDA_VISIBLE_DEVICES"].split(",")
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(seat[local * each :][:each] or seat)
    return variables


def _see_out(processes: list[subprocess.Popen[bytes]], *, is_first: bool) -> None:
    """The first rank saves, and may need the others until it has."""
    for process in processes:
        process.send_signal(JobEnvironment._usr_sig())
    saved, attempt = _shared("saved"), os.environ["SCAVENGE_ATTEMPT"]
    if is_first:
        processes[0].wait()
        saved.write_text(attempt)
    while any(process.poll() is None for process in processes):
        if saved.exists() and saved.read_text() == attempt:
            break
        time.sleep(_PAUSE)
    for process in processes:
        process.kill()


if __name__ == "__main__":
    sys.exit(_main(Settings(**json.loads(sys.argv[1]))))
