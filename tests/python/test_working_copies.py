"""Rot in DATA/work of real servers. EMBANK_ROT_STEPS and EMBANK_SEED vary the model's run."""

import contextlib
import os
import random
import shutil
import threading

import numpy as np
import pytest

import embank
from local_cluster import LocalCluster
from support import ask, counter, eventually, flip, frozen, increment, metric, run

STEPS = int(os.environ.get("EMBANK_ROT_STEPS", "100"))
SEED = int(os.environ.get("EMBANK_SEED", "1"))
IDS = np.arange(60_000)
DIM = 64


class Deployment:
    """One drive, 4+2 drives or three servers, with too little memory for the table."""

    def __init__(self, kind, folder, stack):
        self.cluster = None
        if kind == "cluster":
            flags = ["--memory=16MiB", "--shards=3", "--lease=2"]
            self.cluster = stack.enter_context(LocalCluster(folder, 3, flags))
            self.servers = {folder / name: one for name, one in self.cluster.servers.items()}
        else:
            drives = [folder / f"drive{n}" for n in range(6 if kind == "4+2" else 0)]
            server = embank.serve(folder / "data", drives=drives, memory="16MiB", shards=2)
            self.servers = {folder / "data": stack.enter_context(server)}
        self.address = ",".join(server.address for server in self.servers.values())
        self.client = stack.enter_context(embank.connect(self.address, timeout=120))

    def rot(self, chance, pattern):
        """Flips a bit in a file that is no hard link to a lone drive's only copy."""
        data, server = chance.choice(list(self.servers.items()))
        with frozen(server):
            files = [
                (path, facts.st_size)
                for path in sorted((data / "work").rglob(pattern))
                if (facts := path.stat()).st_nlink == 1 and facts.st_size and path.is_file()
            ]
            if files:
                path, size = chance.choice(files)
                flip(path, chance.randrange(size))
        return bool(files)

    def restart_from_the_drives(self):
        for data, server in self.servers.items():
            assert server.stop() == 0, server.log
            shutil.rmtree(data / "work")
            server.restart()
            eventually(lambda: ask(self, "status", "--check").returncode == 0)

    def rebuilds(self):
        name = "embank_working_copy_rebuilds_total"
        return sum(metric(server, name) for server in self.servers.values())


@pytest.fixture(params=["one drive", "4+2", "cluster"])
def deployment(request, tmp_path):
    with contextlib.ExitStack() as stack:
        yield Deployment(request.param, tmp_path, stack)


def fill(client):
    table = counter(client, dim=DIM)
    for part in np.split(IDS, 30):
        increment(table, part)
    return table


@pytest.mark.parametrize("pattern", ["*.sst", "MANIFEST-*"])
def test_a_stop_stores_no_damage(tmp_path, pattern):
    with contextlib.ExitStack() as stack:
        for kind in ("one drive", "4+2"):
            deployment = Deployment(kind, tmp_path / kind, stack)
            table = fill(deployment.client)
            assert deployment.rot(random.Random(0), pattern)
            deployment.restart_from_the_drives()
            assert (table.retrieve()["parameters"] == 1).all()


def test_a_checkpoint_and_its_copy_are_sound_though_the_working_copy_was_not(tmp_path):
    with contextlib.ExitStack() as stack:
        deployment = Deployment("one drive", tmp_path, stack)
        table = fill(deployment.client)
        assert deployment.rot(random.Random(0), "*.sst")
        deployment.client.checkpoint("c")
        assert deployment.rebuilds() == 1
        assert ask(deployment, "checkpoint", "copy", "c", "--to", tmp_path / "copy").returncode == 0
        assert run("checkpoint", "verify", "c", "--from", tmp_path / "copy").returncode == 0
        increment(table, IDS[:10])
        restore = ("checkpoint", "restore", "c", "--yes", "--from", tmp_path / "copy")
        assert ask(deployment, *restore).returncode == 0
        with embank.connect(deployment.address) as client:
            assert (client.table("t").lookup(IDS) == 1).all()


def test_a_server_whose_working_folder_is_deleted_makes_it_anew(tmp_path):
    with contextlib.ExitStack() as stack:
        deployment = Deployment("4+2", tmp_path, stack)
        table = fill(deployment.client)
        with frozen(deployment.servers[tmp_path / "data"]):
            shutil.rmtree(tmp_path / "data" / "work")
        increment(table, IDS)
        assert ask(deployment, "heal", "--wait").returncode == 0
        assert deployment.rebuilds() == 2
        assert (table.lookup(IDS) == 2).all()


@pytest.mark.timeout(600 + STEPS)
def test_the_store_agrees_with_a_model_while_its_working_copies_rot(deployment):
    chance, draws = random.Random(SEED), np.random.default_rng(SEED)
    client, table = deployment.client, fill(deployment.client)
    model, saved = np.ones(len(IDS), np.float32), None
    servers = list(deployment.servers.values())
    for _ in range(STEPS):
        pattern = chance.choice(["*.sst", "*.sst", "MANIFEST-*", "*"])
        rot = threading.Timer(
            chance.random() / 50, deployment.rot, [random.Random(chance.random()), pattern]
        )
        kind = chance.random()
        if kind < 0.02:
            # In a cluster the server hands its shards over, and takes them back.
            deployment.rot(chance, pattern)
            server = chance.choice(servers)
            chance.choice([server.stop, server.kill])()
            server.restart()
            continue
        if rots := chance.random() < 0.15:
            rot.start()
        ids = draws.choice(IDS, 3000, replace=False)
        if kind < 0.07:
            client.checkpoint("c", overwrite=True)
            saved = model.copy()
        elif kind < 0.7:
            increment(table, ids)
            model[ids] += 1
        else:
            assert (table.lookup(ids) == model[ids, None]).all()
        if rots:
            rot.join()
    client.checkpoint("last")
    eventually(lambda: deployment.rot(chance, "MANIFEST-*"))
    eventually(lambda: ask(deployment, "heal", "--wait").returncode == 0)
    assert deployment.rebuilds() > 0
    deployment.restart_from_the_drives()
    assert (table.retrieve()["parameters"] == model[:, None]).all()
    if saved is not None:
        client.restore("c")
        assert (client.table("t").lookup(IDS) == saved[:, None]).all()
