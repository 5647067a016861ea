"""Runs a server as a child process, for tests, notebooks and jobs on one machine."""

from __future__ import annotations

import collections
import os
import re
import shutil
import subprocess
import sysconfig
import threading
from collections.abc import Iterable
from typing import Literal

from embank._paths import local_path
from embank.errors import FailedPrecondition, InvalidArgument

# Where pip puts the command. They are read here, since sysconfig's first call is not thread-safe.
_SCRIPTS = sysconfig.get_path("scripts")
_USER_SCRIPTS = sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user"))
_READY = re.compile(r"serving on (\S+), metrics on http://(\S+)/metrics")
_WRONG_USAGE = 2


def serve(
    data: str | os.PathLike[str],
    *,
    drives: Iterable[str | os.PathLike[str]] | None = None,
    parity: int | None = None,
    listen: str = "127.0.0.1:0",
    metrics: str = "127.0.0.1:0",
    shards: int | None = None,
    memory: int | str | None = None,
    sync: Literal["interval", "always"] | None = None,
    create: Literal["if-missing", "never"] | None = None,
    flags: Iterable[str] = (),
    binary: str | os.PathLike[str] | None = None,
) -> Server:
    """Starts `embank serve` on the store in `data`, and returns when it takes calls.

    The other arguments are the command's flags; `memory` is bytes, or text such as "512MiB".
    `drives` has a folder for each `--drive`, and `flags` any others, such as "--scrub-rate=0".
    A flag that is not given comes from its EMBANK_SERVE_ variable, if that is set.
    `binary` is the program: by default EMBANK_BINARY, or `embank` beside this Python or on PATH.
    The server stops when this process ends, in whatever way.
    """
    if isinstance(drives, str | os.PathLike) or isinstance(flags, str):
        raise InvalidArgument("`drives` and `flags` are lists; put a single one in brackets")
    named = {"parity": parity, "shards": shards, "memory": memory, "sync": sync, "create": create}
    arguments = [f"--{name}={value}" for name, value in named.items() if value is not None]
    arguments += [*(f"--drive={local_path(drive, 'a drive')}" for drive in drives or ()), *flags]
    command = [_find(binary), "serve", "--stop-on-eof", f"--data={local_path(data, 'data')}"]
    # An empty list adds no flag that could take the variable's place.
    unset = () if drives is None else ("EMBANK_SERVE_DRIVE",)
    return Server(command + arguments, listen, metrics, unset)


def _find(binary: str | os.PathLike[str] | None) -> str:
    name = (os.environ.get("EMBANK_BINARY") or "embank") if binary is None else os.fspath(binary)
    folders = os.pathsep.join([_SCRIPTS, *os.get_exec_path(), _USER_SCRIPTS])
    found = shutil.which(name, path=folders)
    if found is None:
        raise FailedPrecondition(
            f"cannot find the program {name!r}. pip installs the client alone where it cannot "
            "build the server; install a wheel that has the server, or the Debian packages that "
            "docs/install.md lists and then this package again. To use another build of it, put "
            "that on PATH or name it in EMBANK_BINARY"
        )
    return found


class Server:
    """A running server. Leaving its `with` block stops it.

    Attributes:
        address: HOST:PORT for `connect`.
        metrics_address: HOST:PORT of /metrics, the probes and the status page.
    """

    def __init__(
        self, command: list[str], listen: str, metrics: str, unset: tuple[str, ...] = ()
    ) -> None:
        self._command = command
        self._unset = unset
        self._parent = os.getpid()
        self.address = listen
        self.metrics_address = metrics
        self._start()

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def binary(self) -> str:
        """The program that runs it, which also has the operator's commands."""
        return self._command[0]

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def log(self) -> str:
        """The last lines that the server has logged."""
        return "".join(self._log.copy())

    def stop(self) -> int | None:
        """Ends the server cleanly, and returns its exit status. Does nothing in a forked child."""
        if os.getpid() != self._parent:
            return None
        self._process.terminate()
        return self._wait()

    def kill(self) -> None:
        """Ends the server with SIGKILL, as a crash would."""
        self._process.kill()
        self._wait()

    def restart(self) -> None:
        """Stops the server if it runs, and starts it again on the same store and addresses."""
        self.stop()
        self._start()

    def _start(self) -> None:
        # In a session of its own, Ctrl-C reaches the job alone, which can then finish its calls.
        self._process = subprocess.Popen(
            [*self._command, f"--listen={self.address}", f"--metrics={self.metrics_address}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={name: value for name, value in os.environ.items() if name not in self._unset},
            errors="replace",
            start_new_session=True,
        )
        assert self._process.stdout is not None
        self._log: collections.deque[str] = collections.deque(maxlen=100)
        self._reader = threading.Thread(
            target=self._log.extend, args=[self._process.stderr], daemon=True
        )
        self._reader.start()
        try:
            ready = _READY.match(self._process.stdout.readline())
        except BaseException:
            self.kill()
            raise
        if ready is None:
            error = InvalidArgument if self._wait() == _WRONG_USAGE else FailedPrecondition
            raise error(f"the server did not start:\n{self.log.strip()}")
        self.address, self.metrics_address = ready.groups()

    def _wait(self) -> int:
        status = self._process.wait()
        self._reader.join()
        for pipe in (self._process.stdin, self._process.stdout, self._process.stderr):
            if pipe is not None:
                pipe.close()
        return status
