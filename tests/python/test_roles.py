"""What a token must not destroy or learn, beyond the methods that it may not call."""

import base64
import contextlib
import http.client
import re
import shutil

import grpc
import numpy as np
import pytest
from google.protobuf.unknown_fields import UnknownFieldSet

import embank
from embank.v1 import checkpoint_pb2
from local_cluster import LocalCluster
from support import channel_to, counter, eventually, http_get, increment, stored

GRANTS = {
    "operator": "admin",
    "watcher": "read",
    "job": "write ours",
    "rival": "write ours",
    "our-admin": "admin ours",
    "their-admin": "admin theirs",
}


def token(name):
    return f"secret:of-a-test-{name}"


def write_tokens(folder, grants=GRANTS):
    """Returns the flag for the file."""
    (folder / "draft").write_text("".join(f"{token(name)} {grants[name]}\n" for name in grants))
    return f"--token-file={(folder / 'draft').replace(folder / 'tokens')}"


def connect(server, name, namespace="ours", **options):
    return embank.connect(server.address, namespace=namespace, token=token(name), **options)


def may_overwrite(server, name, checkpoint):
    with connect(server, name) as client:
        try:
            client.checkpoint(checkpoint, overwrite=True)
        except embank.PermissionDenied as error:
            if "overwriting it needs the role admin" not in str(error):
                raise
            return False
    return True


def call(server, name, method, request):
    with channel_to(server.address) as channel:
        stream = channel.unary_stream(f"/embank.v1.Embank/{method}")
        metadata = [("authorization", f"Bearer {token(name)}")]
        return list(stream(request.SerializeToString(), metadata=metadata))[-1]


def read_checkpoint(server, name, file=""):
    named = checkpoint_pb2.CheckpointRequest(namespace="ours", name=name)
    request = checkpoint_pb2.ReadCheckpointRequest(checkpoint=named, file=file)
    answer = call(server, "watcher", "ReadCheckpoint", request)
    return checkpoint_pb2.FileChunk.FromString(answer).data


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("guarded")


@pytest.fixture(scope="module")
def guarded(folder):
    with embank.serve(folder / "store", shards=1, flags=[write_tokens(folder)]) as server:
        with connect(server, "job") as job:
            increment(counter(job), [1])
        yield server


def test_a_write_token_overwrites_only_the_checkpoints_that_it_made(guarded):
    with connect(guarded, "operator") as operator, connect(guarded, "job") as job:
        golden = operator.checkpoint("golden")
        job.checkpoint("latest")
        guarded.restart()
        assert not may_overwrite(guarded, "job", "golden")
        assert golden in operator.checkpoints()
    assert not may_overwrite(guarded, "rival", "latest")
    assert may_overwrite(guarded, "job", "latest")
    assert may_overwrite(guarded, "our-admin", "latest")
    assert not may_overwrite(guarded, "job", "latest")
    assert may_overwrite(guarded, "rival", "not-taken")


def test_every_server_of_a_cluster_knows_who_made_a_checkpoint(tmp_path):
    with LocalCluster(tmp_path, 2, ["--shards=1", write_tokens(tmp_path)]) as cluster:
        first, second = cluster.servers.values()
        with connect(first, "job") as job:
            counter(job)
            job.checkpoint("c")
        assert not may_overwrite(second, "rival", "c")
        assert may_overwrite(second, "job", "c")


def test_a_checkpoint_from_before_the_tokens_takes_an_admin(tmp_path):
    with embank.serve(tmp_path / "store", shards=1) as server, connect(server, "job") as client:
        counter(client)
        client.checkpoint("c")
        assert may_overwrite(server, "rival", "c")
    with embank.serve(tmp_path / "store", flags=[write_tokens(tmp_path)]) as server:
        assert not may_overwrite(server, "rival", "c")
        assert may_overwrite(server, "our-admin", "c")


def test_an_owner_keeps_its_checkpoints_when_its_token_is_replaced(tmp_path):
    def change_tokens(**grants):
        write_tokens(tmp_path, grants)
        server.restart()

    with embank.serve(tmp_path / "store", shards=1, flags=[write_tokens(tmp_path)]) as server:
        with connect(server, "job") as job:
            counter(job)
            job.checkpoint("c")
        owned = "write ours owner=ranker"
        change_tokens(job=owned, second=owned, rival="write ours owner=other")
        assert not may_overwrite(server, "rival", "c")
        assert may_overwrite(server, "second", "c")
        change_tokens(third=owned, rival="write ours")
        assert not may_overwrite(server, "rival", "c")
        assert may_overwrite(server, "third", "c")


def test_a_reader_gets_nothing_of_the_token_that_made_a_checkpoint(guarded):
    with connect(guarded, "job") as job:
        job.checkpoint("read")
    # As this message, all fields but the first are unknown, and keep their numbers.
    record = checkpoint_pb2.FileChunk.FromString(read_checkpoint(guarded, "read"))
    assert {field.field_number for field in UnknownFieldSet(record)} == {2, 3, 4, 5, 7}


def test_staged_files_are_out_of_the_reach_of_other_namespaces(guarded, folder):
    def restore(name, namespace):
        # It resumes the restore that has staged the files, whose token had the same upper half.
        request = checkpoint_pb2.RestoreCheckpointRequest(
            namespace=namespace, token=2**32 + 2, copy=record
        )
        call(guarded, name, "RestoreCheckpoint", request)

    with connect(guarded, "job") as job:
        job.checkpoint("staged")
    record = read_checkpoint(guarded, "staged")
    for path in list((folder / "store" / "drive").rglob("ours-*/*/*")):
        if path.suffix in (".sst", ".snapshot"):
            data = read_checkpoint(guarded, "staged", path.name)
            part = checkpoint_pb2.StageCheckpointRequest(token=2**32 + 1, file=path.name, data=data)
            call(guarded, "our-admin", "StageCheckpoint", part)
    with pytest.raises(grpc.RpcError, match="the files that were sent are gone"):
        restore("their-admin", "theirs")
    restore("our-admin", "ours")
    with connect(guarded, "job") as job:
        assert stored(job.table("t")) == {1: 1}


def test_the_status_page_needs_a_token_for_all_namespaces_and_probes_need_none(guarded):
    def get(authorization=None):
        with contextlib.closing(http.client.HTTPConnection(guarded.metrics_address)) as connection:
            headers = {"Authorization": authorization} if authorization else {}
            connection.request("GET", "/", headers=headers)
            answer = connection.getresponse()
            asks = answer.getheader("WWW-Authenticate", "").startswith("Basic realm=")
            return answer.status, asks, "ours-00000-of-00001" in answer.read().decode()

    def basic(login):
        return f"Basic {base64.b64encode(login.encode()).decode()}"

    for wrong in (None, "Basic", "Basic !", basic("x"), basic("x:"), f"Bearer {token('x')}"):
        assert get(wrong) == (401, True, False)
    assert get(f"Bearer {token('our-admin')}") == (403, False, False)
    for right in (f"bearer {token('watcher')}", basic(f"anybody:{token('watcher')}")):
        assert get(right) == (200, False, True)
    assert [http_get(guarded, path)[0] for path in ("/metrics", "/healthz", "/readyz")] == [200] * 3
    eventually(lambda: http_get(guarded, "/settledz")[0] == 200)


def block_other_namespace(root):
    """Puts a file where the folder of "theirs" is, and returns that folder's name."""
    (shard,) = root.glob("*/*/theirs-*")
    folder = shard.parents[1]
    shutil.rmtree(folder)
    folder.touch()
    return folder.name


def first_error(attempt):
    for number in range(200):
        try:
            attempt(number)
        except embank.Error as error:
            return str(error)
    pytest.fail("no attempt has failed")


def assert_hidden_and_logged(error, server, root, name):
    assert "theirs" not in error
    assert name not in error
    assert f"{root}/<another namespace>" in error
    eventually(lambda: re.search(f"not told of other namespaces: (.|\\n  )*{name}", server.log))


def test_a_failed_write_back_of_another_namespace_is_not_named(tmp_path):
    flags = [write_tokens(tmp_path)]
    with (
        embank.serve(tmp_path / "data", shards=1, memory="16MiB", flags=flags) as server,
        connect(server, "job", timeout=3) as job,
        connect(server, "operator", "theirs", timeout=3) as operator,
    ):
        ours, theirs = counter(job), counter(operator, dim=256)
        name = block_other_namespace(tmp_path / "data" / "work")
        # Their rows fill the cache, and cannot leave it.
        assert name in first_error(lambda n: increment(theirs, 500 * n + np.arange(500)))
        error = first_error(lambda _: increment(ours, [1]))
        assert_hidden_and_logged(error, server, tmp_path / "data" / "work", name)


def test_the_file_over_which_a_drive_was_left_out_is_not_named(tmp_path):
    drives, flags = [tmp_path / "d0", tmp_path / "d1"], [write_tokens(tmp_path)]
    with (
        embank.serve(tmp_path / "data", drives=drives, parity=1, shards=1, flags=flags) as server,
        connect(server, "job") as job,
        connect(server, "operator", "theirs") as operator,
    ):
        counter(job)
        increment(counter(operator), [1])
        name = block_other_namespace(drives[0])
        errors = []

        # Long retries would push the line out of the server's `log`. With short ones, a busy
        # machine may end a call for no other reason than its timeout.
        def fails_over_the_drive():
            with (
                contextlib.suppress(embank.Error),
                connect(server, "operator", "theirs", timeout=0.5) as hasty,
            ):
                hasty.checkpoint(f"c{len(errors)}")
            errors.append("")
            try:
                with connect(server, "job", timeout=0.5) as hasty:
                    increment(hasty.table("t"), [1])
            except embank.Error as error:
                errors[-1] = str(error)
            return str(drives[0]) in errors[-1]

        eventually(fails_over_the_drive)
        assert_hidden_and_logged(errors[-1], server, drives[0], name)
