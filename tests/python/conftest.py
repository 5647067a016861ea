"""With EMBANK_CLUSTER=1, only the tests that use `server` run, and it is one of a cluster."""

import itertools
import tempfile
from pathlib import Path

import pytest

import embank
from local_cluster import LocalCluster
from private_network import enter_private_network
from support import IN_CLUSTER
from table_files import Command

_numbers = itertools.count()


def pytest_configure(config):
    if hasattr(config, "workerinput"):  # One of pytest-xdist's workers.
        enter_private_network()


def pytest_collection_modifyitems(items):
    if IN_CLUSTER:
        items[:] = [item for item in items if "server" in item.fixturenames]


@pytest.fixture
def disk_path():
    """Like `tmp_path`, which `./dev` keeps in memory, but on a real disk."""
    with tempfile.TemporaryDirectory(prefix="embank-", dir="/var/tmp") as folder:
        yield Path(folder)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One server for the tests of a file that neither stop nor disturb it."""
    folder = tmp_path_factory.mktemp("store")
    if IN_CLUSTER:
        with LocalCluster(folder, 3, ["--shards=3"]) as cluster:
            yield cluster.servers["s0"]
            cluster.await_protection()
        return
    with embank.serve(folder, shards=3) as running:
        yield running
        assert running.stop() == 0, running.log


@pytest.fixture
def client(server):
    """A client of that server, in a namespace of its own."""
    with embank.connect(server.address, namespace=f"test{next(_numbers)}") as connected:
        yield connected
        if connected.namespace in connected.namespaces():
            connected.drop_namespace(connected.namespace)


@pytest.fixture
def command(client):
    """The `embank` command, on that client's server and namespace."""
    return Command(client.address, client.namespace)
