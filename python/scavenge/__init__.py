"""Scavenge from Python: `tasks()` inside a task, and `Executor` in a driver."""

from ._errors import RemoteTraceback, ScavengeError, TaskFailed
from ._task import Task, tasks

__all__ = ["RemoteTraceback", "ScavengeError", "Task", "TaskFailed", "tasks"]
