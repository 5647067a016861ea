"""An update is all or nothing, and a checkpoint is one cut, on one server and in a cluster."""

import itertools
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import embank
from support import counter, eventually, increment

# The larger takes three messages.
SHAPES = [(3000, 4), (40_000, 64)]

TRAINER = """
import sys, embank, numpy as np
table = embank.connect(sys.argv[1], namespace=sys.argv[2]).table("t")
ids = np.arange(int(sys.argv[3]))
gradients = np.full((len(ids), table.dim), -1, np.float32)
while True:
    table.update(ids, gradients)
    print(flush=True)
"""


def is_whole(tables, rows):
    return len(np.unique([table.lookup(np.arange(rows))[:, 0] for table in tables])) == 1


@pytest.mark.parametrize(("rows", "dim"), SHAPES)
def test_a_killed_trainer_leaves_no_half_update(client, rows, dim):
    table = counter(client, dim=dim)
    command = [sys.executable, "-c", TRAINER, client.address, client.namespace, str(rows)]
    for pause in (0.005, 0.03):
        with subprocess.Popen(command, stdout=subprocess.PIPE) as trainer:
            assert trainer.stdout.readline()
            time.sleep(pause)
            trainer.kill()
        eventually(lambda: is_whole([table], rows))
    increment(table, np.arange(rows))
    client.checkpoint("c")
    client.restore("c")
    assert is_whole([client.table("t")], rows)


@pytest.mark.parametrize("replica", [{}, {"replica": 0, "replicas": 1, "reduction": "sum"}])
def test_a_checkpoint_has_an_update_whole_or_not_at_all(client, replica):
    ids, ones = np.arange(3000), -np.ones((3000, 1))
    for name in "ab":
        counter(client, name)
    done = threading.Event()

    def keep_training():
        with embank.connect(client.address, namespace=client.namespace, **replica) as worker:
            for step in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
                worker.update({"a": (ids, ones), "b": (ids, ones)}, step=step)
        return step + 1

    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(keep_training)
        try:
            eventually(lambda: training.done() or client.table("a").lookup([0])[0, 0] > 0)
            names = [client.checkpoint(f"c{number}").name for number in range(4)]
        finally:
            done.set()
    assert (client.table("b").lookup(ids) == training.result()).all()
    for name in names:
        client.restore(name)
        assert is_whole(client.tables(), len(ids))
