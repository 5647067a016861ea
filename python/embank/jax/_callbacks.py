"""Reaches the server from inside a jitted step. Of several processes, the first does so."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback
from jax.experimental.multihost_utils import broadcast_one_to_all

from embank.errors import InvalidArgument
from embank.table import Table


def check_client(table: Table) -> None:
    if jax.process_count() > 1 and (replicas := table.client.replicas):
        raise InvalidArgument(
            f"table {table.name!r}: its client is one of {replicas} replicas, but under "
            "jax.distributed only the first process calls the server from inside a step; connect "
            "without `replicas`"
        )


def on_host(
    function: Callable[..., Sequence[Any]],
    inputs: Sequence[Any],
    outputs: Sequence[tuple[tuple[Any, ...], str]],
    *,
    is_needed: bool = False,
) -> list[jax.Array]:
    """Calls a function of NumPy arrays, which must copy those that it keeps. It has no gradient.

    Unless it `is_needed`, the compiler drops it if its outputs are unused.
    """
    specs = [jax.ShapeDtypeStruct(*spec) for spec in outputs]  # type: ignore[no-untyped-call]

    inputs = [jax.lax.stop_gradient(jnp.asarray(tensor)) for tensor in inputs]
    # A callback may cut its arguments to 32 bits, so wide ids go as pairs of halves.
    wide = [one.dtype.kind in "iu" and one.dtype.itemsize == 8 for one in inputs]
    inputs = [
        jax.lax.bitcast_convert_type(one, np.uint32) if is_wide else one
        for one, is_wide in zip(inputs, wide, strict=True)
    ]

    def call(*arrays: Any) -> list[Any]:
        whole = [
            np.ascontiguousarray(one).view(np.int64)[..., 0] if is_wide else np.asarray(one)
            for one, is_wide in zip(arrays, wide, strict=True)
        ]
        results = zip(function(*whole), specs, strict=True)
        return [np.asarray(one, spec.dtype) for one, spec in results]

    # Under jit even an operation on constants is traced.
    if not any(isinstance(one, jax.core.Tracer) for one in (*inputs, jax.lax.iota("int32", 1))):
        return list(map(jnp.asarray, call(*inputs)))
    if is_needed:
        return list(io_callback(call, specs, *inputs))
    return list(jax.pure_callback(call, specs, *inputs, vmap_method="sequential"))


def tie(
    value: jax.Array,
    source: jax.Array,
    backward: Callable[..., jax.Array],
    saved: Sequence[jax.Array],
) -> jax.Array:
    """`value`, whose gradient g gives `source` the gradient backward(g, *saved)."""
    tied: Any = jax.custom_vjp(lambda value, source, saved: value)
    # The gradient is made to depend on the value, or an update could run before its lookup.
    tied.defvjp(
        lambda value, source, saved: (value, (0 * value.ravel()[:1].sum(), saved)),
        lambda kept, gradient: (None, backward(gradient + kept[0], *kept[1]), None),
    )
    result: jax.Array = tied(value, source, jax.lax.stop_gradient(list(saved)))
    return result


def broadcast(value: object) -> object:
    """Gives every process the value of the first."""
    own = np.frombuffer(pickle.dumps(value), np.uint8)
    size = int(broadcast_one_to_all(np.int32(len(own))))
    return pickle.loads(broadcast_one_to_all(np.resize(own, size)).astype(np.uint8).tobytes())
