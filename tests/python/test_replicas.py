"""Synchronous replicas."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import embank
from support import assert_same_state, counter, eventually

OPTIONS = {"optimizer": embank.Adagrad(0.1), "initializer": embank.Normal(1, seed=1)}


@contextlib.contextmanager
def replicas_of(client, count, reduction="sum", **options):
    with contextlib.ExitStack() as stack:
        options |= {"namespace": client.namespace, "replicas": count, "reduction": reduction}
        yield [
            stack.enter_context(embank.connect(client.address, replica=index, **options))
            for index in range(count)
        ]


def together(work, replicas):
    with ThreadPoolExecutor(len(replicas)) as pool:
        return list(pool.map(work, replicas))


def add_one(replica, step):
    replica.update({"t": ([1], [[-1.0]])}, step=step)


def refusal_of(replica, step):
    """With a short timeout, a busy machine may end the call before the server does."""
    with pytest.raises((embank.FailedPrecondition, embank.Unavailable)) as raised:
        add_one(replica, step)
    return str(raised.value)


def batch(step, replica):
    random = np.random.default_rng([step, replica])
    return random.permutation(40)[:20], random.normal(size=(20, 3)).astype(np.float32)


def train(replica, steps):
    for step in steps:
        replica.update({"t": batch(step, replica.replica)}, step=step)


def train_alone(client, steps, count):
    table = client.create_table("alone", 3, **OPTIONS)
    for step in steps:
        client.update({"alone": [batch(step, index) for index in range(count)]}, step=step)
    return table.retrieve(counts=True)


def test_replicas_of_two_jobs_never_share_a_round(client, monkeypatch):
    table = counter(client)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "launched")
    with (
        replicas_of(client, 2, job="other") as (partner, stranger),
        replicas_of(client, 2, timeout=0.5) as (hasty, _),
        ThreadPoolExecutor(1) as pool,
    ):
        waiting = pool.submit(add_one, stranger, step=1)
        eventually(lambda: "in job 'other' and not 'launched'" in refusal_of(hasty, step=1))
        assert table.size() == 0
        add_one(partner, step=1)
        waiting.result()
    with (
        replicas_of(client, 2) as (first, _),
        replicas_of(client, 2, job="launched") as (_, second),
    ):
        together(lambda replica: add_one(replica, step=2), [first, second])
    assert table.lookup([1]).tolist() == [[4]]


def test_of_two_live_claimants_of_a_number_the_earlier_is_refused(client, monkeypatch):
    counter(client)
    with replicas_of(client, 2) as (first, second):
        together(lambda replica: replica.update({}, step=1), [first, second])
        monkeypatch.setattr("embank._replicas._PROCESS_BITS", 12345)  # As in another process.
        with replicas_of(client, 2) as (_, claimant):
            together(lambda replica: replica.update({}, step=2), [first, claimant])
        with pytest.raises(embank.FailedPrecondition, match=r"another process .* replica 1 of 2"):
            second.update({}, step=3)


def test_a_round_is_one_step_on_the_sum_in_order_of_replica(client):
    table = client.create_table("t", 3, **OPTIONS)
    with replicas_of(client, 3) as replicas:
        together(lambda replica: train(replica, range(20)), replicas)
    assert_same_state(table.retrieve(counts=True), train_alone(client, range(20), 3))


def test_a_mean_counts_idle_replicas_and_takes_bags(client):
    table = counter(client)
    parts = [
        {"t": (embank.Bags([1, 2], [0, 2], combiner="mean"), [[-8]])},
        {"t": ([2], [[-4]])},
        {},
        {},
    ]
    with replicas_of(client, 4, "mean") as replicas:
        together(lambda replica: replica.update(parts[replica.replica], step=1), replicas)
    assert table.lookup([1, 2]).tolist() == [[1], [2]]


def test_a_replicas_part_may_take_many_messages(client, monkeypatch):
    table = client.create_table("t", 3, **OPTIONS)
    expected = train_alone(client, range(3), 2)
    monkeypatch.setattr("embank._batching.MAX_IDS", 7)
    with replicas_of(client, 2) as replicas:
        together(lambda replica: train(replica, range(3)), replicas)
    assert_same_state(table.retrieve(counts=True), expected)


def test_a_missing_replica_is_named_and_a_job_may_come_back_smaller(client):
    table = counter(client)

    def fail(replica):
        with pytest.raises(embank.FailedPrecondition, match="replica 1 of 3 did not send step 7"):
            replica.update({"t": ([1], [[-1]])}, step=7)

    with replicas_of(client, 3, timeout=2) as replicas:
        together(fail, [replicas[0], replicas[2]])
    assert (table.size(), table.step) == (0, None)
    with replicas_of(client, 2) as replicas:
        together(lambda replica: replica.update({"t": ([1], [[-1]])}, step=7), replicas)
    assert table.lookup([1]).tolist() == [[2]]


def test_replicas_that_disagree_change_nothing(client):
    table = counter(client)

    def on_the_rate(replica):
        with pytest.raises(embank.InvalidArgument, match=r"disagree.*learning rates 1 and 2"):
            replica.update(
                {"t": ([replica.replica], [[-1]])}, learning_rate=replica.replica + 1, step=1
            )

    def on_the_step(replica):
        with pytest.raises(embank.FailedPrecondition, match="did not send step") as raised:
            replica.update({"t": ([1], [[-1]])}, step=replica.replica)
        return str(raised.value)

    with replicas_of(client, 2, timeout=2) as replicas:
        together(on_the_rate, replicas)
        assert "of 2 has sent step" in "".join(together(on_the_step, replicas))
    assert table.size() == 0


def test_two_workers_with_one_number_are_told(client):
    counter(client)

    def fail(replica):
        with pytest.raises(embank.FailedPrecondition) as raised:
            replica.update({"t": ([1], [[-1]])}, step=1)
        return str(raised.value)

    with replicas_of(client, 2, timeout=2) as one, replicas_of(client, 2, timeout=2) as other:
        assert "a number of its own" in "".join(together(fail, [one[0], other[0]]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"replica": 0, "replicas": 2}, "reduction is None"),
        ({"replica": 2, "replicas": 2, "reduction": "sum"}, "count from 0"),
        ({"replicas": 2, "reduction": "sum"}, "give both"),
        ({"replica": 0.5, "replicas": 2, "reduction": "sum"}, "replica 0.5"),
    ],
)
def test_bad_replicas_are_refused(client, options, message):
    with pytest.raises(embank.InvalidArgument, match=message):
        embank.connect(client.address, **options)


def test_a_round_needs_a_step(client):
    counter(client)
    with replicas_of(client, 1) as [only], pytest.raises(embank.InvalidArgument, match="no step"):
        only.update({"t": ([1], [[1]])})


def test_rounds_are_applied_once_through_kills(tmp_path):
    with embank.serve(tmp_path, shards=4) as server, embank.connect(server.address) as client:
        table = client.create_table("t", 3, **OPTIONS)
        with replicas_of(client, 3) as replicas, ThreadPoolExecutor(3) as pool:
            running = [pool.submit(train, replica, range(400)) for replica in replicas]
            for step in range(20, 400, 40):
                while (table.step or 0) < step and not any(f.done() for f in running):
                    time.sleep(0.002)
                server.kill()
                server.restart()
            for future in running:
                future.result()
        assert_same_state(table.retrieve(counts=True), train_alone(client, range(400), 3))


def test_rounds_that_outgrow_the_memory_are_refused(tmp_path):
    with embank.serve(tmp_path, memory="16MiB") as server, embank.connect(server.address) as client:
        table = counter(client, dim=64)
        with replicas_of(client, 1) as [only]:
            with pytest.raises(embank.ResourceExhausted, match="smaller batches"):
                only.update({"t": (np.arange(40_000), np.ones((40_000, 64)))}, step=1)
            only.update({"t": ([1], np.ones((1, 64)))}, step=1)
        assert table.size() == 1
