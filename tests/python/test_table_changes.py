"""Purging rows, and renaming, resizing and replacing tables."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import embank
from local_cluster import LocalCluster
from support import ask, counter, increment, stored

SECRET = np.array([[1234.5, 6789.25, 4321.125, 777.75]], np.float32)


def files_with_the_secret(folder):
    found = []
    for path in folder.rglob("*"):
        try:
            if SECRET.tobytes() in path.read_bytes():
                found.append(path)
        except (FileNotFoundError, IsADirectoryError):
            continue
    return found


def check_purge(address, folder):
    with embank.connect(address) as client:
        table = counter(client, dim=4)
        client.checkpoint("earlier")
        table.load(SECRET, ids=["alice"])
        increment(table, np.arange(1000), step=1)
        client.checkpoint("with")
        table.evict(ids=["alice"])
        client.checkpoint("evicted")
        assert files_with_the_secret(folder)
        named = table.purge(["alice"])
        assert "with" in named
        assert "earlier" not in named
        for name in named:
            client.delete_checkpoint(name)
        table.load(SECRET, ids=["bob"])
        assert table.purge(["alice", "bob"]) == []
        assert files_with_the_secret(folder) == []
        assert list(stored(table)) == list(range(1000))


@pytest.mark.parametrize("drives", [0, 3])
def test_a_purged_row_is_in_no_file(tmp_path, drives):
    folders = [tmp_path / f"drive{number}" for number in range(drives)]
    with embank.serve(tmp_path / "data", drives=folders, shards=2) as server:
        check_purge(server.address, tmp_path)
        server.kill()
        server.restart()
        with embank.connect(server.address) as client:
            assert client.table("t").size() == 1000


def test_a_purged_row_is_in_no_spare_segment_of_the_journal(tmp_path):
    def fill_a_segment():
        for _ in range(9):
            increment(wide, np.arange(1024))

    with embank.serve(tmp_path, shards=1) as server, embank.connect(server.address) as client:
        table, wide = counter(client, dim=4), counter(client, "wide", dim=1024)
        fill_a_segment()
        table.load(SECRET, ids=[7])
        fill_a_segment()
        client.checkpoint("trims")
        client.delete_checkpoint("trims")
        assert table.purge([7]) == []
        assert files_with_the_secret(tmp_path) == []


def test_a_purged_row_is_on_no_server_of_a_cluster(tmp_path):
    with LocalCluster(tmp_path, 3, ["--shards=3"]) as cluster:
        check_purge(cluster.servers["s0"].address, tmp_path)


def test_a_checkpoint_with_the_rows_of_a_predecessor_is_named(tmp_path):
    with embank.serve(tmp_path, shards=1) as server, embank.connect(server.address) as client:
        increment(counter(client, "large", dim=4), np.arange(50_000))
        counter(client, dim=4).load(SECRET, ids=[7])
        client.checkpoint("first")
        client.drop_table("t")
        table = counter(client, dim=4)
        client.checkpoint("second")
        client.delete_checkpoint("first")
        for name in table.purge([7]):
            client.delete_checkpoint(name)
        assert files_with_the_secret(tmp_path) == []


@pytest.mark.parametrize("verb", ["evict", "purge"])
def test_the_verbs_take_files_of_ids_and_keys(server, client, tmp_path, verb):
    table, file = counter(client), tmp_path / "ids.txt"
    increment(table, [-1, 2, 3])
    increment(table, ["zoë"])

    def remove(text, *flags):
        file.write_bytes(text.encode())
        return ask(
            server,
            "table",
            verb,
            "t",
            "--ids",
            file,
            "--yes",
            "--namespace",
            client.namespace,
            *flags,
        )

    assert "line 2" in remove("2\nthree\n").stderr
    assert table.size() == 4
    assert remove("\ufeff18446744073709551615\r\n2\r\n").returncode == 0
    assert set(stored(table)) == {3, embank.ids_of("zoë")}
    assert remove("zoë", "--text-tokens").returncode == 0
    assert list(stored(table)) == [3]


def test_ids_of_gives_what_retrieve_does(client):
    table, keys = counter(client), [f"key{number}" for number in range(20)]
    increment(table, keys)
    assert embank.ids_of(keys).min() < 0
    assert sorted(embank.ids_of(keys)) == table.retrieve()["ids"].tolist()


def test_handles_outlast_a_new_name_and_a_larger_vocabulary(client):
    table = counter(client, vocabulary_size=4)
    counter(client, "taken")
    increment(table, [1])
    with embank.connect(client.address, namespace=client.namespace) as other:
        handle = other.table("t")
        with pytest.raises(embank.AlreadyExists, match="taken"):
            table.rename("taken")
        with pytest.raises(embank.InvalidArgument, match="shrink"):
            table.resize(3)
        table.rename("u")
        table.resize(6)
        assert (table.name, table.vocabulary_size) == ("u", 6)
        increment(handle, [1])
        handle.load([[7]], ids=[5])
        with pytest.raises(embank.NotFound):
            other.lookup({"t": [1]})
    assert client.lookup({"u": [1, 4, 5]})["u"].tolist() == [[2], [0], [7]]
    assert [one.name for one in client.tables()] == ["u", "taken"]


def test_if_exists(client):
    table = counter(client, if_exists="fail")
    increment(table, [1], step=3)
    with pytest.raises(embank.AlreadyExists):
        counter(client, if_exists="fail")
    with pytest.raises(embank.InvalidArgument, match="'open', 'fail' or 'replace'"):
        counter(client, if_exists="append")
    assert counter(client).size() == 1
    assert (counter(client, if_exists="replace").size(), table.step) == (0, None)
    wider = counter(client, dim=2, if_exists="replace")
    assert wider.describe().table_id == 0
    with pytest.raises(embank.NotFound):
        table.lookup([1])


def test_a_script_with_another_rate_is_told_what_to_do(client):
    table = counter(client)
    with pytest.raises(embank.AlreadyExists, match=r'set_optimizer.*if_exists="replace"'):
        counter(client, optimizer=embank.SGD(2))
    table.set_optimizer(learning_rate=2)
    counter(client, optimizer=embank.SGD(2))
    with pytest.warns(UserWarning, match="learning_rate=2.0 in place of 1.0"):
        counter(client)


@pytest.mark.parametrize("how", ["import", "restore"])
def test_a_reader_sees_the_old_rows_or_the_new(server, client, tmp_path, how):
    ids, done = np.arange(20_000), threading.Event()
    table = client.create_table("t", 8)
    for value in (1, 2):
        table.load(np.full((len(ids), 8), value), ids=ids)
        client.checkpoint(f"c{value}")
        file = tmp_path / f"{value}.safetensors"
        assert (
            ask(server, "export", file, "--table=t", "--namespace", client.namespace).returncode
            == 0
        )

    def read():
        with embank.connect(client.address, namespace=client.namespace) as reader:
            handle, seen = reader.table("t"), set()
            while not done.is_set():
                seen.add(tuple(np.unique(handle.lookup(ids[::50]))))
            return seen | {tuple(np.unique(reader.lookup({"t": ids})["t"]))}

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read)
        try:
            for value in (1, 2, 1):
                if how == "restore":
                    client.restore(f"c{value}", shards=value + 1)
                    continue
                flags = "--table=t", "--replace", "--yes", "--namespace", client.namespace
                assert (
                    ask(server, "import", tmp_path / f"{value}.safetensors", *flags).returncode == 0
                )
        finally:
            done.set()
        assert {(1,)} <= reading.result() <= {(1,), (2,)}
