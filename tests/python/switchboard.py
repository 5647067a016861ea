"""A loopback proxy between the servers of a test, whose lines can be held up.

It stands for the network, so it runs in a process of its own, where the test's threads cannot keep
it waiting.
"""

import asyncio
import contextlib
import functools
import json
import os
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple


class Cut(NamedTuple):
    """The bytes that are held up. A field that is None matches all."""

    caller: str | None = None
    callee: str | None = None
    is_reply: bool | None = None
    unless_callee: str | None = None

    def holds(self, *line):
        return line[1] != self.unless_callee and all(
            wanted in (None, actual) for wanted, actual in zip(self[:3], line, strict=True)
        )


class Switchboard:
    """What is held up is delivered late, as after a real partition.

    A caller has the --name of its process, if that is a child of this one, or else is "client".
    """

    def __init__(self):
        self._cuts = []
        self._process = subprocess.Popen(
            [sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def open_line(self, line, callee, address):
        """Makes the address `line` lead to the other."""
        self._order("open_line", line, callee, address)

    @contextlib.contextmanager
    def holding(self, *cuts):
        self._cuts += cuts
        self._order("set_cuts", self._cuts)
        try:
            yield
        finally:
            for cut in cuts:
                self._cuts.remove(cut)
            self._order("set_cuts", self._cuts)

    def close(self):
        self._process.kill()
        self._process.communicate()

    def _order(self, *order):
        print(json.dumps(order), file=self._process.stdin, flush=True)
        assert self._process.stdout.readline(), f"the switchboard has ended at {order}"


def _inodes_of(from_port, to_port):
    """Of the loopback socket with these ports. sock_diag(7) finds it at once, unlike /proc/net."""
    netlink_sock_diag, by_family, request, anything = 4, 20, 1, 2**32 - 1
    loopback = socket.inet_aton("127.0.0.1").ljust(16, b"\0")
    body = struct.pack("=BBHI", socket.AF_INET, socket.IPPROTO_TCP, 0, anything)
    body += struct.pack(">HH", from_port, to_port) + 2 * loopback
    body += struct.pack("=III", 0, anything, anything)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, netlink_sock_diag) as kernel:
        kernel.send(struct.pack("=IHHII", 16 + len(body), by_family, request, 0, 0) + body)
        answer = kernel.recv(4096)
    found = struct.unpack_from("=H", answer, 4) == (by_family,)
    return struct.unpack_from("=I", answer, 84) if found else ()


def _files_of(pid):
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                yield os.readlink(f"/proc/{pid}/fd/{descriptor}")


def _names_by_pid():
    """Of the test's children, also those that are starting."""
    names = {}
    for task in Path(f"/proc/{os.getppid()}/task").iterdir():
        with contextlib.suppress(OSError):
            for pid in (task / "children").read_text().split():
                arguments = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
                for argument in filter(lambda text: text.startswith("--name="), arguments):
                    names[pid] = argument.removeprefix("--name=")
    return names


class _Proxy:
    def __init__(self):
        self._cuts = []
        self._owners = {}  # Of sockets.
        self._owners_as_of = 0.0

    async def take_orders(self):
        while order := await asyncio.to_thread(sys.stdin.readline):
            method, *arguments = json.loads(order)
            await getattr(self, method)(*arguments)
            print("done", flush=True)

    async def set_cuts(self, cuts):
        self._cuts = [Cut(*cut) for cut in cuts]

    async def open_line(self, line, callee, address):
        async def connect(reader, writer):
            inodes, since = _inodes_of(writer.get_extra_info("peername")[1], port), time.monotonic()
            # Finding the caller takes long, and most connections never meet a cut.
            caller = functools.cache(lambda: self._owner_of(inodes, since))
            with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
                far_reader, far_writer = await asyncio.open_connection(*address.split(":"))
                with contextlib.closing(far_writer):
                    await asyncio.gather(
                        self._relay(reader, far_writer, caller, callee, False),
                        self._relay(far_reader, writer, caller, callee, True),
                    )

        port = int(line.split(":")[1])
        await asyncio.start_server(connect, "127.0.0.1", port)

    async def _relay(self, reader, writer, caller, *line):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while True:
                data = await reader.read(1 << 20)
                while any(cut.holds(caller(), *line) for cut in self._cuts):
                    await asyncio.sleep(0.02)
                if not data:
                    return
                writer.write(data)
                await writer.drain()

    def _owner_of(self, inodes, since):
        if self._owners_as_of < since:
            self._owners_as_of = time.monotonic()
            self._owners = {
                file: name for pid, name in _names_by_pid().items() for file in _files_of(pid)
            }
        return next((self._owners.get(f"socket:[{inode}]") for inode in inodes), None) or "client"


if __name__ == "__main__":
    # Every lease depends on this one thread, however busy the machine is. Only root may do this.
    with contextlib.suppress(PermissionError):
        os.nice(-10)
    asyncio.run(_Proxy().take_orders())
