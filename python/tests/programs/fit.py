"""Lightning, with all that a resume could get wrong. An epoch is 5 batches and 3 steps."""

import importlib
import os
import random
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset
from witness import OUTPUT, asked, finish, in_step

import scavenge.lightning

pl = importlib.import_module("pytorch_lightning" if asked("old-name") else "lightning.pytorch")
RANKS = 2 if asked("own-ranks") else int(os.environ.get("WORLD_SIZE", "1"))


class Noisy(Dataset):
    def __init__(self, count):
        self.x = torch.randn(count, 4)

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        # Persistent workers carry their generators from epoch to epoch, which no save can hold.
        noise = 0 if asked("persistent") else torch.rand(4) + random.random() + np.random.rand()
        return self.x[index] + noise / 10, self.x[index].sin().sum(0, keepdim=True)


class Stream(IterableDataset):
    def __init__(self, data):
        self.data = data

    def __iter__(self):
        # Twelve samples from one worker and eight from the other make five batches.
        count = 12 - 4 * torch.utils.data.get_worker_info().id
        return (self.data[index] for index in torch.randperm(len(self.data))[:count])


class Stateful:
    """Keeps its own position, as torchdata's loader does."""

    def __init__(self, data):
        self.batches, self.position = list(DataLoader(data, 4)), 0

    def __len__(self):
        return len(self.batches)

    def __iter__(self):
        while True:
            self.position += 1
            yield self.batches[(self.position - 1) % len(self)]

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Dropout(0.3), nn.Linear(8, 1))

    def training_step(self, batch):
        return nn.functional.mse_loss(self.net(batch[0]), batch[1])

    def on_before_optimizer_step(self, _):
        in_step(self.global_step + 1)

    def validation_step(self, batch):
        # It worsens, so that the best model is an early one and the plateau comes at once.
        self.log("loss", self.training_step(batch) + 10 * self.current_epoch, sync_dist=True)

    def configure_optimizers(self):
        optimiser = torch.optim.Adam(self.parameters(), lr=0.01)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, patience=0)
        decay = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.9)
        return [optimiser], [
            {"scheduler": plateau, "monitor": "loss"},
            {"scheduler": decay, "interval": "step"},
            {"scheduler": torch.optim.lr_scheduler.StepLR(optimiser, 1, 0.8)},
        ]


def train(model):
    workers = {"num_workers": 0 if asked("no-workers") else 2}
    workers["persistent_workers"] = asked("persistent")
    data = Noisy(20 * RANKS)
    if asked("stream"):
        loader = DataLoader(Stream(data), 4, **workers)
    elif asked("stateful"):
        loader = Stateful(data)
    else:
        generator = torch.Generator().manual_seed(2) if asked("generator") else None
        loader = DataLoader(data, 4, shuffle=True, generator=generator, **workers)
    validation = DataLoader(Noisy(4 * RANKS), 4, **workers)
    best = pl.callbacks.ModelCheckpoint(monitor="loss", save_last=True)
    trainer = pl.Trainer(
        accelerator="cpu",
        devices=RANKS,
        strategy="ddp_spawn" if asked("spawn") else "auto",
        **({"max_steps": 8} if asked("max-steps") else {"max_epochs": 3}),
        accumulate_grad_batches=2,
        val_check_interval=2 if asked("mid-epoch-validation") else 1.0,
        callbacks=[best],
        default_root_dir=OUTPUT,
        enable_progress_bar=asked("progress-bar"),
    )
    if asked("unedited"):
        trainer.fit(model, loader, validation)
    else:
        often = {"save_seconds": 0} if asked("save-often") else {}
        scavenge.lightning.fit(trainer, model, loader, validation, **often)
    path = Path(best.best_model_path)
    assert path.is_relative_to(OUTPUT), path
    return [path.name, torch.load(path)["state_dict"]["net.3.bias"].item()]


pl.seed_everything(1)
model = Model()
finish(model, best=[train(model) for _ in range(2 if asked("twice") else 1)])
