"""A cluster whose etcd moves, has users, refuses, or revokes leases that are in good order."""

import contextlib
import json
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import numpy as np
import pytest

import embank
from certificates import Authority
from embank.v1 import cluster_pb2, embank_pb2
from faults import FaultyCluster
from local_cluster import Etcd, LocalCluster
from name_server import NameServer
from support import (
    BINARY,
    FREE_PORTS,
    ask,
    channel_to,
    counter,
    eventually,
    frozen,
    http_get,
    increment,
    metric,
    run,
)

pytestmark = pytest.mark.timeout(60)

IDS = np.arange(200)
SMALL = ["--memory=64MiB", "--shards=2"]
PREFIX = "/embank/embank/"
LEASE_SECONDS = 3


def etcdctl(etcd, *arguments, check=True, **options):
    command = ["etcdctl", f"--endpoints={etcd.address}", *arguments]
    return subprocess.run(command, check=check, capture_output=True, text=True, **options)


@contextlib.contextmanager
def running(etcd):
    etcd.start()
    try:
        yield etcd
    finally:
        etcd.kill()


def refusal_at_start(folder, address, *flags):
    """What a server says as it stops by itself."""
    flags = [f"--data={folder / 'refused'}", *FREE_PORTS, f"--etcd={address}", *flags]
    result = run("serve", *flags, "--name=s0", "--servers=1", timeout=30)
    assert result.returncode != 0
    assert "check that it is running" not in result.stderr.splitlines()[-1]
    return result.stderr


def await_problem(cluster, text):
    eventually(lambda: text in cluster.command("status", "--check").stdout)


def await_health(cluster):
    eventually(lambda: cluster.command("status", "--check").returncode == 0)


# Leases that end early.


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    with FaultyCluster(tmp_path_factory.mktemp("three"), 3, LEASE_SECONDS) as cluster:
        time.sleep(LEASE_SECONDS)  # A server that has just started takes no other's shards.
        yield cluster


def await_balance(cluster):
    def shares():
        return [server.get("shards") for server in cluster.status()["cluster"]["servers"]]

    eventually(lambda: shares() == [2, 2, 2])
    await_health(cluster)


def rows_at(cluster, name, table):
    """The distinct weights that this very server answers with; None if it gives no answer."""
    request = embank_pb2.LookupRequest(
        features=[{"table": {"table_name": table}, "ids": IDS.tobytes()}]
    )
    with channel_to(cluster.listen_address_of(name)) as channel:
        try:
            answer = channel.unary_unary("/embank.v1.Embank/Lookup")(request.SerializeToString())
        except grpc.RpcError:
            return None
    return set(np.frombuffer(embank_pb2.LookupResponse.FromString(answer).rows[0], np.float32))


@pytest.mark.parametrize("also_frozen", [False, True], ids=["cut off", "frozen"])
def test_a_server_that_misses_its_revocation_serves_nothing_stale(three, also_frozen):
    name = f"missed_{also_frozen}"
    with embank.connect(three.address) as client:
        table = counter(client, name)
        await_balance(three)
        increment(table, IDS)
        eventually(lambda: rows_at(three, "s0", name) == {1})
        with three.cut_from_etcd("s0"):
            with frozen(three.servers["s0"]) if also_frozen else contextlib.nullcontext():
                three.revoke_lease("s0")
                eventually(lambda: is_down(three, "s0") and rows_at(three, "s1", name) == {1})
                with embank.connect(three.address_of("s1")) as other:
                    increment(other.table(name), IDS)
            assert rows_at(three, "s0", name) in (None, {2})
        await_balance(three)
        assert rows_at(three, "s0", name) == {2}


def is_down(cluster, name):
    """As s1 sees it."""
    request = cluster_pb2.GetShardMapRequest().SerializeToString()
    with channel_to(cluster.listen_address_of("s1")) as channel, contextlib.suppress(grpc.RpcError):
        answer = channel.unary_unary("/embank.v1.Embank/GetShardMap")(request)
        return cluster.address_of(name) not in cluster_pb2.ShardMap.FromString(answer).servers
    return False


def test_an_edit_waits_for_a_server_that_has_missed_its_revocation(three):
    with embank.connect(three.address_of("s1")) as client:
        counter(client, "dropped")
        await_balance(three)
        with three.cut_from_etcd("s0"):
            three.revoke_lease("s0")
            client.drop_table("dropped")
            with (
                embank.connect(three.listen_address_of("s0"), timeout=0.2) as stale,
                pytest.raises(embank.Unavailable),
            ):
                stale.table("dropped")


@pytest.mark.parametrize("names", [["s2"], ["s0", "s1", "s2"]], ids=["one", "all"])
def test_training_goes_on_through_revocations(three, names):
    with embank.connect(three.address) as client, ThreadPoolExecutor(len(names)) as pool:
        table = counter(client, f"revoked_{len(names)}")
        steps = 0
        for _ in range(2):
            await_balance(three)
            before = session_records(three.etcd[0])
            revocations = pool.map(three.revoke_lease, names)
            while len(before.keys() & session_records(three.etcd[0]).keys()) > 3 - len(names):
                increment(table, IDS)
                steps += 1
                assert np.all(table.lookup(IDS) == steps)
            list(revocations)
        increment(table, IDS)
        await_balance(three)
        assert len(session_records(three.etcd[0])) == 3
        assert np.all(table.lookup(IDS) == steps + 1)


def session_records(etcd):
    """By key: the server's name, and whether the session is suspected."""
    lines = etcdctl(etcd, "get", "--prefix", f"{PREFIX}catalog/sessions/").stdout.splitlines()
    values = [(line.split()[0], line.split()[-1] == "1") for line in lines[1::2]]
    return dict(zip(lines[::2], values, strict=True))


def test_the_grace_period_does_not_follow_an_expiry_or_a_stop(tmp_path):
    """The lease is so long that the test could not wait for it."""
    with (
        LocalCluster(tmp_path, 3, [*SMALL, "--lease=3600"]) as cluster,
        embank.connect(cluster.address) as client,
    ):
        etcd = cluster.etcd[0]
        table = counter(client)
        increment(table, IDS)
        sessions = session_records(etcd).keys()
        with frozen(cluster.servers["s0"]), frozen(cluster.servers["s1"]):
            silent = {("s0", True), ("s1", True)}
            eventually(lambda: silent <= set(session_records(etcd).values()))
        eventually(lambda: not any(suspected for _, suspected in session_records(etcd).values()))
        assert session_records(etcd).keys() == sessions

        cluster.servers["s0"].kill()
        cluster.start("s0")
        # s1 hands its shards over only if it knows that s0 is back.
        eventually(lambda: ask(cluster.servers["s1"], "status", "--check").returncode == 0)
        assert cluster.servers["s1"].stop() == 0
        assert sorted(name for name, _ in session_records(etcd).values()) == ["s0", "s2"]
        counter(client, "edited")
        assert np.all(table.lookup(IDS) == 1)


# Users.


class GuardedEtcd(Etcd):
    """Its user `ps` may read and write one cluster's keys."""

    def __init__(self, folder, *flags):
        super().__init__(folder / "etcd", ["--bcrypt-cost=4", *flags])
        self.password_file = folder / "password"
        self.password_file.write_text("open sesame\n")
        self.login = ["--etcd-user=ps", f"--etcd-password-file={self.password_file}"]

    def guard(self):
        eventually(lambda: etcdctl(self, "endpoint", "health", check=False).returncode == 0)
        for command in [
            ("user", "add", "root:secret"),
            ("user", "grant-role", "root", "root"),
            ("user", "add", "ps:open sesame"),
            ("role", "add", "ps"),
            ("role", "grant-permission", "ps", "--prefix", "readwrite", PREFIX),
            ("user", "grant-role", "ps", "ps"),
            ("auth", "enable"),
        ]:
            etcdctl(self, *command)

    def as_root(self, *arguments, **options):
        etcdctl(self, "--user=root:secret", *arguments, **options)


def jwt_flag(folder):
    key = folder / "jwt.key"
    key.write_text("made up for this test")
    return f"--auth-token=jwt,priv-key={key},sign-method=HS256,ttl=2s"


@pytest.mark.parametrize("tokens", ["simple", "jwt"])
def test_a_user_with_only_the_prefix_outlasts_its_tokens(tmp_path, tokens):
    etcd = GuardedEtcd(tmp_path, *[jwt_flag(tmp_path)] * (tokens == "jwt"))
    with (
        running(etcd),
        LocalCluster(tmp_path, 2, [*SMALL, "--lease=30", *etcd.login], [etcd]) as cluster,
        embank.connect(cluster.address) as client,
    ):
        table = counter(client)
        sessions = session_records(etcd).keys()
        monitor = SimpleNamespace(metrics_address=etcd.address)

        def change_password():
            etcd.as_root("user", "passwd", "ps", "--interactive=false", input="another\n")
            etcd.password_file.write_bytes("another\r\n\r\n".encode("utf-8-sig"))

        def restart():
            etcd.kill()
            etcd.start()

        changes = [
            etcd.guard,
            lambda: etcd.as_root("role", "add", "unrelated"),
            lambda: time.sleep(3 * (tokens == "jwt")),
            change_password,
            restart,
        ]
        for step, change in enumerate(changes, 1):
            change()
            increment(table, IDS)
            client.checkpoint("last", overwrite=True)
            assert np.all(table.lookup(IDS) == step)
        eventually(lambda: metric(monitor, "etcd_debugging_mvcc_watcher_total") >= 2)
        etcd.as_root("auth", "disable")
        counter(client, "unguarded")
        assert session_records(etcd).keys() == sessions


def test_a_starting_server_stops_at_a_refusal(tmp_path):
    etcd = GuardedEtcd(tmp_path)
    with running(etcd):
        etcd.guard()

        def refusal(*flags):
            return refusal_at_start(tmp_path, etcd.address, *flags)

        assert "user name is empty; give --etcd-user" in refusal()
        assert "permission denied; give the user 'ps' a role" in refusal(*etcd.login, "--cluster=b")
        etcd.as_root("role", "grant-permission", "ps", "--prefix", "read", PREFIX)
        assert "permission denied" in refusal(*etcd.login)
        etcd.password_file.write_text("a guess")
        wrong = refusal(*etcd.login)
        assert "invalid user ID or password; check that it has the user 'ps'" in wrong
        assert "a guess" not in wrong
        etcd.password_file.write_text("\n")
        assert "is empty" in refusal(*etcd.login)
        assert "give both or neither" in refusal("--etcd-user=ps")


def test_a_running_server_shows_a_refusal_and_resumes(tmp_path):
    etcd = GuardedEtcd(tmp_path)
    with running(etcd):
        etcd.guard()
        with (
            LocalCluster(tmp_path, 1, [*SMALL, "--lease=2", *etcd.login], [etcd]) as cluster,
            embank.connect(cluster.address) as client,
        ):
            table = counter(client)
            increment(table, IDS)
            etcd.as_root("user", "revoke-role", "ps", "ps")
            await_problem(cluster, "refuses: etcdserver: permission denied")
            eventually(lambda: http_get(cluster.servers["s0"], "/readyz")[0] == 503)
            with (
                embank.connect(cluster.address, timeout=3) as hasty,
                pytest.raises(embank.Unavailable, match="permission denied; give the user 'ps'"),
            ):
                hasty.tables()
            etcd.as_root("user", "grant-role", "ps", "ps")
            increment(table, IDS)
            assert np.all(table.lookup(IDS) == 2)


def test_a_token_from_before_a_rollback_does_not_hide_it(tmp_path):
    etcd = GuardedEtcd(tmp_path)
    with running(etcd):
        etcd.guard()
        etcd.kill()
        shutil.copytree(etcd.folder, tmp_path / "backup")
        etcd.start()
        for number in range(20):
            etcd.as_root("put", "other", str(number))
        with LocalCluster(tmp_path, 1, [*SMALL, *etcd.login], [etcd]) as cluster:
            etcd.kill()
            shutil.rmtree(etcd.folder)
            (tmp_path / "backup").rename(etcd.folder)
            etcd.start()
            await_problem(cluster, "--recover-etcd")


# Other refusals.


def test_a_full_quota_is_named_and_stops_no_lookup(tmp_path):
    etcd = Etcd(tmp_path / "etcd", [f"--quota-backend-bytes={2**21}"])
    with (
        running(etcd),
        LocalCluster(tmp_path, 1, SMALL, [etcd]) as cluster,
        embank.connect(cluster.address) as client,
    ):
        table = counter(client)
        increment(table, IDS)
        while etcdctl(etcd, "put", "ballast", check=False, input="x" * 500_000).returncode == 0:
            pass
        words = "database space exceeded; compact and defragment it, and disarm its alarm"
        eventually(lambda: words in cluster.servers["s0"].log)
        await_problem(cluster, words)
        with pytest.raises(embank.ResourceExhausted, match=words):
            counter(client, "later")
        assert np.all(table.lookup(IDS) == 1)
        assert words in refusal_at_start(tmp_path, etcd.address, "--cluster=b")

        header = json.loads(etcdctl(etcd, "get", "none", "-w", "json").stdout)["header"]
        etcdctl(etcd, "compact", "--physical", str(header["revision"]))
        etcdctl(etcd, "defrag")
        etcdctl(etcd, "alarm", "disarm")
        counter(client, "later")
        await_health(cluster)


def test_tls_that_does_not_fit_is_named(tmp_path):
    authority, stranger = Authority(tmp_path / "authority"), Authority(tmp_path / "stranger")
    cert, key = authority.issue("etcd")
    demands = [f"--cert-file={cert}", f"--key-file={key}", f"--trusted-ca-file={authority.ca}"]
    trust = f"--etcd-ca={authority.ca}"
    unknown = "--etcd-cert={} --etcd-key={}".format(*stranger.issue("server")).split()
    with running(Etcd(tmp_path / "etcd", [*demands, "--client-cert-auth"], "https")) as etcd:
        for flags, remedy in [
            ([], "it speaks TLS, and this server does not; give --etcd-ca"),
            ([f"--etcd-ca={stranger.ca}"], "give its authority in --etcd-ca"),
            ([trust], "give an --etcd-cert and --etcd-key that it trusts"),
            ([trust, *unknown], "give an --etcd-cert and --etcd-key that it trusts"),
        ]:
            assert remedy in refusal_at_start(tmp_path, etcd.address, *flags)
    with running(Etcd(tmp_path / "plain")) as etcd:
        assert "it speaks plain text" in refusal_at_start(tmp_path, etcd.address, trust)


@pytest.mark.parametrize(
    ("version", "too_old"),
    [
        *[(version, True) for version in ("3.3.25", "3.4.19", "3.5.6")],
        *[(version, False) for version in ("3.4.20", "3.5.7", "3.10.0-rc.1", "unknown")],
    ],
)
def test_an_etcd_that_is_too_old_is_refused(tmp_path, version, too_old):
    """The mock is an empty etcd that tells this version."""
    answers = {
        ("KV", "Txn"): b"\x1a\x00" * 3,
        ("Maintenance", "Status"): bytes([0x12, len(version)]) + version.encode(),
    }
    handlers = [
        grpc.method_handlers_generic_handler(
            f"etcdserverpb.{service}",
            {method: grpc.unary_unary_rpc_method_handler(lambda *_, answer=answer: answer)},
        )
        for (service, method), answer in answers.items()
    ]
    mock = grpc.server(ThreadPoolExecutor(1), handlers)
    address = f"127.0.0.1:{mock.add_insecure_port('127.0.0.1:0')}"
    mock.start()
    try:
        said = refusal_at_start(tmp_path, address, "--create=never")
    finally:
        mock.stop(None)
    assert (f"is release {version}" if too_old else "etcd has no cluster") in said


# Names.


@pytest.mark.parametrize("gap", [False, True], ids=["at once", "after a time without one"])
def test_etcd_is_followed_to_a_new_address(tmp_path, gap):
    """Left to itself, gRPC would look again after 30 s, or pause for ever longer in the gap."""
    etcd = Etcd(tmp_path / "etcd")
    port = etcd.address.split(":")[1]
    flags = [f"--etcd=etcd.test:{port}", "--name=s0", "--servers=1", *SMALL]
    with (
        NameServer(tmp_path, "127.0.0.1") as names,
        running(etcd),
        embank.serve(tmp_path / "s0", flags=flags, binary=names.wrap(BINARY)) as server,
        embank.connect(server.address, timeout=15) as client,
    ):
        table = counter(client)
        increment(table, IDS)
        etcd.kill()
        if gap:
            names.host = None
            eventually(lambda: names.denials >= 10)
        etcd.address = f"127.0.0.2:{port}"
        etcd.start()
        names.host = "127.0.0.2"
        counter(client, "later")
        assert np.all(table.lookup(IDS) == 1)


def test_a_server_waits_for_those_of_format_1_and_then_shuts_them_out(tmp_path):
    notice = PREFIX + "catalog/distrust"
    with LocalCluster(tmp_path, 2, SMALL) as cluster, ThreadPoolExecutor(1) as pool:
        with embank.connect(cluster.address) as client:
            increment(counter(client), IDS)
        # Release 0.1.0 leaves no such key, so s1 now looks like a server of that release.
        cluster.servers["s0"].kill()
        etcdctl(cluster.etcd[0], "del", notice)
        starting = pool.submit(cluster.start, "s0")
        time.sleep(LEASE_SECONDS + 2)
        assert not starting.done()
        cluster.servers["s1"].kill()
        starting.result()
        assert "servers of release 0.1.0 to stop" in cluster.servers["s0"].log
        assert "upgrade this server" in etcdctl(cluster.etcd[0], "get", notice).stdout
        cluster.start("s1")
        with embank.connect(cluster.address) as client:
            assert (client.table("t").lookup(IDS) == 1).all()
