"""Two processes under DistributedDataParallel or fully_shard."""

import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn, tensor
from torch.distributed.algorithms.join import Join
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.nn.parallel import DistributedDataParallel

import embank
import torch_model
from embank.torch import Embedding, Optimizer, offload
from support import assert_same_state, counter, eventually, stored
from torch_model import ADAGRAD, STEPS, adagrad, original, ours, train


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
        model.module.rows.requires_grad_(not (missing and how == "no gradients"))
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
    assert nn.utils.clip_grad_norm_(model.module.rows.parameters(), 10) == norm
    optimizer.step()
    return norm.item()


def test_workers_must_choose_and_may_be_asynchronous(start, client):
    assert results(start(go_asynchronously, client, synchronous=False)) == [5, 5]
    assert client.table("t").lookup([0, 1]).tolist() == [[3], [4]]


def sharded(model):
    mesh = init_device_mesh("cpu", (2,))
    for part in (model.users, model.top, model):
        fully_shard(part, mesh=mesh)
    return model


WRAPPERS = {"ddp": DistributedDataParallel, "fully_shard": sharded}
CLIPS = {
    "norm": lambda model, _: nn.utils.clip_grad_norm_(model.parameters(), 0.02),
    "value": lambda model, _: nn.utils.clip_grad_value_(model.parameters(), 1e-4),
    "method": lambda model, optimizer: optimizer.clip_grad_norm_(model.parameters(), 0.02),
}


def fit_offloaded(client, rank, ratings, wrapper, clip, folder):
    """Starts again halfway, from a distributed checkpoint."""
    data, losses = torch_model.read(ratings), []
    for steps in (range(4), range(4, 8)):
        model = WRAPPERS[wrapper](offload(original(data, seed=rank), client, optimizer=ADAGRAD))
        optimizer = Optimizer(model, dense=adagrad(model.parameters()))
        if steps.start:
            dcp.load(
                state := dict(enumerate(get_state_dict(model, optimizer))), checkpoint_id=folder
            )
            set_state_dict(model, optimizer, model_state_dict=state[0], optim_state_dict=state[1])
        batches = (data.batch(step, rank, 2) for step in steps)
        losses += list(train(model, [optimizer], batches, partial(CLIPS[clip], model, optimizer)))
        if not steps.start:
            dcp.save(dict(enumerate(get_state_dict(model, optimizer))), checkpoint_id=folder)
    return losses


@pytest.mark.parametrize(
    ("wrapper", "clip"),
    [("ddp", "norm"), ("ddp", "value"), *(("fully_shard", clip) for clip in CLIPS)],
)
def test_offloaded_workers_match_the_original(start, client, ratings, tmp_path, wrapper, clip):
    losses = results(start(fit_offloaded, client, ratings, wrapper, clip, tmp_path))
    data = torch_model.read(ratings)
    model = original(data)
    clipping = partial(CLIPS["norm" if clip == "method" else clip], model, None)
    expected = train(model, [adagrad(model.parameters())], map(data.batch, range(8)), clipping)
    np.testing.assert_allclose(np.mean(losses, axis=0), expected, rtol=0, atol=1e-5)
    for rows, layer in zip(tables_of(client), (model.users, model.movies), strict=True):
        np.testing.assert_allclose(rows["parameters"], layer.weight.detach(), rtol=0, atol=1e-5)


def train_only_tables(client, rank, find_unused_parameters):
    layer = Embedding(counter(client))
    model = DistributedDataParallel(layer, find_unused_parameters=find_unused_parameters)
    optimizer = Optimizer(model, dense=torch.optim.Adam(model.parameters()))
    with Join([model, optimizer]):
        for _ in range(2 + rank):
            (-2 * model(tensor([rank]))).sum().backward()
            optimizer.step()
            optimizer.zero_grad()


@pytest.mark.parametrize("find_unused_parameters", [False, True])
def test_ddp_takes_a_model_without_dense_weights(start, client, find_unused_parameters):
    results(start(train_only_tables, client, find_unused_parameters))
    assert stored(client.table("t")) == {0: 2, 1: 3}


ADAM = embank.Adam(0.1, epsilon=1e-8, sum_inside_sqrt=False, bias_correction=True)
USERS_OF_B = [[], [], [0], [], [1], [0, 1], [1]]  # The workers that use table b, by step.


def use_a_table_now_and_then(client, rank):
    layers = nn.ModuleList(Embedding(counter(client, name, optimizer=ADAM)) for name in "ab")
    optimizer = Optimizer(layers)
    for users in USERS_OF_B:
        for layer in layers[: 1 + (rank in users)]:
            (-layer(tensor([0]))).sum().backward()
        nn.utils.clip_grad_value_(layers.parameters(), 0.75)
        optimizer.step()
        layers.zero_grad()


def test_workers_agree_on_a_table_that_only_some_of_them_use(start, client):
    results(start(use_a_table_now_and_then, client))
    weight = nn.Parameter(torch.zeros(1, 1))
    optimizer = torch.optim.SparseAdam([weight], 0.1)
    for users in filter(None, USERS_OF_B):
        weight.grad = tensor([[-min(len(users) / 2, 0.75)]]).to_sparse(1)
        optimizer.step()
    state = client.table("b").retrieve(counts=True)
    assert state["parameters"].item() == pytest.approx(weight.item(), rel=1e-5)
    assert state["counts"].item() == 5


def overflow_with_one_optimizer(client, rank):
    model = DistributedDataParallel(Counting(client))
    optimizer = Optimizer(model, dense=torch.optim.SGD(model.parameters(), 1))
    scaler = torch.amp.GradScaler("cpu", init_scale=8)
    for by in (2, float("inf") if rank else 2, 2):
        scaler.scale(model(rank, by)).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    return scaler.get_scale(), model.module.dense.item()


def test_with_one_optimizer_all_workers_skip_an_overflow(start, client):
    assert results(start(overflow_with_one_optimizer, client)) == [(4, -2), (4, -2)]
    assert stored(client.table("t")) == {0: 2, 1: 2}


def save_and_resume(client, rank):
    """Returns the step, the row and this worker's dense weight after a step that is taken back."""
    model = nn.Sequential(Embedding(counter(client)))
    dense, optimizer = nn.Linear(1, 1), Optimizer(model, asynchronous=True)
    parts = {"model": model, "dense": dense, "optimizer": optimizer}
    embank.torch.resume(client, **parts)
    for step in (1, 2):
        nn.init.constant_(dense.weight, 10 * step + rank)
        (-model(tensor([1]))).sum().backward()
        optimizer.step()
        if step == 1:
            embank.torch.save(client, step=step, **parts)
    return embank.torch.resume(client, **parts), stored(model[0].table), dense.weight.item()


def test_asynchronous_workers_save_and_resume_together(start, client):
    outcomes = results(start(save_and_resume, client, synchronous=False))
    assert outcomes == [(1, {1: 2}, 10), (1, {1: 2}, 11)]
