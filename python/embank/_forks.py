"""Keeps a forked process away from the gRPC that it has inherited."""

from __future__ import annotations

import os

from embank import errors

# The process that first used gRPC. In a fork of it, gRPC's threads are gone and its locks may be
# held for good.
_grpc_process: int | None = None
# Otherwise gRPC starts those threads again in a fork, where they now and then crash it.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")


def is_fork() -> bool:
    """Whether another process has made this one's connections."""
    return _grpc_process != os.getpid()


def refuse_fork() -> None:
    """Call it before any use of gRPC."""
    global _grpc_process
    _grpc_process = _grpc_process or os.getpid()
    if is_fork():
        raise errors.FailedPrecondition(
            "this process is a fork of one that had connected to Embank, and gRPC does not survive "
            "a fork; start workers with multiprocessing's 'spawn' or 'forkserver' method, or fork "
            "before the first embank.connect"
        )
