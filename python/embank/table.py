"""A handle to one table."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Iterator
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Literal, get_args, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from embank import _bulk, _lookup, _streams, _update, initializers, optimizers
from embank._batching import MAX_IDS
from embank._op_sharding import Sharding
from embank._selection import Layout, Selection, select
from embank._values import FLOAT, ID, Floats, Ids, Keys, Schema, checking, shortest
from embank.bags import Bags, Combiner
from embank.quantization import SimulatedQuantization
from embank.v1 import embank_pb2

if TYPE_CHECKING:
    from embank.client import Client

# In the order of TableDefinition.Storage.
Storage = Literal["float32", "bfloat16", "float16"]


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
        candidates: Ids that have been counted, and have yet to reach `admit_after`.
        changes_from: The lowest `since_step` whose changes are known.
        history: Identifies the updates that the table has had, and is 0 before the first. A restore
            brings back its checkpoint's, and other updates give another even at the same step.
    """

    table_id: int
    optimizer: optimizers.Optimizer
    size: int
    step: int | None
    skipped_steps: int
    partial_loads: tuple[str, ...]
    candidates: int
    changes_from: int
    history: int = dataclasses.field(default=0, compare=False, repr=False)


class Table:
    """Get one from Client.create_table or Client.table. Thread-safe.

    Ids are any integers, or strings and bytes, which go through `fingerprint`, in any shape. Values
    may be of any float type, and are sent as float32.
    """

    def __init__(self, client: Client, info: embank_pb2.TableInfo) -> None:
        self._client = client
        self._connection = client._connection
        self._schema = Schema(info, by_uid=True, describe=self._connection.describe)
        self._initializer = initializers.from_proto(info.definition.initializer)
        self._storage: Storage = get_args(Storage)[info.definition.storage]
        self._quantization = None
        if info.definition.HasField("simulated_quantization"):
            grid = info.definition.simulated_quantization
            self._quantization = SimulatedQuantization(
                grid.num_buckets, shortest(grid.lower), shortest(grid.upper)
            )

    def __repr__(self) -> str:
        return f"<embank.Table {self.name!r} dim={self.dim} vocabulary_size={self.vocabulary_size}>"

    @property
    def client(self) -> Client:
        """The one that this table came from."""
        return self._client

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
    def admit_after(self) -> int:
        """The occurrence in updates at which an id gets a row."""
        return self._schema.admit_after

    @property
    def storage(self) -> Storage:
        """The type in which the weights are kept."""
        return self._storage

    @property
    def slots(self) -> tuple[str, ...]:
        """The names of the optimizer's slots."""
        return self._schema.slots

    @property
    def initializer(self) -> initializers.Initializer:
        return self._initializer

    @property
    def layout(self) -> Layout:
        """How `num_shards` divides the rows in calls that name no layout."""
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
        """It also brings `name` and `vocabulary_size` up to date."""
        info = self._info()
        return TableState(
            table_id=info.table_id,
            optimizer=optimizers.from_proto(info.definition.optimizer),
            size=info.rows,
            step=info.step if info.HasField("step") else None,
            skipped_steps=info.skipped_steps,
            partial_loads=tuple(info.partial_loads),
            candidates=info.candidates,
            changes_from=info.changes_from,
            history=info.history,
        )

    @overload
    def lookup(self, ids: Keys | Bags, *, default: ArrayLike | None = None) -> Floats: ...

    @overload
    def lookup(
        self, ids: Keys | Bags, *, default: ArrayLike | None = None, dtype: DTypeLike
    ) -> Any: ...

    def lookup(
        self, ids: Keys | Bags, *, default: ArrayLike | None = None, dtype: DTypeLike = FLOAT
    ) -> Any:
        """The weights, with shape ids.shape + (dim,), or for `Bags` one vector each.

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

    def lookup_bags(
        self,
        ids: Keys,
        offsets: ArrayLike,
        *,
        combiner: Combiner,
        weights: ArrayLike | None = None,
        padding_id: int | str | bytes | None = None,
    ) -> Floats:
        """One vector for each bag, pooled by the server. `Bags` describes the arguments."""
        return self.lookup(
            Bags(ids, offsets, combiner=combiner, weights=weights, padding_id=padding_id)
        )

    def lookup_async(
        self, ids: Keys | Bags, *, default: ArrayLike | None = None, dtype: DTypeLike = FLOAT
    ) -> Future[Any]:
        """`lookup` in the background. It sees this client's earlier updates and no later one."""
        feature = _lookup.Feature(self._schema, ids, default, dtype)
        return _lookup.start(self._connection, [feature], lambda: feature.rows)

    def prefetch(self, ids: Keys | Bags) -> Future[None]:
        """Has the server bring these rows into memory, in the background. It changes no result."""
        feature = _lookup.Feature(self._schema, ids)
        return _lookup.prefetch(self._connection, [feature])

    def find(
        self, ids: Keys, *, default: ArrayLike | None = 0.0, dtype: DTypeLike = FLOAT
    ) -> tuple[Any, _lookup.Found]:
        """What `lookup` returns, and for each id whether it was ever updated or loaded."""
        feature = _lookup.Feature(self._schema, ids, default, dtype, find=True)
        _lookup.run(self._connection, [feature])
        return feature.rows, feature.found

    def update(
        self,
        ids: Keys | Bags,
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
        _update.Update(self._connection, [feature], step).run()

    def update_bags(
        self,
        ids: Keys,
        offsets: ArrayLike,
        gradients: ArrayLike,
        *,
        combiner: Combiner,
        weights: ArrayLike | None = None,
        padding_id: int | str | bytes | None = None,
        learning_rate: float | None = None,
        step: int | None = None,
    ) -> None:
        """`update` with the gradients of what `lookup_bags` returned."""
        bags = Bags(ids, offsets, combiner=combiner, weights=weights, padding_id=padding_id)
        self.update(bags, gradients, learning_rate=learning_rate, step=step)

    def update_async(
        self,
        ids: Keys | Bags,
        gradients: ArrayLike,
        *,
        learning_rate: float | None = None,
        step: int | None = None,
    ) -> Future[None]:
        """`update` in the background. Client.update_async has the rules."""
        feature = _update.Feature.of(self._schema, ids, gradients, learning_rate)
        return _update.Update(self._connection, [feature], step).start()

    def evict(
        self,
        *,
        before_step: int | None = None,
        ids: Keys | None = None,
        history_steps: int | None = None,
    ) -> int:
        """Removes rows, and the counts of ids never admitted. Returns how many rows went.

        An id that comes back starts afresh. Training may go on meanwhile.

        Args:
            before_step: Those last updated before this step. A row whose last update had no step
                stays, and a loaded row counts as updated when it was loaded.
            ids: Or else these.
            history_steps: For how many steps `retrieve(since_step=)` can tell what was evicted.
                By default 100,000.
        """
        table = self._schema
        if (before_step is None) == (ids is None):
            raise table.invalid("evict takes either before_step or ids; give one of them")
        with checking(self.name, f"before_step {before_step!r} and history {history_steps!r}"):
            request = embank_pb2.EvictRequest(
                **self._address(), before_step=before_step, history_steps=history_steps
            )
        if ids is None:
            return _streams.evict(self._connection, "Evict", request).rows
        return sum(total.rows for total in self._remove("Evict", request, ids))

    def purge(self, ids: Keys) -> list[str]:
        """Evicts rows, and returns when their bytes are in no file of the live store.

        Returns the names of the checkpoints that still have some of them. It rewrites the shards of
        these ids, so purge many ids in one call.
        """
        totals = self._remove("Purge", embank_pb2.EvictRequest(**self._address()), ids)
        return list(dict.fromkeys(name for total in totals for name in total.checkpoints))

    def sample(self, count: int, *, seed: int, power: float = 1.0) -> tuple[Ids, Floats]:
        """Draws ids with replacement, in proportion to how often updates named them ** power.

        Returns the ids, and for each the chance that one draw yields it. The same seed and counts
        give the same draws. A call reads the whole table, so draw for many steps at once.
        """
        with checking(self.name, f"count {count!r} with seed {seed!r} and power {power!r}"):
            request = embank_pb2.SampleRequest(
                **self._address(), draws=count, seed=operator.index(seed) % 2**64, power=power
            )
        drawn = self._connection.call("Sample", request, embank_pb2.SampleResponse)
        return np.frombuffer(drawn.ids, ID).copy(), np.frombuffer(drawn.probabilities, FLOAT).copy()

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
        since_step: int | None = None,
        counts: bool = False,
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
            since_step: Only what changed in or after this step, with "evicted_ids" besides.
            counts: Adds "counts": how often updates have named each id.
        """
        table = self._schema
        selection = select(table, ids, num_shards, shard_id, layout, sharding, device, pad)
        extras = ["counts"] * counts + ["evicted_ids"] * (since_step is not None)
        state = _bulk.gather(
            table,
            lambda: _bulk.retrieve(self._connection, table, selection, since_step, counts),
            selection.tile,
            extras,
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
        since_step: int | None = None,
        counts: bool = False,
    ) -> Iterator[_bulk.State]:
        """`retrieve` for tables larger than this machine: yields read-only parts of about 1 MiB."""
        selection = select(self._schema, ids, num_shards, shard_id, layout, sharding, device)
        return _bulk.retrieve(self._connection, self._schema, selection, since_step, counts)

    def changes(self, *, since: str | None = None, counts: bool = False) -> _bulk.State:
        """The rows that were updated, loaded or evicted since a cursor, whatever their steps.

        Returns what `retrieve` does, with "evicted_ids" and the next "cursor". A copy that takes
        each result with `load(**changes)` has the table's rows. Raises StartAgain if the changes
        are not known, as after a restore or a replacement; then make the copy anew.

        Args:
            since: The "cursor" of an earlier result. None: all rows that were updated or loaded.
            counts: As for `retrieve`.
        """
        extras = ["counts"] * counts + ["evicted_ids"]
        return _bulk.gather(
            self._schema, lambda: self.changes_chunks(since=since, counts=counts), None, extras
        )

    def changes_chunks(
        self, *, since: str | None = None, counts: bool = False
    ) -> Iterator[_bulk.State]:
        """`changes` in read-only parts of about 1 MiB. Only the last has the "cursor"."""
        if since is not None and not (isinstance(since, str) and since):
            raise self._schema.invalid(
                f"since is {since!r}; pass the 'cursor' that changes() has returned, or None"
            )
        return _bulk.retrieve(
            self._connection, self._schema, Selection(), None, counts, since or ""
        )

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
        counts: ArrayLike | None = None,
        evicted_ids: Keys | None = None,
        cursor: str | None = None,
        **slots: ArrayLike | None,
    ) -> None:
        """Overwrites or adds the rows that `retrieve` names so, or else a whole vocabulary.

        Slots go by name, as in `accumulators=`. One that is left out gets its initial value,
        except FTRL's `linears`, which are derived so that the weights survive their next step.
        An interrupted load is listed in `describe().partial_loads` until it is repeated.
        Without `counts`, rows keep theirs. `evicted_ids` are evicted first. A `cursor` is passed
        over, so that the result of `changes` can be loaded as it is.

        A tile may come with its padding, which is not read; `pad` insists on that. Columns outside
        the tile stay as they are, slots included, so all devices can load at the same time.
        """
        selection = select(self._schema, ids, num_shards, shard_id, layout, sharding, device, pad)
        given = {name: values for name, values in slots.items() if values is not None}
        tensors = {"parameters": parameters, **given}
        load = _bulk.Load(
            self._connection, self._schema, selection, tensors, padded=pad, counts=counts
        )
        if evicted_ids is not None:
            self.evict(ids=evicted_ids, history_steps=0)
        load.send()

    def set_optimizer(self, optimizer: optimizers.Optimizer | None = None, **settings: Any) -> None:
        """Replaces the optimizer with one of the same kind, or changes just the named settings."""
        current = self.optimizer if optimizer is None else optimizer
        with checking(self.name, "the optimizer"):
            message = optimizers.to_proto(dataclasses.replace(current, **settings))
        request = embank_pb2.SetOptimizerRequest(optimizer=message, **self._address())
        self._connection.call("SetOptimizer", request, embank_pb2.TableInfo)
        self._client._declared.pop(self.name, None)

    def rename(self, name: str) -> None:
        """The table's handles go on working, in all clients. Calls by its old name do not."""
        self._alter(f"{name!r} as a name", name=name)

    def resize(self, vocabulary_size: int) -> None:
        """Grows a fixed vocabulary. The rows that it has stay as they are."""
        self._alter(f"the vocabulary_size {vocabulary_size!r}", vocabulary_size=vocabulary_size)

    def drop(self) -> None:
        """Destroys the table."""
        self._connection.call_drop("DropTable", embank_pb2.DropTableRequest(**self._address()))
        self._client._declared.pop(self.name, None)

    def _alter(self, what: str, **change: Any) -> None:
        with checking(self.name, what):
            if None in change.values():
                raise TypeError("give a value")
            request = embank_pb2.AlterTableRequest(**self._address(), **change)
        info = self._connection.call("AlterTable", request, embank_pb2.TableInfo)
        self._client._schemas.pop(self.name, None)
        self._client._declared.pop(self.name, None)
        self._schema.take(info)

    def _info(self) -> embank_pb2.TableInfo:
        self._connection.flush()
        info = self._connection.describe(self._schema.ref)
        self._schema.take(info)
        return info

    def _remove(
        self, method: str, request: embank_pb2.EvictRequest, ids: Keys
    ) -> Iterator[embank_pb2.EvictResponse]:
        listed = self._schema.ids(ids).reshape(-1)
        self._schema.check_range(listed)
        for start in range(0, len(listed), MAX_IDS):
            request.ids = listed[start : start + MAX_IDS].tobytes()
            yield _streams.evict(self._connection, method, request)

    def _address(self) -> dict[str, Any]:
        """For a call that comes after those in the background."""
        self._connection.flush()
        return {**self._connection.scope, "table": self._schema.ref}
