"""The direct lane: lookups and updates without gRPC. docs/formats.md draws its frames."""

from __future__ import annotations

import collections
import errno
import socket
import struct
import time
from collections.abc import Callable, Sequence

import grpc

from embank._credentials import Credentials
from embank._socket import Broken, Socket, TlsSocket
from embank._store_pin import StorePin
from embank._wire import Request
from embank.v1 import embank_pb2

METHODS = {"Lookup": 4, "Update": 2}

_GREETING, _TLS_GREETING = b"EMBLANE2", b"EMBLTLS2"
_HEAD = struct.Struct("<6I")
_IDENTIFY, _RUN, _STILL_WORKING = 5, 254, 255
_IN_DOUBT = 1  # A flag of an error.
_CODES = {code.value[0]: code for code in grpc.StatusCode}

# The lane and gRPC count sizes differently, so a message near the limit goes by gRPC.
_MOST_BYTES = 31 * 2**18
_LONGEST_GREETING = 1.0
_LONGEST_IDLE = 30.0  # Half of what the server allows.
# After each greeting that fails, calls use gRPC for twice as long.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.25, 60.0


class Failure(grpc.RpcError):
    """What gRPC would have raised."""

    def __init__(self, code: grpc.StatusCode, details: str, in_doubt: bool = False) -> None:
        self._code, self._details = code, details
        self.in_doubt = in_doubt

    def code(self) -> grpc.StatusCode:
        return self._code

    def details(self) -> str:
        return self._details


class Lane:
    """To one server. Each call in progress has a connection to itself. Thread-safe."""

    def __init__(
        self, address: str, credentials: Credentials, pin: StorePin, silence: float
    ) -> None:
        """A call is given up once the server has shown no sign of life for `silence` seconds."""
        self._address = address
        self._silence = silence
        self._idle: collections.deque[Socket] = collections.deque()  # Oldest first.
        self._credentials = credentials
        self._pin = pin
        self._closed_until = 0.0 if hasattr(socket.socket, "sendmsg") else float("inf")
        self._pause = 0.0

    def call(
        self, method: str, request: Request, places: Sequence[memoryview], timeout: float
    ) -> bytes | None:
        """The answer, whose arrays go to `places`. None: nothing was sent; use gRPC."""
        line = self.send(method, request, timeout, None)
        return None if line is None else self.receive(line, places, None)

    def send(
        self, method: str, request: Request, timeout: float, on_wait: Callable[[], None] | None
    ) -> Socket | None:
        """The first half of a call. Returns the connection for `receive`, if anything was sent.

        A caller with `on_wait` has other work: it is told when the server keeps it waiting, and
        no connection is opened for it.
        """
        now = time.monotonic()
        message, arrays = request.apart()
        sizes = list(map(len, arrays))
        size = sum(sizes)
        if len(message) + size > _MOST_BYTES:
            return None
        line = self._take_idle(now)
        if line is None and (on_wait is not None or (line := self._open(now, timeout)) is None):
            return None
        milliseconds = int(min(max(1000 * timeout, 0), 2**32 - 1))
        token = self._credentials.token.encode()
        head = _HEAD.pack(METHODS[method], milliseconds, len(token), len(sizes), len(message), size)
        line.deadline, line.on_wait = now + timeout, on_wait
        try:
            line.send([head + token + struct.pack(f"<{len(sizes)}I", *sizes) + message, *arrays])
        except BaseException as error:
            self._give_up(line, error)
            raise
        return line

    def receive(
        self, line: Socket, places: Sequence[memoryview], on_wait: Callable[[], None] | None
    ) -> bytes:
        """The second half. Any thread may call it."""
        line.on_wait = on_wait
        try:
            code, flags, answer = _receive_answer(line, places)
        except BaseException as error:
            self._give_up(line, error)
            raise
        line.on_wait = None
        line.idle_since = time.monotonic()
        if self._closed_until != float("inf"):
            self._idle.append(line)
        if code != 0:
            status = _CODES.get(code, grpc.StatusCode.UNKNOWN)
            raise Failure(status, answer.decode(errors="replace"), bool(flags & _IN_DOUBT))
        return answer

    def close(self) -> None:
        self._closed_until = float("inf")
        self._idle.clear()

    def _give_up(self, line: Socket, error: BaseException) -> None:
        """Raises a Failure if the error is the connection's, and not the caller's own."""
        line.socket.close()
        self._idle.clear()
        if isinstance(error, OSError) and error.errno is not None:
            late = error.errno == errno.ETIME
            status = grpc.StatusCode.DEADLINE_EXCEEDED if late else grpc.StatusCode.UNAVAILABLE
            raise Failure(status, f"{self._address}: {error.strerror}") from None

    def _take_idle(self, now: float) -> Socket | None:
        while True:
            try:
                line = self._idle.pop()
            except IndexError:
                return None
            if now < line.idle_since + _LONGEST_IDLE and line.is_quiet():
                return line

    def _open(self, now: float, timeout: float) -> Socket | None:
        if now < self._closed_until:
            return None
        pause = min(max(2 * self._pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        try:
            # Half of the time is left for gRPC.
            line = self._greet(now + min(timeout / 2, _LONGEST_GREETING))
            if line.receive(len(_GREETING)) == _GREETING:
                if self._leads_to_our_store(line):
                    self._pause = 0.0
                    return line
                pause = _SHORTEST_PAUSE  # gRPC will say what is wrong.
        except ConnectionRefusedError:
            pause = _SHORTEST_PAUSE  # A server that is down may have a lane as soon as it is back.
        except OSError as error:
            if error.errno is None:
                raise
        if self._closed_until <= now:
            self._pause, self._closed_until = pause, time.monotonic() + pause
        return None

    def _greet(self, deadline: float) -> Socket:
        if not self._credentials.speaks_tls:
            line = Socket(self._address, deadline, self._silence)
            line.send([_GREETING])
            return line
        secured = TlsSocket(self._address, deadline, self._silence)
        secured.start_tls(self._credentials.tls_context(), _TLS_GREETING)
        return secured

    def _leads_to_our_store(self, line: Socket) -> bool:
        """A connection stays with one process, and so with one store."""
        token = self._credentials.token.encode()
        line.send([_HEAD.pack(_IDENTIFY, 0, len(token), 0, 0, 0) + token])
        code, _, answer = _receive_answer(line, ())
        return code == 0 and self._pin.accepts(
            embank_pb2.GetStatusResponse.FromString(answer).store
        )


def _receive_answer(line: Socket, places: Sequence[memoryview]) -> tuple[int, int, bytes]:
    """Returns its status code, an error's flags, and its message or the text of its error."""
    head, left = line.receive(_HEAD.size), list(map(len, places))
    while True:
        code, index, offset, arrays, message_bytes, size = _HEAD.unpack(head)
        if code == _STILL_WORKING:
            line.receive_into([head])
        elif code != _RUN:
            break
        elif index < len(places) and offset + size <= len(places[index]) and size <= left[index]:
            left[index] -= size
            line.receive_into([places[index][offset : offset + size], head])
        else:
            raise Broken("its answer does not fit the call")
    if not (code or places or arrays or message_bytes):
        return 0, 0, b""  # The usual answer to an update.
    places = [place if rest else place[:0] for place, rest in zip(places, left, strict=True)]
    expected = struct.pack(f"<{len(places)}I", *map(len, places)) if code == 0 else b""
    if 4 * arrays == len(expected) and message_bytes <= 2 * _MOST_BYTES:
        front = line.receive(len(expected) + message_bytes)
        if front.startswith(expected):
            if code == 0 and any(left):
                line.receive_into(places)
            return code, index, bytes(front[len(expected) :])
    raise Broken("its answer does not fit the call")
