"""Random programs of common habits, on PyTorch's layers and on ours."""

import copy
import random

import pytest
import torch
from torch import nn
from torch.optim.lr_scheduler import ExponentialLR
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import embank
from embank.torch import Optimizer, offload
from torch_model import weights_of

ROWS, DIM = 7, 3


class LazyAdam(torch.optim.SparseAdam):
    """SparseAdam on dense gradients, since PyTorch cannot clip sparse ones."""

    def step(self):
        dense = {p: p.grad for p in self.param_groups[0]["params"] if p.grad is not None}
        for parameter, grad in dense.items():
            parameter.grad = grad.to_sparse(1)
        super().step()
        for parameter, grad in dense.items():
            parameter.grad = grad


RULES = {
    "sgd": (embank.SGD(0.1), lambda weights: torch.optim.SGD(weights, 0.1)),
    "adagrad": (
        embank.Adagrad(0.1, epsilon=1e-10),
        lambda weights: torch.optim.Adagrad(weights, 0.1, initial_accumulator_value=0.1),
    ),
    "adam": (
        embank.Adam(0.05, epsilon=1e-3, sum_inside_sqrt=False, bias_correction=True),
        lambda weights: LazyAdam(weights, 0.05, eps=1e-3),
    ),
}


class Model(nn.Module):
    def __init__(self, mode):
        super().__init__()
        pretrained = torch.randn(ROWS, DIM)
        words = nn.Embedding.from_pretrained(pretrained, freeze=False, padding_idx=0)
        self.left = nn.ModuleDict({"words": words})
        self.right = nn.ModuleDict({"bags": nn.EmbeddingBag(ROWS, DIM, mode=mode, padding_idx=1)})
        self.tied = nn.EmbeddingBag(ROWS, DIM, mode="sum")
        self.tied.weight = words.weight
        self.top, self.gain = nn.Linear(DIM, 1), nn.Parameter(torch.ones(3))

    def forward(self, ids, uses):
        parts = {
            "words": lambda: self.left["words"](ids).sum(1),
            "bags": lambda: self.right["bags"](ids.flatten(), torch.tensor([0, 2, 2, 7])),
            "tied": lambda: self.tied(ids, None, self.gain.expand_as(ids)),
        }
        return sum((self.top(parts[use]().tanh()) - 1).square().sum() for use in uses)

    def tables(self):
        return [self.left["words"].weight, self.right["bags"].weight]


class Program:
    """Each method is a habit. Two programs with the same seed make the same choices."""

    def __init__(self, seed, model, optimizers, tables_optimizer):
        self.random, self.model, self.optimizers = random.Random(seed), model, optimizers
        self.schedule, self.seen = ExponentialLR(tables_optimizer, 0.8), []

    def run(self, steps):
        habits = [self.backward] * 4 + [self.partial_backward, self.gradient_of_some, self.freeze]
        habits += [self.zero, self.clip, self.clip, self.edit, self.switch_mode, self.convert]
        for _ in range(steps):
            for habit in self.random.choices(habits, k=self.random.randint(1, 6)):
                habit()
            for optimizer in self.optimizers:
                optimizer.step()
            self.zero()

    def loss(self, recomputed=False):
        ids = torch.tensor(self.random.choices(range(ROWS), k=12)).view(4, 3)
        uses = self.random.sample(["words", "bags", "tied"], self.random.randint(1, 3))
        if recomputed:
            loss = checkpoint(self.model, ids, uses, use_reentrant=False)
        else:
            loss = self.model(ids, uses)
        self.seen.append(loss.detach())
        return loss + self.model.gain.sum() * 0.01

    def some(self):
        """A part of the model, or all of it."""
        return self.random.choice([self.model, self.model, self.model.left, self.model.right])

    def backward(self):
        how = self.random.randrange(8)
        loss = self.loss(recomputed=how == 0)
        if how == 1:
            loss.backward(retain_graph=True)
        elif how == 2:
            self.freeze()
        loss.backward()

    def partial_backward(self):
        wanted = [p for p in self.model.parameters() if self.random.random() < 0.5]
        self.loss().backward(inputs=[self.model.gain, *(p for p in wanted if p.requires_grad)])

    def gradient_of_some(self):
        some = [p for p in self.model.parameters() if self.random.random() < 0.5]
        wanted = [p for p in some if p.requires_grad] or [self.model.gain]
        grads = torch.autograd.grad(self.loss(), wanted, allow_unused=True)
        self.seen += [torch.zeros(()) if grad is None else grad.norm() for grad in grads]
        if self.random.random() < 0.5:
            for parameter, grad in zip(wanted, grads, strict=True):
                parameter.grad = None if grad is None else grad.clone()

    def freeze(self):
        part, wanted, how = self.some(), self.random.random() < 0.6, self.random.randrange(4)
        if how == 0:
            part.requires_grad_(wanted)
        elif how == 1:
            self.model.tied.requires_grad_(wanted)
        elif how == 2:
            self.model.right["bags"].weight.requires_grad_(wanted)
        else:
            for parameter in part.parameters():
                parameter.requires_grad = wanted
        self.model.gain.requires_grad = True

    def zero(self):
        how, to_none = self.random.randrange(3), self.random.random() < 0.7
        if how == 0:
            self.model.zero_grad(to_none)
        elif how == 1:
            for optimizer in self.optimizers:
                optimizer.zero_grad(to_none)
        else:
            for parameter in self.model.parameters():
                parameter.grad = None

    def clip(self):
        groups = [group for optimizer in self.optimizers for group in optimizer.param_groups]
        in_groups = [parameter for group in groups for parameter in group["params"]]
        parameters = self.random.choice([list(self.some().parameters()), in_groups])
        foreach, order = self.random.choice([None, True]), self.random.choice([1, 2, "inf", None])
        if order is not None:
            self.seen.append(nn.utils.clip_grad_norm_(parameters, 1, order, foreach=foreach))
        elif any(parameter.grad is not None for parameter in parameters):
            nn.utils.clip_grad_value_(parameters, 0.3, foreach)

    def edit(self):
        how, squares = self.random.randrange(7), torch.zeros(())
        for parameter in self.some().parameters():
            if parameter.grad is None:
                continue
            if how == 0:
                parameter.grad /= 3
            elif how == 1:
                parameter.grad.data.clamp_(-0.2, 0.4)
            elif how == 2:
                parameter.grad = parameter.grad.tanh() * 2
            elif how == 3:
                parameter.grad.data = parameter.grad.data + parameter.grad.clone()
            elif how == 4:
                parameter.grad.detach().zero_()
            elif how == 5:
                parameter.grad[parameter.grad > 0.5] = 0.5
            squares += parameter.grad.detach().pow(2).sum()
        self.seen.append(squares)

    def switch_mode(self):
        self.some().train(self.random.random() < 0.5)

    def convert(self):
        self.model.to(torch.get_default_device(), torch.float32)


@pytest.mark.filterwarnings("ignore:Detected call of", "ignore:Sparse invariant")
@pytest.mark.parametrize("seed", range(30))
def test_a_random_program_leaves_the_same_rows(client, seed):
    compare(client, seed)


def compare(client, seed):
    torch.manual_seed(seed)
    name = list(RULES)[seed % 3]
    rule, make = RULES[name]
    # With "max", a row that wins no column gets zeros, on which LazyAdam would not move it.
    theirs = Model(random.Random(seed).choice(["sum", "mean"] + ["max"] * (name != "adam")))
    ours = offload(copy.deepcopy(theirs), client, optimizer=rule)
    start = [weight.detach().clone() for weight in theirs.tables()]

    dense = torch.optim.SGD([*theirs.top.parameters(), theirs.gain], 0.02)
    tables = make(theirs.tables())
    expected = Program(seed, theirs, [dense, tables], tables)
    dense = torch.optim.SGD(ours.parameters(), 0.02)
    tables = Optimizer(ours, dense=dense if seed % 2 else None, overlap=seed % 5 == 0)
    actual = Program(seed, ours, [tables] if seed % 2 else [dense, tables], tables)
    for program in (expected, actual):
        program.run(8)
        program.schedule.step()
        if program is actual:
            dense.param_groups[0]["lr"] = 0.02  # With `dense`, the schedule has reached it too.
        program.run(8)

    assert_close(actual.seen, expected.seen, rtol=1e-4, atol=1e-4)
    rows = [weights_of(weight.table).to(weight.device) for weight in ours.tables()]
    assert_close(rows, theirs.tables(), rtol=1e-4, atol=1e-5)
    assert not all(map(torch.equal, rows, start))
