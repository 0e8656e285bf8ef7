"""Trains with loader workers, and knows nothing of saving. It waits halfway for the file `go`."""

import json
import os
import time
from pathlib import Path

import torch

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.Linear(64, 1).to(device)
optimiser = torch.optim.SGD(model.parameters(), 0.01)
data = torch.utils.data.TensorDataset(torch.randn(640, 64), torch.randn(640, 1))
loader = torch.utils.data.DataLoader(data, batch_size=16, shuffle=True, num_workers=2)
for step, (inputs, targets) in enumerate(loader):
    optimiser.zero_grad()
    loss = (model(inputs.to(device)) - targets.to(device)).square().mean()
    loss.backward()
    optimiser.step()
    if step == 20:
        Path("training").touch()
        while not Path("go").exists():
            time.sleep(0.05)
Path(os.environ["SCAVENGE_OUTPUT"], "result.json").write_text(json.dumps(loss.item()))
