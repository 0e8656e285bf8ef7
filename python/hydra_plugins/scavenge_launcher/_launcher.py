"""`hydra/launcher=scavenge`. Hydra imports this in every program, so it imports little itself."""

from __future__ import annotations

import logging
import os
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus, filter_overrides, run_job, setup_globals
from hydra.errors import HydraException
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict

_log = logging.getLogger(__name__)


@dataclass
class ScavengeConf:
    """The keys and defaults of `submitit_slurm`, and then Scavenge's own."""

    _target_: str = f"{__name__}.ScavengeLauncher"
    submitit_folder: str = "${hydra.sweep.dir}/.submitit/%j"
    name: str = "${hydra.job.name}"
    timeout_min: int = 60
    nodes: int = 1
    tasks_per_node: int = 1
    cpus_per_task: int | None = None
    cpus_per_gpu: int | None = None
    gpus_per_node: int | None = None
    gpus_per_task: int | None = None
    gres: str | None = None
    mem_gb: float | None = None
    mem_per_cpu: str | None = None
    mem_per_gpu: str | None = None
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    exclude: str | None = None
    comment: str | None = None
    signal_delay_s: int = 120
    max_num_timeout: int = 0
    array_parallelism: int = 256
    stderr_to_stdout: bool = False
    setup: list[str] | None = None
    additional_parameters: dict[str, Any] = field(default_factory=dict)

    pilots: int | None = None
    gpus: float | None = None
    local: bool = False
    slots: int | None = None
    pool: str | None = None
    retries: int | None = None
    pilot_job_id: bool = False
    #: With `process`, each job's processes are saved. That has never been tried on a real GPU.
    checkpoint: str | None = None
    #: Long enough for a sweeper to choose its next batch.
    idle_exit: str = "2m"


ConfigStore.instance().store(
    group="hydra/launcher", name="scavenge", node=ScavengeConf, provider="scavenge"
)


class ScavengeLauncher(Launcher):
    def __init__(self, **parameters: Any) -> None:
        self._parameters: dict[str, Any] = {
            name: OmegaConf.to_container(it, resolve=True) if OmegaConf.is_config(it) else it
            for name, it in parameters.items()
        }

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._run = _Run(hydra_context, task_function, config)

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        try:
            from scavenge.submitit import ScavengeExecutor
        except ModuleNotFoundError as error:
            raise HydraException(f"{error}; this launcher needs `pip install submitit`") from None
        parameters, sweep = dict(self._parameters), self._run.config.hydra.sweep
        Path(sweep.dir).mkdir(parents=True, exist_ok=True)
        if "mode" in sweep:
            os.chmod(sweep.dir, int(str(sweep.mode), 8))
        numbered = list(enumerate(map(list, job_overrides), initial_job_idx))
        for number, overrides in numbered:
            _log.info("\t#%d : %s", number, " ".join(filter_overrides(overrides)))
        executor = ScavengeExecutor(parameters.pop("submitit_folder"), **parameters)
        states = [Singleton.get_state()] * len(numbered)
        jobs = executor.map_array(self._run, *zip(*numbered, strict=True), states)
        _log.info("Launched %d jobs into %s; `scavenge status` shows them", len(jobs), sweep.dir)
        return [_outcome(job, it) for job, it in zip(jobs, job_overrides, strict=True)]


def _outcome(job: Any, overrides: Sequence[str]) -> JobReturn:
    """A job that crashed is a failure like another, and hides nothing of the rest."""
    error = job.exception()
    if error is None:
        first: JobReturn = job.results()[0]
        return next((it for it in job.results() if it.status == JobStatus.FAILED), first)
    return JobReturn(overrides=overrides, status=JobStatus.FAILED, _return_value=error)


@dataclass
class _Run:
    """What is sent to a worker."""

    context: HydraContext
    function: TaskFunction
    config: DictConfig

    def __call__(self, number: int, overrides: list[str], state: dict[type, Any]) -> JobReturn:
        import submitit

        from scavenge._ranks import count_as_failed

        Singleton.set_state(state)
        setup_globals()
        config = self.context.config_loader.load_sweep_config(self.config, overrides)
        job = config.hydra.job
        with open_dict(job):
            job.id, job.num = submitit.JobEnvironment().job_id, number
        outcome = run_job(
            self.function, config, "hydra.sweep.dir", "hydra.sweep.subdir", self.context
        )
        if outcome.status == JobStatus.FAILED:
            traceback.print_exception(outcome._return_value)
            count_as_failed()
        return outcome

    def checkpoint(self, *arguments: Any) -> Any:
        """It starts again in the same folder, where the program finds what it has saved."""
        import submitit

        return submitit.helpers.DelayedSubmission(self, *arguments)
