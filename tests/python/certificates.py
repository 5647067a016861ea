"""An authority for tests of TLS."""

import subprocess


class Authority:
    def __init__(self, folder):
        folder.mkdir()
        self._folder = folder
        self.ca, self._key = self._make("ca")

    def issue(self, name, address="127.0.0.1"):
        """The paths of a new certificate and of its key."""
        return self._make(
            name,
            *("-CA", self.ca, "-CAkey", self._key),
            *("-addext", f"subjectAltName=IP:{address}", "-addext", "basicConstraints=CA:FALSE"),
        )

    def _make(self, name, *options):
        cert, key = self._folder / f"{name}.pem", self._folder / f"{name}.key"
        command = [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
        ]
        subject = f"/CN={name} of {self._folder.name}"
        subprocess.run(
            [*command, "-subj", subject, "-keyout", key, "-out", cert, *options],
            check=True,
            capture_output=True,
        )
        return cert, key
