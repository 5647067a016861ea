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


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_lists_span_lines_and_quotes_protect_what_they_hold(tmp_path, ending):
    drives = [tmp_path / "disk #1", tmp_path / "a, b\\]"]
    lines = ["# Two drives.", "drive = [", f'  "{drives[0]}",  # old', f"  '{drives[1]}',", "]"]
    path = tmp_path / "embank.toml"
    path.write_bytes(ending.join([*lines, "insecure=false", "memory = 48MiB"]).encode())
    assert budget_mib(tmp_path, f"--config={path}") == 48
    assert set(tmp_path.iterdir()) == {path, tmp_path / "store", *drives}


BAD_FILES = {
    "missing": (None, "embank.toml"),
    "misspelt": (b'\nmemroy = "1GiB"', "embank.toml: line 2, setting 'memroy': there is no such"),
    "no-break space": ("parity\u00a0= 1".encode(), r"setting 'parity\\xc2\\xa0'"),
    "wrong": (b'sync = "never"', "embank.toml: line 1, setting 'sync'.*interval,always"),
    "switch": (b"insecure = maybe", "embank.toml: line 1, setting 'insecure'.*maybe"),
    "empty": (b"parity =", "setting 'parity': a value is missing"),
    "open quote": (b'zone = "a\nparity = 1', "setting 'zone': a value is missing or not closed"),
    "open list": (b'drive = ["a", "b"\nparity = 1', "line 1, setting 'drive': the list lacks"),
    "no list": (b'drive = "a", "b"', "setting 'drive': .* follows the value"),
    "twice": (b'drive = "a"\nparity = 0\ndrive = "b"', "line 3, setting 'drive': an earlier line"),
    "section": (b"# a\r\n[serve]", r"embank.toml: line 2: '\[serve\]' is no setting"),
    "UTF-16": ('memory = "1GiB"'.encode("utf-16"), "embank.toml: .*save it as UTF-8"),
}


@pytest.mark.parametrize(("contents", "words"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_of_flags_starts_nothing(tmp_path, monkeypatch, contents, words):
    monkeypatch.chdir(tmp_path)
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
