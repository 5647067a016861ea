"""A bucket with the XML calls that S3 and Google share, and the servers of a pod's identity."""

import contextlib
import http.server
import json
import threading
import urllib.parse

TOKEN = "token-of-the-pod"
KEY_ID = "key-of-the-pod"
_IDENTITY = {
    "access_token": TOKEN,
    "expires_in": 3600,
    "AccessKeyId": KEY_ID,
    "SecretAccessKey": "secret",
    "Token": "session",
    "Expiration": "2200-01-01T00:00:00Z",
}


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        url = urllib.parse.urlsplit(self.path)
        _, bucket, key = (urllib.parse.unquote(url.path) + "/").split("/", 2)
        key, objects = key.rstrip("/"), self.server.objects
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if bucket != "bucket":
            self.server.identity_requests.append(url.path)
            return self._answer(200, json.dumps(_IDENTITY).encode())
        self.server.signatures.add(self.headers.get("Authorization", ""))
        if self.server.required not in self.headers.get("Authorization", ""):
            return self._answer(403)
        if self.command == "PUT":
            objects[key] = body
            return self._answer(200)
        if not key:
            return self._list(dict(urllib.parse.parse_qsl(url.query)).get("prefix", ""))
        if key not in objects:
            return self._answer(404)
        if self.command == "DELETE":
            del objects[key]
            return self._answer(204)
        if "Range" not in self.headers:
            return self._answer(200, objects[key])
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        place = {"Content-Range": f"bytes {first}-{last}/{len(objects[key])}"}
        return self._answer(206, objects[key][first : last + 1], place)

    do_HEAD = do_PUT = do_DELETE = do_GET

    def log_message(self, *_):
        pass

    def _list(self, prefix):
        entries = {}
        for key, contents in sorted(self.server.objects.items()):
            name, is_folder, _ = key.removeprefix(prefix).partition("/")
            if key.startswith(prefix) and is_folder:
                entries[1, name] = (
                    f"<CommonPrefixes><Prefix>{prefix}{name}/</Prefix></CommonPrefixes>"
                )
            elif key.startswith(prefix):
                entries[0, name] = (
                    f"<Contents><Key>{key}</Key><Size>{len(contents)}</Size>"
                    "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
                )
        listed = "".join(entries[place] for place in sorted(entries))
        self._answer(200, f"<ListBucketResult>{listed}</ListBucketResult>".encode())

    def _answer(self, status, body=b"", headers=None):
        self.send_response(status)
        usual = {"ETag": '"1"', "Last-Modified": "Wed, 01 Jan 2020 00:00:00 GMT"}
        for name, value in {"Content-Length": len(body), **usual, **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)


@contextlib.contextmanager
def bucket_mock():
    """It refuses requests to its bucket whose Authorization lacks the text in `required`."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.objects, server.identity_requests, server.signatures = {}, [], set()
        server.required = ""
        server.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
