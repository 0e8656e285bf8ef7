"""Checkpoints for Lightning, under either of its names: `lightning` or `pytorch_lightning`.

Lightning's own checkpoint holds neither the random state nor the loader's position, and no callback
runs before a batch is fetched. So this steps into two methods of its epoch loop.
"""

from __future__ import annotations

import inspect
import os
import warnings
from pathlib import Path
from typing import Any

import torch

from ._errors import ScavengeError
from ._training import Training, random_state, replacing, say, set_random_state

__all__ = ["fit"]


def fit(trainer: Any, *args: Any, save_seconds: float = 300, **options: Any) -> None:
    """Do `trainer.fit(*args, **options)`, from where the task's last attempt left off.

    This saves every `save_seconds`. At a warning it saves and exits with code 75.
    """
    training = Training.of_this_task(save_seconds)
    if training is None:
        trainer.fit(*args, **options)
        return
    _check(trainer)
    if training.saved:
        options.update(ckpt_path=training.saved / "trainer.ckpt", weights_only=False)
    elif options.get("ckpt_path") in ("last", "hpc"):
        # These search a folder that other tasks may write to.
        del options["ckpt_path"]

    hooks = _Hooks(trainer, training)
    with (
        training.listening(),
        # Lightning's handlers would stop without saving, or ask Slurm to requeue the job.
        replacing(trainer._signal_connector, register_signal_handlers=lambda: None),
        replacing(hooks.loop, on_run_start=hooks.start_epoch, advance=hooks.advance),
        warnings.catch_warnings(),
    ):
        if training.saved:
            warnings.filterwarnings("ignore", "You're resuming from a|The dirpath has changed")
        trainer.fit(*args, **options)


def _check(trainer: Any) -> None:
    """Now, and not at the first eviction."""
    if "weights_only" not in inspect.signature(trainer.fit).parameters:
        raise ScavengeError("scavenge.lightning needs Lightning 2.6 or later; upgrade it")
    if hasattr(trainer.strategy.launcher, "_start_method"):
        raise ScavengeError(
            'scavenge.lightning cannot follow ranks that are spawned or forked; use strategy="ddp"'
        )


class _Hooks:
    def __init__(self, trainer: Any, training: Training) -> None:
        self.trainer, self.training = trainer, training
        self.loop = trainer.fit_loop.epoch_loop
        self._start_epoch, self._advance = self.loop.on_run_start, self.loop.advance
        #: What this epoch's order and its workers' seeds were drawn from.
        self._epoch_random: dict[str, Any] | None = None

    def start_epoch(self, fetcher: Any) -> None:
        is_first = self._epoch_random is None
        if is_first:
            say(f"starts after step {self.trainer.global_step}")
        if is_first and self.training.saved:
            self._resume(fetcher, self.training.notes())
        else:
            self._epoch_random = self._random()
            self._start_epoch(fetcher)

    def advance(self, fetcher: Any) -> None:
        trainer = self.trainer
        step, last_step = trainer.global_step, trainer.estimated_stepping_batches
        self.training.reach(step, last_step, trainer.strategy.root_device, self._write)
        self._advance(fetcher)

    def _write(self, folder: Path) -> dict[str, Any]:
        self.trainer.save_checkpoint(folder / "trainer.ckpt", weights_only=False)
        return {
            "random": self._random(),
            "epoch_random": self._epoch_random,
            "metrics": dict(self.trainer.callback_metrics),
            "accumulation": self.trainer.accumulate_grad_batches,
            "keepers": {keeper.state_key: keeper.state_dict() for keeper in self._keepers()},
            "folders": self._folders(),
            "has_workers": [_has_workers(it) for it in _loaders(self.loop.val_loop)],
        }

    def _resume(self, fetcher: Any, notes: dict[str, Any]) -> None:
        # A scheduler or an early stop may ask for a metric before it is next logged.
        self.trainer.callback_metrics.update(notes["metrics"])
        self.trainer.accumulate_grad_batches = notes["accumulation"]
        moves = dict(zip(notes["folders"], self._folders(), strict=True))
        for keeper in self._keepers():
            if state := _moved(notes["keepers"].get(keeper.state_key), moves):
                keeper.dirpath = state["dirpath"]
                keeper.load_state_dict(state)

        # Starting persistent workers draws a seed, which the next validation must not do again.
        if any(notes["has_workers"]):
            self.loop.val_loop.setup_data()
            for loader, had_workers in zip(_loaders(self.loop.val_loop), notes["has_workers"]):
                if had_workers:
                    iter(loader)

        self._epoch_random = notes["epoch_random"]
        self._set_random(notes["epoch_random"])
        if not fetcher.combined_loader._state_dicts():
            self._replay(fetcher)
        self._start_epoch(fetcher)
        self._set_random(notes["random"])
        # While it is "restarting", Lightning skips the epoch's step of ReduceLROnPlateau.
        for loop in self.trainer.fit_loop, self.loop, self.loop.val_loop:
            loop.on_iteration_done()

    def _replay(self, fetcher: Any) -> None:
        """Read the epoch's batches so far, which also brings each worker's generator up to date."""
        # The first epoch's iterator dates from the start of `fit`, as it did the first time.
        if self.trainer.current_epoch > 0:
            iter(fetcher)
        done = self.loop.batch_progress.current.ready
        for _ in range(done):
            next(fetcher)
        # Lightning is about to count them itself.
        fetcher.fetched -= done

    def _random(self) -> dict[str, Any]:
        return {**random_state(), "loaders": [it.get_state() for it in self._generators()]}

    def _set_random(self, state: dict[str, Any]) -> None:
        set_random_state(state)
        for generator, saved in zip(self._generators(), state["loaders"]):
            generator.set_state(saved)

    def _generators(self) -> list[torch.Generator]:
        loaders = _loaders(self.trainer.fit_loop)
        owners = [*loaders, *(getattr(loader, "sampler", None) for loader in loaders)]
        found = (getattr(owner, "generator", None) for owner in owners)
        return [it for it in found if isinstance(it, torch.Generator)]

    def _keepers(self) -> list[Any]:
        """The script's ModelCheckpoints, which forget their best models if `dirpath` changes."""
        return [it for it in self.trainer.checkpoint_callbacks if hasattr(it, "best_k_models")]

    def _folders(self) -> list[str]:
        folders = self.training.checkpoint, self.training.output
        return [spell(folder) for folder in folders for spell in (str, os.path.realpath)]


def _loaders(loop: Any) -> list[Any]:
    return [] if loop._combined_loader is None else list(loop._combined_loader.flattened)


def _has_workers(loader: Any) -> bool:
    return getattr(loader, "_iterator", None) is not None


def _moved(value: Any, moves: dict[str, str]) -> Any:
    """`value`, with each path below an old folder now below the new one."""
    if isinstance(value, dict):
        return {_moved(key, moves): _moved(inner, moves) for key, inner in value.items()}
    for old, new in moves.items():
        if isinstance(value, str) and f"{value}/".startswith(f"{old}/"):
            return new + value.removeprefix(old)
    return value
