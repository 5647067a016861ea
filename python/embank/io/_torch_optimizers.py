"""Finds the tables in a flattened PyTorch checkpoint, and pairs them with its optimizers' state."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from embank._values import shortest
from embank.io._locations import Location
from embank.io._source import Record
from embank.io._tensor_file import SavedTable, TensorFile, plain_tables
from embank.io._tensors import Tensor
from embank.optimizers import Adagrad, Adam, Momentum, Optimizer

_STATE = re.compile(r"(?P<optimizer>(?:.*?\.)?)state\.(?P<parameter>.+)\.(?P<slot>\w+)")
_ROLES = {
    "sum": "accumulators",
    "exp_avg": "momenta",
    "exp_avg_sq": "velocities",
    "momentum_buffer": "momenta",
}
_RULES: dict[frozenset[str], Optimizer] = {
    frozenset({"sum"}): Adagrad(0.01, initial_accumulator_value=0, epsilon=1e-10),
    frozenset({"momentum_buffer"}): Momentum(),
    frozenset({"exp_avg", "exp_avg_sq"}): Adam(
        epsilon=1e-8, sum_inside_sqrt=False, bias_correction=True
    ),
}
_SETTINGS = {
    "lr": "learning_rate",
    "eps": "epsilon",
    "betas.0": "beta_1",
    "betas.1": "beta_2",
    "initial_accumulator_value": "initial_accumulator_value",
    "momentum": "momentum",
    "nesterov": "use_nesterov",
}


@dataclasses.dataclass
class _State:
    """What one optimizer keeps for one parameter, which it knows by a name or by a number."""

    optimizer: str
    parameter: str
    keys: dict[str, str] = dataclasses.field(default_factory=dict)


def tensor_file(
    location: Location, leaves: Mapping[str, Any], records: Sequence[Record]
) -> TensorFile:
    tensors = {key: leaf for key, leaf in leaves.items() if isinstance(leaf, Tensor)}
    states = _states(leaves)
    of_optimizers = {key for state in states for key in state.keys.values()}
    weights = {key: tensor for key, tensor in tensors.items() if key not in of_optimizers}
    tables = plain_tables(weights, records)
    for state in states:
        slots = {
            name: key for name, key in state.keys.items() if key in tensors and tensors[key].shape
        }
        slots.pop("step", None)
        group, name = _group_and_name(state, leaves)
        shapes = {tensors[key].shape for key in slots.values()}
        owners = [table for table in tables if name and f".{table.key}".endswith(f".{name}")]
        owners = owners or [table for table in tables if tensors[table.key].shape in shapes]
        for table in owners if slots else ():
            is_first = not table.unexplained and table.optimizer is None
            if len(owners) == 1 and is_first and frozenset(slots) in _RULES:
                _pair(table, slots, group, leaves.get(state.keys.get("step", "")), leaves)
            else:
                table.unexplained += slots.values()
    return TensorFile(location, tensors, tables)


def _states(leaves: Mapping[str, Any]) -> list[_State]:
    states: dict[tuple[str, str], _State] = {}
    for key in leaves:
        if found := _STATE.fullmatch(key):
            place = found["optimizer"], found["parameter"]
            states.setdefault(place, _State(*place)).keys[found["slot"]] = key
    optimizers = {key.partition("param_groups.")[0] for key in leaves if "param_groups." in key}
    return [
        state
        for state in states.values()
        if state.optimizer in optimizers or state.keys.keys() & {*_ROLES, "momentum1"}
    ]


def _group_and_name(state: _State, leaves: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """The prefix of the settings of the parameter's group, and the parameter's name."""
    name = None if state.parameter.isdigit() else state.parameter
    pattern = re.compile(rf"({re.escape(state.optimizer)}param_groups\.\d+\.)params\.(\d+)")
    for key, value in leaves.items():
        if (found := pattern.fullmatch(key)) and str(value) == state.parameter:
            return found[1], leaves.get(f"{found[1]}param_names.{found[2]}", name)
    return None, name


def _pair(
    table: SavedTable,
    slots: Mapping[str, str],
    group: str | None,
    step: Any,
    leaves: Mapping[str, Any],
) -> None:
    table.roles |= {_ROLES[name]: key for name, key in slots.items()}
    rule = _RULES[frozenset(slots)]
    saved = {ours: leaves.get(f"{group}{theirs}") for theirs, ours in _SETTINGS.items()}
    settings: dict[str, Any] = {
        name: value if isinstance(value, bool) else shortest(value)
        for name, value in saved.items()
        if hasattr(rule, name) and isinstance(value, int | float)
    }
    table.optimizer = dataclasses.replace(rule, **settings)
    table.step = step.as_step() if isinstance(step, Tensor) else step if type(step) is int else None
