"""Locations under s3:// and gs://, through obstore.

obstore would ask a metadata address if it had no credentials, so it is always given some, or is
told to sign nothing.
"""

from __future__ import annotations

import contextlib
import datetime
import io
import json
import os
import re
import shutil
import urllib.parse
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from embank import errors
from embank._paths import local_path
from embank.io._errors import require, unusable
from embank.io._locations import BLOCK_BYTES, Entries, Local, Location, RangeReader

_SETTINGS = ("region", "endpoint", "key", "identity")
_GOOGLE = "https://storage.googleapis.com"
# With the 10,000 parts that a service takes, an object can have 312 GiB.
_PART_BYTES = 32 * 2**20


def locate(given: str | os.PathLike[str]) -> Location:
    """A path on this machine, or a URL with its settings in the query."""
    text = os.fsdecode(given)
    scheme, is_url, rest = text.partition("://")
    if not is_url:
        return Local(local_path(text, "the file"))
    address, _, query = rest.partition("?")
    bucket, _, key = address.partition("/")
    shown = f"{scheme}://{address}"
    if scheme not in ("s3", "gs") or not bucket:
        raise errors.InvalidArgument(
            f"cannot open {shown}; give a path on this machine, s3://BUCKET/KEY or gs://BUCKET/KEY"
        )
    settings = dict(urllib.parse.parse_qsl(query, keep_blank_values=True))
    for name, value in settings.items():
        if name not in _SETTINGS or not value or (name == "identity" and value != "workload"):
            raise errors.InvalidArgument(
                f"{shown}: cannot use its setting {name!r}; give region=REGION, endpoint=URL, "
                "key=NAME or identity=workload"
            )
    if "key" in settings and "identity" in settings:
        raise errors.InvalidArgument(f"{shown} has both a key and an identity; give one of them")
    require("obstore", "cloud", shown)
    root = f"{scheme}://{bucket}"
    with _calling(shown):
        return InBucket(_open_store(scheme, bucket, settings, shown), root, key.strip("/"))


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _open_store(scheme: str, bucket: str, settings: dict[str, str], shown: str) -> Any:
    from obstore.store import GCSStore, S3Store

    is_s3 = scheme == "s3"
    endpoint = settings.get("endpoint") or (
        _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL") if is_s3 else _GOOGLE
    )
    if endpoint is not None and not re.match(r"https?://[^/]", endpoint):
        raise errors.InvalidArgument(
            f"{shown}: its endpoint is {endpoint!r}; give http://HOST or https://HOST"
        )
    options = _transport(is_s3, endpoint)
    is_workload = "identity" in settings
    key = None if is_workload else _key(settings.get("key"), "AWS" if is_s3 else "GCS", shown)
    if not is_s3 and key is None and (credentials := _google_credentials(is_workload)):
        return GCSStore(bucket, base_url=endpoint, **options, **credentials)
    # Google also speaks S3's protocol. A GCSStore would look for credentials even to sign nothing.
    if key is not None:
        options["credential_provider"] = lambda: key
    elif is_workload:
        _check_aws_workload(shown)
    else:
        options["skip_signature"] = True
    default = _variable("AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1" if is_s3 else "auto"
    if endpoint is not None:
        # The second one would otherwise come from its variable, and win.
        options["endpoint"] = options["aws_endpoint_url_s3"] = endpoint.rstrip("/")
    return S3Store(bucket, region=settings.get("region", default), **options)


def _transport(is_s3: bool, endpoint: str | None) -> dict[str, Any]:
    client: dict[str, Any] = {"allow_http": (endpoint or "").startswith("http:"), "timeout": "5m"}
    if is_s3 and (authorities := _variable("AWS_CA_BUNDLE")):
        client["root_certificate"] = Path(authorities).read_bytes()
    patience = datetime.timedelta(seconds=float(_variable("EMBANK_S3_RETRY_SECONDS") or 120))
    return {
        "client_options": client,
        "retry_config": {"max_retries": 50, "retry_timeout": patience},
    }


def _key(name: str | None, default: str, shown: str) -> dict[str, Any] | None:
    """None if no key is named and the default one is not set."""
    variables = [f"{name or default}_{part}" for part in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY")]
    key_id, secret = map(_variable, variables)
    if name is None and key_id is None and secret is None:
        return None
    if key_id is None or secret is None:
        raise errors.InvalidArgument(
            f"{shown}: its key is incomplete; set {' and '.join(variables)}"
        )
    token = _variable(f"{name or default}_SESSION_TOKEN")
    return {
        "access_key_id": key_id,
        "secret_access_key": secret,
        "token": token,
        "expires_at": None,
    }


def _check_aws_workload(shown: str) -> None:
    """Makes sure that obstore will use the pod's identity, and not a key or the machine's role."""
    pairs = [
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    ]
    if not any(all(map(_variable, pair)) for pair in pairs):
        wanted = ", or ".join(" and ".join(pair) for pair in pairs)
        raise errors.InvalidArgument(
            f"{shown}: this process has no workload identity; set {wanted}"
        )
    if "AWS_ACCESS_KEY_ID" in os.environ or "AWS_SECRET_ACCESS_KEY" in os.environ:
        raise errors.InvalidArgument(
            f"{shown}: AWS_ACCESS_KEY_ID would be used in place of the workload's identity; unset "
            "it and its secret, and give other locations a key=NAME"
        )


def _google_credentials(is_workload: bool) -> dict[str, Any]:
    if is_workload:
        return {"credential_provider": _google_workload_token}
    if file := _variable("GOOGLE_APPLICATION_CREDENTIALS"):
        return {"application_credentials": file}
    return {}


def _google_workload_token() -> dict[str, Any]:
    host = _variable("GCE_METADATA_HOST") or "metadata.google.internal"
    request = urllib.request.Request(
        f"http://{host}/computeMetadata/v1/instance/service-accounts/default/token",
        headers={"Metadata-Flavor": "Google"},
    )
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(request, timeout=10) as response:
        answer = json.load(response)
    life = datetime.timedelta(seconds=answer["expires_in"])
    now = datetime.datetime.now(datetime.timezone.utc)
    return {"token": answer["access_token"], "expires_at": now + life}


@contextlib.contextmanager
def _calling(shown: object) -> Iterator[None]:
    from obstore import exceptions

    try:
        yield
    except (errors.Error, MemoryError):
        raise
    except (exceptions.BaseError, OSError, ValueError) as error:
        said = " ".join(str(error).partition("\n\nDebug source")[0].split())[:600]
        if isinstance(
            error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError
        ) or (re.search(r"\b40[13] (Forbidden|Unauthorized)", said)):
            raise errors.PermissionDenied(
                f"{shown}: {said}; check the credentials, or add ?key=NAME or ?identity=workload"
            ) from None
        if isinstance(error, FileNotFoundError | ValueError) or "404 Not Found" in said:
            raise unusable(shown, f"{said}; check the bucket and the name") from None
        raise errors.Unavailable(
            f"{shown}: {said}; check the endpoint and the region, and try again"
        ) from None


class InBucket(Location):
    def __init__(self, store: Any, root: str, key: str) -> None:
        self._store = store
        self._root = root
        self._key = key

    def __str__(self) -> str:
        return f"{self._root}/{self._key}"

    @property
    def parent(self) -> InBucket:
        return InBucket(self._store, self._root, self._key.rpartition("/")[0])

    def __truediv__(self, relative: str) -> InBucket:
        return InBucket(self._store, self._root, f"{self._key}/{relative}".strip("/"))

    def size(self) -> int | None:
        with _calling(self), contextlib.suppress(FileNotFoundError):
            return int(self._store.head(self._key)["size"]) if self._key else None
        return None

    def entries(self) -> Entries:
        with _calling(self):
            found = self._store.list_with_delimiter(self._key or None)
        # Some tools mark a folder with an empty object of its own name.
        files = [entry["path"] for entry in found["objects"] if entry["path"] != self._key]
        names = [files, found["common_prefixes"]]
        return Entries(*(sorted(path.rpartition("/")[2] for path in paths) for paths in names))

    def read_range(self, start: int, length: int) -> memoryview:
        with _calling(self):
            return memoryview(self._store.get_range(self._key, start=start, length=length))

    def open(self) -> IO[bytes]:
        if (size := self.size()) is None:
            raise unusable(self, "there is no such object; check the bucket and the name")
        return io.BufferedReader(RangeReader(size, self.read_range), BLOCK_BYTES)

    @contextlib.contextmanager
    def create(self) -> Iterator[IO[bytes]]:
        import obstore

        with _calling(self):
            upload = obstore.open_writer(
                self._store, self._key, buffer_size=_PART_BYTES, max_concurrency=2
            )
        with io.BufferedWriter(_Upload(upload, self)) as file:
            yield file
        with _calling(self):
            upload.close()

    def delete(self) -> None:
        with _calling(self), contextlib.suppress(FileNotFoundError):
            self._store.delete(self._key)

    def local_copy(self, scratch: Path) -> Path:
        scratch.parent.mkdir(parents=True, exist_ok=True)
        with self.open() as source, scratch.open("wb") as target:
            shutil.copyfileobj(source, target, BLOCK_BYTES)
        return scratch


class _Upload(io.RawIOBase):
    """Closing it does not complete the upload, because libraries also close files after errors."""

    def __init__(self, upload: Any, location: InBucket) -> None:
        self._upload = upload
        self._location = location
        self._written = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._written

    def write(self, contents: Any) -> int:
        block = bytes(memoryview(contents).cast("B")[:BLOCK_BYTES])
        with _calling(self._location):
            self._upload.write(block)
        self._written += len(block)
        return len(block)
