"""Files and folders, on this machine or in a bucket."""

from __future__ import annotations

import abc
import contextlib
import io
import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from embank.errors import InvalidArgument

BLOCK_BYTES = 4 * 2**20


class Entries(NamedTuple):
    files: list[str]
    folders: list[str]


class Location(abc.ABC):
    """A name, under which there may be a file, a folder or nothing. Its str is for messages."""

    @property
    def name(self) -> str:
        return str(self).rstrip("/").rpartition("/")[2]

    @property
    @abc.abstractmethod
    def parent(self) -> Location: ...

    @abc.abstractmethod
    def __truediv__(self, relative: str) -> Location: ...

    @abc.abstractmethod
    def size(self) -> int | None:
        """None unless it is a file."""

    @abc.abstractmethod
    def entries(self) -> Entries:
        """The names in the folder, sorted. None if there is no folder."""

    @abc.abstractmethod
    def open(self) -> IO[bytes]:
        """For reading and seeking."""

    @abc.abstractmethod
    def create(self) -> contextlib.AbstractContextManager[IO[bytes]]:
        """The file appears, or replaces the old one, only if the block ends without an error."""

    @abc.abstractmethod
    def delete(self) -> None:
        """Of a file, if there is one."""

    @abc.abstractmethod
    def local_copy(self, scratch: Path) -> Path:
        """The file's path on this machine. It is copied to `scratch` if need be."""

    def take(self, path: Path) -> None:
        """Moves a file of this machine here."""
        with path.open("rb") as source, self.create() as target:
            shutil.copyfileobj(source, target, BLOCK_BYTES)
        path.unlink()

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def write(self, contents: bytes) -> None:
        with self.create() as file:
            file.write(contents)

    def walk(self) -> list[str]:
        """The relative paths of all files in and below the folder."""
        files, folders = self.entries()
        return files + [f"{name}/{below}" for name in folders for below in (self / name).walk()]


class Local(Location):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)

    def __str__(self) -> str:
        return str(self.path)

    @property
    def parent(self) -> Local:
        return Local(self.path.parent)

    def __truediv__(self, relative: str) -> Local:
        return Local(self.path / relative)

    def size(self) -> int | None:
        return self.path.stat().st_size if self.path.is_file() else None

    def entries(self) -> Entries:
        paths = sorted(self.path.iterdir()) if self.path.is_dir() else []
        return Entries(
            [p.name for p in paths if p.is_file()], [p.name for p in paths if p.is_dir()]
        )

    def open(self) -> IO[bytes]:
        return self.path.open("rb")

    @contextlib.contextmanager
    def create(self) -> Iterator[IO[bytes]]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_name(f"{self.name}.partial-{secrets.token_hex(4)}")
        try:
            with io.BufferedWriter(_WrittenBack(draft, "x")) as file:
                yield file
            self.take(draft)
        finally:
            draft.unlink(missing_ok=True)

    def take(self, path: Path) -> None:
        """`path` must be on the same file system."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        sync(path)
        path.replace(self.path)
        sync(self.path.parent)

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)

    def local_copy(self, scratch: Path) -> Path:
        return self.path

    def check_outside_stores(self) -> None:
        """Servers delete the files that they do not know in their drives and in DATA/work."""
        for folder in self.path.resolve().parents:
            drive = folder.with_name("drive") if folder.name == "work" else folder
            has_label = any(drive.glob("drive-*-[0-9]*")) or os.path.isfile(drive / "member")
            if has_label and os.path.isdir(drive / "journals"):
                raise InvalidArgument(
                    f"{self} lies in {folder}, which is a drive or the working copies of a store, "
                    "where files get deleted; give a folder outside it"
                )


class _WrittenBack(io.FileIO):
    """Has the disk write while the file grows, so that the sync at its end is short."""

    _unsent = 0

    def write(self, contents: Any) -> int:
        count = super().write(memoryview(contents).cast("B")[:BLOCK_BYTES])
        self._unsent += count
        if self._unsent >= 8 * BLOCK_BYTES and sys.platform == "linux":
            os.posix_fadvise(self.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._unsent = 0
        return count


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class RangeReader(io.RawIOBase):
    """A file of a known size whose bytes come from a function of a start and a length."""

    def __init__(self, size: int, fetch: Callable[[int, int], Any]) -> None:
        self._size = size
        self._fetch = fetch
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("a position lies before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        if (wanted := min(len(target), self._size - self._position)) <= 0:
            return 0
        fetched = memoryview(self._fetch(self._position, wanted))
        target[: len(fetched)] = fetched
        self._position += len(fetched)
        return len(fetched)


def part_of(file: IO[bytes], start: int, size: int) -> IO[bytes]:
    """Some bytes of an open file, as a file."""

    def fetch(offset: int, length: int) -> bytes:
        file.seek(start + offset)
        return file.read(length)

    return io.BufferedReader(RangeReader(size, fetch))
