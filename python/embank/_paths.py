"""Paths on this machine, as arguments name them."""

from __future__ import annotations

import os
import re

from embank.errors import InvalidArgument

_SCHEME = re.compile(r"(?:^|(?<=/))[A-Za-z][A-Za-z0-9+.-]*:(?=/)")


def local_path(given: str | os.PathLike[str], argument: str) -> str:
    """The absolute path. It is neither empty nor a URL, by the rule of the command's IsUrl."""
    path = os.fsdecode(given)
    if not path:
        raise InvalidArgument(f"{argument} is empty; give a path")
    if "://" in path or any(
        scheme.start() == 0 or not os.path.isdir(path[: scheme.end()])
        for scheme in _SCHEME.finditer(path)
    ):
        raise InvalidArgument(f"{argument} {path!r} is a URL; give a path on this machine")
    return os.path.abspath(path)
