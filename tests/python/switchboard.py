"""A loopback proxy between the processes of a test, whose lines can be held up."""

import asyncio
import contextlib
import functools
import os
import socket
import struct
import threading
import time

from local_cluster import free_address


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


class Switchboard:
    """What is held up is delivered late, as after a real partition.

    `names` gives the callers' names by process id. Bytes wait while any of the `cuts` says so, when
    called with the caller's name, the callee's, and whether they are a reply.
    """

    def __init__(self, names):
        self.cuts = []
        self._names = names
        self._owners = {}  # Of sockets.
        self._owners_as_of = 0.0
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._listeners = []

    def line_to(self, callee, address):
        """An address that leads to that one."""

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

        line = free_address()
        port = int(line.split(":")[1])
        self._listeners.append(self._run(asyncio.start_server(connect, "127.0.0.1", port)))
        return line

    def close(self):
        async def hang_up():
            for listener in self._listeners:
                listener.close()
            calls = asyncio.all_tasks() - {asyncio.current_task()}
            for call in calls:
                call.cancel()
            await asyncio.gather(*calls, return_exceptions=True)

        self._run(hang_up())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _relay(self, reader, writer, caller, *line):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while True:
                data = await reader.read(1 << 20)
                while any(cut(caller(), *line) for cut in list(self.cuts)):
                    await asyncio.sleep(0.02)
                if not data:
                    return
                writer.write(data)
                await writer.drain()

    def _owner_of(self, inodes, since):
        if self._owners_as_of < since:
            self._owners_as_of = time.monotonic()
            self._owners = {
                file: name for pid, name in self._names().items() for file in _files_of(pid)
            }
        return next((self._owners.get(f"socket:[{inode}]") for inode in inodes), None) or "client"
