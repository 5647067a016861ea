"""Turns a TPU job's configuration into table definitions, and reads TPUEmbeddingConfiguration."""

from __future__ import annotations

from typing import Any

from google.protobuf import text_format

from embank import _messages, _tpu_spec, _tpu_tables
from embank.compat.tpu_embedding_pb2 import OptimizationParameters, TPUEmbeddingConfiguration
from embank.errors import InvalidArgument
from embank.v1 import table_pb2

Config = str | _messages.Serialized

# For each optimizer, our kind, and our name for each of its settings. Every table allows a zero
# accumulator, so TensorFlow's switch for that is ignored.
_OPTIMIZERS: dict[str, tuple[str, dict[str, str | None]]] = {
    "stochastic_gradient_descent": ("sgd", {}),
    "adagrad": ("adagrad", {"initial_accumulator": "initial_accumulator_value"}),
    "ftrl": (
        "ftrl",
        {
            "l1": "l1_regularization_strength",
            "l2": "l2_regularization_strength",
            "lr_power": "learning_rate_power",
            "beta": "beta",
            "multiply_linear_by_lr": "multiply_linear_by_learning_rate",
            "initial_accum": "initial_accumulator_value",
            "allow_zero_accumulator": None,
        },
    ),
    "adam": (
        "adam",
        {
            "beta1": "beta_1",
            "beta2": "beta_2",
            "epsilon": "epsilon",
            "use_sum_inside_sqrt": "sum_inside_sqrt",
        },
    ),
    "momentum": ("momentum", {name: name for name in ("momentum", "use_nesterov")}),
    "adagrad_momentum": (
        "adagrad_momentum",
        {name: name for name in ("momentum", "use_nesterov", "exponent", "beta2", "epsilon")},
    ),
}


def has_table_ids(given: object) -> bool:
    """Whether this is meant as a TPUEmbeddingConfiguration, whose ops name tables by position."""
    return isinstance(given, Config) and not _tpu_spec.is_spec(given)


def definitions_of(given: object, optimizer: object = None) -> list[table_pb2.TableDefinition]:
    """In the job's order. The server has yet to check the numbers in them."""
    if not isinstance(given, Config):
        definitions = _tpu_tables.definitions_of_objects(given, optimizer)
    elif _tpu_spec.is_spec(given):
        definitions = _tpu_tables.definitions_of_spec(given, optimizer)
    elif optimizer is None:
        definitions = _definitions(_parse(given))
    else:
        raise InvalidArgument(
            "a TPUEmbeddingConfiguration has its optimizers; leave out optimizer="
        )
    names = [definition.name for definition in definitions]
    for name in names:
        if names.count(name) > 1:
            raise InvalidArgument(f"table {name!r} is in the configuration twice; rename one")
    return definitions


def _definitions(config: TPUEmbeddingConfiguration) -> list[table_pb2.TableDefinition]:
    if not config.table_descriptor:
        raise InvalidArgument("the TPUEmbeddingConfiguration has no table_descriptor; add one")
    definitions = [_definition(config, index) for index in range(len(config.table_descriptor))]
    optimizers = [definition.optimizer for definition in definitions]
    tags = sorted({o.learning_rate_tag for o in optimizers if o.HasField("learning_rate_tag")})
    if tags != list(range(len(tags))):
        raise InvalidArgument(
            f"the dynamic learning rates have the tags {tags}; number them from 0 without a gap"
        )
    return definitions


def _parse(given: Config) -> TPUEmbeddingConfiguration:
    """An optimizer that we lack is refused first, since its settings are unknown fields."""
    if isinstance(given, str):
        _refuse_other_optimizers(_parse_text(given, allow_unknown_field=True))
        config = _parse_text(given, allow_unknown_field=False)
    else:
        config = _messages.parse(TPUEmbeddingConfiguration, given)
        _refuse_other_optimizers(config)
    _messages.refuse_unknown(config)
    return config


def _parse_text(text: str, *, allow_unknown_field: bool) -> TPUEmbeddingConfiguration:
    config = TPUEmbeddingConfiguration()
    try:
        return text_format.Parse(
            text.removeprefix("\ufeff"), config, allow_unknown_field=allow_unknown_field
        )
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise InvalidArgument(
            f"cannot read the text as a TPUEmbeddingConfiguration: {str(error)[:500]}"
        ) from None


def _name(config: TPUEmbeddingConfiguration, index: int) -> str:
    return config.table_descriptor[index].name or f"table_{index}"


def _refuse_other_optimizers(config: TPUEmbeddingConfiguration) -> None:
    for index, table in enumerate(config.table_descriptor):
        kind = table.optimization_parameters.WhichOneof("parameters")
        if kind is not None and kind not in _OPTIMIZERS:
            raise InvalidArgument(
                f"table {_name(config, index)!r}: Embank has no optimizer {kind}; "
                f"use one of {', '.join(_OPTIMIZERS)}"
            )


def _definition(config: TPUEmbeddingConfiguration, index: int) -> table_pb2.TableDefinition:
    table = config.table_descriptor[index]
    parameters = table.optimization_parameters
    definition = table_pb2.TableDefinition(
        name=_name(config, index),
        dim=table.dimension,
        vocabulary_size=table.vocabulary_size,
        mod_sharding=config.sharding_strategy == config.MOD,
    )
    if parameters.WhichOneof("parameters") is None and config.mode != config.INFERENCE:
        raise InvalidArgument(
            f"table {definition.name!r}: its optimization_parameters name no optimizer; add one of "
            f"{', '.join(_OPTIMIZERS)}"
        )
    for lacking in _options_we_lack(parameters):
        raise InvalidArgument(f"table {definition.name!r}: Embank has no {lacking}; remove it")
    definition.optimizer.CopyFrom(_optimizer(parameters))
    if (quantization := parameters.simulated_quantization).enabled:
        lower, upper = _limits(quantization.clipping_limits)
        grid = definition.simulated_quantization
        grid.lower = float("-inf") if lower is None else lower
        grid.upper = float("inf") if upper is None else upper
        grid.num_buckets = quantization.num_buckets
    return definition


def _kind(parameters: OptimizationParameters) -> str:
    return parameters.WhichOneof("parameters") or "stochastic_gradient_descent"


def _options_we_lack(parameters: OptimizationParameters) -> list[str]:
    kind = _kind(parameters)
    given = [field.name for field, _ in getattr(parameters, kind).ListFields()]
    switches = {
        "low_dimensional_packing_status": parameters.low_dimensional_packing_status,
        "hot_id_replication_configuration": parameters.hot_id_replication_configuration.status,
    }
    off = (parameters.UNSPECIFIED, parameters.DISABLED)
    return [f"{kind}.{name}" for name in given if name not in _OPTIMIZERS[kind][1]] + [
        name for name, status in switches.items() if status not in off
    ]


def _optimizer(parameters: OptimizationParameters) -> table_pb2.Optimizer:
    given = getattr(parameters, _kind(parameters))
    kind, names = _OPTIMIZERS[_kind(parameters)]
    # An absent number is zero, and is passed on as that. Only an absent initial value is none.
    own = {
        ours: getattr(given, theirs)
        for theirs, ours in names.items()
        if ours and (not theirs.startswith("initial_") or given.HasField(theirs))
    }
    settings: dict[str, Any] = {kind: own}
    if parameters.learning_rate.HasField("dynamic"):
        settings["learning_rate_tag"] = parameters.learning_rate.dynamic.tag
    else:
        settings["learning_rate"] = parameters.learning_rate.constant
    gradient_min, gradient_max = _limits(parameters.gradient_clipping_limits)
    weight_min, weight_max = _limits(parameters.clipping_limits)
    return table_pb2.Optimizer(
        clip_gradient_min=gradient_min,
        clip_gradient_max=gradient_max,
        clip_weight_min=weight_min,
        clip_weight_max=weight_max,
        weight_decay_factor=parameters.weight_decay_factor,
        multiply_weight_decay_factor_by_learning_rate=(
            parameters.multiply_weight_decay_factor_by_learning_rate
        ),
        sum_duplicates=parameters.gradient_accumulation_status != parameters.DISABLED,
        **settings,
    )


def _limits(limits: OptimizationParameters.ClippingLimits) -> tuple[float | None, float | None]:
    return (
        limits.lower.value if limits.HasField("lower") else None,
        limits.upper.value if limits.HasField("upper") else None,
    )
