"""The `embank` command and the metrics port, as operators use them."""

import json
import os
import pty
import struct
import subprocess
import sys
from pathlib import Path

import pytest

import embank
from local_cluster import LocalCluster
from support import (
    FREE_PORTS,
    IN_CLUSTER,
    contents_of,
    counter,
    eventually,
    frozen,
    http_get,
    increment,
    metric,
    run,
)


@pytest.fixture
def ask(server, client):
    def ask(*arguments, **options):
        return run(
            *arguments, "--server", server.address, "--namespace", client.namespace, **options
        )

    return ask


def test_create_list_and_show(ask, client):
    flags = "--dim 4 --vocabulary-size 9 --optimizer ftrl --learning-rate 0.5 --clipvalue -1 2"
    flags += " --beta 1 --multiply-linear-by-learning-rate --initializer uniform --low -1 --seed 3"
    created = ask("table", "create", "users", *flags.split())
    assert created.returncode == 0, created.stderr
    table = client.create_table(
        "users",
        4,
        vocabulary_size=9,
        optimizer=embank.FTRL(
            0.5, clipvalue=(-1, 2), beta=1, multiply_linear_by_learning_rate=True
        ),
        initializer=embank.Uniform(-1, seed=3),
    )
    table.update([1, 2], [[1] * 4] * 2, step=5)
    listed = ask("table", "list").stdout.splitlines()
    assert listed[1].split() == ["0", "users", "4", "9", "ftrl", "2", "5", "ok"]
    shown = json.loads(ask("table", "show", "users", "--json").stdout)
    assert (shown["rows"], shown["slots"]) == ("2", ["accumulators", "linears"])
    assert [client.namespace, "3", "1", "2"] in map(
        str.split, ask("namespace", "list").stdout.splitlines()
    )


def test_admission_and_eviction(ask, client):
    assert ask("table", "create", "t", "--dim", "1", "--admit-after", "2").returncode == 0
    table = client.table("t")
    table.update([1, 1, 2], [[1]] * 3, step=1)
    table.update([3, 3, 4], [[1]] * 3, step=2)

    def shown():
        lines = (line.split("  ", 1) for line in ask("table", "show", "t").stdout.splitlines())
        facts = {name: value.strip() for name, value in lines}
        return [facts[name] for name in ("admit after", "rows", "candidates", "changes from")]

    evict = ["table", "evict", "t", "--before-step", "2"]
    assert "--yes" in ask(*evict).stderr
    assert shown() == ["2", "2", "2", "0"]
    assert "evicted 1 rows of table 't'" in ask(*evict, "--yes").stderr
    assert shown() == ["2", "1", "1", "0"]
    table.update([3], [[1]], step=9)
    assert ask(*evict, "--history-steps", "1", "--yes").returncode == 0
    assert int(shown()[3]) == table.describe().changes_from > 0


def test_any_of_several_addresses_will_do(server, tmp_path):
    with embank.serve(tmp_path / "store") as gone:
        addresses = f"{gone.address},{server.address}"
    assert run("namespace", "list", "--server", addresses).returncode == 0


def test_status_names_the_shards(server, client):
    counter(client)
    env = os.environ | {"EMBANK_SERVER": server.address}
    # A cluster looks over the pieces of a shard that has just opened.
    eventually(lambda: run("status", "--check", env=env).returncode == 0)
    assert f"{client.namespace}-00002-of-00003" in run("status", env=env).stdout


def test_status_counts_a_silent_server_as_lost_before_its_drive_is_left_out(tmp_path):
    with LocalCluster(tmp_path, 3, ["--lease=60", "--drive-timeout=60"]) as cluster:
        assert cluster.await_protection()["redundancy"]["losses_survived"] == 1
        with frozen(cluster.servers["s2"]):
            status = json.loads(
                run("status", "--json", "--server", cluster.address_of("s0")).stdout
            )
        assert status["redundancy"]["losses_survived"] == 0
        cluster.await_protection()


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("table show nothing", 1, "no table 'nothing'"),
        ("namespace drop nothing --yes", 1, "no namespace 'nothing'"),
        ("table create t", 2, "--dim"),
        ("table create t --dim 5000", 2, "from 1 to 4096"),
        ("table create t --dim 2 --beta 1", 2, "--beta has no meaning"),
        ("tabel list", 2, "tabel"),
    ],
)
def test_errors_go_to_standard_error_with_a_status(ask, arguments, status, words):
    result = ask(*arguments.split())
    assert (result.returncode, result.stdout) == (status, "")
    assert words in result.stderr


def test_dropping_asks_first(ask, client):
    counter(client, "a")
    counter(client, "b")
    assert "--yes" in ask("table", "drop", "a").stderr
    for answer, left in [(b"n\n", 2), (b"y\n", 1)]:
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        assert "Really drop table 'a'" in ask("table", "drop", "a", stdin=terminal).stderr
        assert len(client.tables()) == left
        os.close(keyboard)
        os.close(terminal)
    assert ask("namespace", "drop", client.namespace, "--yes").returncode == 0
    assert client.tables() == []


def test_a_restore_asks_first_also_if_the_namespace_is_given_as_empty(tmp_path):
    with embank.serve(tmp_path) as server, embank.connect(server.address) as client:
        counter(client)
        where = ["--server", server.address, "--namespace", ""]
        assert run("checkpoint", "create", "one", *where).returncode == 0
        refused = run("checkpoint", "restore", "one", *where)
        assert "replace all tables of namespace 'default'" in refused.stderr


def test_a_server_that_is_gone_is_named(tmp_path):
    with embank.serve(tmp_path) as server:
        pass
    result = run("status", "--server", server.address, "--timeout", "0.3")
    assert result.returncode == 1
    assert f"{server.address} did not take the call" in result.stderr


@pytest.mark.skipif(IN_CLUSTER, reason="each server of a cluster counts its own shards")
def test_metrics(server, client):
    name = 'a "b" \\ {c}'
    table = counter(client, name)
    lookups = metric(server, "embank_calls_total", method="Lookup")
    increment(table, [1, 2, 3])
    table.lookup([1, 2])
    with pytest.raises(embank.InvalidArgument):
        table.update([1], [[float("nan")]])

    here = {"namespace": client.namespace}
    assert metric(server, "embank_calls_total", method="Lookup") == lookups + 1
    assert metric(server, "embank_call_duration_seconds_count", method="Lookup") == lookups + 1
    assert metric(server, "embank_call_errors_total", method="Update", code="INVALID_ARGUMENT") == 1
    assert metric(server, "embank_table_rows", table=name, **here) == 3
    assert metric(server, "embank_cache_hits_total", **here) == 2
    assert metric(server, "embank_journal_bytes", **here) > 0
    assert metric(server, "embank_memory_used_bytes", use="rows") > 0
    eventually(lambda: metric(server, "embank_journal_unsynced_seconds") == 0)
    table.drop()
    assert metric(server, "embank_table_rows", **here) is None
    assert [http_get(server, p)[0] for p in ("/healthz", "/readyz", "/x")] == [200, 200, 404]


def test_the_manual_lists_every_metric(server, client):
    counter(client)
    manual = (Path(__file__).parents[2] / "docs" / "monitoring.md").read_text()
    lines = http_get(server, "/metrics")[1].splitlines()
    names = [line.split()[2] for line in lines if line.startswith("# TYPE")]
    assert len(names) > 20
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_a_second_server_on_the_same_folder_or_port_is_refused(tmp_path):
    with embank.serve(tmp_path / "first") as first, embank.connect(first.address) as client:
        table = counter(client)
        for flags, words in [
            ([f"--data={tmp_path}/first", *FREE_PORTS], "first is in use by another server"),
            ([f"--data={tmp_path}/b", f"--listen={first.address}", FREE_PORTS[1]], first.address),
            (
                [f"--data={tmp_path}/b", FREE_PORTS[0], f"--metrics={first.metrics_address}"],
                first.metrics_address,
            ),
        ]:
            result = run("serve", *flags)
            assert result.returncode == 1
            assert words in result.stderr
        assert not (tmp_path / "b").exists()
        increment(table, [1])


def test_a_store_from_a_newer_release_is_left_alone(tmp_path):
    with embank.serve(tmp_path) as server, embank.connect(server.address) as client:
        increment(counter(client), [1])
    with open(tmp_path / "drive" / "catalog", "r+b") as catalog:
        catalog.seek(8)
        catalog.write(struct.pack("<I", 99))
    before = contents_of(tmp_path)
    with pytest.raises(embank.FailedPrecondition, match=r"format version 99.*newer release"):
        embank.serve(tmp_path)
    assert contents_of(tmp_path) == before


def test_only_an_empty_folder_is_formatted(tmp_path):
    with pytest.raises(embank.FailedPrecondition, match="--create is never"):
        embank.serve(tmp_path / "store", create="never")
    assert list(tmp_path.iterdir()) == []
    with embank.serve(tmp_path / "store") as server, embank.connect(server.address) as client:
        counter(client)
    (tmp_path / "store" / "drive" / "catalog").unlink()
    before = contents_of(tmp_path)
    for folder in (tmp_path / "store", tmp_path):
        with pytest.raises(embank.FailedPrecondition, match="but no store"):
            embank.serve(folder)
    assert contents_of(tmp_path) == before


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"listen": "0.0.0.0:0"}, "--insecure"),
        ({"listen": "7421"}, "HOST:PORT"),
        ({"memory": "1MiB"}, "at least 16.0 MiB"),
        ({"memory": "lots"}, "--memory"),
        ({"shards": 0}, "from 1 to 256"),
        ({"sync": "never"}, "always,interval"),
    ],
)
def test_wrong_flags_write_nothing(tmp_path, options, words):
    with pytest.raises(embank.InvalidArgument, match=words):
        embank.serve(tmp_path / "store", **options)
    assert list(tmp_path.iterdir()) == []


def test_a_server_does_not_outlive_the_job_that_started_it(tmp_path):
    job = "import embank, os, sys; embank.serve(sys.argv[1]); os._exit(0)"
    subprocess.run([sys.executable, "-c", job, tmp_path], check=True)

    def folder_is_free():
        return run("serve", f"--data={tmp_path}", "--stop-on-eof", *FREE_PORTS).returncode == 0

    eventually(folder_is_free)
    assert (tmp_path / "drive" / "catalog").exists()
