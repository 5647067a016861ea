"""A handle to one table."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any, Literal

from numpy.typing import ArrayLike

from embank import _bulk, _training, initializers, optimizers
from embank._connection import Connection
from embank._values import Floats, Schema, checking
from embank.v1 import embank_pb2


@dataclasses.dataclass(frozen=True)
class TableState:
    """What can change about a table, as of one moment.

    Attributes:
        table_id: The table's position in its namespace, in order of creation.
        optimizer: The current settings.
        size: Rows that were updated or loaded.
        step: The highest step that an update carried.
        skipped_steps: Steps left out because they would have made a row NaN or infinite.
        partial_loads: Loads that began and did not finish. Repeating one removes it.
    """

    table_id: int
    optimizer: optimizers.Optimizer
    size: int
    step: int | None
    skipped_steps: int
    partial_loads: tuple[str, ...]


class Table:
    """Get one from Client.create_table or Client.table. Thread-safe.

    Ids are any integers, in any shape. Values may be of any float type and are sent as float32.
    """

    def __init__(self, connection: Connection, info: embank_pb2.TableInfo) -> None:
        self._connection = connection
        self._schema = Schema(info)
        self._initializer = initializers.from_proto(info.definition.initializer)

    def __repr__(self) -> str:
        return f"<embank.Table {self.name!r} dim={self.dim} vocabulary_size={self.vocabulary_size}>"

    @property
    def name(self) -> str:
        return self._schema.name

    @property
    def dim(self) -> int:
        return self._schema.dim

    @property
    def vocabulary_size(self) -> int | None:
        """None if every int64 is an id."""
        return self._schema.vocabulary_size

    @property
    def slots(self) -> tuple[str, ...]:
        """The names of the optimizer's slots."""
        return self._schema.slots

    @property
    def initializer(self) -> initializers.Initializer:
        return self._initializer

    @property
    def optimizer(self) -> optimizers.Optimizer:
        """The current settings. Asks the server."""
        return self.describe().optimizer

    @property
    def step(self) -> int | None:
        """The highest step that an update has carried. Asks the server."""
        return self.describe().step

    def size(self) -> int:
        """The exact number of rows that were updated or loaded."""
        return self.describe().size

    def describe(self) -> TableState:
        request = embank_pb2.DescribeTableRequest(**self._address())
        info = self._connection.call("DescribeTable", request, embank_pb2.TableInfo)
        return TableState(
            table_id=info.table_id,
            optimizer=optimizers.from_proto(info.definition.optimizer),
            size=info.rows,
            step=info.step if info.HasField("step") else None,
            skipped_steps=info.skipped_steps,
            partial_loads=tuple(info.partial_loads),
        )

    def lookup(self, ids: ArrayLike) -> Floats:
        """The weights, with shape ids.shape + (dim,). An unseen id yields its initial value."""
        return _training.lookup(self._connection, [(self._schema, ids)])[0]

    def update(
        self,
        ids: ArrayLike,
        gradients: ArrayLike,
        *,
        learning_rate: float | None = None,
        step: int | None = None,
    ) -> None:
        """Takes one optimizer step, exactly once. When this returns, a crash cannot undo it.

        `gradients` has shape ids.shape + (dim,). `learning_rate` holds for this call only.
        """
        feature = _training.Feature.of(self._schema, ids, gradients, learning_rate)
        _training.update(self._connection, [feature], step)

    def retrieve(
        self,
        *,
        ids: ArrayLike | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        layout: Literal["div", "mod"] = "div",
    ) -> _bulk.State:
        """Returns "ids", "parameters" and each slot, which `load` takes back.

        Without arguments: every id of a fixed vocabulary, or every stored row of a dynamic table,
        in ascending order. With `num_shards` and `shard_id`: the rows of that TPU host. With
        `ids`: those rows, flattened, in that order. Training may go on; each row is whole.
        """
        chunks = self.retrieve_chunks(
            ids=ids, num_shards=num_shards, shard_id=shard_id, layout=layout
        )
        return _bulk.join(self._schema, chunks)

    def retrieve_chunks(
        self,
        *,
        ids: ArrayLike | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        layout: Literal["div", "mod"] = "div",
    ) -> Iterator[_bulk.State]:
        """`retrieve` for tables larger than this machine: yields read-only parts of about 1 MiB."""
        partition = _bulk.partition_of(self._schema, num_shards, shard_id, layout)
        listed = None if ids is None else self._schema.ids(ids).reshape(-1)
        return _bulk.retrieve(self._connection, self._schema, listed, partition)

    def load(
        self,
        parameters: ArrayLike,
        *,
        ids: ArrayLike | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        layout: Literal["div", "mod"] = "div",
        **slots: ArrayLike | None,
    ) -> None:
        """Overwrites or adds rows: those of `ids`, of one TPU host, or of a whole vocabulary.

        Slots go by name, as in `accumulators=`. One that is left out gets its initial value,
        except FTRL's `linears`, which are derived so that the weights survive their next step.
        An interrupted load is listed in `describe().partial_loads` until it is repeated.
        """
        partition = _bulk.partition_of(self._schema, num_shards, shard_id, layout)
        listed = None if ids is None else self._schema.ids(ids)
        given = {name: values for name, values in slots.items() if values is not None}
        tensors = {"parameters": parameters, **given}
        _bulk.load(self._connection, self._schema, listed, partition, tensors)

    def set_optimizer(self, optimizer: optimizers.Optimizer | None = None, **settings: Any) -> None:
        """Replaces the optimizer with one of the same kind, or changes just the named settings."""
        current = self.optimizer if optimizer is None else optimizer
        with checking(self.name, "the optimizer"):
            message = optimizers.to_proto(dataclasses.replace(current, **settings))
        request = embank_pb2.SetOptimizerRequest(optimizer=message, **self._address())
        self._connection.call("SetOptimizer", request, embank_pb2.TableInfo)

    def drop(self) -> None:
        """Destroys the table."""
        self._connection.call_drop("DropTable", embank_pb2.DropTableRequest(**self._address()))

    def _address(self) -> dict[str, Any]:
        return {**self._connection.scope, "table": self._schema.ref}
