"""Writers on real processes, through seeded faults. EMBANK_FAULTS sets how many."""

import collections
import contextlib
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import embank
from faults import LEASE_SECONDS, FaultyCluster
from support import assert_same_state, counter, increment

FAULTS = int(os.environ.get("EMBANK_FAULTS", 7))
SEED = int(os.environ.get("EMBANK_SEED", 1))
KINDS = os.environ.get("EMBANK_FAULT_KINDS", "").split()
WRITERS, IDS_EACH = 3, 64
PATIENCE = 180
MODEL = {
    "optimizer": embank.Adagrad(0.1),
    "initializer": embank.Normal(1, seed=1),
    "admit_after": 2,
}


def gradients(step, replica=0):
    """Of ids and of bags."""
    draw = np.random.default_rng([step, replica])
    bags = embank.Bags(draw.integers(0, 3000, 40), np.arange(0, 41, 8), combiner="mean")
    plain = draw.integers(0, 3000, 40), draw.normal(size=(40, 16))
    return [plain, (bags, draw.normal(size=(5, 16)))]


class Load:
    """Clients that never stop calling, and that count what was acknowledged."""

    def __init__(self, address):
        self.address = address
        self.stopping = threading.Event()
        self.steps = collections.Counter()  # By worker.
        self._last_round = threading.Barrier(2, self._decide)
        self._go_on = True

    def count(self, writer):
        """Adds one to rows of its own, which it reads back, and to rows that all share."""
        own = np.arange(IDS_EACH) + IDS_EACH * (writer + 1)
        with embank.connect(self.address, timeout=PATIENCE) as client:
            table = client.table("counts")
            while not self.stopping.wait(0.03):
                increment(table, np.concatenate([np.arange(IDS_EACH), own]))
                self.steps[writer] += 1
                assert np.all(table.lookup(own) == self.steps[writer])

    def train(self):
        with embank.connect(self.address, timeout=PATIENCE) as client:
            while not self.stopping.wait(0.03):
                train_step(client, self.steps["trainer"])
                self.steps["trainer"] += 1

    def train_in_rounds(self, replica):
        options = {"replica": replica, "replicas": 2, "reduction": "mean", "timeout": PATIENCE}
        with embank.connect(self.address, **options) as client:
            while self._go_on:
                step = self.steps["replica", replica]
                client.update({"rounds": gradients(step, replica)}, step=step)
                self.steps["replica", replica] += 1
                if step % 10 == 9:
                    self._last_round.wait(PATIENCE)
                time.sleep(0.05)

    def _decide(self):
        self._go_on = not self.stopping.is_set()


def train_step(client, step):
    client.update({"model": gradients(step)}, step=step)
    if step % 100 == 99:
        client.table("model").evict(before_step=step - 60)


def strike(cluster, draw, parity, deck):
    """Up to m faults at once. Returns their names."""
    names = draw.sample(sorted(cluster.servers), draw.randint(1, parity))
    if not deck:
        deck += [*cluster.faults(), cluster.restart_etcd]
        deck[:] = [fault for fault in deck if fault.__name__ in KINDS or not KINDS]
        draw.shuffle(deck)
    faults = [deck.pop() for _ in names if deck]
    # These wait for the other servers, so they come alone.
    patient = [f for f in faults if f in (cluster.drain, cluster.replace, cluster.restart_etcd)]
    deck += [fault for fault in faults if patient and fault != patient[0]]
    faults = patient[:1] or faults
    with contextlib.ExitStack() as stack:
        for fault, name in zip(faults, names, strict=False):
            print(fault.__name__, name, flush=True)
            stack.enter_context(fault() if fault == cluster.restart_etcd else fault(name))
        brief = cluster.pause not in faults and draw.random() < 0.3
        time.sleep(draw.uniform(0, 1) if brief else LEASE_SECONDS + draw.uniform(0.8, 1.5))
    return [fault.__name__ for fault in faults]


def settle(cluster, load, workers):
    """Waits until every worker has made progress, and nothing is amiss."""
    before = load.steps.copy()
    deadline = time.monotonic() + PATIENCE
    while True:
        for worker in workers:
            assert not worker.done(), worker.result()
        moving = len(load.steps) == len(workers) and all(load.steps[k] > before[k] for k in before)
        if moving and (check := cluster.command("status", "--check")).returncode == 0:
            return
        assert time.monotonic() < deadline, (
            check.stdout if moving else cluster.command("status").stdout
        )
        time.sleep(0.1)


@pytest.mark.timeout(600 + 30 * FAULTS)
@pytest.mark.parametrize(("servers", "parity"), [(3, 1), (6, 2)], ids=["2+1", "4+2"])
def test_nothing_acknowledged_is_lost_or_doubled(tmp_path, servers, parity):
    draw = random.Random(SEED + servers)
    struck = collections.Counter()
    with (
        FaultyCluster(tmp_path, servers) as cluster,
        embank.connect(cluster.address, timeout=PATIENCE) as client,
    ):
        counts = counter(client, "counts")
        tables = [client.create_table(name, 16, **MODEL) for name in ("model", "rounds")]
        load = Load(cluster.address)
        pool = ThreadPoolExecutor(WRITERS + 3)
        workers = [pool.submit(load.count, writer) for writer in range(WRITERS)]
        workers += [
            pool.submit(load.train),
            *(pool.submit(load.train_in_rounds, r) for r in (0, 1)),
        ]
        try:
            deck = []
            while struck.total() < FAULTS:
                settle(cluster, load, workers)
                client.namespaces()  # An idle client would not outlive all servers that it knows.
                if draw.random() < 0.2:
                    client.checkpoint("last", overwrite=True)
                struck.update(strike(cluster, draw, parity, deck))
            settle(cluster, load, workers)
        except BaseException:
            for name, server in cluster.servers.items():
                print(f"-- {name}\n{server.log}")
            raise
        finally:
            load.stopping.set()
        for worker in workers:
            worker.result()
        for checkpoint in client.checkpoints():
            client.verify_checkpoint(checkpoint.name)
        seen = counts.retrieve()["parameters"].reshape(-1, IDS_EACH)
        states = [table.retrieve(counts=True) for table in tables]

    acknowledged = [load.steps[writer] for writer in range(WRITERS)]
    assert seen.tolist() == [[count] * IDS_EACH for count in [sum(acknowledged), *acknowledged]]
    for state, expected in zip(states, undisturbed(tmp_path / "single", load.steps), strict=True):
        assert_same_state(state, expected)
    print(
        f"{load.steps.total()} updates acknowledged through {struck.total()} faults: {dict(struck)}"
    )


def undisturbed(folder, steps):
    """The same steps on a single server."""

    def replay(replica):
        with embank.connect(server.address, replica=replica, replicas=2, reduction="mean") as own:
            for step in range(steps["replica", replica]):
                own.update({"rounds": gradients(step, replica)}, step=step)

    with embank.serve(folder, shards=2) as server, embank.connect(server.address) as client:
        tables = [client.create_table(name, 16, **MODEL) for name in ("model", "rounds")]
        for step in range(steps["trainer"]):
            train_step(client, step)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(replay, (0, 1)))
        return [table.retrieve(counts=True) for table in tables]
