"""A `concurrent.futures.Executor` whose calls are the tasks of one warm batch."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import hashlib
import itertools
import json
import logging
import sys
import tempfile
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from . import _calls
from ._command import flags
from ._driver import Driver, selection, variables_with_modules, whole
from ._errors import ScavengeError
from ._future import TaskFuture

T = TypeVar("T")

_TASKS_PER_POLL = 2000
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 2.0
#: After this many seconds with no news, the pool is asked why.
_STALL = 3.0
#: A shared file system may be away for a moment.
_MOST_ERRORS = 15
_SAVING = ("checkpoint", "keep_checkpoint", "slice", "rounds", "until")
_log = logging.getLogger("scavenge")


@dataclass
class _Call:
    future: TaskFuture[Any]
    key: str
    text: str
    #: The function's pickle, and the arguments' if that is large.
    files: tuple[bytes, ...]
    inline: str

    def row(self) -> dict[str, str]:
        return {"call": self.key, "arguments": self.inline, "call_text": self.text}


class Executor(concurrent.futures.Executor):
    """Runs functions on a pool's workers, in Python processes that stay warm.

    Options are those of `scavenge run`, as in `pilots=4, partition="scavenger", gpus=0.5`, or
    `local=True`. With a `name`, the batch outlives the driver: the same calls again find their
    results, and `futures()` returns them all. Without one, it is removed at shutdown, unless its
    calls have left files.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        max_workers: int | None = None,
        python: str = sys.executable,
        **options: object,
    ) -> None:
        self.name = name or f"python-{uuid.uuid4().hex[:8]}"
        self._is_named = name is not None
        self._command = [python, "-m", _calls.__name__]
        is_local = not any(map(options.get, ("pilots", "fleet", "ssh")))
        defaults = {"retries": 0, "max_failures": 0, "slots": max_workers if is_local else None}
        self._driver = Driver({**defaults, **options, "warm": True}, variables_with_modules())
        self._seen: Counter[bytes] = Counter()
        self._unsent: list[_Call] = []
        self._earlier: dict[str, dict[str, Any]] | None = None
        self._choice = {name: options.get(name) for name in ("redo_stale", "keep_done")}
        #: The futures that the pool has yet to settle, by task number.
        self._open: dict[int, TaskFuture[Any]] = {}
        self._lock = threading.RLock()
        self._sending = threading.Lock()
        self._news = threading.Event()
        self._watcher: threading.Thread | None = None
        self._exists = self._is_shut = False
        #: Whether any call has ended with no result, and those of them that a retry would resume.
        self._unsuccessful = False
        self._may_have_saved: list[str] = []
        self._saves = any(map(options.get, _SAVING))

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> TaskFuture[T]:
        return self._add(fn, [(args, kwargs)])[0]

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Each call is a task, and all are submitted at once, whatever the sizes given."""
        end = None if timeout is None else time.monotonic() + timeout
        futures = self._add(fn, [(args, {}) for args in zip(*iterables, strict=False)])

        def values() -> Iterator[T]:
            try:
                for future in futures:
                    yield future.result(None if end is None else end - time.monotonic())
            finally:
                # A named batch's work is for the next driver too.
                for future in [] if self._is_named else futures:
                    future.cancel()

        return values()

    def futures(self) -> list[TaskFuture[Any]]:
        """A future for every call in the batch, whoever made it, in the order of their making."""
        self._refresh(whole(self.name))
        numbers = [_number(row) for row in self._driver.tasks([whole(self.name)])]
        with self._lock:
            futures = [self._open.setdefault(number, self._future()) for number in numbers]
            self._wake()
        for number, future in zip(numbers, futures, strict=True):
            future._note(f"{self.name}/{number}", is_seated=future.running())
        return futures

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._is_shut = True
            unfinished = [*self._open.values(), *(call.future for call in self._unsent)]
            self._wake()
            watcher = self._watcher
        for future in unfinished if cancel_futures else []:
            future.cancel()
        if wait and watcher is not None and watcher is not threading.current_thread():
            watcher.join()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # After an exception, a named batch goes on without this driver, and an unnamed one stops.
        is_left = kind is not None and self._is_named
        self.shutdown(wait=not is_left, cancel_futures=kind is not None and not is_left)

    def _future(self) -> TaskFuture[Any]:
        future: TaskFuture[Any] = TaskFuture(self._driver)
        future.add_done_callback(lambda done: self._news.set() if done.cancelled() else None)
        return future

    def _add(self, fn: Callable[..., T], arguments: list[Any]) -> list[TaskFuture[T]]:
        function = _calls.dumps(fn)
        pickles = [_calls.dumps(each) for each in arguments]
        label = str(getattr(fn, "__name__", "call"))[:40]
        # Only a named batch must know a call again in another process.
        base = _calls.fingerprint(fn) if self._is_named else hashlib.sha256(function).digest()
        marks = map(_calls.fingerprint, arguments) if self._is_named else pickles
        name = str(getattr(fn, "__name__", type(fn).__name__))
        texts = [_calls.call_text(name, *each) for each in arguments]
        calls = []
        with self._lock:
            if self._is_shut:
                raise RuntimeError("cannot schedule new futures after shutdown")
            for data, mark, text in zip(pickles, marks, texts, strict=True):
                # The same call twice is two tasks, and the same two on the next run.
                digest = hashlib.sha256(base + mark).digest()
                self._seen[digest] += 1
                key = f"{label} {digest.hex()[:24]}.{self._seen[digest]}"
                if len(data) <= _calls.LARGEST_INLINE:
                    calls.append(
                        _Call(self._future(), key, text, (function,), _calls.to_text(data))
                    )
                else:
                    calls.append(_Call(self._future(), key, text, (function, data), ""))
            # Calls that nobody could come back for need not wait for the disk one by one.
            is_deferred = self._exists and not self._is_named
            self._unsent += calls if is_deferred else []
        if not is_deferred:
            self._send(calls)
        with self._lock:
            self._wake()
        return [call.future for call in calls]

    def _send(self, calls: list[_Call]) -> None:
        rejoined = {call.key: row for call in calls if (row := self._earlier_row(call))}
        if rejoined:
            tasks = selection(self.name, map(_number, rejoined.values()))
            self._refresh(tasks)
            if any(row["state"] in ("failed", "cancelled") for row in rejoined.values()):
                self._driver.call("retry", tasks)
        for call in (call for call in calls if call.key in rejoined):
            self._follow(_number(rejoined[call.key]), call.future)
        new = [call for call in calls if call.key not in rejoined]
        for files, group in itertools.groupby(new, lambda call: call.files):
            by_key = {call.key: call for call in group}
            rows = [call.row() for call in by_key.values()]
            with self._sending, tempfile.TemporaryDirectory() as folder:
                paths = [Path(folder, name) for name in ("function", "arguments")[: len(files)]]
                for path, data in zip(paths, files, strict=True):
                    path.write_bytes(data)
                numbers = self._driver.submit(self.name, self._command, rows, stage=paths)
                self._exists = True
            for row in self._driver.tasks([selection(self.name, numbers)]):
                self._follow(_number(row), by_key[row["input"]].future)

    def _refresh(self, tasks: str) -> None:
        """Do about stale results what submitting their calls again would."""
        if stale := self._driver.tasks(["--state=stale", tasks]):
            tasks = selection(self.name, map(_number, stale))
            self._driver.call("retry", *flags(self._choice), tasks)
            if stale := self._driver.tasks(["--state=stale", tasks]):
                raise ScavengeError(
                    f"{len(stale)} of the results of {self.name} are stale: {stale[0]['stale']}\n"
                    "hint: give the executor redo_stale=True to compute them again, "
                    "or keep_done=True to accept them"
                )

    def _earlier_row(self, call: _Call) -> dict[str, Any] | None:
        """The task of an earlier driver's making this call, if its row differs only by chance."""
        if self._earlier is None:
            self._earlier = {}
            with contextlib.suppress(ScavengeError):
                rows = self._driver.tasks([whole(self.name)]) if self._is_named else []
                self._earlier = {row["input"]: row for row in rows}
        row = self._earlier.pop(call.key, None)
        if row is None:
            return None
        digests = [hashlib.sha256(data).hexdigest() for data in call.files]
        has_the_files = all(map(str.startswith, digests, (it["digest"] for it in row["staged"])))
        return None if has_the_files and row["fields"] == call.row() else row

    def _follow(self, number: int, future: TaskFuture[Any]) -> None:
        future._note(f"{self.name}/{number}")
        with self._lock:
            known, self._open[number] = self._open.get(number), future
        if known is not None:
            future.add_done_callback(functools.partial(_copy, known))

    def _wake(self) -> None:
        self._news.set()
        if self._watcher is None:
            # Python waits at exit for an unnamed batch, as for any executor's calls.
            self._watcher = threading.Thread(target=self._watch, daemon=self._is_named)
            self._watcher.start()

    def _watch(self) -> None:
        pause, last_news, errors = _SHORTEST_PAUSE, time.monotonic(), 0
        while True:
            with self._lock:
                unsent, self._unsent = self._unsent, []
                self._news.clear()
                if not (unsent or self._open):
                    self._finish()
                    return
            try:
                self._send(unsent)
            except Exception as error:  # noqa: BLE001 - a future must never wait in silence
                with self._lock:
                    _fail({call.future for call in unsent} - set(self._open.values()), error)
            try:
                has_news = self._poll() or bool(unsent)
                is_stalled = not has_news and time.monotonic() - last_news > _STALL
                if is_stalled and (why := self._driver.tend([self.name]).get(self.name)):
                    self._abandon(ScavengeError(why))
                errors = 0
            except Exception as error:  # noqa: BLE001 - as above
                has_news, is_stalled, errors, pause = False, False, errors + 1, _LONGEST_PAUSE
                if errors >= _MOST_ERRORS:
                    self._abandon(error)
            if has_news or is_stalled:
                last_news = time.monotonic()
            pause = _SHORTEST_PAUSE if has_news else min(pause * 1.5, _LONGEST_PAUSE)
            self._news.wait(pause if self._open else 0)

    def _finish(self) -> None:
        is_over = self._is_shut or not threading.main_thread().is_alive()
        if is_over and self._exists and not self._is_named:
            self._exists = False
            with contextlib.suppress(ScavengeError):
                self._remove_unless_it_has_files()
        self._watcher = None

    def _remove_unless_it_has_files(self) -> None:
        if self._unsuccessful:
            # What a failed or cancelled call has left may still be on its way to where it is kept.
            self._driver.call("cancel", whole(self.name))
            with contextlib.suppress(ScavengeError):
                self._driver.call("wait", whole(self.name))
        pool = Path(self._driver.pool())
        outputs = pool.glob(f"results/{self.name}/*/*")
        files = itertools.chain(outputs, pool.glob(f"kept/{self.name}/*/*/*"))
        file = next((it for it in files if it.name != _calls.VALUE_FILE), None)
        asked = (self._driver.call("why", "--json", task) for task in self._may_have_saved)
        left = (item["path"] for story in map(json.loads, asked) for item in story["kept"])
        if example := file or next(left, None):
            _log.warning(
                "scavenge: the calls have left files, such as %s; `scavenge remove %s` deletes them",
                example,
                self.name,
            )
        else:
            self._driver.call("remove", whole(self.name))

    def _poll(self) -> bool:
        """Whether any future has been settled."""
        with self._lock:
            cancelled = [number for number, future in self._open.items() if future.cancelled()]
            # Tasks start in order, so the earliest are the ones to look at.
            numbers = cancelled[:_TASKS_PER_POLL] or list(self._open)[:_TASKS_PER_POLL]
        if not numbers:
            return False
        if cancelled:
            self._driver.call("cancel", selection(self.name, numbers))
        rows = self._driver.tasks([selection(self.name, numbers)])
        ended = [row for row in rows if cancelled or row["state"] not in ("waiting", "running")]
        with self._lock:
            for row in rows:
                self._open[_number(row)]._note(row["id"], is_seated=row["state"] == "running")
        for row in ended:
            with self._lock:
                future = self._open.pop(_number(row))
            if row["state"] != "done":
                self._unsuccessful = True
                self._may_have_saved += [row["id"]] if self._saves and row["attempts"] else []
            if row["state"] == "cancelled":
                future.cancel()
            if future.set_running_or_notify_cancel():
                self._settle(future, row)
        return bool(ended)

    def _settle(self, future: Future[Any], row: dict[str, Any]) -> None:
        try:
            if row["state"] == "failed":
                raise _calls.exception_of(row, self._driver.log_of_failure(row["id"]))
            value = _calls.value_of(row)
        except BaseException as error:  # noqa: BLE001 - it is the future's outcome
            future.set_exception(error)
        else:
            future.set_result(value)

    def _abandon(self, error: Exception) -> None:
        self._unsuccessful = True
        with self._lock:
            futures, self._open = list(self._open.values()), {}
        _fail(futures, error)


def _fail(futures: Iterable[Future[Any]], error: Exception) -> None:
    for future in futures:
        if not future.done() and future.set_running_or_notify_cancel():
            future.set_exception(error)


def _copy(other: Future[Any], done: Future[Any]) -> None:
    """For a call that is made again after `futures()` has returned one for it."""
    if done.cancelled():
        other.cancel()
    if other.set_running_or_notify_cancel():
        error = done.exception()
        other.set_exception(error) if error else other.set_result(done.result())


def _number(row: dict[str, Any]) -> int:
    return int(row["id"].rpartition("/")[2])
