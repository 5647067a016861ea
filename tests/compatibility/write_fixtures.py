"""Writes the fixtures that this version's folder lacks. README.md has the command."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from tests.compatibility import history, interfaces

import embank
from local_cluster import LocalCluster
from support import BINARY, contents_of, run

SHARDS = 2
# How often a server frees the space of evicted rows, which ends in a snapshot.
RECLAIM_SECONDS = 1


def expected_states():
    """From a server that is never stopped, and has another number of shards than the fixtures."""
    with (
        tempfile.TemporaryDirectory() as folder,
        embank.serve(folder, shards=1) as server,
        embank.connect(server.address) as client,
    ):
        states = {"checkpoint": history.up_to_the_snapshot(client)}
        history.up_to_the_kill(client)
        states |= {"killed": history.state_of(client), "changes": history.changes_of(client)}
        history.train_on(client)
        states["trained"] = history.state_of(client)
        client.restore(history.CHECKPOINT)
        history.train_on(client)
        return states | {"resumed": history.state_of(client)}


def serve_here(*flags):
    """Unlike `embank.serve` this leaves paths relative, for the catalog keeps them."""
    command = [BINARY, "serve", "--stop-on-eof", f"--shards={SHARDS}", *flags]
    return embank.Server(command, "127.0.0.1:0", "127.0.0.1:0")


def fill_and_kill(address, kill):
    with embank.connect(address) as client:
        history.up_to_the_snapshot(client)
        time.sleep(2 * RECLAIM_SECONDS)
        snapshots = set(Path().rglob("*.snapshot"))
        history.up_to_the_kill(client)
        kill()
    if set(Path().rglob("*.snapshot*")) != snapshots:
        sys.exit("error: a snapshot came just before the kill and trimmed the journal; run again")


def write_stores_here():
    for moment, state in expected_states().items():
        np.savez(moment, **state)
    with serve_here("--data=lone") as server:
        fill_and_kill(server.address, server.kill)
    with serve_here("--data=data", "--drive=d0", "--drive=d1", "--drive=d2") as server:
        fill_and_kill(server.address, server.kill)
    with LocalCluster(Path.cwd(), 3, [f"--shards={SHARDS}"]) as cluster:
        fill_and_kill(cluster.address, cluster.close)
    with serve_here("--data=source") as server, embank.connect(server.address) as client:
        history.up_to_the_snapshot(client)
        copy = ["checkpoint", "copy", history.CHECKPOINT, "--to", "c0", "c1", "c2"]
        run(*copy, f"--server={server.address}", check=True)
    for folder in ("etcd", "source"):
        shutil.rmtree(folder)
    os.remove("etcd.log")


def pack(folder, archive):
    """git would keep neither the hard links nor the empty folders."""
    # With this boot id, every machine takes the journals as written before a reboot.
    for segment in list(Path(folder).rglob("journals/*/*.k*")):
        segment.rename(segment.with_name(re.sub(r"[0-9a-f]{8}\.k", "00000000.k", segment.name)))
    assert not any(folder.encode() in data for data in contents_of(folder).values())
    anonymous = ["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--mtime=@0"]
    subprocess.run(["tar", "-cJf", archive, *anonymous, "-C", folder, "."], check=True)


def main():
    if not interfaces.BUF:
        sys.exit("error: set EMBANK_BUF to the program buf")
    release = Path(__file__).resolve().parent / run("--version", check=True).stdout.split()[1]
    release.mkdir(exist_ok=True)
    for file, read in interfaces.LISTS.items():
        if not (release / file).exists():
            (release / file).write_text("\n".join(sorted(read())) + "\n")
    if not (release / "protos.binpb").exists():
        interfaces.write_descriptors(release / "protos.binpb")
    if not (release / "stores.tar.xz").exists():
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            write_stores_here()
            pack(folder, release / "stores.tar.xz")


if __name__ == "__main__":
    main()
