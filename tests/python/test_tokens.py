"""Tokens, on every way in."""

import os
import re
import subprocess
from pathlib import Path

import grpc
import pytest
from google.protobuf import message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorSet

import embank
from embank.v1 import embank_pb2
from lane import DRIVE, IDENTIFY, LOOKUP, UPDATE, frame, line_to, receive, send
from local_cluster import LocalCluster
from support import channel_to, counter, eventually, http_get, increment, metric, run

ROLES = ["read", "write", "admin"]
GRANTS = [(role, limit) for role in ROLES for limit in ("", "ours")]
METHODS = list(embank_pb2.DESCRIPTOR.services_by_name["Embank"].methods)
DENIED, UNKNOWN = grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.UNAUTHENTICATED


def token(role, limit=""):
    return f"secret-of-a-test-{role}-{limit}"


def documented_needs():
    """By method: the least role, and whether a token for some namespaces will do."""
    manual = (Path(__file__).parents[2] / "docs" / "security.md").read_text()
    return {
        name: (role, not whole)
        for role, whole, names in re.findall(
            r"^\| `(\w+)`(, for all)?.*\| (`.*`) \|$", manual, re.M
        )
        for name in re.findall(r"`(\w+)`", names)
    }


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """The server of a cluster of one, which also takes the calls of peers."""
    folder = tmp_path_factory.mktemp("guarded")
    lines = [f"{token(*grant)} {' '.join(grant)}\n" for grant in GRANTS]
    (folder / "tokens").write_text("".join(lines))
    with LocalCluster(folder, 1, [f"--token-file={folder / 'tokens'}"]) as cluster:
        yield cluster.servers["s0"]


def outcome(channel, path, secret, request=b""):
    metadata = [("authorization", f"Bearer {secret}")] if secret else []
    call = channel.stream_stream(path)
    answers = call(iter([request]), 60, metadata)
    try:
        list(answers)
    except grpc.RpcError as error:
        return error.code()
    return grpc.StatusCode.OK


def places_of_namespaces(message, path=()):
    for field in message.fields:
        if field.name in ("namespace", "into"):
            yield (*path, field.name)
        elif field.message_type is not None and len(path) < 2:
            yield from places_of_namespaces(field.message_type, (*path, field.name))


def request_for(method, names):
    request = message_factory.GetMessageClass(method.input_type)()
    for (*path, last), name in names.items():
        part = request
        for step in path:
            part = getattr(part, step)
        setattr(part, last, name)
    return request.SerializeToString()


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
def test_each_method_needs_the_role_that_the_manual_says(guarded, method):
    least, takes_limited = documented_needs()[method.name]
    path = f"/embank.v1.Embank/{method.name}"
    places = list(places_of_namespaces(method.input_type))
    ours = dict.fromkeys(places, "ours")
    with channel_to(guarded.address) as channel:
        for stranger in (None, "x", token("admin")[:-1], token("admin") + "x"):
            assert outcome(channel, path, stranger) == UNKNOWN
        for role, limit in GRANTS:
            allowed = ROLES.index(role) >= ROLES.index(least) and (takes_limited or not limit)
            code = outcome(channel, path, token(role, limit), request_for(method, ours))
            assert code != UNKNOWN
            assert (code != DENIED) == allowed, (role, limit, code)
        for place in places:
            # An empty name means "default", but `into` may be left out.
            for name in ("theirs", *[""] * (place != ("into",))):
                request = request_for(method, ours | {place: name})
                assert outcome(channel, path, token("admin", "ours"), request) == DENIED


def test_the_calls_of_peers_need_a_token_for_everything(guarded, tmp_path):
    protos = Path(__file__).parents[2] / "proto"
    command = ["protoc", f"-I{protos}", f"-o{tmp_path / 'set'}", "embank/peer/peer.proto"]
    subprocess.run(command, check=True)
    (peers,) = FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    paths = [f"/{peers.package}.{s.name}/{m.name}" for s in peers.service for m in s.method]
    assert len(paths) >= 3
    with channel_to(guarded.address) as channel:
        for path in paths:
            assert outcome(channel, path, None) == UNKNOWN
            for grant in GRANTS:
                assert (outcome(channel, path, token(*grant)) == DENIED) == (grant != ("admin", ""))
        reflection = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
        assert outcome(channel, reflection, None) == grpc.StatusCode.UNIMPLEMENTED


def test_the_lane_asks_for_the_same(guarded):
    theirs = embank_pb2.LookupRequest(namespace="theirs").SerializeToString()
    with line_to(guarded) as line:

        def code(kind, secret, message=b""):
            send(line, frame(kind, message, [b""] * (kind == DRIVE), secret.encode()))
            return receive(line)[0]

        assert [code(kind, "") for kind in (LOOKUP, UPDATE, DRIVE)] == [UNKNOWN.value[0]] * 3
        assert [code(IDENTIFY, ""), code(IDENTIFY, token("read", "ours"))] == [UNKNOWN.value[0], 0]
        assert code(LOOKUP, token("read")) == code(UPDATE, token("write")) == 0
        refused = [
            code(UPDATE, token("read")),
            code(DRIVE, token("write")),
            code(DRIVE, token("admin", "ours")),
            *(code(kind, token("admin", "ours"), theirs) for kind in (LOOKUP, UPDATE)),
        ]
        assert refused == [DENIED.value[0]] * 5


def test_a_job_sees_only_its_namespace_and_no_secret_shows(guarded, tmp_path):
    def client(namespace, *grant):
        return embank.connect(guarded.address, namespace=namespace, token=token(*grant))

    with client("theirs", "write") as other, client("ours", "write", "ours") as job:
        counter(other)
        calls = metric(guarded, "embank_lane_calls_total")
        increment(counter(job), [1])
        assert metric(guarded, "embank_lane_calls_total") > calls
        assert job.namespaces() == ["ours"]
        job.checkpoint("c")
        with pytest.raises(embank.PermissionDenied, match="RestoreCheckpoint needs the role admin"):
            job.restore("c")
    with client("ours", "read", "ours") as reader:
        table = reader.table("t")
        with pytest.raises(embank.PermissionDenied, match="needs the role write"):
            increment(table, [1])
        assert table.lookup([1]).tolist() == [[1]]

    (tmp_path / "token").write_text(token("admin", "ours"))
    drop = ["table", "drop", "t", "--yes", f"--server={guarded.address}", "--namespace=ours"]
    assert "the call has no token" in run(*drop).stderr
    dropped = run(*drop, env=os.environ | {"EMBANK_TOKEN_FILE": str(tmp_path / "token")})
    assert dropped.returncode == 0, dropped.stderr
    assert "secret-of" not in guarded.log + http_get(guarded, "/metrics")[1]


def test_tokens_change_while_the_server_and_its_client_run(tmp_path):
    old, new = token("old"), token("new")
    theirs, ours = tmp_path / "server", tmp_path / "client"
    theirs.write_text(old)
    ours.write_text(old)

    def is_taken(**options):
        try:
            with embank.connect(server.address, **options) as once:
                return once.namespaces() == ["default"]
        except embank.PermissionDenied:
            return False

    def goes_on():
        try:
            return table.lookup([1]).tolist() == [[0]]
        except embank.PermissionDenied:
            return False

    with (
        embank.serve(tmp_path / "store", flags=[f"--token-file={theirs}"]) as server,
        embank.connect(server.address, token_file=ours) as client,
    ):
        table = counter(client)
        theirs.write_text(f"{new} boss")
        eventually(lambda: is_taken(token=old) and "the earlier tokens still hold" in server.log)
        theirs.write_text(new)
        eventually(lambda: not goes_on())
        ours.write_text(new)
        eventually(goes_on)
        assert not is_taken(token=old)
        assert "secret-of" not in server.log


def test_a_token_file_from_windows_works_for_the_server_and_both_clients(tmp_path):
    path = tmp_path / "tokens.txt"
    path.write_bytes(f"\ufeff# jobs\r\n\r\n {token('a')}\tWrite ours, more # one\r\n".encode())
    with embank.serve(tmp_path / "store", flags=[f"--token-file={path}"]) as server:
        with embank.connect(server.address, namespace="more", token_file=path) as client:
            counter(client)
        listed = run("namespace", "list", f"--server={server.address}", f"--token-file={path}")
        assert "more" in listed.stdout


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (None, "No such file"),
        (b"# nobody\n", "it has no token"),
        (b"secret-of", "line 1: the first word is no token"),
        (f"\n{token('a')} {token('b')}".encode(), "line 2: the second word is no role"),
        (f"{token('a')} read *".encode(), "line 1: a word after the role is no namespace"),
        (f"{token('a')} read ads{64 * 'f'}".encode(), "a word after the role is no namespace"),
        (f"{token('a')} write owner= ads".encode(), "line 1: its owner cannot be used"),
        (f"{token('a')} write owner=a owner=b".encode(), "line 1: its owner cannot be used"),
        (f"{token('a')} read\n{token('a')}".encode(), "line 2: an earlier line has this token"),
        (f"{token('a')} read\r{token('b')} admin\r".encode(), "CR alone"),
        (token("a").encode("utf-16"), "save it as UTF-8"),
        (b"#" * 2**20, "more than 256"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_token_file_is_named_and_not_quoted(tmp_path, contents, words):
    path = tmp_path / "tokens"
    if contents is not None:
        path.write_bytes(contents)
    with pytest.raises(embank.InvalidArgument, match=words) as raised:
        embank.serve(tmp_path / "store", flags=[f"--token-file={path}"])
    assert "secret-of" not in str(raised.value)
    assert not (tmp_path / "store").exists()


def test_a_cluster_needs_a_token_for_its_servers(tmp_path):
    (tmp_path / "tokens").write_text(f"{token('a')} admin ours")
    with pytest.raises(embank.InvalidArgument, match="no token for each other"):
        LocalCluster(tmp_path, 1, [f"--token-file={tmp_path / 'tokens'}"])
