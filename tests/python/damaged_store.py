"""A server whose store has a damaged file that no parity makes up."""

import contextlib

import numpy as np

import embank
from support import counter, flip, increment

IDS = np.arange(20_000)


def newest_table_file(drive):
    return max(drive.rglob("*.sst"), key=lambda path: path.stat().st_mtime_ns)


@contextlib.contextmanager
def with_a_rotten_file(tmp_path, flags=()):
    """A lone drive. Checkpoint 'early' and the other namespace do without the damaged file."""
    with (
        embank.serve(tmp_path / "data", shards=1, flags=flags) as server,
        embank.connect(server.address) as client,
    ):
        with embank.connect(server.address, namespace="other") as other:
            increment(counter(other, "users", 16), IDS)
            other.checkpoint("late")
        increment(counter(client, "items", 16), IDS)
        client.checkpoint("early")
        increment(client.table("items"), IDS)
        client.checkpoint("late")
        server.stop()
        flip(newest_table_file(tmp_path / "data" / "drive"), 100)
        server.restart()
        yield server, client
