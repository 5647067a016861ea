"""Helpers that several test files share."""

import contextlib
import json
import os
import signal
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import grpc
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import embank
from embank.server import _find

BINARY = _find(None)
IN_CLUSTER = bool(os.environ.get("EMBANK_CLUSTER"))
FREE_PORTS = ["--listen=127.0.0.1:0", "--metrics=127.0.0.1:0"]


def counter(client, name="t", dim=1, **options):
    """A table in which each gradient of -1 adds exactly 1, so that a row counts its updates."""
    options = {"optimizer": embank.SGD(1), "initializer": embank.Zeros(), **options}
    return client.create_table(name, dim, **options)


def increment(table, ids, step=None):
    table.update(ids, np.full((len(ids), table.dim), -1, np.float32), step=step)


def stored(table):
    """The first weight of each row, by id."""
    state = table.retrieve()
    return dict(zip(state["ids"].tolist(), state["parameters"][:, 0].tolist(), strict=True))


def assert_same_state(actual, expected):
    assert list(actual) == list(expected)
    for name in expected:
        assert actual[name].shape == expected[name].shape
        assert actual[name].tobytes() == expected[name].tobytes(), name


def run(*arguments, **options):
    options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run([BINARY, *arguments], capture_output=True, text=True, **options)


def ask(server, *words):
    return run(*words, "--server", server.address)


@contextlib.contextmanager
def following(source, target, *flags):
    """A running `embank follow`, with a `metrics_address`."""
    words = [BINARY, "follow", "--from", source.address, "--server", target.address, *flags]
    words += ["--interval=0.02", "--metrics=127.0.0.1:0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.metrics_address = process.stdout.readline().split("/")[2]
            yield process
        finally:
            process.kill()


def redundancy(server):
    return json.loads(ask(server, "status", "--json").stdout)["redundancy"]


def channel_to(address):
    """What a program without our client would use."""
    return grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)])


def http_get(server, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://{server.metrics_address}{path}") as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def metric(server, name, **labels):
    """The sum of the samples that have these labels; None if there is none."""
    values = [
        sample.value
        for family in text_string_to_metric_families(http_get(server, "/metrics")[1])
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    ]
    return sum(values) if values else None


def eventually(condition):
    """Waits for background work. pytest's timeout ends a wait that is in vain."""
    pause = 0.02
    while not condition():
        time.sleep(pause)
        pause = min(1.3 * pause, 0.25)  # Many conditions run a program, which slows other tests.


def flip(path, *offsets):
    with open(path, "r+b") as file:
        for offset in offsets:
            byte = os.pread(file.fileno(), 1, offset)[0]
            os.pwrite(file.fileno(), bytes([byte ^ 0x40]), offset)


def contents_of(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@contextlib.contextmanager
def frozen(server):
    os.kill(server.pid, signal.SIGSTOP)
    try:
        os.waitid(os.P_PID, server.pid, os.WSTOPPED)
        yield
    finally:
        os.kill(server.pid, signal.SIGCONT)


@contextlib.contextmanager
def mounted(folder, *arguments):
    """A real filesystem, from these arguments of `mount`."""
    folder.mkdir(exist_ok=True)
    if subprocess.run(["mount", *arguments, folder], capture_output=True).returncode != 0:
        pytest.skip("mounting a filesystem needs root")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
