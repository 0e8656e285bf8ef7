"""What a script sees of its tasks, whether it is started for each or kept warm."""

from __future__ import annotations

import atexit
import errno
import itertools
import json
import os
import pickle
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

from . import _warning
from ._errors import ScavengeError

_CONTINUE = 75
#: PyTorch and JAX name the library. CuPy gives only the runtime's name for the error.
_FROM_THE_GPU = r"\b((CUDA|HIP|CUBLAS|CUDNN|cuDNN|RESOURCE_EXHAUSTED)(\b|_)|(cuda|hip)Error[A-Z])"
_current: Task | None = None


class Task:
    """One attempt at one input."""

    def __init__(self, request: dict[str, Any]) -> None:
        self.id: str = request["id"]
        #: The value, or a row's first cell. None if the batch has no source.
        self.input: str | None = request["input"]
        #: A table's row.
        self.fields: dict[str, str] = request["fields"]
        self.attempt: int = request["attempt"]
        self.round: int = request["round"]
        self._request = request
        #: Set this to anything that JSON can hold.
        self.result: Any = None
        self._error: str | None = None
        self._is_unfinished = self._leaves_no_file = self._is_hopeless = self._is_harmless = False
        global _current
        _current = self

    # On demand: making paths would take most of the time that a short task spends here.
    @cached_property
    def output(self) -> Path:
        """Published on success."""
        return Path(self._request["output"])

    @cached_property
    def checkpoint(self) -> Path | None:
        """Inherited by the next attempt. None without --checkpoint, --rounds or --until."""
        return Path(self._request["checkpoint"]) if self._request["checkpoint"] else None

    @cached_property
    def scratch(self) -> Path:
        """On the node's own disk, and deleted afterwards."""
        return Path(self._request["scratch"])

    @cached_property
    def previous(self) -> Path | None:
        """With --after-each, the result folder of the step before."""
        return Path(self._request["previous"]) if self._request.get("previous") else None

    @cached_property
    def staged(self) -> list[Path]:
        """This node's copies of the files given to --stage, in that order."""
        return [Path(file) for file in self._request["staged"]]

    @property
    def warned(self) -> bool:
        """Whether to save and stop. A task that has been told so here never counts as done."""
        is_warned = _warning.has_come()
        self._is_unfinished |= is_warned
        return is_warned

    def again(self) -> None:
        """Ask for another round, as exit code 75 does."""
        self._is_unfinished = True

    def fail(self, message: str, retry: bool = True) -> None:
        """Fail this attempt, and with `retry=False` the task. A warm process stays alive."""
        self._error, self._is_hopeless = message, not retry

    @contextmanager
    def catching(self, *kinds: type[BaseException], retry: bool = True) -> Iterator[None]:
        """Turn an exception of these kinds, or any, into a failure that spares a warm process.

        One that comes from the GPU is raised all the same, as it can spoil every later call.
        """
        caught = kinds or (Exception,)
        try:
            yield
        except caught as error:
            if re.search(_FROM_THE_GPU, str(error)):
                raise
            self.fail(traceback.format_exc(), retry)
            self._is_harmless = True

    @contextmanager
    def saving(self, name: str) -> Iterator[Path]:
        """Give a path to write one file to, which then becomes the checkpoint `name` at once.

        If the block raises or the process is killed, the previous file of that name stays whole.
        """
        if self.checkpoint is None:
            raise ScavengeError("this task has no checkpoint folder; submit it with --checkpoint")
        final = self.checkpoint / name
        # A fixed name, so that drafts left by kills do not pile up. Keras goes by its ending.
        rank = os.environ.get("RANK") or os.environ.get("NODE_RANK", "0")
        draft = final.with_name(f".draft{rank}.{final.name}")
        final.parent.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        try:
            yield draft
            if not draft.is_file():
                raise ScavengeError(
                    f"no file was written to {draft}; write one file to that very path, "
                    "or an archive if the state is a folder"
                )
            _sync(draft)
            draft.replace(final)
            _sync(final.parent)
        finally:
            if draft.is_file():
                draft.unlink()

    def saved(self, name: str) -> Path | None:
        """The file that `saving(name)` last completed, in this attempt or an earlier one."""
        path = self.checkpoint / name if self.checkpoint else None
        return path if path and path.exists() else None

    def save(self, state: object, name: str = "state.pickle") -> None:
        """Pickle `state` into the checkpoint, whole or not at all."""
        with self.saving(name) as path, path.open("wb") as file:
            pickle.dump(state, file)

    def load(self, default: Any = None, name: str = "state.pickle") -> Any:
        """What `save` last saved, or else `default`."""
        path = self.saved(name)
        return pickle.loads(path.read_bytes()) if path else default


def current_task() -> Task | None:
    """The task in hand, for a function that an `Executor` runs."""
    return _current


def tasks() -> Iterator[Task]:
    """Yield this process's tasks: one, or under --warm, one after another.

    A task is done when the loop asks for the next one.
    """
    if number := os.environ.get("SCAVENGE_SIGNAL"):
        _warning.listen(int(number))
    if "SCAVENGE_REQUESTS" in os.environ:
        return _warm_tasks()
    if "SCAVENGE_TASK" in os.environ:
        return _only_task()
    raise ScavengeError(
        "this script is not running as a task; try it with "
        f"`scavenge run --local --input VALUE -- python {sys.argv[0]}`"
    )


def _only_task() -> Iterator[Task]:
    variables = os.environ
    fields = json.loads(variables.get("SCAVENGE_FIELDS", "{}"))
    names = (f"SCAVENGE_STAGED{count if count > 1 else ''}" for count in itertools.count(1))
    task = Task(
        {
            "staged": list(itertools.takewhile(bool, map(variables.get, names))),
            "id": variables["SCAVENGE_TASK"],
            "input": variables["SCAVENGE_INPUT"] or ("" if fields else None),
            "fields": fields,
            "attempt": int(variables["SCAVENGE_ATTEMPT"]),
            "round": int(variables["SCAVENGE_ROUND"]),
            "output": variables["SCAVENGE_OUTPUT"],
            "checkpoint": variables.get("SCAVENGE_CHECKPOINT"),
            "scratch": variables["SCAVENGE_SCRATCH"],
            "previous": variables.get("SCAVENGE_PREVIOUS"),
        }
    )
    try:
        yield task
    except GeneratorExit:
        _leave_early(task)
        raise
    finally:
        if task._is_hopeless:
            task.scratch.mkdir(parents=True, exist_ok=True)
            (task.scratch / ".no-retry").touch()
    _write_result(task)
    if task._error is not None:
        sys.exit(task._error)
    if task._is_unfinished:
        sys.exit(_CONTINUE)


def _leave_early(task: Task) -> None:
    """After `break` or an exception, the script would go on to exit with a code of its own."""
    if task._error is None and not task._is_unfinished:
        _write_result(task)
        return
    if task._error is not None:
        print(task._error, file=sys.stderr)
    # SystemExit cannot leave a generator that is being closed. Ending at exit lets a traceback out.

    def end() -> None:
        _flush()
        has_crashed = hasattr(sys, "last_value")
        os._exit(1 if has_crashed or task._error is not None else _CONTINUE)

    atexit.register(end)


def _write_result(task: Task) -> None:
    if task.result is not None:
        (task.output / "result.json").write_text(_to_json(task.result) + "\n")


def _warm_tasks() -> Iterator[Task]:
    with (
        open(os.environ["SCAVENGE_REQUESTS"], "rb") as requests,
        open(os.environ["SCAVENGE_REPLIES"], "wb") as replies,
    ):
        decode = json.JSONDecoder().raw_decode
        for line in requests:
            request = decode(line.decode())[0]
            if variables := request.get("variables"):
                os.environ.update(variables)
            task = Task(request)
            try:
                yield task
            except GeneratorExit:
                # Only an explicit word shows that the loop was not left by an exception.
                if task._error is not None or task._is_unfinished:
                    _reply(task, replies)
                raise
            _reply(task, replies)


def _reply(task: Task, replies: BinaryIO) -> None:
    if task._error is not None:
        error = task._error.encode(errors="backslashreplace").decode()
        outcome = f'"ok": false, "error": {json.dumps(error)}'
        outcome += ', "retry": false' if task._is_hopeless else ""
        outcome += ', "keep": true' if task._is_harmless else ""
    elif task._is_unfinished:
        outcome = '"ok": true, "continue": true'
    elif task._leaves_no_file:
        outcome = f'"ok": true, "result": {_to_json(task.result)}'
    else:
        _write_result(task)
        outcome = '"ok": true'
    # What is printed after the reply would go to the next task's log.
    _flush()
    replies.write(f'{{"id": {json.dumps(task.id)}, {outcome}}}\n'.encode())
    replies.flush()


def _to_json(value: object) -> str:
    try:
        return json.dumps(value, allow_nan=False, default=_plain)
    except ValueError:
        # JSON has no NaN or infinity, so those become text, which `float` reads.
        lenient = json.loads(json.dumps(value, default=_plain), parse_constant=str)
        return json.dumps(lenient)


def _plain(value: object) -> object:
    """NumPy's and PyTorch's numbers and arrays, and paths."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"task.result cannot hold a {type(value).__name__}; write it to task.output")


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot sync a folder, and have no need to.
        if error.errno != errno.EINVAL:
            raise
    finally:
        os.close(descriptor)
