"""The connections of the direct lane, with or without TLS. Nothing waits without a limit."""

from __future__ import annotations

import contextlib
import errno
import queue
import select
import socket
import ssl
import struct
import sys
import threading
import time
from collections.abc import Callable, Sequence

Buffer = bytes | bytearray | memoryview

_MOST_BUFFERS = 1024
# The kernel ends each wait after this long. Python's own timeouts would take a megabyte in many
# small steps.
_WAIT = 0.05
# The other end decrypts this much while the next is being encrypted.
_ENCRYPTED_BYTES_AT_ONCE = 128 * 2**10


class Broken(ConnectionError):
    """Unlike what a caller's signal handler may raise, it has an errno, as the kernel's do."""

    def __init__(self, reason: str, number: int = errno.ECONNABORTED) -> None:
        super().__init__(number, reason)


def _connect(host: str, port: str, deadline: float) -> socket.socket:
    """The resolver has no timeout, so this uses a thread that is abandoned at the deadline."""
    outcome: queue.SimpleQueue[socket.socket | OSError] = queue.SimpleQueue()

    def connect() -> None:
        try:
            outcome.put(socket.create_connection((host, int(port)), deadline - time.monotonic()))
        except (OSError, ValueError, OverflowError) as error:
            outcome.put(error if isinstance(error, ConnectionError) else Broken(str(error)))

    threading.Thread(target=connect, daemon=True).start()
    try:
        connected = outcome.get(timeout=max(deadline - time.monotonic(), 0))
    except queue.Empty:
        raise Broken("it cannot be reached") from None
    if isinstance(connected, OSError):
        raise connected
    return connected


def _avoid_pacing_if_local(line: socket.socket) -> None:
    """Within one machine, BBR would only delay large messages. Every process may choose Reno."""
    with contextlib.suppress(OSError):
        if sys.platform == "linux" and line.getsockname()[0] == line.getpeername()[0]:
            line.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")


def _without_first(count: int, buffers: Sequence[Buffer]) -> Sequence[Buffer]:
    """What is left of the buffers after so many bytes. Its first buffer is not empty."""
    for index, buffer in enumerate(buffers):
        if count < len(buffer):
            return [memoryview(buffer)[count:], *buffers[index + 1 :]] if count else buffers[index:]
        count -= len(buffer)
    return ()


class Socket:
    """One connection. Its errors are OSError, with ETIME for the deadline."""

    # A small answer is read with one system call, and then copied to its places.
    _BYTES_READ_AT_ONCE = 64 * 2**10

    def __init__(self, address: str, deadline: float, silence: float) -> None:
        host, _, port = address.rpartition(":")
        self._host = host.strip("[]")
        self.socket = _connect(self._host, port, deadline)
        self.deadline = deadline
        self.idle_since = 0.0
        self.on_wait: Callable[[], None] | None = None  # Called whenever nothing moves for a while.
        self._silence = silence
        self._inbox = memoryview(bytearray(self._BYTES_READ_AT_ONCE))
        self._unread = self._inbox[:0]
        self._poll = select.poll()
        self._poll.register(self.socket, select.POLLIN)
        self._room = select.poll()
        self._room.register(self.socket, select.POLLOUT)
        self.socket.settimeout(None)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _avoid_pacing_if_local(self.socket)
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            self.socket.setsockopt(
                socket.SOL_SOCKET, option, struct.pack("ll", 0, int(_WAIT * 1e6))
            )

    def __del__(self) -> None:
        if hasattr(self, "socket"):
            self.socket.close()

    def is_quiet(self) -> bool:
        return not (self._unread or self._poll.poll(0))

    def send(self, buffers: Sequence[Buffer]) -> None:
        self._check_deadline()
        try:
            done = self.socket.sendmsg(buffers[:_MOST_BUFFERS], (), socket.MSG_DONTWAIT)
        except BlockingIOError:
            done = 0
        self._transfer(self._room, self.socket.sendmsg, _without_first(done, buffers))

    def receive_into(self, buffers: Sequence[bytearray | memoryview]) -> None:
        unread, done = self._unread, 0
        for buffer in buffers:
            if done == len(unread):
                break
            some = unread[done : done + len(buffer)]
            buffer[: len(some)] = some
            done += len(some)
        self._unread = unread[done:]
        self._transfer(self._poll, self._receive_all, _without_first(done, buffers))

    def receive(self, size: int) -> bytearray:
        if size and not self._unread:
            self._unread = self._receive_some()
        if size > len(self._unread):
            self.receive_into([received := bytearray(size)])
        else:
            received, self._unread = bytearray(self._unread[:size]), self._unread[size:]
        return received

    def _receive_some(self) -> memoryview:
        """What has arrived, which is valid until the next call."""
        return self._inbox[: self._transfer_some(self._poll, self._receive_any, [self._inbox])]

    def _receive_any(self, buffers: Sequence[Buffer]) -> int:
        return self.socket.recvmsg_into(buffers)[0]

    def _receive_all(self, buffers: Sequence[Buffer]) -> int:
        return self.socket.recvmsg_into(buffers, 0, socket.MSG_WAITALL)[0]

    def _pending_bytes(self) -> int:
        return len(self.socket.recv(2**16, socket.MSG_PEEK)) if self._poll.poll(0) else 0

    def _transfer(
        self, ready: select.poll, move: Callable[[Sequence[Buffer]], int], buffers: Sequence[Buffer]
    ) -> None:
        while buffers:
            done = self._transfer_some(ready, move, buffers[:_MOST_BUFFERS])
            buffers = _without_first(done, buffers)

    def _check_deadline(self) -> None:
        if time.monotonic() > self.deadline:
            raise Broken("the deadline has passed", errno.ETIME)

    def _transfer_some(
        self, ready: select.poll, move: Callable[[Sequence[Buffer]], int], buffers: Sequence[Buffer]
    ) -> int:
        """Waits until some bytes have moved, and returns how many."""
        silence, heard = 0.0, 0
        while True:
            self._check_deadline()
            try:
                # Each signal would start the socket's own wait anew, but not this one.
                if ready.poll(1000 * _WAIT):
                    done = move(buffers)
                    if done == 0:
                        raise Broken("it has closed the connection")
                    return done
            except BlockingIOError:
                pass
            if self.on_wait is not None:
                self.on_wait()
            # A server that is not ready for a request yet still says that it is working.
            before, heard = heard, self._pending_bytes()
            silence = silence + _WAIT if heard == before else 0.0
            if silence >= self._silence:
                raise Broken(f"it has been silent for {self._silence:g} s")


class TlsSocket(Socket):
    """Encrypts in memory, so that one system call moves many of TLS's records."""

    _BYTES_READ_AT_ONCE = 2 * _ENCRYPTED_BYTES_AT_ONCE

    def start_tls(self, context: ssl.SSLContext, announcement: bytes) -> None:
        """Sends the `announcement` in the clear, and makes the handshake. Comes first."""
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        try:
            self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=self._host)
        except ValueError as error:
            raise Broken(f"no certificate can name its host: {error}") from None
        super().send([announcement])
        while True:
            try:
                self._tls.do_handshake()
                return self._send_encrypted()
            except ssl.SSLWantReadError:
                self._send_encrypted()
                self._receive_encrypted()

    def is_quiet(self) -> bool:
        return super().is_quiet() and not (self._incoming.pending or self._tls.pending())

    def send(self, buffers: Sequence[Buffer]) -> None:
        for buffer in buffers:
            rest = memoryview(buffer)
            while rest:
                rest = rest[self._tls.write(rest[:_ENCRYPTED_BYTES_AT_ONCE]) :]
                if self._outgoing.pending >= _ENCRYPTED_BYTES_AT_ONCE:
                    self._send_encrypted()
        self._send_encrypted()

    def receive(self, size: int) -> bytearray:
        self.receive_into([received := bytearray(size)])
        return received

    def receive_into(self, buffers: Sequence[bytearray | memoryview]) -> None:
        for buffer in buffers:
            rest = memoryview(buffer)
            while rest:
                try:
                    # Given a buffer, it returns a count. The stubs do not know that.
                    count: int = self._tls.read(len(rest), rest)  # type: ignore[assignment]
                except ssl.SSLWantReadError:
                    self._receive_encrypted()
                    continue
                if count == 0:
                    raise Broken("it has closed the connection")
                rest = rest[count:]

    def _send_encrypted(self) -> None:
        super().send([self._outgoing.read()])

    def _receive_encrypted(self) -> None:
        self._incoming.write(self._receive_some())
