"""What the Lightning and Hugging Face helpers share: when to save, where, and when to stop."""

from __future__ import annotations

import os
import random
import shutil
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.data._utils import signal_handling

from . import _warning
from ._task import _CONTINUE, Task, _sync, current_task

#: A script may train several models in turn, and each needs saves of its own.
_trainings: Counter[Task | None] = Counter()


class Training:
    """One call of `fit` or `train` in a task. Every rank has one, and they act in step.

    A save is a folder, which gets the name `step-N` once all ranks have written their parts.
    """

    def __init__(self, checkpoint: Path, output: Path, save_seconds: float) -> None:
        self.checkpoint, self.output = checkpoint, output
        _trainings[current_task()] += 1
        self.number = _trainings[current_task()]
        self._folder = checkpoint / f"training-{self.number}"
        #: The save to resume from.
        self.saved = max(self._folder.glob("step-*"), key=_step_of, default=None)
        self._step = _step_of(self.saved) if self.saved else None
        self._save_seconds = save_seconds
        self._last_save = time.monotonic()

    @classmethod
    def of_this_task(cls, save_seconds: float) -> Training | None:
        """None outside a task, and in one that has no checkpoint folder."""
        if task := current_task():
            return cls(task.checkpoint, task.output, save_seconds) if task.checkpoint else None
        if checkpoint := os.environ.get("SCAVENGE_CHECKPOINT"):
            return cls(Path(checkpoint), Path(os.environ["SCAVENGE_OUTPUT"]), save_seconds)
        return None

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Hear the warning, and outlive a SIGTERM that Slurm sends to every process."""
        numbers = {signal.SIGTERM, int(os.environ.get("SCAVENGE_SIGNAL") or signal.SIGTERM)}
        handlers = {number: signal.getsignal(number) for number in numbers}
        set_handlers = vars(signal_handling)["_set_worker_signal_handlers"]

        # Each forked loader worker calls this, so the script's loaders need not be found.
        def start_worker() -> None:
            _warning.shield_worker()
            set_handlers()

        for number in numbers:
            _warning.listen(number)
        try:
            with replacing(signal_handling, _set_worker_signal_handlers=start_worker):
                yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def notes(self) -> dict[str, Any]:
        """What this rank's `write` returned for the save that is resumed from."""
        assert self.saved
        # A rank that the last attempt did not have borrows the first one's.
        own = self.saved / f"rank-{_rank()}.pt"
        path = own if own.exists() else self.saved / "rank-0.pt"
        notes: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=False)
        return notes

    def reach(
        self,
        step: int,
        last_step: float,
        device: torch.device,
        write: Callable[[Path], dict[str, Any]],
    ) -> None:
        """Call before each batch. Once `step` has moved on, this may `write` a save, and exit."""
        previous, self._step = self._step, step
        if previous in (None, step):
            return
        # Saving before the last step keeps the work if the lines after training are cut short.
        is_due = time.monotonic() - self._last_save >= self._save_seconds or step + 1 == last_step
        must_stop, is_due = _on_any_rank(device, _warning.has_come(), is_due)
        if must_stop or is_due:
            self._save(step, device, write)
        if must_stop:
            if task := current_task():
                task.again()
            sys.exit(_CONTINUE)

    def _save(
        self, step: int, device: torch.device, write: Callable[[Path], dict[str, Any]]
    ) -> None:
        draft, final = self._folder / "draft", self._folder / f"step-{step}"
        if _rank() == 0:
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True, exist_ok=True)
            # This lets the pool delete these saves once the task has a result.
            (self._folder / ".scavenge-disposable").touch()
        _await_ranks(device)
        torch.save(write(draft), draft / f"rank-{_rank()}.pt")
        _await_ranks(device)
        if _rank() == 0:
            for path in [*draft.rglob("*"), draft]:
                _sync(path)
            draft.rename(final)
            _sync(self._folder)
            say(f"saved step {step}")
            for older in set(self._folder.glob("step-*")) - {final}:
                shutil.rmtree(older, ignore_errors=True)
        # A launcher ends all ranks as soon as one exits.
        _await_ranks(device)
        self._last_save = time.monotonic()


def random_state() -> dict[str, Any]:
    numpy = sys.modules.get("numpy")
    return {
        "python": random.getstate(),
        "numpy": numpy.random.get_state() if numpy else None,
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,  # type: ignore[no-untyped-call]
    }


def set_random_state(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    if state["numpy"] is not None:
        sys.modules["numpy"].random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if state["cuda"] is not None and torch.cuda.is_available():
        torch.cuda.set_rng_state(state["cuda"])


@contextmanager
def replacing(owner: object, **attributes: object) -> Iterator[None]:
    originals = {name: getattr(owner, name) for name in attributes}
    vars(owner).update(attributes)
    try:
        yield
    finally:
        vars(owner).update(originals)


def say(words: str) -> None:
    if _rank() == 0:
        # In one write, or a progress bar could split the line.
        sys.stderr.write(f"scavenge: {words}\n")
        sys.stderr.flush()


def _step_of(save: Path) -> int:
    return int(save.name.removeprefix("step-"))


def _has_ranks() -> bool:
    return dist.is_available() and dist.is_initialized()


def _rank() -> int:
    return dist.get_rank() if _has_ranks() else 0


def _on_any_rank(device: torch.device, *facts: bool) -> list[bool]:
    """Ranks are warned a moment apart, and their clocks differ."""
    if not _has_ranks():
        return list(facts)
    counts = torch.tensor(facts, dtype=torch.int32, device=device)
    dist.all_reduce(counts)
    return [count > 0 for count in counts.tolist()]


def _await_ranks(device: torch.device) -> None:
    _on_any_rank(device, True)
