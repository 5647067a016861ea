"""Flags from arguments, a file and the environment, and the log of `serve` as JSON."""

import json
import os
import socket

import numpy as np
import pytest

import embank
from certificates import Authority
from command_help import least_arguments, verbs
from support import FREE_PORTS, counter, eventually, metric, run


def refused_value(source):
    """No flag takes this, and the error tells where it came from."""
    return f"gs://from-{source}\x01"


def check_sources_of_serve(folder):
    flags = [flag for flag in verbs()["serve",] if flag.name != "--config"]
    assert [flag.name for flag in flags if not flag.variable] == []

    def complaint(environment, file=(), arguments=()):
        """Each source is a list of flags with their values. The stray word stops any start."""
        lines = [f"{flag.name[2:]} = '{value}'\n" for flag, value in file]
        (folder / "flags.toml").write_text("".join(lines))
        result = run(
            *("serve", "stray", f"--config={folder / 'flags.toml'}"),
            *(flag.given(value) for flag, value in arguments),
            env=os.environ | {flag.variable: value for flag, value in environment},
        )
        assert result.returncode == 2, result.stderr
        return result.stderr

    sources = ["environment", "file", "arguments"]
    good = [(flag, flag.default or "2") for flag in flags]
    for count, winner in enumerate(sources, 1):
        for flag in flags:
            said = complaint(*([(flag, refused_value(one))] for one in sources[:count]))
            assert [one for one in sources if f"from-{one}" in said] == [winner], flag.name
        # Nor is anything of the others added to a list.
        losers = ([(flag, refused_value(one)) for flag in flags] for one in sources[: count - 1])
        assert "not expected: stray" in complaint(*losers, good)


def check_sources_of_other_verbs(folder):
    authority = Authority(folder / "authority")
    cert, key = authority.issue("both")
    (folder / "token").write_text("0123456789abcdef")
    np.save(folder / "1.npy", np.ones((1, 1)))
    right = {
        "--token-file": folder / "token",
        "--tls-ca": authority.ca,
        "--tls-cert": cert,
        "--tls-key": key,
    }
    flags = [f"{name}={path}" for name, path in right.items()]
    with embank.serve(folder / "store", shards=1, flags=flags) as server, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        wrong = dict.fromkeys(right, refused_value("environment"))
        wrong["--server"] = f"127.0.0.1:{deaf.getsockname()[1]}"
        right["--server"] = server.address

        def calls():
            return metric(server, "embank_calls_total") or 0

        (folder / "ids").write_text("1")
        more = {
            ("follow",): [f"--from={server.address}", "--from-namespace=other", "--once"],
            ("table", "evict"): ["--before-step=1"],
            ("table", "purge"): [f"--ids={folder / 'ids'}"],
        }
        for verb, arguments in verbs().items():
            if verb == ("serve",):
                continue
            variables = {flag.name: flag.variable for flag in arguments if flag.variable}
            assert variables.keys() == right.keys(), "give each flag with a variable a value here"
            least = [w for w in least_arguments(verb, folder) if w not in ("--from=1", "--ids=1")]
            for values, given in [(right, []), (wrong, [f"{n}={v}" for n, v in right.items()])]:
                before = calls()
                said = run(
                    *(*verb, *least, *more.get(verb, ()), *given),
                    env=os.environ | {variables[name]: str(values[name]) for name in values},
                ).stderr
                for words in ("from-environment", "did not take the call", "token"):
                    assert words not in said, verb
                eventually(lambda before=before: calls() > before)


@pytest.mark.parametrize("check", [check_sources_of_serve, check_sources_of_other_verbs])
def test_every_flag_of_every_verb_comes_before_the_file_and_that_before_the_environment(
    check, tmp_path
):
    assert {("serve",), ("export",), ("checkpoint", "copy"), ("table", "drop")} < verbs().keys()
    check(tmp_path)


def test_the_table_is_dropped_on_the_server_of_the_flag(tmp_path):
    with (
        embank.serve(tmp_path / "a", shards=1) as first,
        embank.serve(tmp_path / "b", shards=1) as second,
        embank.connect(first.address) as kept,
        embank.connect(second.address) as meant,
    ):
        counter(kept)
        counter(meant)
        env = os.environ | {"EMBANK_SERVER": first.address}
        for empty in (["--server", ""], ["--server="]):
            assert (
                "--server: it is empty"
                in run("table", "drop", "t", *empty, "--yes", env=env).stderr
            )
        assert (
            run("table", "drop", "t", "--yes", "--server", second.address, env=env).returncode == 0
        )
        assert (len(kept.tables()), len(meant.tables())) == (1, 0)


def test_an_empty_flag_turns_off_what_the_environment_sets(tmp_path, monkeypatch):
    for name in ("SERVE_TOKEN_FILE", "TOKEN_FILE", "TLS_CA"):
        monkeypatch.setenv(f"EMBANK_{name}", str(tmp_path / "missing"))
    with embank.serve(tmp_path / "store", flags=["--token-file="]) as server:
        result = run("status", "--token-file=", "--tls-ca", "", f"--server={server.address}")
    assert result.returncode == 0, result.stderr


def test_an_empty_flag_does_not_take_the_next_one_for_its_value(tmp_path):
    result = run("serve", "--data=", "--shards=1", "--stop-on-eof", *FREE_PORTS, cwd=tmp_path)
    assert "is empty; give a folder" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_the_arguments_of_serve_come_before_the_environment(tmp_path, monkeypatch):
    for name in ("DATA", "DRIVE", "PARITY", "LISTEN", "METRICS", "SHARDS", "MEMORY", "SYNC"):
        monkeypatch.setenv(f"EMBANK_SERVE_{name}", str(tmp_path / "wrong"))
    monkeypatch.setenv("EMBANK_SERVE_CREATE", "never")
    options = {"parity": 0, "shards": 1, "memory": "32MiB", "sync": "always"}
    embank.serve(tmp_path / "store", drives=[], create="if-missing", **options).stop()
    assert list(tmp_path.iterdir()) == [tmp_path / "store"]
    with pytest.raises(embank.FailedPrecondition, match="cannot find the program"):
        embank.serve(tmp_path / "store", binary="")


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


def test_values_in_the_file_are_taken_byte_for_byte(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [b"1.10", b"007", b"2024-01-01", b"{a}\\n", b"caf\xe9", "caf\u00e9".encode()]
    contents = b"# Latin-1: \xe9\ndrive = [" + b", ".join(names) + b', "it\'s"]'
    (tmp_path / "embank.toml").write_bytes(contents)
    embank.serve(tmp_path / "store", shards=1, flags=["--config=embank.toml"]).stop()
    assert set(os.listdir(b".")) == {*names, b"it's", b"embank.toml", b"store"}


BAD_FILES = {
    "missing": (None, "embank.toml"),
    "misspelt": (b'\nmemroy = "1GiB"', "embank.toml: line 2, setting 'memroy': there is no such"),
    "no-break space": ("parity\u00a0= 1".encode(), r"setting 'parity\\xc2\\xa0'"),
    "wrong": (b'sync = "never"', "embank.toml: line 1, setting 'sync'.*always,interval"),
    "switch": (b"insecure = maybe", "embank.toml: line 1, setting 'insecure'.*maybe"),
    "empty": (b"parity =", "embank.toml: line 1, 'parity =': .*expected value; write name ="),
    "open quote": (b'zone = "a\nparity = 1', "line 1, 'zone = .*: a quote is not closed"),
    "escape": (rb'data = "C:\new"', "line 1, 'data = .*without a backslash"),
    "open list": (b'drive = ["a", "b"\nparity = 1', "line 2, 'parity = 1': .*closing ']'"),
    "list open at the end": (b'\ndrive = ["a",\n', "line 2, 'drive = .*array"),
    "no list": (b'drive = "a", "b"', r'line 1, .drive = .*name = \["a", "b"\]'),
    "nested list": (b'drive = [["a"]]', "line 1, 'drive = .*no nested lists"),
    "twice": (b'drive = "a"\nparity = 0\ndrive = "b"', "line 3, 'drive = .*each name once"),
    "section": (b"# a\r\n[serve]", r"embank.toml: line 2, '\[serve\]': .*no sections"),
    "nameless section": (b"[,]", r"line 1, '\[,\]': .*write name ="),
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


def test_empty_arguments_of_connect_come_before_the_environment(server, tmp_path, monkeypatch):
    monkeypatch.setenv("EMBANK_SERVER", server.address)
    for address in ("", []):
        with pytest.raises(embank.InvalidArgument, match="give HOST:PORT"):
            embank.connect(address)
    for name in ("token_file", "tls_ca", "tls_cert", "tls_key"):
        with pytest.raises(embank.InvalidArgument, match=f"{name} 'gs://b/x' is a URL"):
            embank.connect(**{name: "gs://b/x"})
    for name in ("TOKEN_FILE", "TLS_CA", "TLS_CERT", "TLS_KEY"):
        monkeypatch.setenv(f"EMBANK_{name}", str(tmp_path / "missing"))
    with embank.connect(token_file="", tls_ca="", tls_cert="", tls_key="") as client:
        assert client.tables() == []


def test_an_empty_list_in_the_file_comes_before_the_environment(tmp_path, monkeypatch):
    (tmp_path / "embank.toml").write_text("drive = []")
    monkeypatch.setenv("EMBANK_SERVE_DRIVE", str(tmp_path / "wrong"))
    embank.serve(tmp_path / "store", flags=[f"--config={tmp_path / 'embank.toml'}"]).stop()
    assert not (tmp_path / "wrong").exists()
