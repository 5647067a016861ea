"""The LoadTPUEmbedding*Parameters and RetrieveTPUEmbedding*Parameters ops.

Each takes a client, then the op's inputs in their order, then its attributes by keyword:

    table_id, table_name: Exactly one of them names the table. A negative id is none.
    num_shards, shard_id: The host, whose rows follow from the table's layout.
    config: Unless it is empty, those of its tables that are missing are created first.
"""

from __future__ import annotations

from numpy.typing import ArrayLike

from embank._tpu_config import Config
from embank._values import Floats
from embank.client import Client
from embank.errors import InvalidArgument
from embank.table import Table


def _open(client: Client, kind: str, table_id: int, table_name: str, config: Config) -> Table:
    if (table_id >= 0) == bool(table_name):
        raise InvalidArgument(
            f"table_id is {table_id} and table_name is {table_name!r}; set exactly one of them"
        )
    if config:
        client.create_tables_from_tpu_config(config)
    table = client.table(table_name or table_id)
    table._schema.check_optimizer(kind)
    return table


def _tensors(table: Table, num_shards: int, shard_id: int) -> tuple[Floats, ...]:
    state = table.retrieve(num_shards=num_shards, shard_id=shard_id)
    return tuple(state[name] for name in table._schema.tensors)


def load_tpu_embedding_stochastic_gradient_descent_parameters(
    client: Client,
    parameters: ArrayLike,
    *,
    table_id: int = -1,
    table_name: str = "",
    num_shards: int,
    shard_id: int,
    config: Config = "",
) -> None:
    table = _open(client, "sgd", table_id, table_name, config)
    table.load(parameters, num_shards=num_shards, shard_id=shard_id)


def retrieve_tpu_embedding_stochastic_gradient_descent_parameters(
    client: Client,
    *,
    table_id: int = -1,
    table_name: str = "",
    num_shards: int,
    shard_id: int,
    config: Config = "",
) -> Floats:
    """Returns the parameters."""
    return _tensors(_open(client, "sgd", table_id, table_name, config), num_shards, shard_id)[0]


def load_tpu_embedding_adagrad_parameters(
    client: Client,
    parameters: ArrayLike,
    accumulators: ArrayLike,
    *,
    table_id: int = -1,
    table_name: str = "",
    num_shards: int,
    shard_id: int,
    config: Config = "",
) -> None:
    table = _open(client, "adagrad", table_id, table_name, config)
    table.load(parameters, accumulators=accumulators, num_shards=num_shards, shard_id=shard_id)


def retrieve_tpu_embedding_adagrad_parameters(
    client: Client,
    *,
    table_id: int = -1,
    table_name: str = "",
    num_shards: int,
    shard_id: int,
    config: Config = "",
) -> tuple[Floats, ...]:
    """Returns (parameters, accumulators)."""
    return _tensors(_open(client, "adagrad", table_id, table_name, config), num_shards, shard_id)


def load_tpu_embedding_ftrl_parameters(
    client: Client,
    parameters: ArrayLike,
    accumulators: ArrayLike,
    linears: ArrayLike,
    *,
    table_id: int = -1,
    table_name: str = "",
    num_shards: int,
    shard_id: int,
    config: Config = "",
) -> None:
    table = _open(client, "ftrl", table_id, table_name, config)
    table.load(
        parameters,
        accumulators=accumulators,
        linears=linears,
        num_shards=num_shards,
        shard_id=shard_id,
    )


def retrieve_tpu_embedding_ftrl_parameters(
    client: Client,
    *,
    table_id: int = -1,
    table_name: str = "",
    num_shards: int,
    shard_id: int,
    config: Config = "",
) -> tuple[Floats, ...]:
    """Returns (parameters, accumulators, linears)."""
    return _tensors(_open(client, "ftrl", table_id, table_name, config), num_shards, shard_id)


def load_tpu_embedding_adam_parameters(
    client: Client,
    parameters: ArrayLike,
    momenta: ArrayLike,
    velocities: ArrayLike,
    *,
    table_id: int = -1,
    table_name: str = "",
    num_shards: int,
    shard_id: int,
    config: Config = "",
) -> None:
    table = _open(client, "adam", table_id, table_name, config)
    table.load(
        parameters, momenta=momenta, velocities=velocities, num_shards=num_shards, shard_id=shard_id
    )


def retrieve_tpu_embedding_adam_parameters(
    client: Client,
    *,
    table_id: int = -1,
    table_name: str = "",
    num_shards: int,
    shard_id: int,
    config: Config = "",
) -> tuple[Floats, ...]:
    """Returns (parameters, momenta, velocities)."""
    return _tensors(_open(client, "adam", table_id, table_name, config), num_shards, shard_id)


def load_tpu_embedding_momentum_parameters(
    client: Client,
    parameters: ArrayLike,
    momenta: ArrayLike,
    *,
    table_id: int = -1,
    table_name: str = "",
    num_shards: int,
    shard_id: int,
    config: Config = "",
) -> None:
    table = _open(client, "momentum", table_id, table_name, config)
    table.load(parameters, momenta=momenta, num_shards=num_shards, shard_id=shard_id)


def retrieve_tpu_embedding_momentum_parameters(
    client: Client,
    *,
    table_id: int = -1,
    table_name: str = "",
    num_shards: int,
    shard_id: int,
    config: Config = "",
) -> tuple[Floats, ...]:
    """Returns (parameters, momenta)."""
    return _tensors(_open(client, "momentum", table_id, table_name, config), num_shards, shard_id)


def load_tpu_embedding_adagrad_momentum_parameters(
    client: Client,
    parameters: ArrayLike,
    accumulators: ArrayLike,
    momenta: ArrayLike,
    *,
    table_id: int = -1,
    table_name: str = "",
    num_shards: int,
    shard_id: int,
    config: Config = "",
) -> None:
    table = _open(client, "adagrad_momentum", table_id, table_name, config)
    table.load(
        parameters,
        accumulators=accumulators,
        momenta=momenta,
        num_shards=num_shards,
        shard_id=shard_id,
    )


def retrieve_tpu_embedding_adagrad_momentum_parameters(
    client: Client,
    *,
    table_id: int = -1,
    table_name: str = "",
    num_shards: int,
    shard_id: int,
    config: Config = "",
) -> tuple[Floats, ...]:
    """Returns (parameters, accumulators, momenta)."""
    return _tensors(
        _open(client, "adagrad_momentum", table_id, table_name, config), num_shards, shard_id
    )
