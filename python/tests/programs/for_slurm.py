"""Lightning as it is written for sbatch, with no word of Scavenge. It waits after its fifth step."""

import os
import time
from pathlib import Path

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        with open("steps", "a") as file:
            print(self.global_step, os.environ.get("SLURM_RESTART_COUNT", "0"), file=file)
        return self.net(batch).sum()

    def on_train_epoch_start(self):
        while self.global_step == 5 and "SLURM_RESTART_COUNT" not in os.environ:
            Path("holding").touch()
            time.sleep(0.05)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


trainer = lightning.Trainer(accelerator="cpu", max_steps=10, enable_progress_bar=False)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(5, 1)))
