"""etcd and some Embank servers on this machine's loopback, for the demo, tests and benchmarks."""

from __future__ import annotations

import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import embank

_reservations: list[socket.socket] = []
# A lone member has nobody to hear from, and takes no call until it has elected itself.
_QUICK_ELECTION = ("--heartbeat-interval=20", "--election-timeout=100")


def free_address() -> str:
    """One that no other call gets while this process lives, even in another process.

    The port stays bound, but SO_REUSEADDR lets a server listen on it.
    """
    reservation = socket.socket()
    reservation.bind(("127.0.0.1", 0))
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    _reservations.append(reservation)
    return f"127.0.0.1:{reservation.getsockname()[1]}"


class Etcd:
    """One member. It ends with this process."""

    def __init__(self, folder: Path, flags: Sequence[str] = (), scheme: str = "http") -> None:
        if shutil.which("etcd") is None:
            raise embank.FailedPrecondition("there is no etcd; install Debian's etcd-server")
        self.folder = folder
        self.address = free_address()
        self.peer_url = f"http://{free_address()}"
        self.flags = list(flags)
        self._scheme = scheme
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, members: Sequence[Etcd] = ()) -> None:
        url = f"{self._scheme}://{self.address}"
        peers = ",".join(f"{one.folder.name}={one.peer_url}" for one in members or [self])
        command = [
            *("setpriv", "--pdeathsig=KILL", "etcd", f"--name={self.folder.name}"),
            *(f"--data-dir={self.folder}", f"--initial-cluster={peers}"),
            *(f"--listen-client-urls={url}", f"--advertise-client-urls={url}"),
            f"--listen-peer-urls={self.peer_url}",
            f"--initial-advertise-peer-urls={self.peer_url}",
            *(() if members else _QUICK_ELECTION),
            *self.flags,
        ]
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with self.folder.with_suffix(".log").open("ab") as log:
            # Linux shares the processors out by session, so in one of its own a busy job cannot
            # starve it. Its heap is small, so collecting garbage less often costs little memory.
            self._process = subprocess.Popen(
                command,
                stdout=log,
                stderr=log,
                env={"GOGC": "400", **os.environ},
                start_new_session=True,
            )

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()


class LocalCluster:
    """Leaving its `with` block kills all of it.

    Attributes:
        servers: By name, which is "s" and a number. One that was killed stays until it is replaced.
    """

    def __init__(
        self, folder: Path, servers: int, flags: Iterable[str] = (), etcd: Sequence[Etcd] = ()
    ) -> None:
        """Returns when the servers take calls. `etcd` are members that are running already."""
        self.folder = folder
        self.etcd = list(etcd) or [Etcd(folder / "etcd")]
        self.flags = [f"--servers={servers}", *flags]
        self.servers: dict[str, embank.Server] = {}
        self._addresses: dict[str, str] = {}
        if not etcd:
            self.etcd[0].start()
        try:
            self.start(*(f"s{number}" for number in range(servers)))
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> LocalCluster:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def address(self) -> str:
        """Of all servers, for `embank.connect` and `--server`."""
        return ",".join(self.address_of(name) for name in sorted(self.servers))

    def address_of(self, name: str) -> str:
        """Where others reach a server."""
        return self.listen_address_of(name)

    def listen_address_of(self, name: str) -> str:
        if name not in self._addresses:
            self._addresses[name] = free_address()
        return self._addresses[name]

    def flags_of(self, name: str) -> list[str]:
        endpoints = ",".join(member.address for member in self.etcd)
        return [f"--etcd={endpoints}", f"--name={name}", *self.flags]

    def start(self, *names: str, flags: Sequence[str] = ()) -> None:
        """Starts servers, new ones or those that have ended, all at once."""

        def start_one(name: str) -> None:
            self.servers[name] = embank.serve(
                self.folder / name,
                listen=listen[name],
                flags=[*self.flags_of(name), *flags],
            )

        listen = {name: self.listen_address_of(name) for name in names}
        with ThreadPoolExecutor(len(names) + 1) as pool:
            list(pool.map(start_one, names))

    def destroy(self, *names: str) -> None:
        """Kills servers, and wipes their disks."""
        for name in names:
            self.servers[name].kill()
        for name in names:
            for entry in (self.folder / name).iterdir():
                shutil.rmtree(entry)

    def command(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Runs a verb of the `embank` command on the cluster."""
        binary = next(iter(self.servers.values())).binary
        return subprocess.run(
            [binary, *arguments, f"--server={self.address}"], capture_output=True, text=True
        )

    def status(self) -> Any:
        """What `embank status --json` prints."""
        result = self.command("status", "--json")
        if result.returncode != 0:
            raise embank.Unavailable(result.stderr)
        return json.loads(result.stdout)

    def await_protection(self, timeout: float = 120) -> Any:
        """Waits until every shard is open and may lose m servers, and returns the status."""
        deadline = time.monotonic() + timeout
        while True:
            status = self.status()
            redundancy = status["redundancy"]
            if (
                all(shard.get("owner") for shard in status.get("shards", []))
                and not redundancy.get("healing")
                and redundancy.get("losses_survived") == redundancy.get("parity_drives")
            ):
                return status
            if time.monotonic() > deadline:
                raise embank.Unavailable(self.command("status").stdout)
            time.sleep(0.1)

    def close(self) -> None:
        for server in self.servers.values():
            server.kill()
        for member in self.etcd:
            member.kill()
