"""Measures a server's peak memory, descriptors and disk at each of the manual's limits.

docs/performance.md has the method.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import resource
import socket
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import embank
from contenders import resident_bytes
from embank import _streams
from embank.server import _find
from embank.v1 import embank_pb2
from trainer import repeating

MIB = 2**20
MEMORY = 256 * MIB
ALLOWANCE = int(1.1 * MEMORY) + 100 * MIB
IDS = np.arange(2048)


def train(table: embank.Table, ids: np.typing.NDArray[np.int64] = IDS) -> None:
    table.update(ids, np.ones((len(ids), table.dim), np.float32))
    table.lookup(ids)


def widest_rows(client: embank.Client) -> None:
    table = client.create_table("t", 4096, optimizer=embank.Adam())
    for ids in np.arange(16_000).reshape(-1, 500):
        train(table, ids)


def most_tables(client: embank.Client) -> None:
    names = [client.create_table(f"{number:0255}", 8).name for number in range(1024)]
    feature = IDS[:64], np.ones((64, 8), np.float32)
    client.update({name: [feature] * 4 for name in names})
    client.lookup(dict.fromkeys(names, IDS[:64]))


def most_namespaces(client: embank.Client) -> None:
    for number in range(64):
        with embank.connect(client.address, namespace=f"{number:063}") as own:
            train(own.create_table("t", 8))
            own.checkpoint("c")


def most_shards(client: embank.Client) -> None:
    table = client.create_table("t", 64)
    client.checkpoint("c")
    client.restore("c", shards=256)
    for ids in np.arange(2**21).reshape(-1, 2**14):
        train(table, ids)
    client.checkpoint("d")


def most_checkpoints(client: embank.Client) -> None:
    table = client.create_table("t", 8)
    for number in range(256):
        train(table)
        client.checkpoint(f"{number:0128}", metadata={"k": "v" * 16_383})


def most_job_files(client: embank.Client) -> None:
    client.create_table("t", 8)
    files = dict.fromkeys(map(str, range(1023)), b"x") | {"large": bytes(2**30)}
    client.checkpoint("c", files=files)
    client.checkpoint_file("c", "large")


def largest_messages(client: embank.Client) -> None:
    ids = np.arange(2**18)
    narrow, wide = client.create_table("narrow", 4), client.create_table("wide", 64)
    bags = embank.Bags(ids, np.arange(0, len(ids) + 1, 256), combiner="sum")

    def work(_: int) -> None:
        train(narrow, ids)
        wide.update(bags, np.ones((len(ids) // 256, 64), np.float32))
        narrow.sample(len(ids), seed=1)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def most_replicas(client: embank.Client) -> None:
    client.create_table("t", 8)

    def work(index: int) -> None:
        with embank.connect(client.address, replica=index, replicas=512, reduction="sum") as own:
            own.update({"t": (IDS[:256], np.ones((256, 8), np.float32))}, step=1)

    with ThreadPoolExecutor(512) as pool:
        list(pool.map(work, range(512)))


def most_writers_and_loads(client: embank.Client) -> None:
    table, connection = client.create_table("t", 1), client._connection
    for number in range(4096):
        connection._idle_writers.clear()
        header = embank_pb2.LoadRequest.Header(**table._address(), rows=number + 2)
        row = embank_pb2.Rows(ids=IDS[:1].tobytes(), parameters=bytes(4))
        with contextlib.suppress(embank.InvalidArgument):  # It lacks the rest of its rows.
            _streams.load(connection, header, 1, {0: row}.__getitem__)
    if len(table.describe().partial_loads) != 4096:
        raise SystemExit("error: the loads are not listed as unfinished")


def most_connections(client: embank.Client) -> None:
    host, port = client.address.split(":")
    table = client.create_table("t", 8)
    with contextlib.ExitStack() as stack:
        for _ in range(2000):
            line = stack.enter_context(socket.create_connection((host, int(port))))
            with contextlib.suppress(OSError):
                line.sendall(b"EMBLANE2")
        train(table)


CASES: dict[str, Callable[[embank.Client], None]] = {
    "Rows of 4,096 floats under Adam, three times the memory": widest_rows,
    "1,024 tables, and 4,096 features in a call": most_tables,
    "64 namespaces, each with a checkpoint": most_namespaces,
    "256 shards, twice the memory": most_shards,
    "256 checkpoints with full metadata": most_checkpoints,
    "1,024 job files, one of 1 GiB": most_job_files,
    "Eight callers with the largest messages, bags and samples": largest_messages,
    "512 replicas in a round, with 256 ids each": most_replicas,
    "4,096 writers and unfinished loads": most_writers_and_loads,
    "2,000 connections": most_connections,
}


def bytes_in(folder: Path) -> int:
    blocks = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                status = Path(parent, name).stat()
                blocks[status.st_ino] = status.st_blocks
    return 512 * sum(blocks.values())


@contextlib.contextmanager
def capped_server(folder: Path, parent: Path) -> Iterator[embank.Server]:
    group = parent / f"embank-{os.getpid()}"
    group.mkdir()
    try:
        limit = "memory.max" if (group / "memory.max").exists() else "memory.limit_in_bytes"
        (group / limit).write_text(str(ALLOWANCE))
        joining = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(group / "cgroup.procs")]
        serving = [_find(None), "serve", "--stop-on-eof", f"--data={folder}", f"--memory={MEMORY}"]
        with embank.Server([*joining, *serving], "127.0.0.1:0", "127.0.0.1:0") as server:
            yield server
    finally:
        group.rmdir()


def measure(case: Callable[[embank.Client], None], parent: Path) -> str:
    with (
        tempfile.TemporaryDirectory(prefix="embank-bench-") as folder,
        capped_server(Path(folder), parent) as server,
        embank.connect(server.address, timeout=30) as client,
    ):
        descriptors, disk = [0], [0]

        def look() -> None:
            descriptors.append(len(os.listdir(f"/proc/{server.pid}/fd")))
            disk.append(bytes_in(Path(folder)))

        try:
            with repeating(look, 0.1):
                case(client)
        except embank.Error as error:
            return f"failed: {error}"
        look()
        peak = resident_bytes(server.pid) / MIB
        server.kill()
        return f"{peak:.0f} | {max(descriptors):,} | {max(disk) / MIB:,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cgroup", type=Path, help="a memory cgroup in which it may make others")
    parser.add_argument("names", nargs="*", help="words of the cases to run; by default all")
    args = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    print(f"--memory is {MEMORY // MIB} MiB, and the cap {ALLOWANCE // MIB} MiB.\n")
    print("| At the limit | Peak MiB | Descriptors | Disk MiB |\n| --- | --- | --- | --- |")
    for name, case in CASES.items():
        if not args.names or any(word in name for word in args.names):
            print(f"| {name} | {measure(case, args.cgroup)} |", flush=True)


if __name__ == "__main__":
    main()
