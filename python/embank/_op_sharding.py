"""Which tile of a table an xla.OpSharding gives to a device."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from embank import _messages
from embank.compat.placement_pb2 import OpSharding
from embank.errors import InvalidArgument

Sharding = str | _messages.Serialized

_NUMBERS = r"\d{1,9}(?:,\d{1,9})*"
_COPIES = r"(?:replicated|manual)"
# XLA's printed form, once its white space is gone.
_TEXT = re.compile(
    rf"""\{{(?:
        (?P<whole>{_COPIES})
        | maximaldevice=(?P<device>\d{{1,9}})
        | devices=\[(?P<tiles>{_NUMBERS})\]
          (?: (?P<devices>{_NUMBERS}) | <=\[(?P<iota>{_NUMBERS})\] (?:T\((?P<axes>{_NUMBERS})\))? )
          (?: (?P<replicate>last_tile_dim_replicate)
              | last_tile_dims=\{{(?P<last>{_COPIES}(?:,{_COPIES})*)\}} )?
    ) (?:shard_(?:as|like)\d+)? (?:metadata=\{{.*\}})? \}}""",
    re.VERBOSE | re.ASCII,
)


class Tile(NamedTuple):
    """The rows and columns that a device has. Either may be empty."""

    rows: range
    columns: range
    padded_shape: tuple[int, int]  # The same on every device.


def tile_of(given: Sharding, device: int | None, shape: tuple[int, int]) -> Tile:
    """Raises InvalidArgument, with a message that does not yet name the table."""
    sharding = _parse_text(given) if isinstance(given, str) else _messages.parse(OpSharding, given)
    _messages.refuse_unknown(sharding)
    if device is not None and device < 0:
        raise InvalidArgument(f"device is {device}; use zero or more")
    if sharding.type == OpSharding.OTHER:
        counts, place = _place_of(sharding, device)
    else:
        _check_has_whole(sharding, device)
        counts, place = [1, 1], [0, 0]
    height, width = (-(-size // count) for size, count in zip(shape, counts, strict=True))
    return Tile(
        range(shape[0])[place[0] * height :][:height],
        range(shape[1])[place[1] * width :][:width],
        (height, width),
    )


def _parse_text(text: str) -> OpSharding:
    # White space means nothing, except that it keeps two numbers from being one.
    spaced = re.sub(r"(?<=\d)\s+(?=\d)", ";", text.removeprefix("\ufeff"))
    if not (match := _TEXT.fullmatch("".join(spaced.split()))):
        raise InvalidArgument(
            f"cannot read the sharding {text[:200]!r}; write it as XLA does, such as "
            "'{replicated}', '{maximal device=0}', '{devices=[2,1]0,1}' or '{devices=[4,1]<=[4]}', "
            "or pass a serialized one as bytes"
        )
    if match["whole"]:
        return OpSharding(type=match["whole"].upper())

    def numbers(group: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", match[group] or "")]

    if match["device"]:
        return OpSharding(type=OpSharding.MAXIMAL, tile_assignment_devices=numbers("device"))
    return OpSharding(
        type=OpSharding.OTHER,
        tile_assignment_dimensions=numbers("tiles"),
        tile_assignment_devices=numbers("devices"),
        iota_reshape_dims=numbers("iota"),
        iota_transpose_perm=numbers("axes") or range(len(numbers("iota"))),
        replicate_on_last_tile_dim=bool(match["replicate"]),
        last_tile_dims=re.findall(r"\w+", (match["last"] or "").upper()),
    )


def _check_has_whole(sharding: OpSharding, device: int | None) -> None:
    if sharding.type in (OpSharding.TUPLE, OpSharding.UNKNOWN):
        raise InvalidArgument(
            f"the sharding has the type {OpSharding.Type.Name(sharding.type)}; pass that of the "
            "table's own tensor"
        )
    owners = list(sharding.tile_assignment_devices)
    if sharding.type != OpSharding.MAXIMAL:
        if owners or sharding.tile_assignment_dimensions:
            raise InvalidArgument("the sharding has tiles, but not the type OTHER; give it that")
    elif len(owners) != 1:
        raise InvalidArgument(f"the maximal sharding lists the devices {owners}; list one")
    elif device not in (None, owners[0]):
        raise InvalidArgument(
            f"device is {device}, but the sharding puts everything on {owners[0]}; use that"
        )


def _place_of(sharding: OpSharding, device: int | None) -> tuple[list[int], list[int]]:
    """The number of tiles along the rows and the columns, and the device's place among them."""
    counts = list(sharding.tile_assignment_dimensions)
    copies = sharding.replicate_on_last_tile_dim + len(sharding.last_tile_dims)
    if len(counts) != 2 + copies or min(counts) < 1:
        raise InvalidArgument(
            f"the sharding has the tiles {counts}; give a positive count for the rows, one for "
            "the columns, and one for each last tile dimension"
        )
    if device is None:
        raise InvalidArgument("the sharding has several tiles; say whose with device=")
    find = _position_in_iota if sharding.iota_reshape_dims else _position_in_list
    position = find(sharding, math.prod(counts), device)
    if position is None:
        raise InvalidArgument(
            f"device is {device}, which has no tile in the sharding; use one of its "
            f"{math.prod(counts)} devices"
        )
    return counts[:2], _unravel(position, counts)[:2]


def _position_in_list(sharding: OpSharding, tiles: int, device: int) -> int | None:
    devices = list(sharding.tile_assignment_devices)
    if len(devices) != tiles or len(set(devices)) != tiles or min(devices) < 0:
        raise InvalidArgument(
            f"the sharding has {tiles} tiles and the devices {devices[:64]}; list a different "
            "device, from 0 on, for each tile"
        )
    return devices.index(device) if device in devices else None


def _position_in_iota(sharding: OpSharding, tiles: int, device: int) -> int | None:
    sizes, axes = list(sharding.iota_reshape_dims), list(sharding.iota_transpose_perm)
    if sharding.tile_assignment_devices:
        raise InvalidArgument("the sharding has both a list of devices and an iota; give one")
    if min(sizes) < 1 or math.prod(sizes) != tiles or sorted(axes) != list(range(len(sizes))):
        raise InvalidArgument(
            f"the sharding has {tiles} tiles and an iota of shape {sizes}, transposed by {axes}; "
            "give it a device for each tile, and name each of its axes once"
        )
    if device >= tiles:
        return None
    place = _unravel(device, sizes)
    position = 0
    for axis in axes:
        position = position * sizes[axis] + place[axis]
    return position


def _unravel(position: int, sizes: Sequence[int]) -> list[int]:
    """np.unravel_index, without its limits on the sizes."""
    place = []
    for size in reversed(sizes):
        position, index = divmod(position, size)
        place.append(index)
    return place[::-1]
