"""Trains with PyTorch, and stops in the middle of an epoch, with its loader's workers alive."""

import sys

import torch
from gates import gate

torch.manual_seed(3)
data = torch.utils.data.TensorDataset(torch.randn(512, 32), torch.randn(512, 1))
loader = torch.utils.data.DataLoader(data, batch_size=16, shuffle=True, num_workers=2)
model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.Dropout(), torch.nn.Linear(64, 1))
optimiser = torch.optim.Adam(model.parameters())
for epoch in range(1, 5):
    for at, (inputs, targets) in enumerate(loader):
        optimiser.zero_grad()
        loss = (model(inputs) - targets).square().mean()
        loss.backward()
        optimiser.step()
        if at == 10:
            gate(epoch)
    print(epoch, loss.item())
torch.save(model.state_dict(), f"{sys.argv[1]}/weights.pt")
