"""How a call and its outcome travel. Run as a module, this is the `Executor`'s warm process.

A function is a staged file. Small arguments and values are text in the task's row and result,
large ones are files. An exception is a line in the task's log, which a failed attempt does leave.
"""

from __future__ import annotations

import base64
import functools
import hashlib
import io
import os
import pickle
import reprlib
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle

from ._errors import RemoteTraceback, TaskFailed
from ._task import Task, tasks

LARGEST_INLINE = 16 << 10
_LONGEST_TEXT = 300
VALUE_FILE = "value.pickle"
_EXCEPTION_MARK = b"scavenge-exception:"


def dumps(value: object) -> bytes:
    data: bytes = cloudpickle.dumps(value)
    return data


def fingerprint(value: object) -> bytes:
    """The same in every process, though the value's pickle is not."""
    # cloudpickle tags each class that it pickles by value with a random id.
    class_ids = getattr(cloudpickle.cloudpickle, "_DYNAMIC_CLASS_TRACKER_BY_ID", {})

    def stand_in(part: object) -> object:
        if isinstance(part, (set, frozenset)) and all(type(it) in (str, bytes) for it in part):
            # No string's bytes start so. A subclass may hold more than its items.
            mark = b"\xff" + repr(sorted(map(repr, part))).encode()
            return mark + fingerprint((type(part), getattr(part, "__dict__", None)))
        # Equal strings may or may not be one object, which a pickle shows.
        if type(part) is str:
            return b"" if part in class_ids else part.encode(errors="surrogatepass")
        return None

    file = io.BytesIO()
    type("Steady", (cloudpickle.Pickler,), {"persistent_id": staticmethod(stand_in)})(file).dump(
        value
    )
    return hashlib.sha256(file.getvalue()).digest()


def call_text(name: str, args: tuple[object, ...], kwargs: dict[str, object]) -> str:
    """As in `train(0.01, seed=3)`."""
    words = [*map(_brief, args), *(f"{key}={_brief(value)}" for key, value in kwargs.items())]
    return _cut(f"{name}({', '.join(words)})")


def _brief(value: object) -> str:
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = 80
    shortener.maxdict = 8
    try:
        return _cut(" ".join(map(str.strip, shortener.repr(value).splitlines())))
    except Exception:  # noqa: BLE001 - no call may fail for the sake of its label
        return f"<{type(value).__name__}>"


def _cut(text: str) -> str:
    text = text.replace("\0", "").encode(errors="replace").decode()
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 3] + "..."


def to_text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def value_of(row: dict[str, Any]) -> Any:
    """The return value in a done task's row of `scavenge tasks --json`."""
    if row["result"] and "pickle" in row["result"]:
        data = base64.b64decode(row["result"]["pickle"])
    else:
        data = Path(row["output"], VALUE_FILE).read_bytes()
    return pickle.loads(data)


def exception_of(row: dict[str, Any], log: bytes) -> BaseException:
    """What a failed task raised, given what its last failed attempt printed."""
    failure = TaskFailed(f"{row['id']} failed: {row['error']}")
    _, mark, rest = log.rpartition(_EXCEPTION_MARK)
    if not mark:
        return failure
    try:
        story, data = pickle.loads(base64.b64decode(rest.partition(b"\n")[0]))
        failure.__cause__ = RemoteTraceback(f"in {row['id']}:\n{story}")
        error: BaseException = pickle.loads(data)
    except Exception:  # noqa: BLE001 - many exceptions cannot be rebuilt from their pickle
        return failure
    error.__cause__ = failure.__cause__
    return error


@functools.lru_cache(maxsize=16)
def _function(file: Path) -> Callable[..., object]:
    """Kept, so that what it caches in its globals stays warm too."""
    function: Callable[..., object] = pickle.loads(file.read_bytes())
    return function


def _moved(value: Any, old: str, new: str) -> Any:
    """`value`, with each path into the folder `old` now leading into `new`."""
    if type(value) in (list, tuple):
        return type(value)(_moved(it, old, new) for it in value)
    if type(value) is dict:
        return {key: _moved(it, old, new) for key, it in value.items()}
    if isinstance(value, (str, Path)) and f"{value}/".startswith(f"{old}/"):
        return type(value)(new + str(value).removeprefix(old))
    return value


def _answer(task: Task) -> None:
    inline = task.fields["arguments"]
    args, kwargs = pickle.loads(base64.b64decode(inline) if inline else task.staged[1].read_bytes())
    value = _function(task.staged[0])(*args, **kwargs)
    data, output = dumps(value), task._request["output"]
    if os.path.basename(output).encode() in data:
        value = _moved(value, output, str(Path(output).parents[1] / "results" / task.id))
        data = dumps(value)
    task.result, task._leaves_no_file = {"value_text": _brief(value)}, True
    if len(data) <= LARGEST_INLINE:
        task.result = {"pickle": to_text(data), **task.result}
    else:
        (task.output / VALUE_FILE).write_bytes(data)


def _serve() -> None:
    for task in tasks():
        try:
            _answer(task)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - it is the caller's to handle
            story = traceback.format_exc()
            try:
                data = dumps(error)
            except Exception:  # noqa: BLE001 - the traceback alone is still worth returning
                data = b""
            line = _EXCEPTION_MARK.decode() + to_text(pickle.dumps((story, data)))
            print(f"\n{line}", file=sys.stderr)
            task.fail(story)


if __name__ == "__main__":
    _serve()
