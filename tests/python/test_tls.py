"""TLS and mutual TLS, for clients and peers."""

import contextlib
import shutil
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import embank
from certificates import Authority
from cpp_client import CppClient
from lane import GREETING, TLS_GREETING
from local_cluster import LocalCluster
from scripted_server import relay
from support import counter, eventually, increment, metric, run


@pytest.fixture
def ours(tmp_path):
    return Authority(tmp_path / "ours")


@pytest.fixture
def foreign(tmp_path):
    return Authority(tmp_path / "foreign")


def files(ca=None, cert=None, key=None):
    named = {"tls_ca": ca, "tls_cert": cert, "tls_key": key}
    return {name: path for name, path in named.items() if path}


def flags(*paths):
    return [f"--{name.replace('_', '-')}={path}" for name, path in files(*paths).items()]


def timeout_for(server, *paths):
    """A refused client retries until its timeout, but one that gets in must not be cut short."""
    return 60 if greets_on_the_lane(server, *paths) else 1


def python_gets_in(server, *paths):
    timeout = timeout_for(server, *paths)
    try:
        with embank.connect(server.address, timeout=timeout, **files(*paths)) as client:
            client.namespaces()
    except embank.Unavailable:
        return False
    return True


def greets_on_the_lane(server, ca=None, cert=None, key=None):
    """By the steps of docs/formats.md."""
    host, port = server.address.split(":")
    with socket.create_connection((host, int(port))) as line, contextlib.suppress(OSError):
        if ca is None:
            line.sendall(GREETING)
            return line.recv(len(GREETING)) == GREETING
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(ca)
        if cert:
            context.load_cert_chain(cert, key)
        line.sendall(TLS_GREETING)
        with context.wrap_socket(line, server_hostname=host) as secured:
            return secured.recv(len(GREETING)) == GREETING
    return False


def gets_in(server, *paths):
    """Both clients and the direct lane must fare alike."""
    timeout = timeout_for(server, *paths)
    status = run("status", f"--server={server.address}", f"--timeout={timeout}", *flags(*paths))
    return {
        python_gets_in(server, *paths),
        status.returncode == 0,
        greets_on_the_lane(server, *paths),
    }


def test_only_a_caller_that_speaks_tls_and_trusts_the_server_gets_in(tmp_path, ours, foreign):
    with embank.serve(tmp_path / "store", flags=flags(None, *ours.issue("server"))) as server:
        with embank.connect(server.address, tls_ca=ours.ca) as client:
            table = counter(client, dim=64)
            increment(table, np.arange(30_000))
            assert np.all(table.lookup(np.arange(30_000)) == 1)
        eventually(lambda: gets_in(server, ours.ca) == {True})
        assert gets_in(server) == gets_in(server, foreign.ca) == {False}


def test_a_server_without_tls_gives_no_lane_to_a_caller_that_wants_it(tmp_path, ours):
    with embank.serve(tmp_path / "store") as server:
        assert gets_in(server, ours.ca) == {False}


@contextlib.contextmanager
def both_clients(server, ca):
    """Python's table, and a C++ client that has opened it. Neither has used the lane yet."""
    with (
        embank.connect(server.address, tls_ca=ca) as client,
        contextlib.closing(CppClient(server.address, tls_ca=ca)) as cpp,
    ):
        table = counter(client)
        assert cpp.run("open") == ""
        yield table, cpp


def test_both_clients_take_the_lane_and_find_it_again_after_a_crash(tmp_path, ours):
    ids = np.arange(100_000)
    listed = " ".join(map(str, ids))
    with (
        embank.serve(tmp_path / "store", flags=flags(None, *ours.issue("server"))) as server,
        both_clients(server, ours.ca) as (table, cpp),
    ):
        table.update(ids, -ids[:, None].astype(np.float32))
        assert cpp.run(f"update {listed}") == ""
        assert cpp.run(f"lookup {listed}") == listed
        assert table.lookup(ids)[:, 0].tolist() == ids.tolist()
        assert metric(server, "embank_lane_calls_total") == 4

        server.kill()
        server.restart()
        while metric(server, "embank_lane_connections") < 2:
            assert table.lookup([5]).item() == int(cpp.run("lookup 5")) == 5


@pytest.mark.parametrize("fault", ["authority", "address"])
def test_the_clients_check_the_certificate_on_the_lane_too(tmp_path, ours, foreign, fault):
    live = ours.issue("server")
    wrong = foreign.issue("server") if fault == "authority" else ours.issue("other", "127.0.0.2")
    with (
        embank.serve(tmp_path / "store", flags=flags(None, *live)) as server,
        both_clients(server, ours.ca) as (table, cpp),
    ):
        # gRPC's connections were made with the right one, and stay.
        for source, path in zip(wrong, live, strict=True):
            shutil.copy(source, path)
        increment(table, [1])
        assert cpp.run("lookup 1") == "1"
        assert metric(server, "embank_lane_calls_total") == 0


def test_the_lane_hangs_up_on_an_update_of_the_keys(tmp_path, ours):
    with (
        embank.serve(tmp_path / "store", flags=flags(None, *ours.issue("server"))) as server,
        socket.create_server(("127.0.0.1", 0)) as listener,
        ThreadPoolExecutor(1) as pool,
    ):
        command = ["openssl", "s_client", "-brief", f"127.0.0.1:{listener.getsockname()[1]}"]
        with (
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as caller,
            listener.accept()[0] as near,
        ):
            relaying = pool.submit(relay, near, int(server.address.split(":")[1]), TLS_GREETING)
            assert caller.stdout.read(len(GREETING)) == GREETING
            caller.stdin.write(b"K\n")
            caller.stdin.flush()
            relaying.result(timeout=30)  # An idle connection would last for twice as long.


def test_a_certificate_for_another_address_is_refused(tmp_path, ours):
    identity = ours.issue("server", "127.0.0.2")
    with embank.serve(tmp_path / "store", flags=flags(None, *identity)) as server:
        assert gets_in(server, ours.ca) == {False}


def test_mutual_tls_demands_a_certificate_unless_told_not_to(tmp_path, ours, foreign):
    mutual = flags(ours.ca, *ours.issue("server"))
    job = ours.issue("job")
    with embank.serve(tmp_path / "store", flags=mutual) as server:
        eventually(lambda: gets_in(server, ours.ca, *job) == {True})
        assert (
            gets_in(server, ours.ca) == gets_in(server, ours.ca, *foreign.issue("job")) == {False}
        )
    with embank.serve(tmp_path / "store", flags=[*mutual, "--client-certs=ignore"]) as server:
        eventually(lambda: gets_in(server, ours.ca) == {True})


def test_a_cluster_trains_on_through_new_certificates_and_a_lost_server(
    tmp_path, ours, foreign, monkeypatch
):
    live = [tmp_path / name for name in ("ca", "cert", "key")]

    def install(*sources):
        for source, path in zip(sources, live, strict=True):
            shutil.copy(source, tmp_path / "draft")
            (tmp_path / "draft").replace(path)

    def client():
        return embank.connect(cluster.address)

    install(ours.ca, *ours.issue("server"))
    (tmp_path / "token").write_text("a-token-for-everything")
    monkeypatch.setenv("EMBANK_TOKEN_FILE", str(tmp_path / "token"))
    for name, path in files(*live).items():
        monkeypatch.setenv(f"EMBANK_{name.upper()}", str(path))
    with LocalCluster(
        tmp_path, 3, [*flags(*live), f"--token-file={tmp_path / 'token'}"]
    ) as cluster:
        with client() as before:
            increment(counter(before), np.arange(1000))
        install(foreign.ca, *foreign.issue("server"))
        eventually(lambda: all(map(python_gets_in, cluster.servers.values())))
        cluster.destroy("s1")
        cluster.start("s1")
        with client() as after:
            increment(after.table("t"), np.arange(1000))
            assert np.all(after.table("t").lookup(np.arange(1000)) == 2)
        cluster.await_protection()
        assert metric(cluster.servers["s1"], "embank_lane_connections") > 0  # Those of its peers.


def test_files_that_cannot_be_used_are_named(tmp_path, ours):
    (cert, key), (_, other_key) = ours.issue("one"), ours.issue("other")
    cases = [
        (flags(None, cert), "go together"),
        (flags(ours.ca), "--tls-ca needs --tls-cert"),
        (flags(None, tmp_path / "none", key), "--tls-cert .*none: No such file"),
        (flags(None, cert, other_key), "--tls-key .*other.key: key values mismatch"),
        (flags(key, cert, key), "--tls-ca .*one.key"),
        ([*flags(None, cert, key), "--etcd=127.0.0.1:1", "--name=a"], "give --tls-ca"),
    ]
    for given, words in cases:
        with pytest.raises(embank.InvalidArgument, match=words):
            embank.serve(tmp_path / "store", flags=given)
    with pytest.raises(embank.InvalidArgument, match="give --token-file, --tls-cert"):
        embank.serve(tmp_path / "store", listen="0.0.0.0:0", flags=flags(None, cert, key))
    assert not (tmp_path / "store").exists()
    for paths in [(tmp_path / "none",), (ours.ca, cert, other_key), (None, cert, key)]:
        with pytest.raises(embank.InvalidArgument, match="tls_"):
            embank.connect(**files(*paths))
