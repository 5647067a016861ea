"""A client's token and TLS files."""

from __future__ import annotations

import contextlib
import os
import re
import ssl
import time
from pathlib import Path

import grpc

from embank._paths import local_path
from embank.errors import InvalidArgument

File = str | os.PathLike[str]

_TOKEN = re.compile(r"[!-~]{16,512}")
_MOST_FILE_BYTES = 256 * 2**10
_LONGEST_UNREAD = 1.0


class Credentials:
    """Files that are not given come from the variables that the command reads. Thread-safe."""

    def __init__(
        self,
        token: str | None,
        token_file: File | None,
        ca: File | None,
        cert: File | None,
        key: File | None,
    ) -> None:
        if token is not None and token_file is not None:
            raise InvalidArgument("there is both a token and a token_file; give one")
        self._token_file = _or_variable(token_file, "TOKEN_FILE") if token is None else None
        self._token = "" if token is None else _checked(token, "the token")
        if self._token_file:
            self._token = _read_token(self._token_file)
        self._read_at = time.monotonic()
        self._tls = list(map(_or_variable, (ca, cert, key), ("TLS_CA", "TLS_CERT", "TLS_KEY")))
        _check_tls(*self._tls)

    @property
    def speaks_tls(self) -> bool:
        return self._tls[0] is not None

    @property
    def token(self) -> str:
        """Empty if there is none. Its file is read again, and ignored while it is unusable."""
        if self._token_file and time.monotonic() > self._read_at + _LONGEST_UNREAD:
            self._read_at = time.monotonic()
            with contextlib.suppress(InvalidArgument):
                self._token = _read_token(self._token_file)
        return self._token

    def tls_context(self) -> ssl.SSLContext:
        """For the direct lane, from the files as they are now. Raises OSError."""
        ca, cert, key = self._tls
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        # gRPC heeds the common name in fewer cases than OpenSSL, so those are left to gRPC.
        context.hostname_checks_common_name = False
        context.load_verify_locations(ca)
        if cert:
            context.load_cert_chain(cert, key, password="")
        return context

    def open_channel(self, address: str, options: dict[str, int]) -> grpc.Channel:
        if not self.speaks_tls:
            return grpc.insecure_channel(address, list(options.items()))
        ca, cert, key = (path.read_bytes() if path else None for path in self._tls)
        credentials = grpc.ssl_channel_credentials(ca, key, cert)
        return grpc.secure_channel(address, credentials, list(options.items()))


def _or_variable(given: File | None, name: str) -> Path | None:
    """An empty `given` stands for no file, whatever the variable says."""
    path = os.environ.get(f"EMBANK_{name}") if given is None else given
    if not path:
        return None
    local_path(path, name.lower())
    return Path(path).absolute()


def _checked(token: object, what: str) -> str:
    if isinstance(token, str) and _TOKEN.fullmatch(token.strip()):
        return token.strip()
    raise InvalidArgument(f"{what} cannot be used; give 16 to 512 visible ASCII characters")


def _read_token(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = file.read(_MOST_FILE_BYTES).replace(",", " ").splitlines()
    except (OSError, UnicodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise InvalidArgument(f"token_file {path}: {reason}; give a file with a token") from None
    first = next((w[0] for w in map(str.split, lines) if w and not w[0].startswith("#")), "")
    return _checked(first, f"the first token in {path}")


def _check_tls(ca: Path | None, cert: Path | None, key: Path | None) -> None:
    """Names a TLS file that is unusable. gRPC would only fail to connect, without saying why."""
    if (cert is None) != (key is None) or (cert and not ca):
        raise InvalidArgument("tls_cert and tls_key go together, and need tls_ca; give all three")
    if ca is None:
        return
    what = f"tls_ca {ca}"
    try:
        context = ssl.create_default_context(cafile=ca)
        what = f"tls_cert {cert} with tls_key {key}"
        if cert:
            context.load_cert_chain(cert, key, password="")
    except OSError as error:
        raise InvalidArgument(f"{what}: {error}; give PEM files with no passphrase") from None
