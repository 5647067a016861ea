"""The layers with their inputs on a GPU."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import embank
from embank.torch import Optimizer, materialize, offload
from torch_model import weights_of

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.one, self.top = nn.Embedding(50, 8, padding_idx=0), nn.Linear(8, 1)
        self.mean, self.max = nn.EmbeddingBag(50, 8), nn.EmbeddingBag(50, 8, mode="max")

    def forward(self, ids):
        return self.top(self.one(ids).sum(1) + self.mean(ids) + self.max(ids)).square().mean()


@pytest.mark.parametrize("compiled", [False, True])
def test_scaled_and_clipped_steps_are_those_of_pytorchs_layers(client, compiled):
    torch.manual_seed(0)
    theirs = Model().cuda()
    ours = offload(copy.deepcopy(theirs).cpu(), client, optimizer=embank.SGD(0.1)).cuda()
    optimizers = [torch.optim.SGD(model.parameters(), 0.1) for model in (theirs, ours)]
    optimizers[1] = Optimizer(ours, dense=optimizers[1])
    batches, busy = torch.randint(50, (6, 16, 4), device="cuda"), torch.ones(4096, 4096).cuda()
    for model, optimizer in zip((theirs, ours), optimizers, strict=True):
        forward = torch.compile(model, fullgraph=True) if compiled else model
        scaler = torch.amp.GradScaler("cuda", growth_interval=2)
        for step, ids in enumerate(batches):
            scaler.scale(forward(ids) * (float("inf") if step == 3 else 1)).backward()
            busy @ busy  # A copy of the scale that does not wait would come too early.
            scaler.unscale_(optimizer)
            assert all(parameter.grad.is_cuda for parameter in model.parameters())
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
    assert_close(weights_of(ours.one.table).cuda(), theirs.one.weight, rtol=1e-4, atol=1e-5)
    assert_close(materialize(ours).state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-5)
