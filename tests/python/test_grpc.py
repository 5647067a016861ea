"""The API as a program sees it that has only the .proto files."""

import queue

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import embank
from embank.v1 import embank_pb2 as pb
from support import channel_to, counter, eventually, increment


@pytest.fixture
def channel(server):
    with channel_to(server.address) as opened:
        yield opened


def method(channel, name, kind="unary_unary"):
    return getattr(channel, kind)(f"/embank.v1.Embank/{name}", lambda m: m.SerializeToString())


def int64s(*values):
    return np.array(values, "<i8").tobytes()


def floats(*values):
    return np.array(values, "<f4").tobytes()


def refusal(call, request):
    with pytest.raises(grpc.RpcError) as raised:
        call(request)
    return f"{raised.value.code().name}: {raised.value.details()}"


def test_health_and_reflection(channel):
    for service in ("", "embank.v1.Embank"):
        answer = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(service=service)
        )
        assert answer.status == health_pb2.HealthCheckResponse.SERVING
    database = ProtoReflectionDescriptorDatabase(channel)
    assert "embank.v1.Embank" in database.get_services()
    served = database.FindFileContainingSymbol("embank.v1.Embank").service[0]
    ours = pb.DESCRIPTOR.services_by_name["Embank"]
    assert [m.name for m in served.method] == [m.name for m in ours.methods]


@pytest.mark.parametrize(
    ("table", "valid"),
    [
        ({"table_id": 0}, True),
        ({"table_id": -1, "table_name": "t"}, True),
        ({"table_id": -2, "table_name": "t"}, True),
        ({"table_id": -1}, False),
        ({}, False),
        ({"table_id": 0, "table_name": "t"}, False),
    ],
)
def test_exactly_one_of_table_id_and_table_name(client, channel, table, valid):
    increment(counter(client), [3])
    request = pb.RetrieveRequest(namespace=client.namespace, table=table)

    def retrieve(request):
        return list(method(channel, "Retrieve", "unary_stream")(request))

    if valid:
        assert pb.RetrieveResponse.FromString(retrieve(request)[0]).rows.parameters == floats(1)
    else:
        assert "exactly one" in refusal(retrieve, request)


def test_a_writer_makes_a_retry_harmless(client, channel):
    table = counter(client)
    feature = {"table": {"table_id": 0}, "ids": int64s(1), "gradients": floats(-1)}
    request = pb.UpdateRequest(namespace=client.namespace, features=[feature])
    for _ in range(2):
        method(channel, "Update")(request)
    request.writer.ParseFromString(method(channel, "OpenWriter")(pb.OpenWriterRequest()))
    for sequence in (1, 1, 2, 1, 2):
        request.writer.sequence = sequence
        method(channel, "Update")(request)
    assert table.lookup(1) == 4
    request.features[0].gradients = floats(-5)
    assert "sequence number 2 for other ids" in refusal(method(channel, "Update"), request)
    assert table.lookup(1) == 4


@pytest.mark.parametrize(
    ("ids", "gradients", "words"),
    [
        (int64s(1, 2), floats(1, 2, 3), "INVALID_ARGUMENT: table 't': the gradients hold 3 values"),
        (b"12345", b"", "5 bytes"),
        (bytes(8 * 2**18 + 8), bytes(4 * 2**18 + 4), "262145 ids, and the limit is 262144; split"),
        (b"", bytes(2**23), "8388608"),
    ],
    ids=["width", "torn id", "ids", "bytes"],
)
def test_a_malformed_or_oversized_update(client, channel, ids, gradients, words):
    table = counter(client)
    feature = {"table": {"table_id": 0}, "ids": ids, "gradients": gradients}
    request = pb.UpdateRequest(namespace=client.namespace, features=[feature])
    assert words in refusal(method(channel, "Update"), request)
    assert table.size() == 0


@pytest.mark.parametrize(
    ("name", "feature", "words"),
    [
        ("Update", {"encoding": pb.INT8, "gradients": b"1"}, "use FLOAT32, BFLOAT16 or FLOAT16"),
        ("Update", {"encoding": pb.FLOAT16, "gradients": floats(1)}, "send 1 FLOAT16 values"),
        ("Lookup", {"encoding": 9}, "encoding 9 is unknown"),
        ("Lookup", {"default_value": [1, 2]}, "the default has 2 values"),
    ],
)
def test_the_server_checks_encodings_and_defaults_itself(client, channel, name, feature, words):
    table = counter(client)
    feature = {"table": {"table_id": 0}, "ids": int64s(1), **feature}
    request = getattr(pb, f"{name}Request")(namespace=client.namespace, features=[feature])
    assert words in refusal(method(channel, name), request)
    assert table.size() == 0


@pytest.mark.parametrize(("start", "end"), [(-1, 1), (1, 1), (2, 1), (0, 4)])
def test_a_load_of_columns_that_are_not_there(client, channel, start, end):
    counter(client, dim=3)
    header = {"namespace": client.namespace, "table": {"table_id": 0}}
    messages = iter([pb.LoadRequest(header={**header, "columns": {"start": start, "end": end}})])
    assert "of the columns 0 to 2" in refusal(method(channel, "Load", "stream_unary"), messages)


def test_a_partition_without_a_layout_has_the_tables(client, channel):
    counter(client, vocabulary_size=5, layout="mod")
    partition = {"num_shards": 2, "shard_id": 1}
    for layout, ids in [({}, int64s(1, 3)), ({"layout": "DIV"}, int64s(3, 4))]:
        request = pb.RetrieveRequest(
            namespace=client.namespace, table={"table_id": 0}, partition=partition | layout
        )
        (answer,) = method(channel, "Retrieve", "unary_stream")(request)
        assert pb.RetrieveResponse.FromString(answer).rows.ids == ids


def test_a_lookup_whose_answer_would_be_too_large(client, channel):
    counter(client, dim=4096)
    feature = {"table": {"table_id": 0}, "ids": bytes(8 * 100_000)}
    request = pb.LookupRequest(namespace=client.namespace, features=[feature])
    assert "the limit is 8.0 MiB; split" in refusal(method(channel, "Lookup"), request)


def test_the_server_checks_a_loads_slots_itself(client, channel):
    table = counter(client)
    header = {"namespace": client.namespace, "table": {"table_id": 0}, "rows": 1}
    rows = {"ids": int64s(1), "parameters": floats(1), "slots": {"momenta": floats(1)}}
    messages = iter([pb.LoadRequest(header=header, rows=rows)])
    assert "no slot 'momenta'" in refusal(method(channel, "Load", "stream_unary"), messages)
    assert (table.size(), table.describe().partial_loads) == (0, ())


def test_an_interrupted_load_is_partial_until_it_is_repeated(tmp_path):
    with (
        embank.serve(tmp_path, memory="16MiB") as server,
        embank.connect(server.address) as client,
        channel_to(server.address) as channel,
    ):
        table = counter(client, vocabulary_size=8)
        messages = queue.Queue()
        call = method(channel, "Load", "stream_unary").future(iter(messages.get, None))
        header = {
            "table": {"table_id": 0},
            "partition": {"num_shards": 2, "shard_id": 1},
            "rows": 4,
        }
        messages.put(pb.LoadRequest(header=header, rows={"parameters": floats(5, 6)}))
        # The stream now waits with memory set aside for it, which must not hold up training.
        eventually(lambda: table.lookup([4, 5]).all())
        server.kill()
        messages.put(None)
        assert call.exception() is not None
        server.restart()

        assert table.describe().partial_loads == ("shard 1 of 2 (div)",)
        table.load(np.ones((4, 1)), num_shards=2, shard_id=0)
        assert table.describe().partial_loads == ("shard 1 of 2 (div)",)
        table.load(np.ones((4, 1)), num_shards=2, shard_id=1)
        assert (table.describe().partial_loads, table.size()) == ((), 8)


def test_a_caller_that_stalls_in_mid_call_is_cut_off(client, channel):
    table = counter(client)
    silence = queue.Queue()
    call = method(channel, "Update", "stream_unary").future(iter(silence.get, None))
    assert call.exception().code() == grpc.StatusCode.CANCELLED
    silence.put(None)
    increment(table, [1])
    assert table.lookup(1) == 1
