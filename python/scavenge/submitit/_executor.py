"""Submitting: a job is a task whose input is its id, and its pickle is where submitit puts it."""

from __future__ import annotations

import json
import os
import random
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from submitit.core import core
from submitit.core.utils import DelayedSubmission, FailedSubmissionError, JobPaths

from .. import _ranks
from .._driver import Driver, variables_with_modules
from .._errors import ScavengeError
from . import _parameters
from ._job import ScavengeJob, address_file

#: Slurm's own end at 2**26.
_IDS = range(1_100_000_000, 2_100_000_000)


class ScavengeExecutor(core.Executor):
    """Takes the parameters of `SlurmExecutor`, and Scavenge's own beside them."""

    job_class = ScavengeJob

    def __init__(
        self,
        folder: str | Path,
        max_num_timeout: int = 3,
        max_pickle_size_gb: float = 1.0,
        python: str | None = None,
        **parameters: Any,
    ) -> None:
        super().__init__(folder)
        self.max_num_timeout, self.max_pickle_size_gb = max_num_timeout, max_pickle_size_gb
        self.python = python or shlex.quote(sys.executable)
        #: What single jobs were last submitted with, and the batch that such jobs share.
        self._shared: tuple[object, Driver, str] | None = None
        self.update_parameters(**parameters)

    @classmethod
    def affinity(cls) -> int:
        return 3 if os.environ.get("SCAVENGE_SUBMITIT") == "1" else 0

    @classmethod
    def _valid_parameters(cls) -> set[str]:
        return set(_parameters.OWN)

    def _internal_update_parameters(self, **kwargs: Any) -> None:
        self.parameters.update(_parameters.with_slurms_names(kwargs))

    def _internal_process_submissions(
        self, delayed_submissions: Sequence[DelayedSubmission]
    ) -> list[core.Job[Any]]:
        plan, count = _parameters.plan(self.parameters), len(delayed_submissions)
        # Not the module's own generator, which a driver may have seeded.
        first = str(random.SystemRandom().choice(_IDS))
        ids = [f"{first}_{index}" for index in range(count)] if count > 1 else [first]
        paths = [JobPaths(self.folder, job_id) for job_id in ids]
        for delayed, own in zip(delayed_submissions, paths, strict=True):
            self._save(delayed, own, plan, count)
        driver, batch = self._batch(plan, first, is_array=count > 1)
        script = self._script(plan)
        try:
            driver.submit(batch, ["bash", "--norc", "-c", script], ids, no_placeholders=True)
        except ScavengeError as error:
            raise FailedSubmissionError(str(error)) from None
        address = json.dumps({"pool": driver.pool(), "batch": batch})
        for file, own in {it.submission_file: it for it in paths}.items():
            file.write_text(script)
            address_file(own).write_text(address)
        return [ScavengeJob(self.folder, it, range(plan.nodes * plan.ranks)) for it in ids]

    def _save(
        self, delayed: DelayedSubmission, paths: JobPaths, plan: _parameters.Plan, count: int
    ) -> None:
        paths.folder.mkdir(parents=True, exist_ok=True)
        delayed.set_timeout(round(plan.minutes), self.max_num_timeout)
        delayed.dump(paths.submitted_pickle)
        size = paths.submitted_pickle.stat().st_size / 2**30
        if count * size > self.max_pickle_size_gb:
            paths.submitted_pickle.unlink()
            raise RuntimeError(
                f"Submitting an estimated {count} x {size:.2f} GB of pickles, more than"
                f" max_pickle_size_gb={self.max_pickle_size_gb}; pass paths, or raise that limit"
            )

    def _batch(self, plan: _parameters.Plan, job_id: str, *, is_array: bool) -> tuple[Driver, str]:
        variables = variables_with_modules()
        # A batch has one of each of these for all of its tasks.
        likeness = (plan, variables, os.getcwd())
        if not is_array and self._shared and self._shared[0] == likeness:
            return self._shared[1:]
        options = {"max_running": plan.array_parallelism if is_array else None, **plan.options}
        name = re.sub(r"[^A-Za-z0-9_.-]", "-", plan.name).lstrip(".-")[:60] or "submitit"
        driver, batch = Driver(options, variables), f"{name}-{job_id}"
        if not is_array:
            self._shared = (likeness, driver, batch)
        return driver, batch

    def _script(self, plan: _parameters.Plan) -> str:
        settings = _ranks.Settings(
            folder=str(self.folder),
            python=self.python,
            name=plan.name,
            ranks=plan.ranks,
            cpus_per_rank=plan.cpus_per_rank,
            gpus_per_rank=plan.gpus_per_rank,
            merges_logs=plan.merges_logs,
        )
        start = shlex.join([sys.executable, "-m", _ranks.__name__, json.dumps(vars(settings))])
        lines = [
            # Some sites send a preemption's SIGTERM to every process.
            "trap : TERM",
            f"export {_ranks.STARTED}=$(date +%s) {_ranks.SECONDS}={plan.seconds}",
            *plan.setup,
            start,
            "status=$?",
            '[[ -e $SCAVENGE_WARNING ]] && exit "$status"',
            *plan.teardown,
            'exit "$status"\n',
        ]
        return "\n".join(lines)

    def __getstate__(self) -> dict[str, Any]:
        # A driver holds the submitter's variables.
        return {**self.__dict__, "_shared": None}
