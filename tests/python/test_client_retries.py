"""When the clients retry and refresh: one table of scripts, run against Python and against C++."""

import contextlib
import re
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import embank
from cpp_client import CppClient
from retry_cases import AGE_MAP, CASES, UNAVAILABLE, table
from scripted_server import Hold, Map, ScriptedServers


class PythonClient:
    """The verbs of tests/support/client_driver.cc."""

    def __init__(self, addresses, case):
        replica = {"replica": 0, "replicas": 2, "reduction": "sum"} if case.replica else {}
        self._client = embank.connect(addresses, timeout=case.timeout, **replica)
        self._table = None
        self.close = self._client.close

    def run(self, command):
        verb, *words = command.split()
        try:
            return " ".join(f"{number:g}" for number in self._call(verb, np.int64(words)))
        except embank.Error as error:
            kind = next(kind for kind in type(error).__mro__ if not kind.__name__.startswith("_"))
            return f"{kind.__name__}: {error}"

    def _call(self, verb, ids):
        client, table, zeros = self._client, self._table, np.zeros((len(ids), 1))
        match verb:
            case "lookup":
                return table.lookup(ids).ravel()
            case "retrieve":
                return table.retrieve(ids=ids if len(ids) else None)["ids"]
            case "evict":
                return [table.evict(before_step=1)]
            case "open":
                self._table = client.table("t")
            case "create":
                self._table = client.create_table("t", 1)
            case _:
                {
                    "tables": client.tables,
                    "namespaces": client.namespaces,
                    "prefetch": lambda: table.prefetch(ids).result(),
                    "update": lambda: table.update(ids, zeros, step=1),
                    "load": lambda: table.load(zeros, ids=ids),
                    "drop": lambda: table.drop(),
                    "verify": lambda: client.verify_checkpoint("c"),
                    "restore": lambda: client.restore("c"),
                    "restore-elsewhere": lambda: client.restore("c", into="other"),
                }[verb]()
        return []


def cpp_client(addresses, case):
    return CppClient(addresses, case.timeout, case.replica)


@pytest.mark.parametrize("client_type", [PythonClient, cpp_client])
@pytest.mark.parametrize(
    ("case", "on_lane"),
    [pytest.param(case, False, id=name) for name, case in CASES.items()]
    + [
        pytest.param(case, True, id=f"{name}, lane") for name, case in CASES.items() if case.on_lane
    ],
)
def test_the_client_follows_the_script(case, on_lane, client_type):
    with contextlib.closing(ScriptedServers(on_lane)) as servers:
        addresses = ",".join(servers.addresses[name] for name in case.given)
        with contextlib.closing(client_type(addresses, case)) as client:
            for index, call in enumerate(case.calls):
                if call is AGE_MAP:
                    time.sleep(0.3)
                    continue
                servers.expect(call.script)
                outcome = client.run(call.command)
                where = f"call {index}, {call.command!r}, gave {outcome!r}"
                expected = [line for line, *_ in call.script]
                assert call.order(servers.requests) == call.order(expected), where
                assert re.fullmatch(call.gives, outcome), where
    assert on_lane == (servers.lane_calls > 0)


def test_python_reads_the_other_answers_while_one_server_keeps_it_waiting():
    of_a, of_b, retry = (
        f"{server} Lookup ids={id_} shards={id_}" for server, id_ in ("a0", "b1", "a1")
    )
    shard_map = "a GetShardMap", Map("ab", "ab")
    with (
        ThreadPoolExecutor(1) as caller,
        contextlib.closing(ScriptedServers(has_lane=True)) as servers,
        embank.connect(servers.addresses["a"]) as client,
    ):
        servers.expect([("a DescribeTable", table()), shard_map, shard_map, (of_a,), (of_b,)])
        opened = client.table("t")
        opened.lookup([0, 1])  # Opens both lanes.
        slow, retried = Hold(), Hold()
        servers.expect([(of_a, slow, {}), (of_b, UNAVAILABLE), (retry, retried, {})])
        looking = caller.submit(opened.lookup, [1, 0])
        retried.reached.wait()
        retried.released.set()
        slow.released.set()
        assert looking.result().tolist() == [[1], [0]]
        assert sorted(servers.requests) == sorted([of_a, of_b, retry])
