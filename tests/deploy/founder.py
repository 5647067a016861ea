"""A server that is alive, and never becomes ready."""

import contextlib
import subprocess
from types import SimpleNamespace

from local_cluster import Etcd, free_address
from support import BINARY, eventually, http_get


@contextlib.contextmanager
def waiting_founder(folder):
    """Yields the addresses of a server that waits for two others to found a cluster."""
    server = SimpleNamespace(address=free_address(), metrics_address=free_address())
    etcd = Etcd(folder / "etcd")
    flags = [f"--data={folder / 'a'}", f"--etcd={etcd.address}", "--name=a", "--servers=3"]
    flags += [f"--listen={server.address}", f"--metrics={server.metrics_address}", "--stop-on-eof"]

    def is_alive():
        assert process.poll() is None
        with contextlib.suppress(OSError):
            return http_get(server, "/healthz")[0] == 200
        return False

    with contextlib.ExitStack() as stack:
        etcd.start()
        stack.callback(etcd.kill)
        command = [BINARY, "serve", *flags]
        process = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
        eventually(is_alive)
        yield server
