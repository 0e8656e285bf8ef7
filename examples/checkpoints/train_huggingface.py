"""An ordinary Trainer script, but for the two marked lines: a tiny GPT-2 learns to count.

The input is the seed.

scavenge run --input 1 --checkpoint --local \\
    -- python examples/checkpoints/train_huggingface.py {} {out}
"""

import json
import os
import sys
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

import scavenge.huggingface  # 1 of 2

STEPS = int(os.environ.get("STEPS", "2000"))
SAVE_SECONDS = float(os.environ.get("SAVE_SECONDS", "300"))
TOKENS = 32


def samples(count: int) -> list[dict[str, torch.Tensor]]:
    rows = (torch.randint(TOKENS, (count, 1)) + torch.arange(8)) % TOKENS
    return [{"input_ids": row, "labels": row} for row in rows]


def main(seed: int, output: Path) -> None:
    set_seed(seed)
    config = GPT2Config(
        vocab_size=TOKENS, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    arguments = TrainingArguments(
        output_dir=str(output),
        seed=seed,
        max_steps=STEPS,
        learning_rate=0.01,
        lr_scheduler_type="constant",
        dataloader_num_workers=2,
        save_total_limit=1,
        disable_tqdm=True,
    )
    trainer = Trainer(GPT2LMHeadModel(config), arguments, train_dataset=samples(800))
    validation = samples(100)

    # 2 of 2, in place of trainer.train()
    scavenge.huggingface.train(trainer, save_seconds=SAVE_SECONDS)

    trainer.save_model()
    result = {"loss": trainer.evaluate(validation)["eval_loss"]}
    (output / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
