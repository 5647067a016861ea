"""The frames of the direct lane, made from docs/formats.md."""

import contextlib
import socket
import struct

GREETING, TLS_GREETING = b"EMBLANE2", b"EMBLTLS2"
HEAD = struct.Struct("<6I")
LOOKUP, UPDATE, DRIVE, LOOKUP_IN_RUNS, IDENTIFY, RUN, STILL_WORKING = 1, 2, 3, 4, 5, 254, 255


@contextlib.contextmanager
def line_to(server):
    host, port = server.address.split(":")
    with socket.create_connection((host, int(port))) as line, line.makefile("rwb") as stream:
        send(stream, GREETING)
        assert stream.read(len(GREETING)) == GREETING
        yield stream


def send(stream, data):
    stream.write(data)
    stream.flush()


def frame(kind, message, arrays, token=b""):
    sizes = [len(array) for array in arrays]
    head = HEAD.pack(kind, 60_000, len(token), len(arrays), len(message), sum(sizes))
    return b"".join([head, token, struct.pack(f"<{len(sizes)}I", *sizes), message, *arrays])


def receive(stream, runs=None):
    """The status code, the message and the arrays of an answer. Runs go by array and offset."""
    kind = STILL_WORKING
    while kind in (RUN, STILL_WORKING):
        kind, array, offset, arrays, message_bytes, size = HEAD.unpack(stream.read(HEAD.size))
        if kind == RUN:
            runs[array, offset] = stream.read(size)
    sizes = struct.unpack(f"<{arrays}I", stream.read(4 * arrays))
    return kind, stream.read(message_bytes), [stream.read(size) for size in sizes]
