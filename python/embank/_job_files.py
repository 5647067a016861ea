"""The job's own files in a checkpoint, which travel in parts."""

from __future__ import annotations

import contextlib
import io
import os
import stat
from collections.abc import Iterator, Mapping
from typing import BinaryIO

from embank._connection import Connection
from embank._paths import local_path
from embank.errors import InvalidArgument
from embank.v1 import checkpoint_pb2

Content = bytes | bytearray | memoryview | str | os.PathLike[str]

_PART_BYTES = 4_000_000


def open_all(files: Mapping[str, Content], stack: contextlib.ExitStack) -> dict[str, BinaryIO]:
    """Opens the paths at once, so that a missing one is refused before anything changes."""
    opened: dict[str, BinaryIO] = {}
    for name, content in files.items():
        if isinstance(content, bytes | bytearray | memoryview):
            opened[name] = io.BytesIO(content)
        elif isinstance(content, str | os.PathLike):
            path = local_path(content, f"file {name!r}")
            try:
                if not stat.S_ISREG(os.stat(path).st_mode):
                    raise OSError(0, "it is no regular file")
                opened[name] = stack.enter_context(open(path, "rb"))  # noqa: SIM115
            except (OSError, ValueError) as error:
                reason = getattr(error, "strerror", error)
                raise InvalidArgument(
                    f"file {name!r}: cannot read {path!r}: {reason}; give a file's path, or bytes"
                ) from None
        else:
            raise InvalidArgument(
                f"file {name!r} is a {type(content).__name__}; give its bytes or its path"
            )
    return opened


def stamp_of(file: BinaryIO) -> tuple[int, int] | None:
    """Changes when the file is written to."""
    if isinstance(file, io.BytesIO):
        return None
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


def send(
    connection: Connection,
    upload: int,
    name: str,
    file: BinaryIO,
    stamp: tuple[int, int] | None = None,
) -> None:
    """Raises FailedPrecondition if no checkpoint is waiting for the files of that upload."""
    common = {**connection.scope, "upload": upload}
    end = checkpoint_pb2.PutJobFileRequest(**common, name=name)
    file.seek(0)
    while (data := file.read(_PART_BYTES)) or not end.parts:
        part = checkpoint_pb2.PutJobFileRequest(**common, data=data)
        end.parts.append(connection.call("PutJobFile", part, checkpoint_pb2.JobFilePart))
    if stamp is not None and stamp_of(file) != stamp:
        raise InvalidArgument(
            f"file {name!r} was written to while the checkpoint was being stored; wait for the "
            "checkpoint first, or write a new file and rename it"
        )
    connection.call("PutJobFile", end, checkpoint_pb2.JobFilePart)


def read(
    connection: Connection, checkpoint: checkpoint_pb2.CheckpointRequest, name: str
) -> Iterator[bytes]:
    request = checkpoint_pb2.GetJobFileRequest(checkpoint=checkpoint, name=name)
    while data := connection.call("GetJobFile", request, checkpoint_pb2.FileChunk).data:
        yield data
        request.offset += len(data)
