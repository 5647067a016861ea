"""The XlaSparseCore* ops, with their inputs and outputs in order and their attributes by keyword.

The ops pass a table's tensors in and out. Here the tensors stay in the server, and the Table stands
for each of them. The rule's settings must be those of the table's optimizer.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from embank._values import Keys, checking
from embank.errors import InvalidArgument
from embank.table import Table


def _checked(
    table: Table, kind: str, slots: list[Table | None], feature_width: int, **settings: float
) -> Table:
    if not isinstance(table, Table):
        raise InvalidArgument(
            f"embedding_table is a {type(table).__name__}; load it into a Table, and pass that"
        )
    schema = table._schema
    schema.check_optimizer(kind)
    for slot in slots:
        if slot is not None and not (
            isinstance(slot, Table) and slot._schema.ref.uid == schema.ref.uid
        ):
            raise schema.invalid(
                f"a slot is given as a {type(slot).__name__}, but the slots stay in the server; "
                "pass the table itself, or None"
            )
    if feature_width != table.dim:
        raise schema.invalid(f"feature_width is {feature_width}; use its dim, {table.dim}")
    optimizer = table.optimizer if settings else None
    for name, wanted in settings.items():
        with checking(table.name, f"the {name} {wanted!r}"):
            same = np.float32(wanted) == np.float32(getattr(optimizer, name))
        if not same:
            raise schema.invalid(
                f"the op has {name}={wanted}, but the table has {getattr(optimizer, name)}; "
                f"call set_optimizer({name}={wanted}) first"
            )
    return table


def xla_sparse_core_sgd(
    indices: Keys,
    gradient: ArrayLike,
    learning_rate: float,
    embedding_table: Table,
    *,
    feature_width: int,
) -> Table:
    table = _checked(embedding_table, "sgd", [], feature_width)
    table.update(indices, gradient, learning_rate=learning_rate)
    return table


def xla_sparse_core_adagrad(
    indices: Keys,
    gradient: ArrayLike,
    learning_rate: float,
    accumulator: Table | None,
    embedding_table: Table,
    *,
    feature_width: int,
) -> tuple[Table, Table]:
    table = _checked(embedding_table, "adagrad", [accumulator], feature_width, epsilon=0)
    table.update(indices, gradient, learning_rate=learning_rate)
    return table, table


def xla_sparse_core_adagrad_momentum(
    indices: Keys,
    gradient: ArrayLike,
    learning_rate: float,
    beta_1: float,
    epsilon: float,
    accumulator: Table | None,
    momentum: Table | None,
    embedding_table: Table,
    *,
    feature_width: int,
    use_nesterov: bool,
    beta_2: float,
    exponent: float,
) -> tuple[Table, Table, Table]:
    table = _checked(
        embedding_table,
        "adagrad_momentum",
        [accumulator, momentum],
        feature_width,
        momentum=beta_1,
        epsilon=epsilon,
        use_nesterov=use_nesterov,
        beta2=beta_2,
        exponent=exponent,
    )
    table.update(indices, gradient, learning_rate=learning_rate)
    return table, table, table


def xla_sparse_core_adam(
    embedding_table: Table,
    indices: Keys,
    gradient: ArrayLike,
    learning_rate: float,
    momentum: Table | None,
    velocity: Table | None,
    beta_1: float,
    beta_2: float,
    epsilon: float,
    *,
    feature_width: int,
    use_sum_inside_sqrt: bool,
) -> tuple[Table, Table, Table]:
    """As in the op, any bias correction is already in `learning_rate`."""
    table = _checked(
        embedding_table,
        "adam",
        [momentum, velocity],
        feature_width,
        beta_1=beta_1,
        beta_2=beta_2,
        epsilon=epsilon,
        sum_inside_sqrt=use_sum_inside_sqrt,
        bias_correction=False,
    )
    table.update(indices, gradient, learning_rate=learning_rate)
    return table, table, table


def xla_sparse_core_ftrl(
    embedding_table: Table,
    accumulator: Table | None,
    linear: Table | None,
    learning_rate: float,
    indices: Keys,
    gradient: ArrayLike,
    beta: float,
    learning_rate_power: float,
    l2_regularization_strength: float,
    *,
    feature_width: int,
    multiply_linear_by_learning_rate: bool,
    l1_regularization_strength: float,
) -> tuple[Table, Table, Table]:
    table = _checked(
        embedding_table,
        "ftrl",
        [accumulator, linear],
        feature_width,
        beta=beta,
        learning_rate_power=learning_rate_power,
        l1_regularization_strength=l1_regularization_strength,
        l2_regularization_strength=l2_regularization_strength,
        multiply_linear_by_learning_rate=multiply_linear_by_learning_rate,
        l2_shrinkage_regularization_strength=0,
    )
    table.update(indices, gradient, learning_rate=learning_rate)
    return table, table, table
