"""Keras's .keras and .weights.h5, and any other HDF5 file."""

from __future__ import annotations

import contextlib
import re
import zipfile
from collections.abc import Iterator
from typing import IO, Any

from embank.io import _archives
from embank.io._errors import require, unusable
from embank.io._locations import Location, part_of
from embank.io._tensor_file import SavedTable, TensorFile, plain_tables
from embank.io._tensors import Tensor, dtype_named, skip, sliced
from embank.optimizers import FTRL, Adagrad, Adam, Optimizer

_WEIGHTS = "model.weights.h5"
_OF_OPTIMIZER = re.compile(r"(^|/)(\w*optimizer|optimizer_weights)/")

# By the optimizer's name. Keras's momentum sums steps and ours sums gradients, so SGD is missing.
RULES: dict[str, tuple[tuple[str, ...], Optimizer]] = {
    "adam": (("momenta", "velocities"), Adam(sum_inside_sqrt=False, bias_correction=True)),
    "adagrad": (("accumulators",), Adagrad()),
    "ftrl": (("accumulators", "linears"), FTRL()),
}


@contextlib.contextmanager
def open_keras(location: Location) -> Iterator[TensorFile]:
    h5py = require("h5py", "hdf5", location)
    with location.open() as file, h5py.File(_weights_in(location, file), "r") as root:
        datasets: dict[str, Any] = {}

        def collect(key: str, node: Any) -> None:
            # Values that lie in other files are no part of this one.
            if isinstance(node, h5py.Dataset) and node.shape is not None and not node.external:
                datasets[key] = node

        root.visititems(collect)
        tensors = {key: _tensor(dataset) for key, dataset in datasets.items()}
        weights = {key: t for key, t in tensors.items() if not _OF_OPTIMIZER.search(key)}
        tables = plain_tables(weights)
        for table in tables:
            layer = datasets[table.key].parent
            table.names = [str(layer.attrs["name"])] if "name" in layer.attrs else []
            if _holds_stacks(table.key, tensors):
                table.refusal = (
                    f"{table.key!r} is a SparseCore stack of keras-rs, and this format does not "
                    "say which tables are in it; save the model with Orbax, or save the layer's "
                    "get_embedding_tables() with numpy.savez"
                )
            _find_slots(table, tables, tensors, datasets)
        yield TensorFile(location, tensors, tables)


def _weights_in(location: Location, file: IO[bytes]) -> IO[bytes]:
    if file.read(len(_archives.MAGIC)) != _archives.MAGIC:
        return file
    with zipfile.ZipFile(file) as archive:
        if _WEIGHTS not in archive.namelist():
            raise unusable(location, f"it has no {_WEIGHTS}; save the model with model.save")
        member = archive.getinfo(_WEIGHTS)
        with archive.open(member) as stream:
            skip(stream, member.file_size)  # This checks its checksum.
        if member.compress_type != zipfile.ZIP_STORED:
            raise unusable(location, f"it is compressed; unzip it, and import its {_WEIGHTS}")
    return part_of(file, _archives.start_of(file, member), member.file_size)


def _tensor(dataset: Any) -> Tensor:
    is_bfloat16 = dataset.attrs.get("dtype") == "bfloat16"
    return sliced(
        dataset.shape, dtype_named("bfloat16") if is_bfloat16 else dataset.dtype, lambda: dataset
    )


def _numbered(folder: str, tensors: dict[str, Tensor]) -> list[str]:
    """Keras 3 saves the variables of a layer or an optimizer as vars/0, vars/1 and so on."""
    keys: list[str] = []
    while (key := f"{folder}/{len(keys)}") in tensors:
        keys.append(key)
    return keys


def _holds_stacks(key: str, tensors: dict[str, Tensor]) -> bool:
    """DistributedEmbedding has its padded stacks and their slots, and then its count of steps."""
    shapes = [tensors[own].shape for own in _numbered(key.rpartition("/")[0], tensors)]
    are_padded = all(len(s) == 2 and s[0] % 8 == 0 and s[1] % 8 == 0 for s in shapes[:-1])
    return len(shapes) > 1 and shapes[-1] == () and are_padded


def _find_slots(
    table: SavedTable,
    tables: list[SavedTable],
    tensors: dict[str, Tensor],
    datasets: dict[str, Any],
) -> None:
    """Nothing ties a slot to its variable, so they are paired only where the shape is unique."""
    shape = tensors[table.key].shape
    alike = [key for key, t in tensors.items() if _OF_OPTIMIZER.search(key) and t.shape == shape]
    if not alike:
        return
    name = str(datasets[alike[0]].parent.attrs.get("name", ""))
    roles, rule = RULES.get(re.sub(r"_\d+$", "", name.lower()), ((), None))
    variables = _numbered(alike[0].rpartition("/")[0], tensors)
    in_order = [key for key in variables if key in alike]
    is_unique = sum(tensors[other.key].shape == shape for other in tables) == 1
    if is_unique and len(alike) == len(in_order) == len(roles):
        table.roles |= dict(zip(roles, in_order, strict=True))
        table.optimizer, table.step = rule, tensors[variables[0]].as_step()
    else:
        table.unexplained = alike
