"""A cluster to which things happen. Each fault is a context, and is over when that is left."""

import contextlib
import itertools
import json
import os
import shutil
import subprocess
import time

from local_cluster import LocalCluster, free_address
from support import frozen, mounted
from switchboard import Cut, Switchboard

LEASE_SECONDS = 2


class FaultyCluster(LocalCluster):
    """Its servers reach each other and etcd through a switchboard. Root gives each a small disk."""

    def __init__(self, folder, servers, lease=LEASE_SECONDS):
        self._cleanup = contextlib.ExitStack()
        self._lines = {}
        self._numbers = itertools.count(servers)
        self.has_disks = os.geteuid() == 0
        self.switchboard = Switchboard()
        flags = [f"--lease={lease}", "--rebuild-after=3", "--memory=64MiB"]
        # Each shard's every piece passes the switchboard, which has one core at best.
        super().__init__(folder, servers, [*flags, f"--shards={servers + 3}"])

    def close(self):
        super().close()
        self.switchboard.close()
        self._cleanup.close()

    def address_of(self, name):
        if name not in self._lines:
            self._open_line(name, self.listen_address_of(name))
        return self._lines[name]

    def flags_of(self, name):
        return [
            f"--etcd={self._lines['etcd']}",
            f"--name={name}",
            f"--advertise={self.address_of(name)}",
            *self.flags,
        ]

    def start(self, *names, flags=()):
        if "etcd" not in self._lines:
            self._open_line("etcd", self.etcd[0].address)
        for name in names:
            self.address_of(name)
            if self.has_disks and not (self.folder / name).exists():
                self._cleanup.enter_context(
                    mounted(self.folder / name, "-t", "tmpfs", "-o", "size=256M", "tmpfs")
                )
        super().start(*names, flags=flags)

    def faults(self):
        """Those that strike one server."""
        return [
            *(self.kill, self.kill_and_wipe, self.pause, self.terminate, self.drain, self.replace),
            *(self.cut_off, self.cut_calls_in, self.cut_calls_out, self.cut_replies),
            *(self.cut_from_etcd, self.end_lease_early),
            *[self.fill_disk] * self.has_disks,
        ]

    @contextlib.contextmanager
    def kill(self, name):
        self.servers[name].kill()
        yield
        self.start(name)

    @contextlib.contextmanager
    def kill_and_wipe(self, name):
        self.destroy(name)
        yield
        self.start(name)

    def pause(self, name):
        return frozen(self.servers[name])

    @contextlib.contextmanager
    def terminate(self, name):
        assert self.servers[name].stop() == 0, self.servers[name].log
        yield
        self.start(name)

    @contextlib.contextmanager
    def drain(self, name):
        """It must be safe to destroy the server afterwards."""
        self._must("drain", name)
        self.destroy(name)
        yield
        self.start(name)
        self._must("undrain", name)

    @contextlib.contextmanager
    def replace(self, name):
        """A new server joins, and this one leaves for good."""
        self.start(f"s{next(self._numbers)}")
        yield
        self._must("drain", name)
        assert self.servers.pop(name).stop() == 0
        self._must("drain", name, "--forget")
        for entry in (self.folder / name).iterdir():
            shutil.rmtree(entry)

    def cut_off(self, name):
        return self.switchboard.holding(Cut(caller=name), Cut(callee=name))

    def cut_calls_in(self, name):
        return self.switchboard.holding(Cut(callee=name, is_reply=False))

    def cut_calls_out(self, name):
        return self.switchboard.holding(Cut(caller=name, unless_callee="etcd"))

    def cut_replies(self, name):
        """What is asked of the server is done, and nobody hears so."""
        return self.switchboard.holding(Cut(callee=name, is_reply=True))

    def cut_from_etcd(self, name):
        return self.switchboard.holding(Cut(caller=name, callee="etcd"))

    @contextlib.contextmanager
    def end_lease_early(self, name):
        """etcd revokes the server's lease, and the server does not hear of it."""
        with self.cut_from_etcd(name):
            self.revoke_lease(name)
            yield

    def revoke_lease(self, name):
        key = json.loads(self._etcdctl("get", f"/embank/embank/catalog/live/{name}", "-w", "json"))
        for found in key.get("kvs", []):
            self._etcdctl("lease", "revoke", f"{found['lease']:x}")

    @contextlib.contextmanager
    def fill_disk(self, name):
        ballast = self.folder / name / "ballast"
        with ballast.open("wb", buffering=0) as file, contextlib.suppress(OSError):
            while True:
                file.write(bytes(1 << 20))
        yield
        ballast.unlink()

    @contextlib.contextmanager
    def restart_etcd(self):
        self.etcd[0].kill()
        yield
        self.etcd[0].start()

    def _open_line(self, name, address):
        self._lines[name] = free_address()
        self.switchboard.open_line(self._lines[name], name, address)

    def _must(self, *arguments):
        # On a busy machine a lease may lapse, and a drain is refused while servers are down.
        deadline = time.monotonic() + 30
        while (result := self.command(*arguments, "--timeout=60")).returncode != 0:
            if "would be left" not in result.stderr or time.monotonic() > deadline:
                break
            time.sleep(1)
        assert result.returncode == 0, result.stderr

    def _etcdctl(self, *arguments):
        command = ["etcdctl", f"--endpoints={self.etcd[0].address}", *arguments]
        return subprocess.run(command, capture_output=True, text=True).stdout or "{}"
