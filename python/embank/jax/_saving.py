"""Saves and resumes a JAX job's pytree together with its tables."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, BinaryIO

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.multihost_utils import sync_global_devices
from numpy.typing import NDArray

from embank import _job
from embank.client import Client
from embank.errors import FailedPrecondition, InvalidArgument
from embank.jax import _mesh

PyTree = Any

_PLAIN = (bool, int, float, str)


def save(client: Client, state: PyTree, *, step: int, keep: int | None = 3) -> Future[None]:
    """Stores a pytree with the tables, as checkpoint "step-N".

    Every process calls it between the same two steps. It returns when the state is fixed, and the
    rest goes on in the background. The next save and `client.close` wait for that.

    Args:
        client: That of the tables.
        state: Its leaves are arrays, random keys, numbers and strings.
        step: What `resume` is to return.
        keep: How many checkpoints whose names start with "step-" stay. None keeps all.
    """
    job, saved = _job.job_of(client), _saved(state)
    _await_steps(state)
    return job.save(client, _group(), saved, step, keep)


def resume(
    client: Client,
    state: PyTree,
    *,
    checkpoint: str | None = None,
    metadata: Mapping[str, str] | None = None,
    replicated: bool = False,
) -> tuple[PyTree, int]:
    """Takes the tables back to the last save, and returns its state and its step.

    At a first start it saves `state` as step 0 and returns that. Every process calls it before it
    trains.

    Args:
        client: That of the tables, which must exist.
        state: The job's first state, which gives the result its structure and its shardings.
        checkpoint: An earlier save to go back to.
        metadata: Notes for the job's checkpoints, such as its settings. One that has other values
            is refused.
        replicated: The first process's state suits all, so their number may have changed.
    """
    leaves, structure = jax.tree.flatten(state)

    def read(file: BinaryIO) -> None:
        with np.load(file) as saved:
            for index, entry in enumerate(json.loads(saved["leaves"].tobytes())):
                leaves[index] = _restored(entry, saved, leaves[index])

    _await_steps(state)
    step = _job.job_of(client).resume(
        client,
        _group(),
        _saved(state),
        read,
        name=checkpoint,
        metadata=metadata,
        replicated=replicated,
    )
    return jax.tree.unflatten(structure, leaves), step


def _await_steps(state: PyTree) -> None:
    """A jitted step that is still running may have an update to send."""
    jax.block_until_ready(state)  # type: ignore[no-untyped-call]
    jax.effects_barrier()  # type: ignore[no-untyped-call]


def _group() -> _job.Group:
    if jax.process_count() == 1:
        return _job.Group()
    return _job.Group(
        jax.process_index(), jax.process_count(), lambda: sync_global_devices("embank")
    )


def _saved(state: PyTree) -> _job.Saved:
    placed = [
        (jax.tree_util.keystr(path), leaf)
        for path, leaf in jax.tree_util.tree_leaves_with_path(state)
    ]
    for place, leaf in placed:
        if not isinstance(leaf, (jax.Array, np.ndarray, np.generic, *_PLAIN)) or (
            isinstance(leaf, np.ndarray) and leaf.dtype.hasobject
        ):
            raise InvalidArgument(
                f"state{place} is a {type(leaf).__name__}; give only arrays of numbers, random "
                "keys, numbers and strings"
            )

    def write(file: BinaryIO) -> None:
        arrays: dict[str, Any] = {}
        entries = [_entry(place, leaf, arrays) for place, leaf in placed]
        np.savez(file, leaves=np.frombuffer(json.dumps(entries).encode(), np.uint8), **arrays)

    paths = zlib.crc32("\n".join(place for place, _ in placed).encode())
    return _job.Saved(f"JAX: {len(placed)} leaves, with the paths {paths:08x}", write)


def _corner(index: Any) -> str:
    return ",".join(str(one.start or 0) for one in index)


def _entry(place: str, leaf: Any, arrays: dict[str, NDArray[np.uint8]]) -> dict[str, Any]:
    """Describes a leaf, and adds the bytes of the blocks that this process has to `arrays`."""
    if type(leaf) in _PLAIN:
        return {"value": leaf}
    entry: dict[str, Any] = {"place": place, "blocks": {}, "is_jax": isinstance(leaf, jax.Array)}
    if entry["is_jax"] and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        entry["key"], leaf = str(jax.random.key_impl(leaf)), jax.random.key_data(leaf)
    blocks = {"": leaf}
    if entry["is_jax"] and _mesh.is_global(leaf.sharding) and not leaf.is_fully_replicated:
        blocks = {_corner(shard.index): shard.data for shard in leaf.addressable_shards}
    for corner, block in blocks.items():
        values, name = np.asarray(block), f"block{len(arrays)}"
        arrays[name] = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        entry["blocks"][corner] = name, values.shape
    dtype = values.dtype.str if values.dtype.kind in "SU" else values.dtype.name
    is_weak = bool(getattr(leaf, "weak_type", False))
    return {**entry, "dtype": dtype, "shape": np.shape(leaf), "is_weak": is_weak}


def _restored(entry: Mapping[str, Any], saved: Mapping[str, NDArray[Any]], like: Any) -> Any:
    if "value" in entry:
        return entry["value"]
    shape, blocks = tuple(entry["shape"]), entry["blocks"]

    def block(corner: str) -> Any:
        if corner not in blocks:
            raise FailedPrecondition(
                f"state{entry['place']} was saved with another sharding; resume on the same mesh"
            )
        name, block_shape = blocks[corner]
        return saved[name].view(jnp.dtype(entry["dtype"])).reshape(block_shape)

    if not entry["is_jax"]:
        return block("") if shape or isinstance(like, np.ndarray) else block("")[()]
    if isinstance(like, jax.Array) and "key" in entry:
        like = jax.random.key_data(like)
    if np.shape(like) != shape:
        raise FailedPrecondition(
            f"state{entry['place']} has shape {np.shape(like)}, and was saved with {shape}; resume "
            "the job that saved it, or use another namespace"
        )
    array: jax.Array
    if isinstance(like, jax.Array) and like.committed:
        whole = block("") if "" in blocks else None
        array = jax.make_array_from_callback(
            shape,
            like.sharding,
            lambda index: block(_corner(index)) if whole is None else whole[index],
        )
    else:
        # A weak scalar, such as a rate, must not widen the arrays that it is multiplied with.
        array = jnp.asarray(block("").item() if entry["is_weak"] and not shape else block(""))
    return jax.random.wrap_key_data(array, impl=entry["key"]) if "key" in entry else array
