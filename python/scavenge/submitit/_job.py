"""A job as its driver sees it, or any later program that knows its folder and id."""

from __future__ import annotations

import functools
import json
import logging
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from submitit.core import core
from submitit.core.utils import JobPaths, UncompletedJobError

from .._driver import Driver, whole
from .._errors import ScavengeError

_log = logging.getLogger("scavenge")
_STATES = {
    "waiting": "PENDING",
    "running": "RUNNING",
    "done": "COMPLETED",
    "failed": "FAILED",
    "cancelled": "CANCELLED",
}
#: In seconds.
_LONGEST_PAUSE, _PAUSE_IN_TENDING = 5, 5


def address_file(paths: JobPaths) -> Path:
    """It names the job's pool and batch."""
    return paths.submission_file.with_suffix(".json")


class _Watcher(core.InfoWatcher):
    """Asks for all the jobs of a batch at once."""

    def __init__(self, pool: str, batch: str) -> None:
        super().__init__(delay_s=_LONGEST_PAUSE)
        self.driver, self._batch = Driver({"pool": pool}, os.environ), batch
        self._tended = time.monotonic()
        self._told: str | None = None

    def get_state(self, job_id: str, mode: str = "standard") -> str:
        return self.get_info(job_id, mode).get("State", "UNKNOWN")

    def update(self) -> None:
        self._num_calls += 1
        trouble = None
        try:
            rows = self.driver.tasks([whole(self._batch)])
            self._info_dict = {row["input"]: _info(row) for row in rows}
            is_over = all(row["state"] not in ("waiting", "running") for row in rows)
            if not is_over and time.monotonic() - self._tended > _PAUSE_IN_TENDING:
                self._tended = time.monotonic()
                trouble = self.driver.tend([self._batch]).get(self._batch)
        except ScavengeError as error:
            trouble = str(error)
        if trouble and trouble != self._told:
            self._told = trouble
            _log.warning("scavenge: %s", trouble)
        self._last_status_check = time.time()


def _info(row: dict[str, Any]) -> dict[str, str]:
    return {
        "JobID": row["input"],
        "State": _STATES[row["state"]],
        "NodeList": row["node"] or "",
        "Task": row["id"],
        "Error": row["error"] or "",
    }


_watcher_of = functools.cache(_Watcher)


class ScavengeJob(core.Job[core.R]):
    def __init__(self, folder: Path | str, job_id: str, tasks: Sequence[int] = (0,)) -> None:
        self._cancel_at_deletion = False
        address = json.loads(address_file(JobPaths(folder, job_id)).read_text())
        self._pool: str = address["pool"]
        #: Its name in `scavenge status`.
        self.batch: str = address["batch"]
        super().__init__(folder, job_id, tasks)

    @property
    def watcher(self) -> _Watcher:  # type: ignore[override]
        return _watcher_of(self._pool, self.batch)

    def done(self, force_check: bool = False) -> bool:
        """A result's file is not enough: a rank also writes one when its peer is preempted."""
        has_result = self.paths.result_pickle.exists()
        if self.watcher.is_done(self.job_id, "cache") and not force_check:
            return True
        mode = "force" if force_check or has_result else "standard"
        state = self.watcher.get_state(self.job_id, mode)
        # Its batch may have been removed since.
        return has_result if state == "UNKNOWN" else state not in ("PENDING", "RUNNING")

    def cancel(self, check: bool = True) -> None:
        try:
            task = self.get_info().get("Task")
            self.watcher.driver.call("cancel", task or f"{self.batch}/{self.job_id}")
        except ScavengeError:
            if check:
                raise
        self.watcher.update()

    def _get_outcome_and_result(self) -> tuple[str, Any]:
        info = self.get_info("cache")
        if info.get("State") == "CANCELLED":
            raise UncompletedJobError(f"Job {self.job_id} was cancelled")
        try:
            return super()._get_outcome_and_result()
        except UncompletedJobError as error:
            raise UncompletedJobError(f"{error}\n{info.get('Error', '')}".rstrip()) from None
