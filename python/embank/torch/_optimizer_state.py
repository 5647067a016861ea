"""The state_dict of an Optimizer: the dense optimizer's, with a group and a state for each table.

torch.distributed.checkpoint keeps only "state" and "param_groups", and wants a state for every
parameter. So each table's state has the step again, with the table's version.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from embank._versions import check_version, version_of
from embank.errors import InvalidArgument
from embank.torch._rates import Rate


def pack(dense: torch.optim.Optimizer | None, rates: Sequence[Rate], step: int) -> dict[str, Any]:
    saved = {"state": {}, "param_groups": []} if dense is None else dense.state_dict()
    groups = list(saved["param_groups"])
    numbers = [number for group in groups for number in group["params"]]
    state = {number: {} for number in numbers} | saved["state"]
    table_steps = {rate.table.name: rate.table.step or 0 for rate in rates}
    for number, rate in enumerate(rates, len(numbers)):
        groups.append({**rate.group, "params": [number]})
        state[number] = {"step": step, "version": version_of(rate.table), "updates": rate.updates}
    return {
        **saved,
        "state": state,
        "param_groups": groups,
        "step": step,
        "table_steps": table_steps,
    }


def unpack(
    saved: dict[str, Any], dense: torch.optim.Optimizer | None, rates: Sequence[Rate]
) -> int:
    """Returns the step. Changes nothing if it raises."""
    groups = [group for group in saved.get("param_groups", []) if "table" in group]
    dense_groups = [group for group in saved.get("param_groups", []) if "table" not in group]
    names, wanted = [group["table"] for group in groups], [rate.table.name for rate in rates]
    if names != wanted or bool(dense_groups) != (dense is not None):
        raise InvalidArgument(
            f"the state_dict is for the tables {names} and {len(dense_groups)} dense groups, and "
            f"this Optimizer has {wanted} and {len(dense.param_groups) if dense else 0}; load what "
            "embank.torch.Optimizer saved for the same model"
        )
    states = [_state_of(saved, group) for group in groups]
    for rate, state in zip(rates, states, strict=True):
        check_version(rate.table, state["version"])
    if dense is not None:
        ours = {group["params"][0] for group in groups}
        kept = {key: one for key, one in saved["state"].items() if one and key not in ours}
        rest = {key: one for key, one in saved.items() if key not in ("step", "table_steps")}
        dense.load_state_dict({**rest, "state": kept, "param_groups": dense_groups})
    for rate, group, state in zip(rates, groups, states, strict=True):
        rate.group = {"table_lr": None, **group, "params": [rate.weight]}
        rate.updates = state["updates"]
    return int(states[0]["step"])


def _state_of(saved: dict[str, Any], group: dict[str, Any]) -> Any:
    if state := saved["state"].get(group["params"][0]):
        return state
    if "table_steps" not in saved:
        raise InvalidArgument(
            f"the state_dict has no step for table {group['table']!r}; load all that "
            "embank.torch.Optimizer saved, without flatten_optimizer_state_dict"
        )
    table_step = saved["table_steps"][group["table"]]
    return {"step": saved["step"], "version": table_step, "updates": table_step}
