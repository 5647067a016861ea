"""Reads a real store with nothing but docs/formats.md."""

import re
import shutil
import struct
from pathlib import Path

import numpy as np

import embank
from support import assert_same_state, counter, increment

MANUAL = (Path(__file__).parents[2] / "docs" / "formats.md").read_text()


def crc32c(data, crc=0):
    crc ^= 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def after_envelope(data, magic):
    found, version, length = struct.unpack_from("<8sIQ", data)
    documented = re.search(rf"\| `{magic.decode()}` \| (\d+) \|", MANUAL)[1]
    assert (found, version) == (magic, int(documented))
    assert struct.unpack_from("<I", data, 20 + length) == (crc32c(data[: 20 + length]),)
    return data[24 + length :]


def records_of(segment):
    rest = after_envelope(segment.read_bytes(), b"EMBKJRNL")
    while rest:
        magic, length, _, _, payload_crc, crc = struct.unpack_from("<4sIQQII", rest)
        assert (magic, crc) == (b"EMBF", crc32c(rest[:28], int(segment.name.split("-")[3], 16)))
        payload, rest = rest[32 : 32 + length], rest[32 + length :]
        assert crc32c(payload) == payload_crc
        if payload:
            yield payload[4 + struct.unpack_from("<I", payload)[0] :]


def test_files_are_as_documented(tmp_path):
    scope = {"np": np}
    exec(re.search(r"```python\n(.*?)```", MANUAL, re.S)[1], scope)
    ids = np.arange(-20, 20) * 1000
    with embank.serve(tmp_path, shards=3) as server, embank.connect(server.address) as client:
        increment(counter(client), ids)
        server.kill()

    assert after_envelope((tmp_path / "drive" / "catalog").read_bytes(), b"EMBKCTLG") == b""
    for shard in range(3):
        (folder,) = tmp_path.glob(f"drive/*/000001/default-{shard:05d}-of-00003")
        (manifest,) = folder.glob("files/*.snapshot")
        assert after_envelope(manifest.read_bytes(), b"EMBKSNAP") == b""
        (record,) = [record for path in folder.glob("journal/*") for record in records_of(path)]
        own = ids[scope["shard_of"](ids, 3) == shard]
        assert record == own.astype("<i8").tobytes() + np.full(len(own), -1, "<f4").tobytes()


def test_the_drive_alone_is_a_backup(tmp_path):
    with embank.serve(tmp_path / "a") as server, embank.connect(server.address) as client:
        increment(counter(client, dim=3), range(500))
        state = client.table("t").retrieve()
    shutil.copytree(tmp_path / "a" / "drive", tmp_path / "b" / "drive")
    with embank.serve(tmp_path / "b", create="never") as copy, embank.connect(copy.address) as to:
        assert_same_state(to.table("t").retrieve(), state)
