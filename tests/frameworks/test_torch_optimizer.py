"""embank.torch.Optimizer on one worker, beside PyTorch's own optimizers."""

import io

import numpy as np
import pytest
import torch
from torch import nn, tensor
from torch.optim import lr_scheduler
from torch.testing import assert_close

import embank
import torch_model
from embank.torch import Embedding, Optimizer
from support import assert_same_state, counter
from torch_model import ADAGRAD, STEPS, adagrad, ours, theirs, train, weights_of


@pytest.fixture
def data(ratings):
    return torch_model.read(ratings)


def dense_optimizer(model):
    return torch.optim.Adam(model.top.parameters(), 0.01)


def pair(client, data, rule=ADAGRAD, make=adagrad, sparse=True):
    """Each model with its dense and its sparse optimizer: ours, and then PyTorch's."""
    model = ours(client, data, rule)
    twin = theirs(model, sparse)
    return [
        (model, [dense_optimizer(model), Optimizer(model)]),
        (twin, [dense_optimizer(twin), make([twin.users.weight, twin.movies.weight])]),
    ]


def assert_same_weights(model, twin):
    assert_close(weights_of(model.users.table), twin.users.weight, rtol=0, atol=1e-5)
    assert_close(weights_of(model.movies.table), twin.movies.weight, rtol=0, atol=1e-5)
    assert_close(model.top.state_dict(), twin.top.state_dict(), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("rule", "make"),
    [
        (embank.SGD(2), lambda weights: torch.optim.SGD(weights, 2)),
        (ADAGRAD, adagrad),
        (
            embank.Adam(0.01, epsilon=1e-8, sum_inside_sqrt=False, bias_correction=True),
            lambda weights: torch.optim.SparseAdam(weights, 0.01, eps=1e-8),
        ),
    ],
    ids=["sgd", "adagrad", "adam"],
)
def test_the_losses_are_those_of_pytorchs_own_layers(client, data, rule, make):
    jobs = pair(client, data, rule, make)
    start = weights_of(client.table("users"))
    actual, expected = (train(*job, map(data.batch, range(STEPS))) for job in jobs)
    print(f"largest difference {np.abs(actual - expected).max():.1e}")
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)
    assert expected[-20:].mean() < expected[:20].mean() - 0.02
    assert (weights_of(client.table("users")) - start).abs().max() > 0.05


@pytest.mark.parametrize("norm_type", [2, float("inf")])
def test_scaling_accumulation_clipping_and_a_schedule_together(client, data, norm_type):
    (model, optimizers), (twin, twin_optimizers) = pair(client, data, sparse=False)

    def run(model, optimizers, clip):
        scaler, norms = torch.amp.GradScaler("cpu", growth_interval=4), []
        schedule = lr_scheduler.ExponentialLR(optimizers[1], 0.9)
        for step in range(12):
            for half in range(2):
                loss = model(*data.batch(step, half, 2))
                scaler.scale(loss * (1e38 if step == 5 else 1)).backward()
            for optimizer in optimizers:
                scaler.unscale_(optimizer)
            norms.append(clip(model.parameters(), 0.05, norm_type))
            for optimizer in optimizers:
                scaler.step(optimizer)
                optimizer.zero_grad()
            scaler.update()
            schedule.step()
        assert not norms.pop(5).isfinite()
        return torch.stack(norms), scaler.get_scale()

    norms, scale = run(model, optimizers, optimizers[1].clip_grad_norm_)
    assert_close((norms, scale), run(twin, twin_optimizers, nn.utils.clip_grad_norm_))
    assert norms.max() > 0.05
    assert_same_weights(model, twin)
    assert optimizers[1].steps == model.users.table.step == 11


@pytest.fixture
def layer(client):
    return Embedding(counter(client))


def push(layer, ids, by=1.0):
    """A loss whose step adds to the rows."""
    return -by * layer(tensor(ids)).sum()


def test_a_scaler_needs_no_call_of_unscale(layer):
    optimizer, scaler = Optimizer(layer), torch.amp.GradScaler("cpu", init_scale=8)
    for by in (1, float("inf"), None, 2):
        scaled = scaler.scale(push(layer, [1], by or 0))
        if by is not None:
            scaled.backward()
        scaler.step(optimizer)
        scaler.update()
    assert (layer.table.lookup([1]).item(), scaler.get_scale()) == (3, 4)


def test_a_nan_in_a_table_does_not_reach_dense_gradients_through_clipping(layer):
    optimizer, dense = Optimizer(layer), nn.Parameter(torch.ones(1))
    (push(layer, [1], float("nan")) + dense).backward()
    assert optimizer.clip_grad_norm_(dense, 1).isnan()
    assert dense.grad.item() == 0


def test_a_step_spends_the_gradients_and_zero_grad_drops_them(layer):
    optimizer = Optimizer(layer)
    push(layer, [1]).backward()
    optimizer.zero_grad()
    push(layer, [2]).backward()
    optimizer.param_groups[0]["params"][0].grad = None
    loss = push(layer, [3])
    loss.backward(retain_graph=True)
    loss.backward()
    optimizer.step()
    optimizer.step()
    state = layer.table.retrieve()
    assert (state["ids"].tolist(), state["parameters"].tolist()) == ([3], [[2]])


def test_a_closure_is_evaluated_with_gradients(layer):
    optimizer = Optimizer(layer)

    def closure():
        optimizer.zero_grad()
        (loss := push(layer, [1])).backward()
        return loss

    with torch.no_grad():
        assert [optimizer.step(closure).item() for _ in range(3)] == [0, -1, -2]


def test_each_table_has_its_rate(client):
    layers = [Embedding(counter(client, name)) for name in "ab"]
    optimizer = Optimizer(layers, lr={"b": 8})
    schedule = lr_scheduler.StepLR(optimizer, 1, 0.5)
    for _ in range(2):
        sum(push(layer, [1]) for layer in layers).backward()
        optimizer.step()
        schedule.step()
    assert [layer.table.lookup([1]).item() for layer in layers] == [1.5, 12]
    assert layers[1].table.optimizer.learning_rate == 1


def test_a_lookup_sees_the_overlapped_step_before_it(layer):
    optimizer = Optimizer(layer, overlap=True)
    for step in range(30):
        (loss := push(layer, [1])).backward()
        assert -loss.item() == step
        optimizer.step()
    assert optimizer.state_dict()["table_steps"] == {"t": 30}
    assert layer.table.lookup([1]).item() == 30


def test_gradients_that_are_not_finite_change_nothing(client):
    good, bad = (Embedding(counter(client, name)) for name in ("good", "bad"))
    optimizer = Optimizer([good, bad])
    (push(good, [1]) + push(bad, [1], float("nan"))).backward()
    with pytest.raises(embank.InvalidArgument, match="'bad' has gradients that are NaN"):
        optimizer.step()
    optimizer.step()
    assert good.table.size() == bad.table.size() == 0


def test_a_job_resumes_only_at_the_step_of_its_tables(client, data):
    def start():
        model = ours(client, data, embank.Adam(0.01, bias_correction=True))
        return model, dense_optimizer(model), Optimizer(model)

    def finish(model, *optimizers):
        losses = train(model, optimizers, map(data.batch, range(3, 6)))
        return losses.tolist(), client.table("movies").retrieve()

    job, file = start(), io.BytesIO()
    train(job[0], job[1:], map(data.batch, range(3)))
    job[2].param_groups[1]["lr"] = 0.02
    torch.save([part.state_dict() for part in job], file)
    client.checkpoint("three")
    losses, state = finish(*job)

    job, saved = start(), torch.load(io.BytesIO(file.getvalue()))
    for index in (0, 2):
        with pytest.raises(embank.FailedPrecondition, match=r"'users' is at step 6.* at step 3"):
            job[index].load_state_dict(saved[index])
    assert job[2].steps == 6
    client.restore("three")
    for part, part_state in zip(job, saved, strict=True):
        part.load_state_dict(part_state)
    resumed_losses, resumed_state = finish(*job)
    assert resumed_losses == losses
    assert_same_state(resumed_state, state)


def second_client(layer, **options):
    client = layer.table.client
    return Embedding(embank.connect(client.address, namespace=client.namespace, **options).table(0))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda layer: Optimizer(nn.Linear(1, 1)), r"no table in \['Linear'\]"),
        (lambda layer: Optimizer(nn.Linear(1, 1).parameters()), "pass the model itself"),
        (lambda layer: Optimizer(layer, lr={"u": 1}), "lr names table 'u'"),
        (lambda layer: Optimizer(layer, lr=-1), "lr is -1"),
        (lambda layer: Optimizer(layer).add_param_group({"params": []}), "no further parameters"),
        (lambda layer: Optimizer(layer).load_state_dict({"state": {}}), r"for the tables \[\]"),
        (lambda layer: Optimizer([layer, second_client(layer)]), "different clients"),
        (
            lambda layer: Optimizer(
                second_client(layer, replica=0, replicas=2, reduction="sum"), asynchronous=True
            ),
            "one of 2 synchronous replicas",
        ),
    ],
)
def test_misuse_is_refused_by_name(layer, misuse, message):
    with pytest.raises(embank.InvalidArgument, match=message):
        misuse(layer)
