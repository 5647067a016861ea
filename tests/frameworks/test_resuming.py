"""`save`, `resume` and BackupAndRestore. EMBANK_KILLS sets how often a job is killed."""

import contextlib
import os
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import keras
import numpy as np
import optax
import pytest
import torch
from flax import nnx

import embank
import embank.jax
import embank.keras
import embank.torch
from embank.jax.nnx import Embed, update_tables
from resuming_worker import Loader
from support import assert_same_state, counter, increment, stored

KILLS = int(os.environ.get("EMBANK_KILLS", "4"))


class Pair:
    """Starts and kills the two workers."""

    def __init__(self, stack, framework, folder):
        command = [sys.executable, Path(__file__).with_name("resuming_worker.py"), framework]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self._files = [folder / f"{rank}.npy" for rank in range(2)]
        self._parents = []
        for _ in range(2):
            parent = stack.enter_context(subprocess.Popen(command, **pipes, start_new_session=True))
            stack.callback(os.killpg, parent.pid, signal.SIGKILL)
            self._parents.append(parent)

    def start(self, client, steps):
        for rank, parent in enumerate(self._parents):
            print(
                client.address, client.namespace, rank, steps, self._files[rank], file=parent.stdin
            )
        self._workers = list(map(int, self._lines()))
        assert self._lines() == ["ready"] * 2

    def kill(self, random):
        for rank in random.permutation(2):
            os.kill(self._workers[rank], signal.SIGKILL)
            time.sleep(random.uniform(0, 0.03))
        assert self._lines() == ["ended -9"] * 2

    def finish(self, client, steps):
        self.start(client, steps)
        assert self._lines() == ["ended 0"] * 2
        dense = {file.name: np.load(file) for file in self._files}
        with embank.connect(client.address, namespace=client.namespace) as reader:
            return {**reader.table("t").retrieve(), **dense}

    def _lines(self):
        return [parent.stdout.readline().strip() for parent in self._parents]


@pytest.mark.timeout(120 + 15 * KILLS)
@pytest.mark.parametrize("framework", ["torch", "jax", "keras"])
def test_a_job_that_is_killed_and_rolled_back_ends_as_an_undisturbed_one(
    client, tmp_path, framework
):
    random = np.random.default_rng(0)

    def saves():
        return [one for one in client.checkpoints() if not one.abandoned]

    with contextlib.ExitStack() as stack:
        pair = Pair(stack, framework, tmp_path)
        for kill in range(KILLS):
            pair.start(client, 10**6)
            if kill == KILLS // 2:
                while len(saves()) < 3:
                    time.sleep(0.05)
            time.sleep(random.uniform(0, 1 if framework == "keras" else 0.4))
            pair.kill(random)
            if kill == KILLS // 2:
                with embank.connect(client.address, namespace=client.namespace) as operator:
                    operator.restore(saves()[0].name)
        steps = int(client.current_checkpoint().metadata["step"]) + 4
        disturbed = pair.finish(client, steps)
        print(f"{steps} steps")
        calm = stack.enter_context(embank.connect(client.address, namespace=f"calm-{framework}"))
        assert_same_state(disturbed, pair.finish(calm, steps))


def torch_job(client, **options):
    table = counter(client)
    model = torch.nn.Sequential(embank.torch.Embedding(table), torch.nn.Linear(1, 1))
    dense = torch.optim.SGD(model.parameters(), 0.1)
    return table, {
        "model": model,
        "optimizer": embank.torch.Optimizer(model, dense=dense, **options),
    }


def train(parts, scale=1):
    (scale * parts["model"](torch.tensor([1]))).sum().backward()
    parts["optimizer"].step()
    parts["optimizer"].zero_grad()


def test_a_job_that_dies_before_its_first_save_resumes_from_where_it_began(client):
    increment(counter(client), [1], step=500)
    table, parts = torch_job(client, warm_start=True)
    began = parts["model"][1].weight.item()
    assert embank.torch.resume(client, **parts) == 0
    train(parts)
    with (
        embank.connect(client.address, namespace=client.namespace) as again,
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("error", UserWarning)
        table, parts = torch_job(again)
        assert embank.torch.resume(again, **parts) == 0
        assert (stored(table), parts["model"][1].weight.item()) == ({1: 1}, began)
        train(parts)
        embank.torch.save(again, **parts)
        assert embank.torch.resume(again, **parts) == 1
        assert embank.torch.resume(again, checkpoint="step-0", **parts) == 0


def test_another_job_is_refused_before_anything_is_restored(client):
    table, parts = torch_job(client)
    embank.torch.resume(client, metadata={"data": "a"}, **parts)
    train(parts)
    before = stored(table)
    for error, cause, call in [
        (embank.FailedPrecondition, "data 'a'", {"metadata": {"data": "b"}, **parts}),
        (embank.FailedPrecondition, "model, optimizer", {"model": parts["model"]}),
        (embank.NotFound, "step-7", {"checkpoint": "step-7", **parts}),
        (embank.InvalidArgument, "loader is a list", {"loader": [], **parts}),
    ]:
        with pytest.raises(error, match=cause):
            embank.torch.resume(client, **call)
    odd = Loader(0)
    odd.state_dict = lambda: {"path": Path("data")}
    with pytest.raises(embank.InvalidArgument, match="PosixPath"):
        embank.torch.save(client, loader=odd)
    assert (stored(table), len(client.checkpoints())) == (before, 1)


def test_a_new_rate_in_the_script_outlasts_the_restore(client):
    table, parts = torch_job(client)
    embank.torch.resume(client, **parts)
    table.set_optimizer(learning_rate=0.5)
    for _ in range(2):
        counter(client, optimizer=embank.SGD(0.5))
        embank.torch.resume(client, **parts)
        assert table.optimizer.learning_rate == 0.5
    counter(client, "new")
    with pytest.raises(embank.FailedPrecondition, match="has no table 'new'"):
        embank.torch.resume(client, **parts)


def test_tables_that_go_with_no_save_are_not_taken_for_a_first_start(client):
    _, parts = torch_job(client)
    client.checkpoint("by-hand")
    embank.torch.resume(client, **parts)
    client.restore("by-hand")
    with pytest.raises(embank.FailedPrecondition, match=r"none of \['step-0'\] goes with them"):
        embank.torch.resume(client, **parts)


def test_a_start_that_died_after_offload_does_not_stop_the_next(client):
    def start():
        return embank.torch.offload(torch.nn.Sequential(torch.nn.Embedding(3, 1)), client)

    start()
    model = start()
    with pytest.warns(UserWarning, match="keeps the untrained rows"):
        embank.torch.resume(client, model=model)
    assert model(torch.tensor([1])).shape == (1, 1)
    client.delete_checkpoint("step-0")
    increment(model[0].table, [1], step=1)
    with pytest.raises(embank.FailedPrecondition, match="had rows of its own"):
        embank.torch.resume(client, model=start())
    assert client.checkpoints() == []


def test_a_loader_that_is_read_ahead_is_saved_where_the_loop_is():
    class Endless(Loader):
        def __iter__(self):
            return self

    ahead = embank.torch.Lookahead(Endless(0), {})
    for taken, _ in zip(range(1, 4), ahead, strict=False):
        assert ahead.state_dict() == {"position": taken}
    assert not hasattr(embank.torch.Lookahead([], {}), "state_dict")


def keras_job(table):
    model = keras.Sequential([keras.Input((), dtype="int64"), embank.keras.Embedding(table)])
    model.compile(embank.keras.Optimizer("sgd"), "mse", run_eagerly=True)
    return model


def test_state_of_another_history_is_refused_at_the_same_step(client, tmp_path):
    table, parts = torch_job(client)
    client.checkpoint("start")
    train(parts)
    saved = {name: part.state_dict() for name, part in parts.items()}
    client.restore("start")
    model = keras_job(table)
    model.train_on_batch(np.array([1]), np.ones(1))
    for name, part in parts.items():
        with pytest.raises(embank.FailedPrecondition, match="step 1 of another history"):
            part.load_state_dict(saved[name])
    model.save_weights(tmp_path / "model.weights.h5")
    client.restore("start")
    increment(table, [1], step=1)
    model.load_weights(tmp_path / "model.weights.h5")
    with pytest.raises(Exception, match="step 1 of another history"):
        model.train_on_batch(np.array([1]), np.ones(1))


def test_a_fresh_optimizer_that_meets_a_trained_table_says_so(client):
    table = counter(client)
    increment(table, [1], step=5)
    with pytest.warns(UserWarning, match=r"trained already: 't' \(step 5\)"):
        train(torch_job(client)[1])
    with pytest.warns(UserWarning, match=r"trained already: 't' \(step 6\)"):
        keras_job(table).train_on_batch(np.array([1]), np.ones(1))


def test_a_flax_model_goes_on_from_its_save(client):
    table = counter(client, vocabulary_size=2)

    @nnx.jit
    def step(model, optimizer):
        optimizer.update(model, nnx.grad(lambda model: model(jnp.array([1])).sum())(model))

    def run(steps):
        model = nnx.Sequential(Embed(table), nnx.Linear(1, 1, rngs=nnx.Rngs(0)))
        chain = optax.chain(update_tables(model), optax.adam(0.1))
        job = model, nnx.Optimizer(model, chain, wrt=nnx.Param)
        state, first = embank.jax.resume(client, nnx.state(job))
        nnx.update(job, state)
        for number in range(first + 1, steps + 1):
            step(*job)
            if number == 2:
                embank.jax.save(client, nnx.state(job), step=number).result()
        return first, model.layers[1].kernel[...].item(), stored(table)

    calm = run(4)
    assert (calm[0], run(4)) == (0, (2, *calm[1:]))


def test_every_kind_of_leaf_comes_back(client):
    counter(client)

    def state_of(number):
        return {
            "half": jnp.full((2, 3), number, jnp.bfloat16),
            "placed": jax.device_put(jnp.arange(3) + number, jax.devices()[0]),
            "weak": jnp.asarray(number / 4),
            "keys": jax.random.split(jax.random.key(number)),
            "host": [np.arange(number) + 2**40, np.float64(number), np.array([str(number)])],
            "plain": (number, number > 1, str(number), None),
        }

    def described(state):
        state["keys"] = jax.random.key_data(state["keys"])
        return [(type(leaf), repr(leaf)) for leaf in jax.tree.leaves(state)]

    assert embank.jax.resume(client, state_of(1))[1] == 0
    embank.jax.save(client, state_of(7), step=3)
    state, step = embank.jax.resume(client, state_of(1))
    assert (described(state), step) == (described(state_of(7)), 3)
    with pytest.raises(embank.InvalidArgument, match=r"state\['a'\] is a object"):
        embank.jax.save(client, {"a": object()}, step=4)
