"""A loopback of a process's own, so that parallel workers cannot take each other's ports."""

import ctypes
import fcntl
import socket
import struct

_CLONE_NEWNET, _SIOCSIFFLAGS, _IFF_UP = 0x40000000, 0x8914, 1


def enter_private_network():
    """For this thread, and all that it starts. Without root it does nothing.

    Otherwise the port of a server that a test has stopped is now and then gone at its restart.
    """
    if ctypes.CDLL(None).unshare(_CLONE_NEWNET) == 0:
        with socket.socket() as handle:
            fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
