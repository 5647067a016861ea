"""Table definitions from an EmbeddingSpecProto, or from a library's table and feature objects."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import math
from collections.abc import Iterator, Mapping
from typing import Any

from embank import _tpu_spec, initializers, optimizers
from embank._tpu_optimizers import JAX_DEFAULTS, Converter
from embank._values import checking
from embank.errors import InvalidArgument
from embank.v1 import table_pb2

# The deviation of a standard normal distribution that is cut off at two.
_TRUNCATED_DEVIATION = 0.87962566103423978


def definitions_of_spec(
    given: _tpu_spec.Spec, optimizer: object
) -> list[table_pb2.TableDefinition]:
    """`optimizer` is for the tables that record none."""
    converter = Converter()
    definitions = []
    for stack in _tpu_spec.parse(given).stacked_table_specs:
        for table in stack.table_specs:
            with _naming(table.table_name):
                own = table.optimizer if table.HasField("optimizer") else None
                rule = converter.convert(own or optimizer or JAX_DEFAULTS["SGD"])
                definitions.append(
                    table_pb2.TableDefinition(
                        name=table.table_name,
                        dim=table.embedding_dim,
                        vocabulary_size=table.vocab_size,
                        optimizer=optimizers.to_proto(rule),
                    )
                )
    return definitions


def definitions_of_objects(given: object, optimizer: object) -> list[table_pb2.TableDefinition]:
    """Each table once, in the order in which the libraries flatten the features."""
    converter = Converter()
    definitions: list[table_pb2.TableDefinition] = []
    for index, table in enumerate({id(table): table for table in _tables_in(given)}.values()):
        name = table.name or f"table_{index}"
        with _naming(name):
            definition = _definition(name, table, converter.convert(_rule_of(table, optimizer)))
        # keras-rs and jax-tpu-embedding know a table by its name, so features may hold copies.
        if definition not in definitions:
            definitions.append(definition)
    if not definitions:
        raise InvalidArgument("the configuration has no tables; add one")
    return definitions


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    with checking(name, "its configuration"):
        try:
            yield
        except InvalidArgument as error:
            raise InvalidArgument(f"table {name!r}: {error}") from None


def _tables_in(given: Any) -> Iterator[Any]:
    if isinstance(given, Mapping):
        for key in sorted(given):
            yield from _tables_in(given[key])
    elif isinstance(given, list | tuple):
        for item in given:
            yield from _tables_in(item)
    else:
        table = getattr(given, "table", getattr(given, "table_spec", given))
        if not all(hasattr(table, name) for name in ("vocabulary_size", "combiner", "optimizer")):
            raise InvalidArgument(
                f"the configuration is or holds a {type(given).__name__}; pass the message's "
                "bytes, its text as a str, or TableConfig, FeatureConfig, TableSpec or FeatureSpec "
                "objects"
            )
        yield table


def _rule_of(table: Any, optimizer: object) -> object:
    if table.optimizer is None and optimizer is None:
        raise InvalidArgument("it has no optimizer; pass that of the TPUEmbedding as optimizer=")
    return optimizer if table.optimizer is None else table.optimizer


def _definition(name: str, table: Any, rule: optimizers.Optimizer) -> table_pb2.TableDefinition:
    dim = table.dim if hasattr(table, "dim") else table.embedding_dim
    definition = table_pb2.TableDefinition(
        name=name,
        dim=dim,
        vocabulary_size=table.vocabulary_size,
        optimizer=optimizers.to_proto(rule),
    )
    if table.initializer is not None:
        if (initializer := _initializer(table.initializer, table.vocabulary_size, dim)) is None:
            logging.getLogger("embank").warning(
                "table %r: Embank lacks its initializer, so rows that are not loaded start as "
                "TruncatedNormal()",
                name,
            )
        else:
            definition.initializer.CopyFrom(initializers.to_proto(initializer))
    if (given := getattr(table, "quantization_config", None)) is not None:
        grid = definition.simulated_quantization
        grid.num_buckets = given.num_buckets
        is_jax = dataclasses.is_dataclass(given)
        grid.lower = given.min_value if is_jax else given.lower
        grid.upper = given.max_value if is_jax else given.upper
    return definition


def _initializer(given: Any, rows: int, dim: int) -> initializers.Initializer | None:
    """The same distribution as one of TensorFlow or Keras. JAX's are opaque functions."""
    if isinstance(given, str):
        import keras

        given = keras.initializers.get(given)
    kinds = {kind.__name__ for kind in type(given).__mro__}
    if "Zeros" in kinds:
        return initializers.Zeros()
    if "Ones" in kinds:
        return initializers.Constant(1)
    if "Constant" in kinds and isinstance(given.value, int | float):
        return initializers.Constant(given.value)
    if "RandomUniform" in kinds:
        return initializers.Uniform(given.minval, given.maxval)
    if "RandomNormal" in kinds and given.mean == 0:
        return initializers.Normal(given.stddev)
    if "TruncatedNormal" in kinds and given.mean == 0:
        return initializers.TruncatedNormal(given.stddev)
    if "VarianceScaling" not in kinds:
        return None
    fan = {"fan_in": rows, "fan_out": dim, "fan_avg": (rows + dim) / 2}[given.mode]
    deviation = math.sqrt(given.scale / fan)
    if given.distribution == "uniform":
        return initializers.Uniform(-math.sqrt(3) * deviation, math.sqrt(3) * deviation)
    if given.distribution == "untruncated_normal":
        return initializers.Normal(deviation)
    return initializers.TruncatedNormal(deviation / _TRUNCATED_DEVIATION)
