"""A handle to one table."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any, overload

from numpy.typing import ArrayLike, DTypeLike

from embank import _bulk, _lookup, _update, initializers, optimizers
from embank._connection import Connection
from embank._op_sharding import Sharding
from embank._selection import Layout, select
from embank._values import FLOAT, Floats, Keys, Schema, checking, shortest
from embank.quantization import SimulatedQuantization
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

    Ids are any integers, or strings and bytes, which go through `fingerprint`, in any shape. Values
    may be of any float type, and are stored as float32.
    """

    def __init__(self, connection: Connection, info: embank_pb2.TableInfo) -> None:
        self._connection = connection
        self._schema = Schema(info)
        self._initializer = initializers.from_proto(info.definition.initializer)
        self._quantization = None
        if info.definition.HasField("simulated_quantization"):
            grid = info.definition.simulated_quantization
            self._quantization = SimulatedQuantization(
                grid.num_buckets, shortest(grid.lower), shortest(grid.upper)
            )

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
    def layout(self) -> Layout:
        """How `num_shards` deals out the rows in calls that name no layout."""
        return self._schema.layout

    @property
    def simulated_quantization(self) -> SimulatedQuantization | None:
        return self._quantization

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

    @overload
    def lookup(self, ids: Keys, *, default: ArrayLike | None = None) -> Floats: ...

    @overload
    def lookup(self, ids: Keys, *, default: ArrayLike | None = None, dtype: DTypeLike) -> Any: ...

    def lookup(
        self, ids: Keys, *, default: ArrayLike | None = None, dtype: DTypeLike = FLOAT
    ) -> Any:
        """The weights, with shape ids.shape + (dim,).

        Args:
            ids: They may repeat.
            default: A number or a row, for the ids that were never updated or loaded. Without it
                they yield their initial values.
            dtype: "float32", "bfloat16", "float16", or "int8", which returns a `Quantized`. The
                server rounds, so fewer bytes travel.
        """
        feature = _lookup.Feature(self._schema, ids, default, dtype, find=False)
        _lookup.run(self._connection, [feature])
        return feature.rows

    def find(
        self, ids: Keys, *, default: ArrayLike | None = 0.0, dtype: DTypeLike = FLOAT
    ) -> tuple[Any, _lookup.Found]:
        """What `lookup` returns, and for each id whether it was ever updated or loaded."""
        feature = _lookup.Feature(self._schema, ids, default, dtype, find=True)
        _lookup.run(self._connection, [feature])
        return feature.rows, feature.found

    def update(
        self,
        ids: Keys,
        gradients: ArrayLike,
        *,
        learning_rate: float | None = None,
        step: int | None = None,
    ) -> None:
        """Takes one optimizer step, exactly once. When this returns, a crash cannot undo it.

        `gradients` has shape ids.shape + (dim,); float16 and bfloat16 travel as they are.
        `learning_rate` holds for this call only.
        """
        feature = _update.Feature.of(self._schema, ids, gradients, learning_rate)
        _update.run(self._connection, [feature], step)

    def retrieve(
        self,
        *,
        ids: Keys | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        layout: Layout | None = None,
        sharding: Sharding | None = None,
        device: int | None = None,
        pad: bool = False,
    ) -> _bulk.State:
        """Returns "ids", "parameters" and each slot, which `load` takes back.

        Without arguments: every id of a fixed vocabulary, or every stored row of a dynamic table,
        in ascending order. Training may go on; each row is whole.

        Args:
            ids: These rows, flattened, in this order.
            num_shards: With `shard_id`, the rows of one TPU host.
            layout: How hosts share the rows: "div" or "mod". By default the table's own.
            sharding: With `device`, one tile of an xla.OpSharding, given as text or bytes.
            pad: Fills an uneven tile up with zeros, to the shape that it has on every device.
        """
        table = self._schema
        selection = select(table, ids, num_shards, shard_id, layout, sharding, device, pad)
        state = _bulk.join(
            table, _bulk.retrieve(self._connection, table, selection), selection.tile
        )
        if pad and selection.tile is not None:
            _bulk.pad(table, state, selection.tile)
        return state

    def retrieve_chunks(
        self,
        *,
        ids: Keys | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        layout: Layout | None = None,
        sharding: Sharding | None = None,
        device: int | None = None,
    ) -> Iterator[_bulk.State]:
        """`retrieve` for tables larger than this machine: yields read-only parts of about 1 MiB."""
        selection = select(self._schema, ids, num_shards, shard_id, layout, sharding, device)
        return _bulk.retrieve(self._connection, self._schema, selection)

    def load(
        self,
        parameters: ArrayLike,
        *,
        ids: Keys | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        layout: Layout | None = None,
        sharding: Sharding | None = None,
        device: int | None = None,
        pad: bool = False,
        **slots: ArrayLike | None,
    ) -> None:
        """Overwrites or adds the rows that `retrieve` names so, or else a whole vocabulary.

        Slots go by name, as in `accumulators=`. One that is left out gets its initial value,
        except FTRL's `linears`, which are derived so that the weights survive their next step.
        An interrupted load is listed in `describe().partial_loads` until it is repeated.

        A tile may come with its padding, which is not read; `pad` insists on that. Columns outside
        the tile stay as they are, slots included, so all devices can load at the same time.
        """
        selection = select(self._schema, ids, num_shards, shard_id, layout, sharding, device, pad)
        given = {name: values for name, values in slots.items() if values is not None}
        tensors = {"parameters": parameters, **given}
        _bulk.Load(self._connection, self._schema, selection, tensors, padded=pad).send()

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
