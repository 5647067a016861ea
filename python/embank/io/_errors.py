"""The errors about files, worded as the command's are."""

from __future__ import annotations

import contextlib
import importlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

from embank.errors import DataLoss, Error, FailedPrecondition

_MOST_LISTED = 12


def unusable(file: object, problem: str) -> FailedPrecondition:
    return FailedPrecondition(f"{file}: {problem}")


def damaged(file: object, problem: str) -> DataLoss:
    return DataLoss(
        f"{file}: {problem}; the file is damaged or cut short, so copy or save it again"
    )


@contextlib.contextmanager
def reading(file: object) -> Iterator[None]:
    """Gives the file's name to whatever a library raises. Each has many kinds of error."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise unusable(
            error.filename or file, f"{error.strerror or error}; check the path"
        ) from None
    except Exception as error:
        if (
            full := re.search("No space left on device|Disk quota exceeded", str(error))
        ) is not None:
            raise unusable(file, f"{full[0]}; make room, and try again") from None
        raise damaged(file, _first_line(error)) from error


@contextlib.contextmanager
def writing(file: object) -> Iterator[None]:
    """TensorStore raises ValueError where a file cannot be written, and PyTorch RuntimeError."""
    try:
        yield
    except Error:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        raise unusable(
            file, f"cannot write it: {_first_line(error)}; check the folder and its space"
        ) from error


def _first_line(error: Exception) -> str:
    said = str(error).split(" [source locations")[0].strip().partition("\n")[0]
    return said[:300].rstrip(".") or type(error).__name__


def require(module: str, extra: str, file: object) -> Any:
    """Imports a library that is not installed with the package itself."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise unusable(
            file,
            f"it needs the Python library {module} ({error}); run: pip install 'embank[{extra}]'",
        ) from None


def listed(names: Iterable[str]) -> str:
    quoted = [repr(name) for name in names]
    more = len(quoted) - _MOST_LISTED
    return ", ".join(quoted[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")
