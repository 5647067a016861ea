"""The C++ client, through tests/support/client_driver.cc."""

import subprocess
from pathlib import Path

import grpc

from support import BINARY


class CppClient:
    def __init__(self, addresses, timeout=60, replica=False, tls_ca=None):
        driver = Path(BINARY).resolve().with_name("embank_client_driver")
        assert driver.exists(), f"build the target {driver.name}, as ./dev test does"
        self._process = subprocess.Popen(
            [driver, addresses, str(timeout), str(int(replica)), *filter(None, [tls_ca])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def close(self):
        with self._process:
            self._process.kill()

    def run(self, command):
        print(command, file=self._process.stdin, flush=True)
        number, text = self._process.stdout.readline().rstrip("\n").split(" ", 1)
        code = next(code for code in grpc.StatusCode if code.value[0] == int(number))
        # Python has a class for each code, but for these two.
        kinds = {"ABORTED": "FailedPrecondition", "INTERNAL": "Error"}
        kind = kinds.get(code.name, code.name.title().replace("_", ""))
        return text if code == grpc.StatusCode.OK else f"{kind}: {text}"
