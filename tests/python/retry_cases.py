"""The scripts that say when a client retries, refreshes its map and gives up.

A case is a list of calls. Each has the requests that the servers must see, in order and with their
answers, and the outcome that the caller must get. Id 0 is in shard 0 of 2, and id 1 in shard 1.
"""

import dataclasses

import numpy as np

import embank
from scripted_server import Fail, Map, Pause

NOTE = "; the update may still take effect"
UNAVAILABLE = Fail("UNAVAILABLE")
# Lets the shard map grow old enough to be replaced once it is stale.
AGE_MAP = "wait"


class Call:
    """`gives` is a pattern for the result, or for the error's class and message."""

    def __init__(self, command, *script, gives="", in_parallel=False):
        self.command, self.script, self.gives = command, script, gives
        self.order = sorted if in_parallel else list


@dataclasses.dataclass
class Case:
    calls: list
    given: str = "a"  # The servers whose addresses the client is given.
    timeout: float = 60
    replica: bool = False
    on_lane: bool = False  # It also runs with lookups and updates on the direct lane.


def table(uid=1, **fields):
    definition = {
        "name": "t",
        "dim": 1,
        "admit_after": 1,
        "optimizer": embank.optimizers.to_proto(embank.SGD(1)),
        "initializer": embank.initializers.to_proto(embank.Zeros()),
    }
    return {"definition": definition, "uid": uid, **fields}


def writer(number, server="a"):
    return f"{server} OpenWriter", {"number": number}


def rows(*ids):
    values = {"ids": np.int64(ids).tobytes(), "parameters": np.float32(ids).tobytes()}
    return {"rows": values, "reached_id": ids[-1]}


def opening(shard_map, prefetch):
    """The client has the table, and a map from after it first saw the table."""
    return [
        Call("open", ("a DescribeTable", table()), ("a GetShardMap", shard_map)),
        Call("prefetch 0", ("a GetShardMap", shard_map), (prefetch,)),
    ]


SINGLE = opening(Map(), "a Prefetch ids=0")
CLUSTER = opening(Map("ab", "ab"), "a Prefetch ids=0 shards=0")
ALL_ON_A = "a GetShardMap", Map("a", "aa")


def both(phase, at_a=(), at_b=(), method="Update"):
    """One phase of an update with a part for each of two servers, which answer with those steps."""
    ids = ["", ""] if "commit" in phase else [" ids=0", " ids=1"]
    return [
        (f"a {method} writer=1.1 {phase}{ids[0]} shards=0", *at_a),
        (f"b {method} writer=1.1 {phase}{ids[1]} shards=1", *at_b),
    ]


def on_two_servers(*phases, gives="", **settings):
    script = [writer(1), *(request for phase in phases for request in phase)]
    return Case([*CLUSTER, Call("update 0 1", *script, gives=gives, in_parallel=True)], **settings)


CASES = {
    # Which errors are retried.
    "transient errors are retried": Case(
        [
            *SINGLE,
            Call(
                "lookup 7",
                ("a Lookup ids=7", UNAVAILABLE),
                ("a Lookup ids=7", Fail("CANCELLED")),
                ("a Lookup ids=7", Fail("DEADLINE_EXCEEDED")),
                ("a Lookup ids=7",),
                gives="7",
            ),
        ],
        on_lane=True,
    ),
    "other errors are not": Case(
        [
            Call("tables", ("a ListTables", Fail(code)), gives=f"{kind}: scripted")
            for code, kind in {
                "INVALID_ARGUMENT": "InvalidArgument",
                "NOT_FOUND": "NotFound",
                "FAILED_PRECONDITION": "FailedPrecondition",
                "RESOURCE_EXHAUSTED": "ResourceExhausted",
                "PERMISSION_DENIED": "PermissionDenied",
                "DATA_LOSS": "DataLoss",
                "INTERNAL": "Error",
            }.items()
        ]
    ),
    "a drop that a retry finds done has succeeded": Case(
        [
            *SINGLE,
            Call("drop", ("a DropTable", UNAVAILABLE), ("a DropTable", Fail("NOT_FOUND"))),
            Call("drop", ("a DropTable", Fail("NOT_FOUND")), gives="NotFound: scripted"),
        ]
    ),
    # Deadlines.
    "an update is given up at the timeout": Case(
        [
            *SINGLE,
            Call(
                "update 7",
                writer(1),
                ("a Update writer=1.1 ids=7", Fail("UNAVAILABLE", forever=True)),
                gives=r"Unavailable: the server at \S+ did not take the call within 2 ?s "
                rf"\(scripted\); check that it is running, or raise the timeout{NOTE}",
            ),
        ],
        timeout=2,
    ),
    "progress renews the timeout of a long call": Case(
        [
            Call(
                "verify",
                ("a GetShardMap", Map()),
                ("a VerifyCheckpoint", {"shards_done": 1}, Pause(2.1), UNAVAILABLE),
                ("a VerifyCheckpoint",),
            )
        ],
        timeout=2,
    ),
    # Writers.
    "a retry keeps its sequence number, an update has the next, a failure a new writer": Case(
        [
            *SINGLE,
            Call(
                "update 7",
                writer(1),
                ("a Update writer=1.1 ids=7", UNAVAILABLE),
                ("a Update writer=1.1 ids=7",),
            ),
            Call(
                "update 7",
                ("a Update writer=1.2 ids=7", Fail("RESOURCE_EXHAUSTED")),
                gives="ResourceExhausted: scripted",
            ),
            Call("load 7", writer(2), ("a Load writer=2.1",)),
        ],
        on_lane=True,
    ),
    "an expired writer is replaced, but a new one is not": Case(
        [
            *SINGLE,
            Call("update 7", writer(1), ("a Update writer=1.1 ids=7",)),
            Call(
                "update 7",
                ("a Update writer=1.2 ids=7", Fail("ABORTED")),
                writer(2),
                ("a Update writer=2.1 ids=7", Fail("ABORTED")),
                gives="FailedPrecondition: scripted",
            ),
            Call("update 7", writer(3), ("a Update writer=3.1 ids=7",)),
        ],
        on_lane=True,
    ),
    "a writer that expires between attempts ends the update": Case(
        [
            *SINGLE,
            Call("update 7", writer(1), ("a Update writer=1.1 ids=7",)),
            Call(
                "update 7",
                ("a Update writer=1.2 ids=7", UNAVAILABLE),
                ("a Update writer=1.2 ids=7", Fail("ABORTED")),
                gives=rf"FailedPrecondition: the server cannot tell .* \(scripted\){NOTE}",
            ),
        ]
    ),
    "a round is retried": Case(
        [
            *SINGLE,
            Call(
                "update 7",
                writer(1),
                ("a UpdateInRound writer=1.1 ids=7", UNAVAILABLE),
                ("a UpdateInRound writer=1.1 ids=7",),
            ),
        ],
        replica=True,
    ),
    "a round goes to every server": Case(
        [
            *CLUSTER,
            Call(
                "update 0",
                writer(1),
                ("a UpdateInRound writer=1.1 prepare=0 ids=0 shards=0",),
                ("b UpdateInRound writer=1.1 prepare=0 shards=1",),
                *both("commit=0"),
                in_parallel=True,
            ),
        ],
        replica=True,
    ),
    # Transactions.
    "an update on two servers is prepared, and then committed": on_two_servers(
        both("prepare=0", [{"digest": 5}], [{"digest": 5}]), both("commit=0"), on_lane=True
    ),
    "each server's call is retried by itself, and keeps its doubt": Case(
        [
            *on_two_servers(both("prepare=0"), both("commit=0")).calls,
            Call(
                "update 0 1",
                ("a Update writer=1.2 prepare=0 ids=0 shards=0",),
                ("b Update writer=1.2 prepare=0 ids=1 shards=1", UNAVAILABLE),
                ("a Update writer=1.2 prepare=0 ids=1 shards=1", Fail("DATA_LOSS")),
                gives=f"DataLoss: scripted{NOTE}",
                in_parallel=True,
            ),
        ],
        on_lane=True,
    ),
    "a refusal in either phase starts the next attempt": on_two_servers(
        both("prepare=0", at_a=[{"refused": True}]),
        both("prepare=1"),
        both("commit=1", at_b=[{"refused": True}]),
        both("prepare=2"),
        both("commit=2"),
    ),
    "a round that two servers have formed differently starts again": on_two_servers(
        both("prepare=0", [{"digest": 5}], [{"digest": 7}], "UpdateInRound"),
        both("prepare=1", [{"digest": 9}], [{"digest": 0}], "UpdateInRound"),
        both("commit=1"),
        replica=True,
    ),
    # What a failed call says that it may have left behind.
    "the server's mark decides whether the note is added, and not its words": Case(
        [
            *SINGLE,
            Call("update 7", writer(1), ("a Update writer=1.1 ids=7",)),
            Call(
                "update 7",
                ("a Update writer=1.2 ids=7", UNAVAILABLE),
                ("a Update writer=1.2 ids=7", Fail("DATA_LOSS", in_doubt=True)),
                gives="DataLoss: scripted",
            ),
            Call(
                "update 7",
                writer(2),
                ("a Update writer=2.1 ids=7", UNAVAILABLE),
                ("a Update writer=2.1 ids=7", Fail("NOT_FOUND", "may still take effect")),
                gives=f"NotFound: may still take effect{NOTE}",
            ),
        ],
        on_lane=True,
    ),
    "an update that one server refuses is not committed": on_two_servers(
        both("prepare=0", at_b=[Fail("NOT_FOUND")]), gives="NotFound: scripted"
    ),
    "an update whose commit fails may take effect": on_two_servers(
        both("prepare=0"),
        both("commit=0", at_b=[Fail("DATA_LOSS")]),
        gives=f"DataLoss: scripted{NOTE}",
    ),
    "a load that fails after a retry may be partial": Case(
        [
            *SINGLE,
            Call(
                "load 7",
                writer(1),
                ("a Load writer=1.1", UNAVAILABLE),
                ("a Load writer=1.1", Fail("DATA_LOSS")),
                gives="DataLoss: scripted; the table may show a partial load until it is repeated",
            ),
        ]
    ),
    # Streams.
    "an eviction counts the rows of all its attempts": Case(
        [
            *SINGLE,
            Call(
                "evict", ("a Evict", {"rows": 2}, UNAVAILABLE), ("a Evict", {"rows": 3}), gives="5"
            ),
            Call(
                "evict",
                ("a Evict", UNAVAILABLE),
                ("a Evict", Fail("DATA_LOSS")),
                gives="DataLoss: scripted; some rows may be gone already",
            ),
        ]
    ),
    "a retrieve resumes where it broke off": Case(
        [
            *SINGLE,
            Call(
                "retrieve",
                ("a Retrieve", rows(1, 2), UNAVAILABLE),
                ("a Retrieve after=2", rows(3)),
                gives="1 2 3",
            ),
            Call(
                "retrieve 9 4 6",
                ("a Retrieve ids=9,4,6", rows(9), UNAVAILABLE),
                ("a Retrieve ids=4,6", rows(4, 6)),
                gives="9 4 6",
            ),
        ]
    ),
    # The choice of a server.
    "only the owners of the ids are asked": Case(
        [
            *CLUSTER,
            Call("lookup 1", ("b Lookup ids=1 shards=1",), gives="1"),
            Call("update 1", writer(1), ("b Update writer=1.1 ids=1 shards=1",)),
            Call(
                "lookup 1 0 2",
                ("a Lookup ids=0,2 shards=0",),
                ("b Lookup ids=1 shards=1",),
                gives="1 0 2",
                in_parallel=True,
            ),
        ],
        on_lane=True,
    ),
    "a shard without an owner goes to any server, and no ids to the owner of shard 0": Case(
        [
            *opening(Map("ab", "b-"), "b Prefetch ids=0 shards=0"),
            Call("lookup 1", ("a Lookup ids=1 shards=1",), gives="1"),
            Call("lookup", ("b Lookup shards=0",)),
        ]
    ),
    "the given servers are tried in turn, and the one that answers is kept": Case(
        [
            Call(
                "tables",
                ("a ListTables", UNAVAILABLE),
                ("b ListTables", UNAVAILABLE),
                ("a ListTables", UNAVAILABLE),
                ("b ListTables",),
                ("b GetShardMap", Map()),
            ),
            Call("tables", ("b ListTables",)),
        ],
        given="ab",
    ),
    "a server with another store is passed over once": Case(
        [
            Call("tables", ("a ListTables",), ("a GetShardMap", Map())),
            Call(
                "tables", ("a ListTables", Fail("FAILED_PRECONDITION", store=2)), ("b ListTables",)
            ),
            Call(
                "tables",
                ("b ListTables", Fail("FAILED_PRECONDITION", store=2)),
                ("a ListTables", Fail("FAILED_PRECONDITION", store=2)),
                ("b ListTables", Fail("FAILED_PRECONDITION", store=2)),
                gives=r"FailedPrecondition: 127\.0\.0\.1:\d+: scripted",
            ),
        ],
        given="ab",
    ),
    # Learning of a cluster's servers.
    "a call does not depend on the map": Case(
        [
            Call("namespaces", ("a ListNamespaces",), ("a GetShardMap", Fail("PERMISSION_DENIED"))),
            Call("namespaces", ("a ListNamespaces",), ("a GetShardMap", UNAVAILABLE)),
            Call("namespaces", ("a ListNamespaces",), ("a GetShardMap", Map())),
            Call("namespaces", ("a ListNamespaces",)),
        ]
    ),
    "any call learns of new servers after one has failed": Case(
        [
            Call("tables", ("a ListTables",), ("a GetShardMap", Map("ab", "ab"))),
            AGE_MAP,
            Call(
                "tables",
                ("a ListTables", UNAVAILABLE),
                ("b ListTables",),
                ("b GetShardMap", Map("bc", "cb")),
            ),
            AGE_MAP,
            Call(
                "tables",
                ("b ListTables", UNAVAILABLE),
                ("c ListTables",),
                ("c GetShardMap", Map("c", "cc")),
            ),
        ]
    ),
    "a long first call can go on at another server": Case(
        [
            Call(
                "verify",
                ("a GetShardMap", Map("ab", "ab")),
                ("a VerifyCheckpoint", Pause(0.3), UNAVAILABLE),
                ("b GetShardMap", Map("b", "bb")),
                ("b VerifyCheckpoint",),
            )
        ]
    ),
    # Refreshing the shard map.
    "the map is replaced after an owner has failed": Case(
        [
            *CLUSTER,
            AGE_MAP,
            Call(
                "lookup 1",
                ("b Lookup ids=1 shards=1", UNAVAILABLE),
                ("a Lookup ids=1 shards=1",),
                gives="1",
            ),
            Call("lookup 1", ALL_ON_A, ("a Lookup ids=1 shards=0,1",), gives="1"),
        ],
        on_lane=True,
    ),
    "the map is replaced after a call was forwarded": Case(
        [
            *CLUSTER,
            AGE_MAP,
            Call("lookup 1", ("b Lookup ids=1 shards=1", {"forwarded": True}), gives="1"),
            Call("prefetch 1", ALL_ON_A, ("a Prefetch ids=1 shards=0,1",)),
            AGE_MAP,
            Call(
                "update 1", writer(1), ("a Update writer=1.1 ids=1 shards=0,1", {"forwarded": True})
            ),
            Call("prefetch 1", ALL_ON_A, ("a Prefetch ids=1 shards=0,1",)),
        ],
        on_lane=True,
    ),
    "the map is replaced at once after a refusal": Case(
        [
            *CLUSTER,
            Call(
                "lookup 1",
                ("b Lookup ids=1 shards=1", Fail("INVALID_ARGUMENT")),
                ALL_ON_A,  # With another number of shards, the lookup would be repeated.
                gives="InvalidArgument: scripted",
            ),
            Call(
                "prefetch 1",
                ("a Prefetch ids=1 shards=0,1", Fail("NOT_FOUND")),
                gives="NotFound: scripted",
            ),
            Call("prefetch 1", ALL_ON_A, ("a Prefetch ids=1 shards=0,1",)),
        ]
    ),
    "the map is replaced for a new table, and kept for a known one": Case(
        [
            *CLUSTER,
            Call("open", ("a DescribeTable", table())),
            Call("create", ("a CreateTable", table())),
            Call("prefetch 1", ("b Prefetch ids=1 shards=1",)),
            Call("open", ("a DescribeTable", table(uid=2))),
            Call("prefetch 1", ALL_ON_A, ("a Prefetch ids=1 shards=0,1",)),
            Call("tables", ("a ListTables", {"tables": [table(uid=3)]})),
            Call("prefetch 1", ALL_ON_A, ("a Prefetch ids=1 shards=0,1",)),
        ]
    ),
    "only a restore of its own namespace changes the client's map and generation": Case(
        [
            *CLUSTER,
            Call("restore-elsewhere", ("a RestoreCheckpoint", {"generation": 5})),
            Call("prefetch 1", ("b Prefetch ids=1 shards=1",)),
            Call("restore", ("a RestoreCheckpoint", {"generation": 6})),
            Call(
                "prefetch 1",
                ("a GetShardMap generation=6", Map("a", "aa")),
                ("a Prefetch ids=1 shards=0,1 generation=6",),
            ),
        ]
    ),
}
