"""A connection to one namespace of a server or a cluster."""

from __future__ import annotations

import contextlib
import dataclasses
import operator
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, BinaryIO, Literal, NamedTuple, cast, get_args, overload

from numpy.typing import ArrayLike, DTypeLike

from embank import _lookup, _tpu_config, _update, checkpoint, initializers, optimizers
from embank._connection import Connection
from embank._credentials import Credentials, File
from embank._job_files import Content
from embank._replicas import replica_of
from embank._selection import Layout, check_layout
from embank._values import FLOAT, Floats, Keys, Schema, checking, random_token
from embank.bags import Bags
from embank.checkpoint import Checkpoint
from embank.errors import AlreadyExists, InvalidArgument, NotFound, ResourceExhausted
from embank.quantization import SimulatedQuantization
from embank.table import Storage, Table
from embank.v1 import embank_pb2, table_pb2

Reduction = Literal["sum", "mean"]
IfExists = Literal["open", "fail", "replace"]

_Gradients = tuple[Keys | Bags, ArrayLike]
_Features = Mapping[str, Keys | Bags | list[Bags]]


def connect(
    address: str | Sequence[str] | None = None,
    *,
    namespace: str = "default",
    timeout: float = 60,
    replica: int | None = None,
    replicas: int | None = None,
    reduction: Reduction | None = None,
    job: str | None = None,
    token: str | None = None,
    token_file: File | None = None,
    tls_ca: File | None = None,
    tls_cert: File | None = None,
    tls_key: File | None = None,
) -> Client:
    """Returns a client at once; its first call connects.

    Args:
        address: HOST:PORT, or for a cluster any number of them, as a list or with commas. By
            default EMBANK_SERVER, and then 127.0.0.1:7421.
        namespace: Keeps one job's tables apart from another's.
        timeout: For how many seconds a call is retried before it raises Unavailable. A call that
            is split has this long for each message. A replica waits this long for the others.
        replica: This worker's number, from 0. With the next two, it makes updates synchronous:
            one from each replica, all with the same step, are applied as one.
        replicas: How many workers there are.
        reduction: Whether their gradients are added, or averaged.
        job: Replicas of different jobs never share a round. By default EMBANK_JOB, and then the
            name that torchrun, Open MPI or Slurm gives, if that has started all replicas.
        token: For a server that has a --token-file.
        token_file: A file whose first token is used, and read again when it changes. By default
            EMBANK_TOKEN_FILE.
        tls_ca: Speaks TLS, and trusts the authorities in this file. By default EMBANK_TLS_CA.
        tls_cert: The certificate to show, if the server asks. By default EMBANK_TLS_CERT.
        tls_key: Its key. By default EMBANK_TLS_KEY.
    """
    if not timeout > 0:
        raise InvalidArgument(f"timeout is {timeout}; give a positive number of seconds")
    if address is None:
        address = os.environ.get("EMBANK_SERVER") or "127.0.0.1:7421"
    addresses = [
        one.strip() for one in (address.split(",") if isinstance(address, str) else address)
    ]
    if not addresses or not all(addresses):
        raise InvalidArgument(f"address is {address!r}; give HOST:PORT, or several with commas")
    info = replica_of(replica, replicas, reduction, job)
    credentials = Credentials(token, token_file, tls_ca, tls_cert, tls_key)
    return Client(Connection(addresses, namespace, timeout, info, credentials))


def _warn_of_other_optimizer(wanted: table_pb2.TableDefinition, info: embank_pb2.TableInfo) -> bool:
    """A table opens with the optimizer that it was created with, even if that has been changed."""
    if not wanted.HasField("optimizer"):
        return False
    asked = vars(optimizers.from_proto(wanted.optimizer))
    present = vars(optimizers.from_proto(info.definition.optimizer))
    changes = [
        f"{name}={present[name]!r} in place of {value!r}"
        for name, value in asked.items()
        if present[name] != value
    ]
    if changes:
        warnings.warn(
            f"table {wanted.name!r} exists, and set_optimizer has given it {', '.join(changes)}; "
            "call set_optimizer to go back, or open it with client.table() to keep that",
            stacklevel=3,
        )
    return bool(changes)


def _is_list_of_bags(given: object) -> bool:
    return isinstance(given, list) and bool(given) and isinstance(given[0], Bags)


class _ForgettingOnError(NamedTuple):
    """A table that was dropped and created again fails one call, and is then opened anew."""

    schemas: dict[str, Schema]

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and isinstance(error, NotFound | InvalidArgument):
            self.schemas.clear()


class Client:
    """Get one from `connect`.

    Calls of any size are split into messages, and are retried through restarts of the server.
    While the server has another store than at the first call, they raise FailedPrecondition.
    Thread-safe. In a fork of a process that has connected, every call raises FailedPrecondition.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._schemas: dict[str, Schema] = {}
        self._meant_histories: dict[int, int] = {}  # By table uid. See _versions.py.
        # What create_table was asked for, as far as the tables had it. See _job.py.
        self._declared: dict[str, table_pb2.TableDefinition] = {}
        self._forgetting_on_error = _ForgettingOnError(self._schemas)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<embank.Client {self.address} namespace={self.namespace!r}>"

    @property
    def address(self) -> str:
        return self._connection.address

    @property
    def namespace(self) -> str:
        return self._connection.namespace

    @property
    def replica(self) -> int | None:
        """This worker's number; None unless updates are synchronous. So too the next two."""
        info = self._connection.replica
        return None if info is None else info.index

    @property
    def replicas(self) -> int | None:
        info = self._connection.replica
        return None if info is None else info.count

    @property
    def reduction(self) -> Reduction | None:
        info = self._connection.replica
        return None if info is None else "mean" if info.reduction == info.MEAN else "sum"

    def flush(self) -> None:
        """Waits for the calls in the background. Raises an update's error unless it was seen."""
        self._connection.flush()

    def close(self) -> None:
        """Flushes, and lets go of the connections."""
        self._connection.close()

    def create_table(
        self,
        name: str,
        dim: int,
        *,
        vocabulary_size: int | None = None,
        optimizer: optimizers.Optimizer | None = None,
        initializer: initializers.Initializer | None = None,
        layout: Layout = "div",
        simulated_quantization: SimulatedQuantization | None = None,
        admit_after: int = 1,
        storage: Storage = "float32",
        if_exists: IfExists = "open",
    ) -> Table:
        """Creates a table, or returns the one that exists with the same definition.

        Args:
            name: Up to 255 bytes.
            dim: Floats in a row, up to 4,096.
            vocabulary_size: Ids run from 0 to this less one. None: every int64 is an id.
            optimizer: By default SGD().
            initializer: By default TruncatedNormal().
            layout: How `num_shards` divides the rows in loads and retrieves that name no layout.
            simulated_quantization: A grid that lookups round to.
            admit_after: An id gets a row at this occurrence in updates. Until then it is only
                counted: its gradients are dropped, and it reads as its initial value.
            storage: The type in which weights are kept. "bfloat16" and "float16" halve their size.
                Slots are always float32, and so is what lookups and retrieves return.
            if_exists: "open" returns a table of that name with the same definition, "fail" raises
                AlreadyExists, and "replace" puts a new, empty table in its place.
        """
        with checking(name, f"if_exists={if_exists!r}"):
            if if_exists not in get_args(IfExists):
                raise ValueError("give 'open', 'fail' or 'replace'")
        with checking(name, f"storage={storage!r}"):
            if storage not in get_args(Storage):
                raise ValueError("give 'float32', 'bfloat16' or 'float16'")
        with checking(name, f"admit_after={admit_after!r}"):
            if not 1 <= operator.index(admit_after) < 2**32:
                raise ValueError("give a number from 1 to 4,294,967,295")
        check_layout(name, layout)
        grid = simulated_quantization
        with checking(name, f"this definition (dim={dim!r}, vocabulary_size={vocabulary_size!r})"):
            definition = table_pb2.TableDefinition(
                name=name,
                dim=operator.index(dim),
                vocabulary_size=vocabulary_size,
                optimizer=None if optimizer is None else optimizers.to_proto(optimizer),
                initializer=None if initializer is None else initializers.to_proto(initializer),
                admit_after=admit_after,
                storage=storage.upper(),
                mod_sharding=layout == "mod",
                simulated_quantization=None if grid is None else dataclasses.asdict(grid),
            )
        info = self._define(definition, if_exists.upper())
        if _warn_of_other_optimizer(definition, info):
            definition.ClearField("optimizer")
        self._declared[name] = definition
        return self._handle(info)

    def create_tables_from_tpu_config(
        self, config: object, *, optimizer: object = None
    ) -> list[Table]:
        """Creates the tables of a TPU job, and returns them in the job's order.

        Every host may make this call. Whatever Embank lacks is refused by name, and a refused
        configuration leaves no table.

        Args:
            config: A TPUEmbeddingConfiguration or an EmbeddingSpecProto, as the message, its bytes,
                or its text format as a str. Or the table or feature objects of TensorFlow, keras-rs
                or jax-tpu-embedding, in any nest. So that its table_ids hold, the tables of a
                TPUEmbeddingConfiguration must be the first of their namespace.
            optimizer: Embank's or the job's own, for the tables that name none.
        """
        definitions = _tpu_config.definitions_of(config, optimizer)
        before = [table.name for table in self.tables()]
        numbered = definitions if _tpu_config.has_table_ids(config) else []
        for table_id, (name, definition) in enumerate(zip(before, numbered, strict=False)):
            if name != definition.name:
                raise AlreadyExists(
                    f"table {definition.name!r} needs table_id {table_id}, which table {name!r} "
                    f"has in namespace {self.namespace!r}; drop that, or use another namespace"
                )
        tables: list[Table] = []
        try:
            for definition in definitions:
                tables.append(self._create(definition))
        except (AlreadyExists, InvalidArgument, ResourceExhausted):
            for table in tables:
                if table.name not in before:
                    with contextlib.suppress(NotFound):
                        table.drop()
            raise
        return tables

    def table(self, table: str | int) -> Table:
        """An existing table, by its name or by its position in order of creation."""
        with checking(table, "that as a name or a table_id"):
            if isinstance(table, str):
                ref = embank_pb2.TableRef(table_name=table)
            else:
                ref = embank_pb2.TableRef(table_id=operator.index(table))
        return self._handle(self._connection.describe(ref))

    def tables(self) -> list[Table]:
        """The namespace's tables, in order of creation."""
        request = embank_pb2.ListTablesRequest(**self._connection.read_scope)
        response = self._connection.call("ListTables", request, embank_pb2.ListTablesResponse)
        return [self._handle(info) for info in response.tables]

    def drop_table(self, table: str | int) -> None:
        self.table(table).drop()

    def namespaces(self) -> list[str]:
        """The names of all of the server's namespaces."""
        return list(self._namespace_uids())

    def drop_namespace(self, name: str) -> None:
        """Destroys a namespace with all its tables and checkpoints."""
        self.flush()
        uid = self._namespace_uids().get(name)
        request = embank_pb2.DropNamespaceRequest(namespace=name, uid=uid)
        self._connection.call_drop("DropNamespace", request)
        self._connection.servers.forget_map()

    @overload
    def lookup(
        self, ids: Mapping[str, Keys | Bags], *, default: ArrayLike | None = None
    ) -> dict[str, Floats]: ...

    @overload
    def lookup(
        self, ids: _Features, *, default: ArrayLike | None = None, dtype: DTypeLike = FLOAT
    ) -> dict[str, Any]: ...

    def lookup(
        self, ids: _Features, *, default: ArrayLike | None = None, dtype: DTypeLike = FLOAT
    ) -> dict[str, Any]:
        """Table.lookup for several tables in one call. A list of `Bags` yields a list."""
        with self._forgetting_on_error:
            features, result = self._plan_lookup(ids, default, dtype)
            _lookup.run(self._connection, features)
        return result()

    def lookup_async(
        self, ids: _Features, *, default: ArrayLike | None = None, dtype: DTypeLike = FLOAT
    ) -> Future[dict[str, Any]]:
        """`lookup` in the background. It sees this client's earlier updates and no later one."""
        with self._forgetting_on_error:
            return _lookup.start(self._connection, *self._plan_lookup(ids, default, dtype))

    def prefetch(self, ids: _Features) -> Future[None]:
        """Table.prefetch for several tables in one call."""
        with self._forgetting_on_error:
            features, _ = self._plan_lookup(ids, None, FLOAT)
        return _lookup.prefetch(self._connection, features)

    def find(
        self, ids: Mapping[str, Keys], *, default: ArrayLike | None = 0.0, dtype: DTypeLike = FLOAT
    ) -> dict[str, tuple[Any, _lookup.Found]]:
        """Table.find for several tables in one call."""
        with self._forgetting_on_error:
            features = {
                name: _lookup.Feature(self._schema(name), given, default, dtype, find=True)
                for name, given in ids.items()
            }
            _lookup.run(self._connection, list(features.values()))
        return {name: (feature.rows, feature.found) for name, feature in features.items()}

    def update(
        self,
        gradients: Mapping[str, _Gradients | list[_Gradients]],
        *,
        learning_rate: float | Mapping[str, float] | None = None,
        learning_rates: ArrayLike | None = None,
        step: int | None = None,
    ) -> None:
        """Table.update for several tables in one call.

        Args:
            gradients: For each table a tuple (ids, gradients), or a list of such tuples, which
                together make one step. The ids may be `Bags`. A replica that has nothing for a
                step passes an empty mapping.
            learning_rate: For this call only: one rate for all, or rates by table.
            learning_rates: For the tables with a `learning_rate_tag`: the rates, by tag.
            step: The training step.
        """
        with self._forgetting_on_error:
            features = self._plan_update(gradients, learning_rate)
            _update.Update(self._connection, features, step, learning_rates).run()

    def update_async(
        self,
        gradients: Mapping[str, _Gradients | list[_Gradients]],
        *,
        learning_rate: float | Mapping[str, float] | None = None,
        learning_rates: ArrayLike | None = None,
        step: int | None = None,
    ) -> Future[None]:
        """`update` in the background, on copies of the arguments.

        It waits until the update before it is applied, and takes effect after the lookups that were
        started before it. The future succeeds when the update is acknowledged. Later lookups and
        background updates wait until it is applied. Checkpoints and all other calls on tables but
        prefetches wait until it is acknowledged. If it fails and nobody has asked the future, the
        next of those calls that is no lookup raises its error.
        """
        with self._forgetting_on_error:
            features = self._plan_update(gradients, learning_rate)
            return _update.Update(self._connection, features, step, learning_rates).start()

    @overload
    def checkpoint(
        self,
        name: str,
        *,
        metadata: Mapping[str, str] | None = None,
        files: Mapping[str, Content] | None = None,
        overwrite: bool = False,
        wait: Literal[True] = True,
    ) -> Checkpoint: ...

    @overload
    def checkpoint(
        self,
        name: str,
        *,
        metadata: Mapping[str, str] | None = None,
        files: Mapping[str, Content] | None = None,
        overwrite: bool = False,
        wait: Literal[False],
    ) -> Future[Checkpoint]: ...

    def checkpoint(
        self,
        name: str,
        *,
        metadata: Mapping[str, str] | None = None,
        files: Mapping[str, Content] | None = None,
        overwrite: bool = False,
        wait: bool = True,
    ) -> Checkpoint | Future[Checkpoint]:
        """Stores every table of the namespace, with its slots and step, under a name.

        It has every update that was acknowledged before this call. With `wait=False` the call
        returns as soon as the state is fixed, so that training goes on while it is stored; the
        checkpoint exists once the future succeeds. A `write` token may `overwrite` only the
        checkpoints that it has made.

        `files` are the job's own, by name, each as bytes or as a path. They are committed, copied
        and pruned with the rows.
        """
        self.flush()
        creation = checkpoint.Creation(self._connection, name, metadata, overwrite, files)
        return creation.run() if wait else creation.start()

    @overload
    def checkpoint_file(self, name: str, file: str) -> bytes: ...

    @overload
    def checkpoint_file(self, name: str, file: str, *, to: BinaryIO) -> None: ...

    def checkpoint_file(self, name: str, file: str, *, to: BinaryIO | None = None) -> bytes | None:
        """Returns one of a checkpoint's `files`, or writes it to an open file a part at a time."""
        parts = checkpoint.read_file(self._connection, name, file)
        if to is None:
            return b"".join(parts)
        to.writelines(parts)
        return None

    def current_checkpoint(self) -> Checkpoint | None:
        """The newest checkpoint that the live tables descend from, taken or restored."""
        return checkpoint.current(self._connection)

    def checkpoints(self) -> list[Checkpoint]:
        """The namespace's checkpoints, in the order in which they were committed."""
        return checkpoint.list_all(self._connection)

    def verify_checkpoint(self, name: str) -> Checkpoint:
        """Reads every byte of a checkpoint, and raises DataLoss if any is damaged."""
        return checkpoint.verify(self._connection, name)

    def delete_checkpoint(self, name: str) -> None:
        checkpoint.delete(self._connection, name)

    def prune_checkpoints(
        self, keep: int, *, prefix: str = "", dry_run: bool = False
    ) -> list[Checkpoint]:
        """Deletes and returns all but `keep` of those whose names start with `prefix`.

        The abandoned ones go first, and then the oldest.
        """
        return checkpoint.prune(self._connection, keep, prefix, dry_run)

    def restore(
        self, name: str, *, into: str | None = None, shards: int | None = None
    ) -> Checkpoint:
        """Replaces all tables of the namespace, or of `into`, with a checkpoint's, all at once.

        This client and its tables carry on, and so do clients that only read. Others get
        FailedPrecondition, and have to connect again.
        """
        self.flush()
        restored = checkpoint.restore(self._connection, name, into, shards)
        self._schemas.clear()
        return restored

    def _namespace_uids(self) -> dict[str, int]:
        request = embank_pb2.ListNamespacesRequest()
        found = self._connection.call("ListNamespaces", request, embank_pb2.ListNamespacesResponse)
        return {namespace.name: namespace.uid for namespace in found.namespaces}

    def _create(self, definition: table_pb2.TableDefinition) -> Table:
        return self._handle(self._define(definition, "OPEN"))

    def _define(
        self, definition: table_pb2.TableDefinition, if_exists: str
    ) -> embank_pb2.TableInfo:
        request = embank_pb2.CreateTableRequest(
            **self._connection.scope,
            definition=definition,
            if_exists=if_exists,
            line=random_token(),
        )
        if if_exists == "REPLACE":
            self.flush()
            self._connection.writes += 1
        return self._connection.call("CreateTable", request, embank_pb2.TableInfo)

    def _plan_lookup(
        self, ids: _Features, default: ArrayLike | None, dtype: DTypeLike
    ) -> tuple[list[_lookup.Feature], Callable[[], dict[str, Any]]]:
        """The features, and what gives the result once they have run."""
        listed = {name for name, given in ids.items() if _is_list_of_bags(given)}
        by_table = {
            name: [
                _lookup.Feature(self._schema(name), one, default, dtype)
                for one in cast("list[Keys | Bags]", given if name in listed else [given])
            ]
            for name, given in ids.items()
        }
        return [feature for features in by_table.values() for feature in features], lambda: {
            name: [feature.rows for feature in features] if name in listed else features[0].rows
            for name, features in by_table.items()
        }

    def _plan_update(
        self,
        gradients: Mapping[str, _Gradients | list[_Gradients]],
        learning_rate: float | Mapping[str, float] | None,
    ) -> list[_update.Feature]:
        rates: Mapping[str, float] = {}
        if learning_rate is not None:
            if isinstance(learning_rate, Mapping):
                rates = learning_rate
            else:
                rates = dict.fromkeys(gradients, learning_rate)
            for name in rates.keys() - gradients.keys():
                raise InvalidArgument(
                    f"table {name!r} has a learning_rate but no gradients; add them"
                )
        features = []
        for name, given in gradients.items():
            table = self._schema(name)
            for pair in given if isinstance(given, list) else [given]:
                if not isinstance(pair, tuple) or len(pair) != 2:
                    raise table.invalid(
                        f"got a {type(pair).__name__}; pass a tuple (ids, gradients), or a "
                        "list of such tuples"
                    )
                features.append(_update.Feature.of(table, pair[0], pair[1], rates.get(name)))
        return features

    def _handle(self, info: embank_pb2.TableInfo) -> Table:
        table = Table(self, info)
        self._connection.servers.note_table(table.name, info.uid)
        self._schemas[table.name] = Schema(info, describe=self._connection.describe)
        return table

    def _schema(self, name: str) -> Schema:
        return self._schemas.get(name) or self.table(name)._schema
