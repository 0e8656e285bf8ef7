"""A job as its own processes see it."""

from __future__ import annotations

import functools
import os
import signal
import time
from collections.abc import Sequence
from types import FrameType
from typing import Any, ClassVar

from submitit.core.job_environment import JobEnvironment, SignalHandler
from submitit.core.logger import get_logger
from submitit.core.utils import DelayedSubmission, JobPaths, UncompletedJobError
from submitit.helpers import TorchDistributedEnvironment

from .. import _ranks


class ScavengeJobEnvironment(JobEnvironment):
    _env: ClassVar[dict[str, str]] = {
        "job_id": _ranks.JOB_ID,
        "array_job_id": "SLURM_ARRAY_JOB_ID",
        "array_task_id": "SLURM_ARRAY_TASK_ID",
        "num_tasks": "SLURM_NTASKS",
        "num_nodes": "SLURM_JOB_NUM_NODES",
        "node": "SLURM_NODEID",
        "global_rank": "SLURM_PROCID",
        "local_rank": "SLURM_LOCALID",
    }

    @property
    def hostnames(self) -> Sequence[str]:
        """Of other nodes, only the first is known, which is where ranks meet."""
        first = os.environ.get(_ranks.FIRST_HOST, self.hostname)
        return [first, self.hostname] if self.node else [first]

    def _handle_signals(self, paths: JobPaths, submission: DelayedSubmission) -> None:
        super()._handle_signals(paths, submission)
        signal.signal(self._usr_sig(), _Handler(self, paths, submission).checkpoint_and_try_requeue)
        _keep_torch_in_its_seat()

    def _requeue(self, countdown: int) -> None:
        """A task that was warned runs again unasked."""
        get_logger().info(f"Requeued job {self.job_id} ({countdown} remaining timeouts)")


class _Handler(SignalHandler):
    def has_timed_out(self) -> bool:
        """submitit's own guess takes any preemption for a timeout, in a job of ten minutes."""
        now, limit = time.time(), float(os.environ[_ranks.SECONDS])
        elapsed = now - int(os.environ[_ranks.STARTED])
        # Where pilots are no longer than the job, a pilot's end comes first.
        left = float(os.environ.get("SCAVENGE_DEADLINE", "inf")) - now
        is_cut_off = left <= self._delayed._timeout_min * 60 - limit + 5
        return elapsed >= limit - 1 or (is_cut_off and elapsed >= 0.9 * limit)

    def checkpoint_and_try_requeue(self, signum: int, frame: FrameType | None = None) -> None:
        try:
            super().checkpoint_and_try_requeue(signum, frame)
        except UncompletedJobError:
            _ranks.forbid_another_attempt()
            raise


@functools.cache
def _keep_torch_in_its_seat() -> None:
    """`export()` names a GPU by the local rank, which on a shared pilot is another task's."""
    export = TorchDistributedEnvironment.export

    @functools.wraps(export)
    def in_its_seat(self: TorchDistributedEnvironment, *args: Any, **kwargs: Any) -> Any:
        before = os.environ.get("CUDA_VISIBLE_DEVICES", "")
        export(self, *args, **kwargs)
        if os.environ.get("CUDA_VISIBLE_DEVICES", "") != before:
            seat = before.split(",")
            os.environ["CUDA_VISIBLE_DEVICES"] = seat[self.local_rank % len(seat)]
        return self

    TorchDistributedEnvironment.export = in_its_seat  # type: ignore[method-assign]
