"""The client in one process with the frameworks, whose builds have gRPC and protobuf inside."""

import itertools
import os
import subprocess
import sys

import pytest

from support import counter

MODULES = ("embank", "torch", "tensorflow", "jax")
# In the four rotations, each comes first, comes last, and is on either side of every other.
ORDERS = [MODULES[first:] + MODULES[:first] for first in range(len(MODULES))]
if os.environ.get("EMBANK_ALL_ORDERS"):
    ORDERS = list(itertools.permutations(MODULES))

IN_ORDER = """
import importlib

for name in sys.argv[3:]:
    module = importlib.import_module(name)
    if name == "embank":
        table = module.connect(address, namespace=namespace).table("t")
        table.update([1], [[-1]])

import embank.torch, jax, tensorflow, torch

layer = embank.torch.Embedding(table)
optimizer = embank.torch.Optimizer(layer)
(-layer(torch.tensor([1])) @ torch.ones(1)).backward()
optimizer.step()
table.update(jax.numpy.array([1]), jax.jit(jax.numpy.negative)(table.lookup([1])))
table.update(tensorflow.constant([1]), tensorflow.function(lambda x: -x)(table.lookup([1])))
"""

WITH_A_LOADER = """
import embank.torch, torch
from torch.utils.data import DataLoader

table = embank.connect(address, namespace=namespace).table("t")
layer = embank.torch.Embedding(table)
optimizer = embank.torch.Optimizer(layer, overlap=True)
workers = {"batch_size": 8, "num_workers": 2, "multiprocessing_context": "fork"}
for epoch in range(10):  # Each forks anew, while the last step is on its way.
    for ids in DataLoader(range(32), **workers):
        (-layer(ids)).sum().backward()
        optimizer.step()
try:
    list(DataLoader(range(32), collate_fn=table.lookup, **workers))
except embank.FailedPrecondition as error:
    print(error)
print(table.step)
"""


def python(client, program, *arguments):
    preamble = "import sys; address, namespace = sys.argv[1:3]\n"
    command = [sys.executable, "-c", preamble + program, client.address, client.namespace]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_embank_loads_no_framework(client):
    loaded = python(client, "import embank; print(*sys.modules)").split()
    assert "embank" in loaded
    assert not {"torch", "tensorflow", "keras", "jax"} & set(loaded)


@pytest.mark.parametrize("order", ORDERS, ids="-".join)
def test_the_order_of_imports_does_not_matter(client, order):
    table = counter(client)
    python(client, IN_ORDER, *order)
    assert table.lookup([1]).item() == 8


def test_a_loader_may_fork_and_its_workers_are_told_not_to_call(client):
    table = counter(client)
    output = python(client, WITH_A_LOADER)
    assert "gRPC does not survive a fork" in output
    assert output.split()[-1] == "40"
    assert table.lookup(range(32)).tolist() == [[10]] * 32
