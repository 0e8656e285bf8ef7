"""Scavenge from Python: `tasks()` inside a task, `Executor` in a driver, `submit()` in either."""

from typing import TYPE_CHECKING, Any

from ._errors import RemoteTraceback, ScavengeError, TaskFailed
from ._task import Task, current_task, tasks
from ._warning import shield_worker

if TYPE_CHECKING:
    from ._command import submit
    from ._executor import Executor
    from ._future import TaskFuture

__all__ = [
    "Executor",
    "RemoteTraceback",
    "ScavengeError",
    "Task",
    "TaskFailed",
    "TaskFuture",
    "current_task",
    "shield_worker",
    "submit",
    "tasks",
]


def __getattr__(name: str) -> Any:
    # On demand, so that a task starts quickly, and in a container needs nothing but this folder.
    if name == "Executor":
        from ._executor import Executor

        return Executor
    if name == "TaskFuture":
        from ._future import TaskFuture

        return TaskFuture
    if name == "submit":
        from ._command import submit

        return submit
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
