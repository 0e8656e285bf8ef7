"""`snakemake --executor scavenge`: each job is a task, and preemption is Scavenge's affair."""

# Snakemake reads the settings' annotations at run time, and knows only Optional.
# ruff: noqa: UP045

import dataclasses
import itertools
import os
import re
import shutil
import time
import zlib
from collections.abc import AsyncIterator
from typing import Any, Optional

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.jobs import JobExecutorInterface
from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

from scavenge import ScavengeError
from scavenge._driver import Driver, selection

from ._resources import slurm_request

_POLL_SECONDS = 2
_GUESS = "min(max(2*input.size_mb, 1000), 8000)"
#: After this many seconds with no news the pool is asked why, and sooner if nothing runs.
_STALL, _IDLE_STALL = 60, 4


def _setting(text: str, default: object = None) -> Any:
    return dataclasses.field(default=default, metadata={"help": text})


@dataclasses.dataclass
class ExecutorSettings(ExecutorSettingsBase):
    pool: Optional[str] = _setting("The pool's folder")
    pilots: Optional[int] = _setting("Keep this many pilots in Slurm while there is work")
    partition: Optional[str] = _setting("The pilots' partition")
    account: Optional[str] = _setting("The pilots' account")
    qos: Optional[str] = _setting("The pilots' quality of service")
    constraint: Optional[str] = _setting("Features that the pilots' nodes must have")
    gres: Optional[str] = _setting("Each pilot's GPUs, as in gpu:2")
    cpus_per_task: Optional[int] = _setting("Each pilot's CPUs")
    mem: Optional[str] = _setting("Each pilot's memory, as in 32G")
    time: Optional[str] = _setting("Each pilot's time limit, as in 4:00:00")
    fleet: Optional[str] = _setting("Run only on this fleet")
    slots: Optional[int] = _setting("Run this many jobs at once on this machine instead")
    devices: Optional[str] = _setting("Run on these GPUs of this machine instead")
    setup: Optional[str] = _setting("A line of bash to run once on each worker")
    checkpoint: Optional[str] = _setting(
        "With `process`, save each job's processes (never yet tried on a real GPU)"
    )
    pilot_job_id: bool = _setting("Give jobs their pilot's SLURM_JOB_ID", default=False)


common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    # Tasks get the submitter's variables without their being written to a script.
    pass_envvar_declarations_to_cmd=False,
    auto_deploy_default_storage_provider=False,
)


class Executor(RemoteExecutor):
    def __post_init__(self) -> None:
        settings = dataclasses.asdict(self.executor_settings)
        self._settings = {name: it for name, it in settings.items() if it is not None}
        self._warned: set[str] = set()
        options = {**settings, "retries": 0, "max_failures": 0}
        self._driver = Driver(options, {**os.environ, **self.envvars()})
        self._count = itertools.count(1)
        # Snakemake's own list is empty while it is being polled.
        self._unfinished: set[str] = set()
        self._last_news = time.monotonic()
        self.next_seconds_between_status_checks = _POLL_SECONDS

    def run_job(self, job: JobExecutorInterface) -> None:
        # The script's path is the task's input. A new one is new work, so that an output which
        # Snakemake wants again is computed again.
        script = f"{self.get_jobscript(job)}.{next(self._count)}"
        self.write_jobscript(job, script)
        minutes = job.resources.get("runtime")
        gpus, fleet = self._slurm_request(job)
        needs: dict[str, object] = {
            "cpus": max(1, job.resources.get("_cores") or job.threads),
            "gpus": gpus,
            "timeout": f"{minutes}m" if minutes else None,
            **fleet,
        }
        inputs: list[object] = [script]
        if memory := _stated_memory(job):
            # As a column, since a rule may work out another amount for each job. As a hint, since
            # rules often ask for more than a pilot has, or than they use.
            inputs, needs["mem_hint"] = [{"script": script, "mem": memory}], "{mem}"
        rule = re.sub(r"[^\w.-]", "-", job.name)[:40]
        batch = f"{rule}-{zlib.crc32(repr((os.getcwd(), needs)).encode()):08x}"
        try:
            # Snakemake keeps its own account of what is out of date or half written.
            (number,) = self._driver.submit(
                batch, ["/bin/sh", "{}"], inputs, no_trace=True, **needs
            )
        except ScavengeError as error:
            raise WorkflowError(f"Scavenge cannot take rule {job.name}: {error}") from None
        self._unfinished.add(f"{batch}/{number}")
        self.report_job_submission(SubmittedJobInfo(job, external_jobid=f"{batch}/{number}"))

    def _slurm_request(self, job: JobExecutorInterface) -> tuple[int, dict[str, Any]]:
        """The job's GPUs, and the options of its pilots that the command line leaves to it."""
        try:
            request = slurm_request(job.resources)
        except ValueError as error:
            raise WorkflowError(f"Scavenge cannot take rule {job.name}: {error}") from None
        for option in set(request.ignored) - self._warned:
            self.logger.warning(f"{option} in slurm_extra has no effect under Scavenge")
        self._warned.update(request.ignored)
        own = {name: it for name, it in request.fleet.items() if it and name not in self._settings}
        # A fleet that is named keeps its own options, and only Slurm knows these.
        makes_fleets = "pilots" in self._settings and "fleet" not in self._settings
        return request.gpus, own if makes_fleets and shutil.which("sbatch") else {}

    async def check_active_jobs(
        self, active_jobs: list[SubmittedJobInfo]
    ) -> AsyncIterator[SubmittedJobInfo]:
        jobs = {str(info.external_jobid): info for info in active_jobs}
        rows = self._driver.tasks(_selections(set(jobs))) if jobs else []
        dead_ends = self._tend(rows)
        for row in rows:
            task, why = row["id"], dead_ends.get(row["batch"])
            if row["state"] in ("waiting", "running") and not why:
                yield jobs[task]
                continue
            self._unfinished.discard(task)
            self._last_news = time.monotonic()
            if row["state"] == "done":
                self.report_job_success(jobs[task])
                continue
            if why:
                self._driver.call("cancel", task)
            cause = why or row["error"] or row["state"]
            message = f"Task {task}: {cause}\n`scavenge logs {task}` shows what it printed. "
            self.report_job_error(jobs[task], msg=message)

    def _tend(self, rows: list[dict[str, Any]]) -> dict[str, str]:
        patience = _STALL if any(row["state"] != "waiting" for row in rows) else _IDLE_STALL
        if not rows or time.monotonic() - self._last_news < patience:
            return {}
        self._last_news = time.monotonic()
        return self._driver.tend([row["batch"] for row in rows])

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        if unfinished := set(self._unfinished):
            self._driver.call("cancel", *_selections(unfinished))


def _stated_memory(job: Any) -> int | None:
    """In MB, unless it is only the guess that Snakemake makes for every rule."""
    rules = [part.rule for part in job.jobs] if job.is_group() else [job.rule]
    given = (it for rule in rules for name, it in rule.resources.items() if name.startswith("mem"))
    memory = job.resources.get("mem_mb")
    is_stated = any(getattr(resource, "raw", None) != _GUESS for resource in given)
    return min(memory, 10**9) if is_stated and isinstance(memory, int) and memory > 0 else None


def _selections(tasks: set[str]) -> list[str]:
    numbers: dict[str, list[int]] = {}
    for batch, _, number in (task.partition("/") for task in tasks):
        numbers.setdefault(batch, []).append(int(number))
    return [selection(batch, own) for batch, own in numbers.items()]
