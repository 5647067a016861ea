"""Reads a real store with nothing but docs/formats.md."""

import math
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
    data = segment.read_bytes()
    after_envelope(data, b"EMBKJRNL")
    rest = data[4096:]
    while rest:
        magic, length, _, _, payload_crc, crc = struct.unpack_from("<4sIQQII", rest)
        assert (magic, crc) == (b"EMBF", crc32c(rest[:28], int(segment.name.split("-")[3], 16)))
        payload, rest = rest[32 : 32 + length], rest[math.ceil((32 + length) / 4096) * 4096 :]
        assert crc32c(payload) == payload_crc
        if payload:
            yield payload


def arrays_of_entries(record):
    while record:
        _, length, header = struct.unpack_from("<III", record)
        yield record[12 + header : 8 + length]
        record = record[8 + length :]


def test_files_are_as_documented(tmp_path):
    scope = {"np": np}
    exec(re.search(r"```python\n(.*?)```", MANUAL, re.S)[1], scope)
    ids = np.arange(-20, 20) * 1000
    with embank.serve(tmp_path, shards=3) as server, embank.connect(server.address) as client:
        increment(counter(client), ids)
        server.kill()

    assert after_envelope((tmp_path / "drive" / "catalog").read_bytes(), b"EMBKCTLG") == b""
    (record,) = [one for path in tmp_path.glob("drive/journals/*/*.k*") for one in records_of(path)]
    for shard, arrays in zip(range(3), arrays_of_entries(record), strict=True):
        (folder,) = tmp_path.glob(f"drive/*/000001/default-{shard:05d}-of-00003")
        (manifest,) = folder.glob("files/*.snapshot")
        assert after_envelope(manifest.read_bytes(), b"EMBKSNAP") == b""
        own = ids[scope["shard_of"](ids, 3) == shard]
        assert arrays == own.astype("<i8").tobytes() + np.full(len(own), -1, "<f4").tobytes()


def test_the_drive_alone_is_a_backup(tmp_path):
    with embank.serve(tmp_path / "a") as server, embank.connect(server.address) as client:
        increment(counter(client, dim=3), range(500))
        state = client.table("t").retrieve()
    shutil.copytree(tmp_path / "a" / "drive", tmp_path / "b" / "drive")
    with embank.serve(tmp_path / "b", create="never") as copy, embank.connect(copy.address) as to:
        assert_same_state(to.table("t").retrieve(), state)
