"""The flags of `serve` from a file and the environment, and its log as JSON."""

import json

import pytest

import embank
from support import metric


def budget_mib(tmp_path, *flags):
    with embank.serve(tmp_path / "store", flags=flags) as server:
        return metric(server, "embank_memory_budget_bytes") / 2**20


def test_arguments_come_before_the_file_and_that_before_the_environment(tmp_path, monkeypatch):
    path = tmp_path / "embank.toml"
    path.write_bytes('\ufeffmemory = "48MiB"  # small\r\n\r\nscrub-rate = 0\r\n'.encode())
    monkeypatch.setenv("EMBANK_SERVE_MEMORY", "32MiB")
    assert budget_mib(tmp_path) == 32
    assert budget_mib(tmp_path, f"--config={path}") == 48
    assert budget_mib(tmp_path, f"--config={path}", "--memory=64MiB") == 64


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (None, "embank.toml"),
        (b'memroy = "1GiB"', "memroy"),
        (b'sync = "never"', "interval,always"),
        ('memory = "1GiB"'.encode("utf-16"), "save it as UTF-8"),
    ],
    ids=["missing", "misspelt", "wrong", "UTF-16"],
)
def test_a_bad_file_of_flags_starts_nothing(tmp_path, contents, words):
    if contents is not None:
        (tmp_path / "embank.toml").write_bytes(contents)
    with pytest.raises(embank.InvalidArgument, match=words):
        budget_mib(tmp_path, f"--config={tmp_path / 'embank.toml'}")
    assert not (tmp_path / "store").exists()


def test_each_line_of_the_log_can_be_json(tmp_path):
    folder = tmp_path / 'a "store"\nwith \\ and é'
    with embank.serve(folder, flags=["--log-format=json"]) as server:
        pass
    lines = [json.loads(line) for line in server.log.splitlines()]
    assert {tuple(line) for line in lines} == {("time", "level", "message")}
    assert any(str(folder) in line["message"] for line in lines)
