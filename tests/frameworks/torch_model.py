"""One model of ratings, on PyTorch's embedding layers or on ours, and its data."""

import copy
import functools

import numpy as np
import pandas as pd
import torch
from torch import nn

import embank
import embank.torch

DIM, HISTORY, STEPS, BATCH = 8, 10, 200, 128
# PyTorch's Adagrad divides by sqrt(a) + eps, as ours does.
ADAGRAD = embank.Adagrad(0.1, initial_accumulator_value=1e-4, epsilon=1e-10)


class Ratings:
    """Each rating comes with a bag of the movies just before it in the file, of the same user."""

    def __init__(self, path):
        frame = pd.read_csv(path)
        self.users, self.movies = (pd.factorize(frame[name])[0] for name in ("userId", "movieId"))
        self.labels = (frame["rating"] >= 4).to_numpy(np.float32)
        self.sizes = {"users": self.users.max() + 1, "movies": self.movies.max() + 1}
        self.order = np.random.default_rng(0).permutation(len(frame))

    def batch(self, step, rank=0, workers=1):
        rows = self.order[step * BATCH : (step + 1) * BATCH].reshape(workers, -1)[rank]
        before = rows[:, None] - np.arange(1, HISTORY + 1)
        kept = (before >= 0) & (self.users[before] == self.users[rows, None])
        lengths = kept.sum(axis=1)
        arrays = self.users[rows], self.movies[rows], self.movies[before[kept]]
        arrays += lengths.cumsum() - lengths, self.labels[rows]
        return [torch.tensor(array) for array in arrays]


read = functools.cache(Ratings)


class Model(nn.Module):
    def __init__(self, users, movies, history):
        super().__init__()
        self.users, self.movies, self.history = users, movies, history
        torch.manual_seed(0)
        self.top = nn.Sequential(nn.Linear(4 * DIM, 16), nn.Tanh(), nn.Linear(16, 1))

    def forward(self, users, movies, history, offsets, labels):
        user, movie = self.users(users), self.movies(movies)
        logits = self.top(torch.cat([user, movie, user * movie, self.history(history, offsets)], 1))
        return nn.functional.binary_cross_entropy_with_logits(logits.squeeze(1), labels)


def adagrad(weights):
    return torch.optim.Adagrad(weights, 0.1, initial_accumulator_value=1e-4, eps=1e-10)


def original(data, seed=0):
    """On PyTorch's own layers, for offload."""
    torch.manual_seed(seed)
    users, movies = (nn.Embedding(size, DIM) for size in data.sizes.values())
    history = nn.EmbeddingBag(*movies.weight.shape)
    history.weight = movies.weight
    for layer in (users, movies):
        nn.init.normal_(layer.weight, std=0.1)
    return Model(users, movies, history)


def ours(client, data, rule=ADAGRAD):
    users, movies = (
        client.create_table(name, DIM, vocabulary_size=size, optimizer=rule)
        for name, size in data.sizes.items()
    )
    layers = embank.torch.Embedding(users), embank.torch.Embedding(movies)
    return Model(*layers, embank.torch.EmbeddingBag(movies))


def theirs(model, sparse=True):
    """The same model at the same weights, with nothing of Embank in it."""
    users, movies = (
        nn.Embedding.from_pretrained(weights_of(layer.table), freeze=False, sparse=sparse)
        for layer in (model.users, model.movies)
    )
    history = nn.EmbeddingBag(*movies.weight.shape, sparse=sparse)
    history.weight = movies.weight
    twin = Model(users, movies, history)
    twin.top = copy.deepcopy(model.top)
    return twin


def weights_of(table):
    return torch.from_numpy(table.retrieve()["parameters"])


def train(model, optimizers, batches, clip=None):
    losses = []
    for batch in batches:
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss = model(*batch)
        loss.backward()
        if clip is not None:
            clip()
        for optimizer in optimizers:
            optimizer.step()
        losses.append(loss.item())
    return np.array(losses)
