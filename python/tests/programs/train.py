"""Hugging Face's Trainer, with all that a resume could get wrong. An epoch is 3 steps."""

import os

import torch
import transformers
from witness import OUTPUT, asked, finish, in_step

import scavenge.huggingface

RANKS = int(os.environ.get("WORLD_SIZE", "1"))


class Witness(transformers.TrainerCallback):
    def on_pre_optimizer_step(self, args, state, control, **_):
        in_step(state.global_step + 1)


def samples(count):
    return [{"input_ids": row, "labels": row} for row in torch.randint(16, (count, 6))]


transformers.set_seed(1)
config = transformers.GPT2Config(
    vocab_size=16, n_positions=6, n_embd=4, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
)
strategy = "steps" if asked("by-steps") else "epoch"
arguments = transformers.TrainingArguments(
    output_dir=str(OUTPUT) if asked("into-output") else "fixed",
    use_cpu=True,
    num_train_epochs=20 if asked("early-stop") else 3,
    per_device_train_batch_size=4,
    gradient_accumulation_steps=2,
    learning_rate=0.01,
    warmup_steps=2,
    dataloader_num_workers=0 if asked("no-workers") else 2,
    eval_strategy=strategy,
    save_strategy="best" if asked("save-only-best") else strategy,
    eval_steps=2,
    save_steps=2,
    save_total_limit=1,
    load_best_model_at_end=asked("best"),
    metric_for_best_model="lateness",
    greater_is_better=False,
)
trainer = transformers.Trainer(
    transformers.GPT2LMHeadModel(config),
    arguments,
    train_dataset=samples(20 * RANKS),
    eval_dataset=samples(4 * RANKS),
    # The best model is an early one, which must be found again after a copy.
    compute_metrics=lambda _: {"lateness": abs(trainer.state.global_step - 4)},
    callbacks=[Witness(), *([transformers.EarlyStoppingCallback(2)] * asked("early-stop"))],
)
if asked("unedited"):
    trainer.train()
else:
    often = {"save_seconds": 0} if asked("save-often") else {}
    scavenge.huggingface.train(trainer, resume_from_checkpoint=asked("resume"), **often)
trainer.save_model()
evaluations = [
    [it["step"], it["eval_loss"]] for it in trainer.state.log_history if "eval_loss" in it
]
finish(trainer.model, evaluations=evaluations)
