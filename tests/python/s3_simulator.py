"""A bucket in memory, on loopback, for the faults that a real server will not make on demand.

It demands Content-MD5, as a bucket with Object Lock does, and checks no signatures.
"""

import base64
import contextlib
import hashlib
import http.server
import os
import threading
import urllib.parse

from s3_server import client_environment

SLOW_DOWN = (503, "SlowDown")
DENIED = (403, "AccessDenied")
ARCHIVED = (403, "InvalidObjectState")


class Bucket:
    """`fault` gets each request's method, key and first byte, and may return an error for it."""

    url = "s3://bucket"

    def __init__(self):
        self.objects = {}
        self.parts = {}
        self.fault = lambda *_: None
        self.bytes_read = 0
        self.environment = {}
        self.authorizations = []

    def fail(self, error, method="GET", within=""):
        self.fault = lambda verb, key, _: error if verb == method and within in key else None

    def recover(self):
        self.fault = lambda *_: None

    def answer(self, method, key, query, headers, body):
        """Returns a status, a body and further headers."""
        self.authorizations.append(headers["authorization"])
        first, _, last = headers.get("range", "bytes=0-0").removeprefix("bytes=").partition("-")
        if error := self.fault(method, key or query["prefix"], int(first)):
            return _error(*error)
        if not key:
            return 200, self._list(query["prefix"]), {}
        if method != "GET":
            return self._change(method, key, query, headers, body)
        if key not in self.objects:
            return _error(404, "NoSuchKey")
        whole = self.objects[key]
        part = whole[int(first) : int(last) + 1]
        self.bytes_read += len(part)
        span = f"bytes {first}-{int(first) + len(part) - 1}/{len(whole)}"
        return 206, part, {"Content-Range": span}

    def _change(self, method, key, query, headers, body):
        if method == "PUT":
            if headers.get("content-md5") != base64.b64encode(hashlib.md5(body).digest()).decode():
                return _error(400, "InvalidRequest")
            if "partNumber" in query:
                self.parts[key][int(query["partNumber"])] = body
            else:
                self.objects[key] = body
        elif "uploads" in query:
            self.parts[key] = {}
            tag = b"InitiateMultipartUploadResult"
            return 200, b"<%b><UploadId>u</UploadId></%b>" % (tag, tag), {}
        elif method == "POST":
            self.objects[key] = b"".join(part for _, part in sorted(self.parts[key].items()))
        elif "uploadId" not in query:
            self.objects.pop(key, None)
        return 200, b"<Done/>", {}

    def _list(self, prefix):
        below = [key.removeprefix(prefix) for key in list(self.objects) if key.startswith(prefix)]
        entries = {
            f"<CommonPrefixes><Prefix>{prefix}{name.split('/')[0]}/</Prefix></CommonPrefixes>"
            if "/" in name
            else f"<Contents><Key>{prefix}{name}</Key></Contents>"
            for name in below
        }
        listing = "<IsTruncated>false</IsTruncated>" + "".join(sorted(entries))
        return f"<ListBucketResult>{listing}</ListBucketResult>".encode()


def _error(status, code):
    return status, f"<Error><Code>{code}</Code></Error>".encode(), {}


@contextlib.contextmanager
def simulated_bucket():
    """Yields a Bucket. A command that runs in its `environment` tries each request once."""
    bucket = Bucket()

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def serve(self):
            url = urllib.parse.urlsplit(self.path)
            query = dict(urllib.parse.parse_qsl(url.query, keep_blank_values=True))
            key = url.path.removeprefix("/bucket").removeprefix("/")
            sent = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, body, headers = bucket.answer(self.command, key, query, self.headers, sent)
            self.send_response(status)
            for name, value in {"Content-Length": len(body), "ETag": '"tag"', **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_PUT = do_POST = do_DELETE = serve

        def handle(self):
            with contextlib.suppress(ConnectionError):  # Tests kill the command.
                super().handle()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        variables = client_environment(f"http://127.0.0.1:{server.server_port}")
        bucket.environment = os.environ | variables | {"EMBANK_S3_RETRY_SECONDS": "0"}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield bucket
        finally:
            server.shutdown()
