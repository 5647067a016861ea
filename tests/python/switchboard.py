"""A loopback proxy between the processes of a test, whose lines can be held up."""

import asyncio
import contextlib
import os
import socket
import struct
import threading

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


class Switchboard:
    """What is held up is delivered late, as after a real partition.

    `names` gives the callers' names by process id. `holds(caller, callee, is_reply)` tells whether
    bytes have to wait.
    """

    def __init__(self, names):
        self.holds = lambda caller, callee, is_reply: False
        self._names = names
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._listeners = []

    def line_to(self, callee, address):
        """An address that leads to that one."""

        async def connect(reader, writer):
            caller = self._caller_of(writer.get_extra_info("peername")[1], port)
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

    async def _relay(self, reader, writer, *line):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while True:
                data = await reader.read(1 << 20)
                while self.holds(*line):
                    await asyncio.sleep(0.02)
                if not data:
                    return
                writer.write(data)
                await writer.drain()

    def _caller_of(self, from_port, to_port):
        sockets = {f"socket:[{inode}]" for inode in _inodes_of(from_port, to_port)}
        for pid, name in self._names().items():
            # The newest sockets tend to have the highest numbers.
            with contextlib.suppress(OSError):
                for descriptor in reversed(os.listdir(f"/proc/{pid}/fd")):
                    try:
                        if os.readlink(f"/proc/{pid}/fd/{descriptor}") in sockets:
                            return name
                    except OSError:
                        continue
        return "client"
