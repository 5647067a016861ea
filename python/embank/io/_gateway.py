"""Lets TensorStore read a folder in a bucket with the location's own settings.

TensorStore's drivers for buckets take their credentials from the process, and ask a metadata
address if there are none. So it reads from a server on the loopback instead, under a secret path.
"""

from __future__ import annotations

import contextlib
import functools
import http.server
import os
import re
import secrets
import threading
import urllib.parse
from collections.abc import Iterator
from typing import Any

from embank.errors import Error
from embank.io._buckets import InBucket
from embank.io._locations import BLOCK_BYTES, Local, Location

_HOST = "127.0.0.1"


@contextlib.contextmanager
def key_value_store(folder: Location) -> Iterator[dict[str, Any]]:
    """Yields TensorStore's spec for reading the folder."""
    if isinstance(folder, Local):
        yield {"driver": "file", "path": f"{folder}/"}
        return
    assert isinstance(folder, InBucket)
    _bypass_proxy()
    with _Gateway(folder) as gateway:
        threading.Thread(target=gateway.serve_forever, args=[0.02], daemon=True).start()
        try:
            url = f"http://{_HOST}:{gateway.server_port}"
            yield {"driver": "http", "base_url": url, "path": gateway.secret}
        except Exception:
            if gateway.failure is not None:
                raise gateway.failure from None
            raise
        finally:
            gateway.shutdown()


def _bypass_proxy() -> None:
    """TensorStore has no setting for this but libcurl's variables."""
    if any(map(os.environ.get, ("http_proxy", "all_proxy", "ALL_PROXY"))):
        hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
        if hosts != "*" and _HOST not in hosts.split(","):
            os.environ["no_proxy"] = f"{_HOST},{hosts}"


class _Gateway(http.server.ThreadingHTTPServer):
    def __init__(self, folder: InBucket) -> None:
        super().__init__((_HOST, 0), _Handler)
        self.folder = folder
        self.secret = f"/{secrets.token_hex(16)}/"
        self.failure: Error | None = None
        self.size_of = functools.cache(lambda relative: (folder / relative).size())


class _Handler(http.server.BaseHTTPRequestHandler):
    server: _Gateway

    def do_GET(self) -> None:
        path, secret = urllib.parse.unquote(self.path), self.server.secret
        if not secrets.compare_digest(path[: len(secret)].encode(), secret.encode()):
            self.send_error(403)
            return
        try:
            self._send(path[len(secret) :])
        except Error as error:
            self.server.failure = error
            self.send_error(400)

    def log_message(self, *_: Any) -> None:
        pass

    def _send(self, relative: str) -> None:
        if (size := self.server.size_of(relative)) is None:
            self.send_error(404)
            return
        start, stop = 0, size
        if wanted := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", "")):
            first, last = wanted.groups()
            start = int(first) if first else max(size - int(last), 0)
            stop = min(int(last) + 1, size) if first and last else size
            if start >= size:
                self.send_error(416)
                return
        file, step = self.server.folder / relative, 4 * BLOCK_BYTES
        blocks = [file.read_range(at, min(step, stop - at)) for at in range(start, stop, step)]
        self.send_response(206 if wanted else 200)
        self.send_header("Content-Length", str(stop - start))
        if wanted:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
        self.end_headers()
        self.wfile.writelines(blocks)
