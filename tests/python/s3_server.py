"""A real S3 server on loopback that checks signatures: SeaweedFS, found through EMBANK_WEED.

As a program, this runs the command in its arguments beside such a server, with the bucket's URL in
EMBANK_TEST_BUCKET. The C++ tests start that way.
"""

import contextlib
import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_HOST = "127.0.0.1"
_BUCKET = "embank-test"
_KEY_ID = "embank-test-key"
_SECRET = "embank/test+secret"
_NO_WEED = "no S3 server: set EMBANK_WEED to SeaweedFS's `weed` program, as `./dev` does"
_SKIPPED = 77


@contextlib.contextmanager
def s3_server(folder):
    """Yields the URL of an empty bucket, and the variables to lay over a client's environment."""
    if not os.environ.get("EMBANK_WEED"):
        import pytest  # Not at the top, since the C++ tests do without it.

        pytest.skip(_NO_WEED)
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    ports = _free_ports(
        [
            f"{part}.port{kind}"
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        ]
    )
    with _weed(folder, ports) as server:
        deadline = time.monotonic() + 120
        while not _make_bucket(ports):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"weed did not start:\n{(folder / 'weed.log').read_text()}")
            time.sleep(0.1)
        yield f"s3://{_BUCKET}", client_environment(f"http://{_HOST}:{ports['s3.port']}")


def client_environment(endpoint):
    # Every variable is set, so that none of the user's own has any effect.
    return {
        "AWS_ACCESS_KEY_ID": _KEY_ID,
        "AWS_SECRET_ACCESS_KEY": _SECRET,
        "AWS_SESSION_TOKEN": "",
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_CA_BUNDLE": "",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
        "no_proxy": _HOST,
    }


def _free_ports(names):
    with contextlib.ExitStack() as held:
        return {
            name: held.enter_context(socket.create_server((_HOST, 0))).getsockname()[1]
            for name in names
        }


@contextlib.contextmanager
def _weed(folder, ports):
    # For an administrator, the server would create a missing bucket at the first write.
    user = {
        "name": "tester",
        "credentials": [{"accessKey": _KEY_ID, "secretKey": _SECRET}],
        "actions": ["Read", "Write", "List"],
    }
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    command = [
        os.path.abspath(os.environ["EMBANK_WEED"]),
        "-logtostderr",
        "server",
        f"-dir={folder}",
        f"-ip={_HOST}",
        f"-ip.bind={_HOST}",
        *(f"-{name}={port}" for name, port in ports.items()),
        "-master.peers=none",
        "-master.electionTimeout=100ms",
        "-master.heartbeatInterval=20ms",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=1024",
        "-volume.max=32",
        "-volume.minFreeSpace=0",
        "-filer",
        "-filer.localSocket=filer.sock",
        "-s3",
        "-s3.config=users.json",
        "-s3.localSocket=s3.sock",
        "-s3.port.iceberg=0",
    ]
    environment = {"HOME": str(folder), "AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
    # The server dies with us, should we be killed. Python code between fork and exec would run
    # gRPC's fork handlers, which may abort the child.
    command = [shutil.which("setpriv"), "--pdeathsig=KILL", *command]
    with (folder / "weed.log").open("w") as log:
        server = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdout=log,
            stderr=log,
        )
    try:
        yield server
    finally:
        server.kill()
        server.wait()
        # No flag moves these sockets into the folder.
        for name, port in ports.items():
            if name.endswith(".grpc"):
                Path(f"/tmp/seaweedfs-{name.split('.')[0]}-grpc-{port}.sock").unlink(
                    missing_ok=True
                )


def _make_bucket(ports):
    """Makes the bucket as a folder of the filer, and says whether the server is ready."""
    steps = [
        ("filer.port", "POST", f"/buckets/{_BUCKET}/", (201, 409)),
        ("master.port", "GET", f"/dir/assign?collection={_BUCKET}", (200,)),
        ("s3.port", "GET", f"/{_BUCKET}", (403,)),
    ]
    for port, method, path, expected in steps:
        with contextlib.closing(http.client.HTTPConnection(_HOST, ports[port], 10)) as connection:
            try:
                connection.request(method, path)
                if connection.getresponse().status not in expected:
                    return False
            except (OSError, http.client.HTTPException):
                return False
    return True


def _run(command):
    if not os.environ.get("EMBANK_WEED"):
        print(f"Skipped, with {_NO_WEED}")
        return _SKIPPED
    with tempfile.TemporaryDirectory() as folder, s3_server(folder) as (url, environment):
        return subprocess.call(command, env=os.environ | environment | {"EMBANK_TEST_BUCKET": url})


if __name__ == "__main__":
    sys.exit(_run(sys.argv[1:]))
