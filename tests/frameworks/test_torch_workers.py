"""Two processes under DistributedDataParallel."""

import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn, tensor
from torch.distributed.algorithms.join import Join
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.nn.parallel import DistributedDataParallel

import embank
import torch_model
from embank.torch import Embedding, Optimizer
from support import assert_same_state, counter, eventually
from torch_model import STEPS, ours, train


def join_group(file, rank):
    warnings.simplefilter("error", UserWarning)
    dist.init_process_group("gloo", file.as_uri(), rank=rank, world_size=2)


def as_worker(work, address, namespace, synchronous, *arguments):
    seat = {"replica": dist.get_rank(), "replicas": 2, "reduction": "mean"} if synchronous else {}
    with embank.connect(address, namespace=namespace, **seat) as client:
        return work(client, dist.get_rank(), *arguments)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """Has both workers call work(their client, their rank, *arguments), and returns futures."""
    file, context = tmp_path_factory.mktemp("group") / "file", multiprocessing.get_context("spawn")
    workers = [ProcessPoolExecutor(1, context, join_group, (file, rank)) for rank in range(2)]

    def start(work, client, *arguments, synchronous=True):
        where = client.address, client.namespace, synchronous
        return [worker.submit(as_worker, work, *where, *arguments) for worker in workers]

    yield start
    for worker in workers:
        worker.shutdown()


def results(futures):
    return [future.result() for future in futures]


def fit(client, rank, ratings, max_norm=None, steps=STEPS):
    """Returns the losses and the dense weights."""
    data, workers = torch_model.read(ratings), client.replicas or 1
    model = ours(client, data)
    if workers > 1:
        model = DistributedDataParallel(model)
    optimizers = torch.optim.SGD(model.parameters(), 0.5), Optimizer(model)

    def clip():
        assert optimizers[1].clip_grad_norm_(model.parameters(), max_norm) > max_norm

    batches = (data.batch(step, rank, workers) for step in range(steps))
    losses = train(model, optimizers, batches, max_norm and clip)
    return losses, nn.utils.parameters_to_vector(model.parameters()).detach().numpy()


def tables_of(client):
    return [client.table(name).retrieve() for name in ("users", "movies")]


@pytest.mark.parametrize("options", [(), (0.02, 20)], ids=["plain", "clipped"])
def test_two_workers_match_one_with_twice_the_batch(start, client, ratings, options):
    (first, weights), (second, other_weights) = results(start(fit, client, ratings, *options))
    assert weights.tobytes() == other_weights.tobytes()
    with embank.connect(client.address, namespace=client.namespace + "alone") as alone:
        losses, expected_weights = fit(alone, 0, ratings, *options)
        differences = [(first + second) / 2 - losses, weights - expected_weights] + [
            actual["parameters"] - expected["parameters"]
            for actual, expected in zip(tables_of(client), tables_of(alone), strict=True)
        ]
    largest = [float(np.abs(difference).max()) for difference in differences]
    print("losses {:.1e}, dense weights {:.1e}, users {:.1e}, movies {:.1e}".format(*largest))
    assert all(difference < 1e-5 for difference in largest)


def test_two_workers_repeat_bit_for_bit_through_kills(start, client, ratings, tmp_path):
    calm = results(start(fit, client, ratings))
    with embank.serve(tmp_path) as server, embank.connect(server.address) as disturbed:
        users = ours(disturbed, torch_model.read(ratings)).users.table
        running = start(fit, disturbed, ratings)
        for step in (20, 60, 100):
            eventually(lambda step=step: (users.step or 0) >= step or running[0].done())
            server.kill()
            assert not running[0].done()
            server.restart()
        for actual, expected in zip(results(running), calm, strict=True):
            assert [part.tobytes() for part in actual] == [part.tobytes() for part in expected]
        for actual, expected in zip(tables_of(disturbed), tables_of(client), strict=True):
            assert_same_state(actual, expected)


class Counting(nn.Module):
    """A loss that gives the worker's own row a gradient of -2, and has a dense parameter too."""

    def __init__(self, client):
        super().__init__()
        self.rows, self.dense = Embedding(counter(client)), nn.Parameter(torch.zeros(1))

    def forward(self, rank, by=2.0):
        return self.dense.sum() - by * self.rows(tensor([rank])).sum()


def miss_a_step(client, rank, how):
    """Worker 1 has nothing to give in the second of three steps."""
    model = DistributedDataParallel(Counting(client))
    optimizer = Optimizer(model)
    scaler = torch.amp.GradScaler("cpu", enabled=how == "overflow")
    for step in range(3):
        missing = (rank, step) == (1, 1)
        optimizer.zero_grad()
        model.train(not (missing and how == "no gradients"))
        broken = missing and how in ("overflow", "error")
        scaler.scale(model(rank, float("inf") if broken else 2)).backward()
        if missing and how == "error":
            with pytest.raises(embank.InvalidArgument, match="NaN or infinite"):
                optimizer.step()
        elif missing and how == "skip":
            optimizer.skip()
        elif not (missing and how == "no call"):
            scaler.step(optimizer)
            scaler.update()
    return optimizer.steps


@pytest.mark.parametrize("how", ["overflow", "no call", "no gradients", "skip", "error"])
def test_a_step_that_one_worker_misses_holds_nobody_up(start, client, how):
    assert results(start(miss_a_step, client, how)) == [3, 3]
    assert client.table("t").lookup([0, 1]).tolist() == [[3], [2]]


def overflow_with_one_scale(client, rank):
    model = DistributedDataParallel(Counting(client))
    optimizer, scaler = Optimizer(model), ShardedGradScaler("cpu", init_scale=8)
    for by in (2, float("inf") if rank else 2, 2):
        scaler.scale(model(rank, by)).backward()
        scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
    return scaler.get_scale()


def test_a_sharded_scaler_has_all_workers_skip_together(start, client):
    assert results(start(overflow_with_one_scale, client)) == [4, 4]
    assert client.table("t").lookup([0, 1]).tolist() == [[2], [2]]


def run_out_of_data(client, rank):
    model = DistributedDataParallel(Counting(client))
    optimizer = Optimizer(model)
    with Join([model, optimizer]):
        for _ in range(2 + 3 * rank):
            model(rank).backward()
            optimizer.step()
    return optimizer.steps


def test_workers_may_have_uneven_data(start, client):
    assert results(start(run_out_of_data, client)) == [5, 5]
    assert client.table("t").lookup([0, 1]).tolist() == [[2], [5]]


def go_asynchronously(client, rank):
    model = DistributedDataParallel(Counting(client))
    with pytest.raises(embank.InvalidArgument, match="2 workers, so choose"):
        Optimizer(model)
    seat = {"replica": rank, "replicas": 3, "reduction": "sum"}
    with (
        embank.connect(client.address, namespace=client.namespace, **seat) as wrong,
        pytest.raises(embank.InvalidArgument, match=r"replicas=3, but torch\.distributed has 2"),
    ):
        Optimizer(Counting(wrong))
    optimizer = Optimizer(model, asynchronous=True)
    model(rank, 3 + rank).backward()
    norm = optimizer.clip_grad_norm_([], 10)
    optimizer.step()
    return norm.item()


def test_workers_must_choose_and_may_be_asynchronous(start, client):
    assert results(start(go_asynchronously, client, synchronous=False)) == [5, 5]
    assert client.table("t").lookup([0, 1]).tolist() == [[3], [4]]
