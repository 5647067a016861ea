"""Zip files, which NumPy, PyTorch and Keras all save in."""

from __future__ import annotations

import contextlib
import struct
import zipfile
from collections.abc import Iterator
from typing import IO

from embank.io._locations import part_of
from embank.io._tensors import Opener

MAGIC = b"PK\3\4"


def start_of(file: IO[bytes], member: zipfile.ZipInfo) -> int:
    """Where a member's bytes are. They follow a header of 30 bytes, a name and an extra field."""
    file.seek(member.header_offset + 26)
    return member.header_offset + 30 + int(sum(struct.unpack("<HH", file.read(4))))


@contextlib.contextmanager
def open_member(open_archive: Opener, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    """Reading to its end checks its checksum. PyTorch can be told to write none."""
    with open_archive() as file:
        if member.CRC == 0 and member.compress_type == zipfile.ZIP_STORED:
            yield part_of(file, start_of(file, member), member.file_size)
            return
        with zipfile.ZipFile(file) as archive, archive.open(member) as stream:
            yield stream
