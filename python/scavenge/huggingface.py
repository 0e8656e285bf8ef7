"""Checkpoints for Hugging Face's Trainer.

The Trainer's own `checkpoint-N` folders are never resumed from: one may be half written, and each
is made before its epoch's evaluation.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import transformers
from transformers import TrainerCallback

from ._errors import ScavengeError
from ._training import Training, random_state, replacing, say, set_random_state

__all__ = ["train"]


def train(
    trainer: Any, resume_from_checkpoint: Any = None, *, save_seconds: float = 300, **options: Any
) -> Any:
    """Do `trainer.train(...)`, from where the task's last attempt left off.

    This saves every `save_seconds`. At a warning it saves and exits with code 75.
    """
    training = Training.of_this_task(save_seconds)
    if training is None:
        return trainer.train(resume_from_checkpoint, **options)
    # An older Trainer resumes at another step, or with other data.
    if [int(it) for it in transformers.__version__.split(".")[:2]] < [4, 57]:
        raise ScavengeError("scavenge.huggingface needs transformers 4.57 or later; upgrade it")
    _give_own_folder(trainer.args, training)
    settings = {}
    if training.saved:
        resume_from_checkpoint = str(next(training.saved.glob("checkpoint-*")))
        settings = {"restore_callback_states_from_checkpoint": True, "eval_on_start": False}
    elif resume_from_checkpoint is True:
        resume_from_checkpoint = None

    hooks = _Hooks(trainer, training)
    trainer.add_callback(hooks)
    try:
        with training.listening(), replacing(trainer.args, **settings):
            return trainer.train(resume_from_checkpoint, **options)
    finally:
        trainer.remove_callback(hooks)


def _give_own_folder(args: Any, training: Training) -> None:
    """Tasks that shared `output_dir` would load each other's best models, and delete them."""
    folder = Path(args.output_dir).resolve()
    if not any(
        folder.is_relative_to(it.resolve()) for it in (training.output, training.checkpoint)
    ):
        suffix = f"-{training.number}" if training.number > 1 else ""
        args.output_dir = str(training.output / f"{folder.name}{suffix}")
        Path(args.output_dir).mkdir(exist_ok=True)
        say(f"output_dir is now {args.output_dir}, which is this task's own")


class _Hooks(TrainerCallback):
    def __init__(self, trainer: Any, training: Training) -> None:
        self.trainer, self.training = trainer, training
        self._random: dict[str, Any] | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        say(f"starts after step {state.global_step}")
        if self.training.saved:
            notes = self.training.notes()
            self._random, state.best_global_step = notes["random"], notes["best_step"]
            if notes["best"]:
                state.best_model_checkpoint = str(Path(args.output_dir, notes["best"]))

    # Not at a step's end, where its evaluation and the epoch's are still to come.
    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._random:
            # At the start of an epoch, the Trainer restores it before the loader draws from it.
            set_random_state(self._random)
            self._random = None
        self.training.reach(state.global_step, state.max_steps, args.device, self._write)

    def _write(self, folder: Path) -> dict[str, Any]:
        trainer, state = self.trainer, self.trainer.state
        with (
            replacing(
                trainer.args, output_dir=str(folder), save_only_model=False, push_to_hub=False
            ),
            # The best model's path would not outlive a copy, so the notes hold its name instead.
            replacing(state, best_model_checkpoint=None, best_global_step=None),
        ):
            trainer._save_checkpoint(trainer.model_wrapped, trial=None)
        best = state.best_model_checkpoint
        return {
            "random": random_state(),
            "best": best and Path(best).name,
            "best_step": state.best_global_step,
        }
