"""These tests import the real frameworks, so one that is missing fails them."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tests.python.conftest import client, command, pytest_configure, server  # noqa: F401

import click_data

# The frameworks read these as they load, here and in child processes.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    GLOO_SOCKET_IFNAME="lo",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    JAX_PLATFORMS="cpu",
    KERAS_BACKEND=os.environ.get("EMBANK_KERAS_BACKEND", "tensorflow"),
    NO_GCE_CHECK="true",
    OMP_NUM_THREADS="1",
    TF_CPP_MIN_LOG_LEVEL="2",
    # Two Keras workers in one process wait for each other inside ops, so each needs a thread.
    TF_NUM_INTEROP_THREADS="4",
)

MOVIELENS = Path(__file__).parents[3] / "shared/data/ml-latest-small/ratings.csv"


def pytest_report_header():
    return f"ratings: {MOVIELENS if MOVIELENS.exists() else 'generated'}"


@pytest.fixture(scope="session")
def ratings(tmp_path_factory):
    """The path of MovieLens's ratings.csv if it is at hand, or else of a generated one like it."""
    if MOVIELENS.exists():
        return MOVIELENS
    random = np.random.default_rng(0)
    count, users, movies = 100_000, 600, 3000
    popularity = 1 / np.arange(20, 20 + movies)
    user = np.sort(random.integers(users, size=count))
    movie = random.choice(movies, count, p=popularity / popularity.sum())
    taste, appeal = random.normal(size=(users, 3)), random.normal(size=(movies, 3))
    stars = 3.5 + 0.5 * (taste[user, 0] + appeal[movie, 0]) + random.normal(0, 0.5, count)
    stars += 0.3 * (taste[user, 1:] * appeal[movie, 1:]).sum(axis=1)
    columns = {
        "userId": user + 1,
        "movieId": movie + 1,
        "rating": np.clip(np.round(2 * stars) / 2, 0.5, 5),
        "timestamp": random.integers(10**9, 15 * 10**8, count),
    }
    path = tmp_path_factory.mktemp("ratings") / "ratings.csv"
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def clicks(ratings):
    """Those ratings, shuffled: enough for 200 steps of 128."""
    read = click_data.read(ratings)
    return read[np.random.default_rng(0).permutation(len(read))[: 200 * 128]]
