import itertools

import pytest

import embank

_numbers = itertools.count()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One server for the tests of a file that neither stop nor disturb it."""
    with embank.serve(tmp_path_factory.mktemp("store"), shards=3) as running:
        yield running
        assert running.stop() == 0, running.log


@pytest.fixture
def client(server):
    """A client of that server, in a namespace of its own."""
    with embank.connect(server.address, namespace=f"test{next(_numbers)}") as connected:
        yield connected
        if connected.namespace in connected.namespaces():
            connected.drop_namespace(connected.namespace)
