"""What a program that feeds a pool and waits on it must do, as `scavenge run` would."""

from __future__ import annotations

import json
import logging
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ._command import call, flags, source_of

_log = logging.getLogger("scavenge")
_LOCAL = ("slots", "devices", "yield")
#: The options that `run` has and `submit` lacks.
_PLACEMENT = (
    *_LOCAL,
    *("local", "pilots", "partition", "account", "qos", "constraint", "gres", "cpus_per_task"),
    *("mem", "time", "sbatch", "idle_exit", "no_heal", "clusters", "no_time_min", "pace"),
    *("fallback", "time_for", "scheduler", "submit_line", "ssh"),
)


class Driver:
    def __init__(self, options: Mapping[str, object], variables: Mapping[str, str]) -> None:
        self._pool = flags({"pool": options.get("pool")})
        self._placement = {name: options[name] for name in _PLACEMENT if name in options}
        self._options = {k: v for k, v in options.items() if k not in (*_PLACEMENT, "pool")}
        # A driver needs an answer to each submission, even if it is a task itself.
        hidden = ("SCAVENGE_TASK", "SCAVENGE_REQUESTS")
        self._variables = {k: v for k, v in variables.items() if k not in hidden}
        # The caller may change folder, which would make it other work in another pool.
        self._folder = os.getcwd()
        self._provided: set[str] = set()
        self._told: set[str] = set()
        self._root: str | None = None

    def call(self, verb: str, *arguments: str, text: bytes = b"") -> bytes:
        return call([verb, *self._pool, *arguments], text, self._variables, self._folder)

    def submit(
        self, batch: str, command: Sequence[str], inputs: list[Any], **options: object
    ) -> list[int]:
        """Return the tasks' numbers, in ascending order. A batch's first call provides workers."""
        placement = {name: options.pop(name) for name in _PLACEMENT if name in options}
        verb = ["submit"]
        if batch not in self._provided:
            verb = ["run", "--no-wait", *flags({**self._placement, **placement})]
        source, text = source_of(inputs)
        words = [*verb, "--json", f"--name={batch}", *source, *flags({**self._options, **options})]
        summary = json.loads(self.call(*words, "--", *command, text=text))
        self._provided.add(batch)
        return [number for first, last in summary["numbers"] for number in range(first, last + 1)]

    def pool(self) -> str:
        """Its absolute path, once it exists."""
        if self._root is None:
            self._root = str(json.loads(self.call("status", "--json"))["pool"])
        return self._root

    def tasks(self, selections: Iterable[str]) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = json.loads(self.call("tasks", "--json", *selections))
        return rows

    def log_of_failure(self, task: str) -> bytes:
        """The standard error of the attempt that ended last, unless it did not fail itself."""
        history = json.loads(self.call("why", task, "--json"))["history"]
        last = max(history, key=lambda it: it["started"] + it["seconds"], default=None)
        if last is None or last["verdict"] != "failed":
            return b""
        return self.call("logs", task, "--stderr", f"--attempt={last['attempt']}")

    def tend(self, batches: Sequence[str]) -> dict[str, str]:
        """Restart what has died, and log what holds work up.

        Return why, for each of `batches` that will not move until somebody acts.
        """
        status = json.loads(self.call("status", "--json"))
        own = [batch for batch in status["batches"] if batch["name"] in batches]
        is_here = any(worker["local"] and worker["connected"] for worker in status["worker_list"])
        lacks_worker = not is_here and any(it["local"] and it["tasks"]["waiting"] for it in own)
        if not status["stopped"] and (lacks_worker or status["coordinator"] is None):
            local = {"local": True, **{name: self._placement.get(name) for name in _LOCAL}}
            self.call("resume", *flags(local if lacks_worker else {}))
            return {}
        notices = {_sentence(notice) for notice in status["notices"]}
        for notice in notices - self._told:
            _log.warning("scavenge: %s", notice)
        self._told = notices
        return {it["name"]: _sentence(it["dead_end"]) for it in own if it["dead_end"]}


def whole(batch: str) -> str:
    """The batch alone. Without the slash, jobs that have its name would be meant too."""
    return f"{batch}/"


def selection(batch: str, numbers: Iterable[int]) -> str:
    """As in `batch/1-3,7-7`."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] + 1 == number:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return f"{batch}/" + ",".join(f"{first}-{last}" for first, last in runs)


def _sentence(problem: Mapping[str, str]) -> str:
    return f"{problem['cause']}\nhint: {problem['hint']}"


def variables_with_modules() -> dict[str, str]:
    """The driver's, with the folders from which it imports its own modules."""
    installed = (sys.prefix, sys.base_prefix)
    own = (os.path.abspath(entry) for entry in sys.path)
    folders = [folder for folder in own if not any(_is_in(folder, it) for it in installed)]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(folders)}


def _is_in(folder: str, prefix: str) -> bool:
    return Path(folder).is_relative_to(Path(prefix, "lib"))
