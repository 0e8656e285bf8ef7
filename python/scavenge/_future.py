"""The future of one of an `Executor`'s calls."""

from __future__ import annotations

import threading
from concurrent.futures import Future
from typing import TypeVar

from ._driver import Driver

T = TypeVar("T")


class TaskFuture(Future[T]):
    """Unlike most futures, it can be cancelled while it is `running()`."""

    def __init__(self, driver: Driver) -> None:
        super().__init__()
        self._driver = driver
        self._task_id: str | None = None
        self._is_seated = False
        self._is_known = threading.Event()
        self.add_done_callback(lambda _: self._is_known.set())

    @property
    def task_id(self) -> str | None:
        """As in `train/7`, once it is on disk. None if the call never got there."""
        self._is_known.wait()
        return self._task_id

    def logs(self) -> str:
        """All that the call has printed so far. An unnamed batch's logs go at shutdown."""
        task = self.task_id
        return self._driver.call("logs", task).decode(errors="replace") if task else ""

    def running(self) -> bool:
        return self._is_seated and not self.done()

    def _note(self, task_id: str, *, is_seated: bool = False) -> None:
        self._task_id, self._is_seated = task_id, is_seated
        self._is_known.set()
