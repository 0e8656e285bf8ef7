"""An ordinary Lightning script, but for the two marked lines. The input is the seed.

scavenge run --input 1 --checkpoint --local \\
    -- python examples/checkpoints/train_lightning.py {} {out}
"""

import json
import os
import sys
from pathlib import Path

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import scavenge.lightning  # 1 of 2

STEPS = int(os.environ.get("STEPS", "5000"))
SAVE_SECONDS = float(os.environ.get("SAVE_SECONDS", "300"))


class Regression(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Dropout(0.05), nn.Linear(32, 1))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return nn.functional.mse_loss(self.net(batch[0]), batch[1])

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("loss", self.training_step(batch))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01)


def samples(count: int) -> TensorDataset:
    x = torch.randn(count, 8)
    return TensorDataset(x, x.sin().sum(1, keepdim=True))


def main(seed: int, output: Path) -> None:
    lightning.seed_everything(seed)
    model = Regression()
    training = DataLoader(samples(6400), batch_size=64, shuffle=True, num_workers=2)
    validation = DataLoader(samples(1000), batch_size=500)
    trainer = lightning.Trainer(max_steps=STEPS, default_root_dir=output, enable_progress_bar=False)

    # 2 of 2, in place of trainer.fit(model, training, validation)
    scavenge.lightning.fit(trainer, model, training, validation, save_seconds=SAVE_SECONDS)

    torch.save(model.state_dict(), output / "weights.pt")
    (result,) = trainer.validate(model, validation, verbose=False)
    (output / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
