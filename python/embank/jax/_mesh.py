"""Arrays on a mesh over several processes, each of which has a part of the first axis."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from numpy.typing import NDArray

from embank.errors import InvalidArgument


def is_global(sharding: Any) -> bool:
    return isinstance(sharding, jax.sharding.Sharding) and not sharding.is_fully_addressable


def _by_first_axis(sharding: Any) -> NamedSharding:
    if not isinstance(sharding, NamedSharding):
        raise InvalidArgument(
            f"the sharding {sharding} spans several processes; give it as a NamedSharding"
        )
    return NamedSharding(sharding.mesh, PartitionSpec(*sharding.spec[:1]))  # type: ignore[no-untyped-call]


def spread(place: str, own: NDArray[Any], sharding: Any) -> jax.Array:
    """The global array of which this process has `own`. It needs no other process."""
    blocks, probe = _by_first_axis(sharding), (len(sharding.device_set),)
    mine = len(
        {
            index[0].start
            for index in blocks.addressable_devices_indices_map(probe).values()
            if index
        }
    )
    every = probe[0] // blocks.shard_shape(probe)[0]
    if len(own) % mine:
        raise InvalidArgument(
            f"features{place} has {len(own)} examples, which this process splits {mine} ways; "
            "give every process the same multiple of that"
        )
    shape = (len(own) // mine * every, *own.shape[1:])
    array: jax.Array = jax.make_array_from_process_local_data(sharding, own, shape)  # type: ignore[no-untyped-call]
    return array


def own_part(array: jax.Array, sharding: Any, *, once: bool) -> NDArray[Any] | None:
    """The reverse of `spread`. All processes must call it, since the array may have to move.

    With `once`, a block that several processes have is zeros in all but one. None stands for a
    part that is all such zeros.
    """
    shards = jax.device_put(array, _by_first_axis(sharding)).addressable_shards
    blocks: dict[int, Any] = {}
    for shard in sorted(shards, key=lambda shard: shard.replica_id):
        blocks.setdefault(shard.index[0].start or 0, shard)
    ordered = [blocks[start] for start in sorted(blocks)]
    counts = [not once or shard.replica_id == 0 for shard in ordered]
    if not any(counts):
        return None
    values: list[NDArray[Any]] = jax.device_get([shard.data for shard in ordered])
    pairs = zip(values, counts, strict=True)
    part: NDArray[Any] = np.concatenate(
        [one if does else np.zeros_like(one) for one, does in pairs]
    )
    return part
