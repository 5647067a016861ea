"""Calls in the background."""

import numpy as np
import pytest

import embank
from support import counter, frozen, increment


def test_background_calls_return_at_once_and_copy_their_arguments(tmp_path):
    with embank.serve(tmp_path) as server, embank.connect(server.address) as client:
        table = counter(client)
        increment(table, [1])
        ids, gradients = np.array([1]), np.array([[-1]], np.float32)
        with frozen(server):
            updating = table.update_async(ids + 1, gradients)
            looking = client.lookup_async({"t": ids})
            ids[:], gradients[:] = 9, 100
            assert not updating.done()
            assert not looking.done()
        assert looking.result()["t"].tolist() == [[1]]
        assert table.retrieve()["parameters"].tolist() == [[1], [1]]
        assert updating.done()


def test_a_lookup_lacks_one_background_update_at_most(client):
    table = counter(client)
    for step in range(1, 100):
        table.update_async([1], [[-1]])
        assert table.lookup([1]).item() in (step - 1, step)
    client.flush()
    assert table.lookup_async([1]).result().item() == 99


def test_a_background_error_is_raised_once(client):
    table = counter(client, vocabulary_size=1)
    table.update_async([5], [[1]])
    with pytest.raises(embank.InvalidArgument, match="id 5"):
        increment(table, [0])
    with pytest.raises(embank.InvalidArgument, match="id 6"):
        table.update_async([6], [[1]]).result()
    increment(table, [0])
    assert table.lookup([0]).item() == 1
