"""Which files the command leaves to the Python package, and how it finds and calls that."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import BINARY

ECHO = """\
import json, os, sys
variables = {k: v for k, v in os.environ.items() if k.startswith("EMBANK_")}
print(json.dumps({"python": sys.executable, "arguments": sys.argv[1:], **variables}))
sys.exit(7)
"""


def new_python(folder, with_package=True):
    """A virtual environment whose embank.io prints how it was called."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    if with_package:
        package = next(folder.glob("lib/*/site-packages")) / "embank"
        package.mkdir()
        (package / "__init__.py").touch()
        package.with_name("grpc.py").touch()
        (package / "io.py").write_text(ECHO)
    (folder / "bin/embank").symlink_to(Path(BINARY).resolve())
    return folder / "bin"


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    return new_python(tmp_path_factory.mktemp("venv"))


def call(folder, *arguments, cwd, path="", **variables):
    environment = {"PATH": str(path), **variables}
    options = {"capture_output": True, "text": True, "cwd": cwd, "env": environment}
    return subprocess.run([folder / "embank", *arguments], **options)


def test_the_files_of_python_libraries_are_handed_over(programs, tmp_path):
    files = {
        "model.bin": b"PK\x03\x04",
        "old.ckpt": b"\x80\x02\x8a",
        "words.bin": b"1 1\na \0\0\0\0",
        "orbax/100/model/_METADATA": b"",
        "torch/.metadata": b"",
        "spark/part-0.parquet": b"",
        "bert/pytorch_model.bin": b"",
        "both/pytorch_model.bin": b"",
        "both/model.safetensors": b"",
    }
    for name, contents in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(contents)
    theirs = ["a.pt", "a.PTH", "a.keras", "a.weights.h5", "a.npz", "a.parquet", "a.csv", "a.csv.gz"]
    theirs += ["model.bin", "old.ckpt", "orbax", "orbax/100", "torch/", "spark", "bert"]
    for name in [*theirs, "gs://bucket/a.npy", "s3://bucket/ckpt"]:
        result = call(programs, "import", name, "--list", cwd=tmp_path)
        assert json.loads(result.stdout)["arguments"] == ["import", "--list", "--", name]
    for name in ("words.bin", "both", "a.npy", "missing.bin"):
        assert call(programs, "import", name, "--list", cwd=tmp_path).returncode in (0, 1)
    for arguments in (["a.pt"], ["a.bin"], ["orbax"], ["new", "--format=orbax"], ["gs://b/a.vec"]):
        assert call(programs, "export", *arguments, "--table=t", cwd=tmp_path).returncode == 7


def test_flags_keep_their_order_and_the_connection_goes_by_variables(programs, tmp_path):
    (tmp_path / "token").write_text("0123456789abcdef")
    (tmp_path / "json.py").write_text("raise SystemExit(9)")
    keys = ["--table", "a b", "--tensor", "-k", "--table=b", "--slot", "linears=$z", "--into"]
    connection = ["--namespace=n", "--timeout=2.5", "--token-file=token", "--tls-ca="]
    variables = {"EMBANK_SERVER": "127.0.0.1:1", "EMBANK_TLS_CA": "missing"}
    result = call(programs, "export", *keys, *connection, "--", "-a.pt", cwd=tmp_path, **variables)
    flags = ["--table=a b", "--tensor=-k", "--table=b", "--slot=linears=$z", "--into"]
    assert json.loads(result.stdout) == {
        "python": str(programs / "python3"),
        "arguments": ["export", *flags, "--", "-a.pt"],
        "EMBANK_SERVER": "127.0.0.1:1",
        "EMBANK_NAMESPACE": "n",
        "EMBANK_TIMEOUT": "2.5",
        "EMBANK_TOKEN_FILE": "token",
        "EMBANK_TLS_CA": "",
        "EMBANK_TLS_CERT": "",
        "EMBANK_TLS_KEY": "",
        "EMBANK_BINARY": str(programs / "embank"),
        "EMBANK_HANDED_OVER": "1",
    }


def test_the_package_is_sought_beside_the_command_and_then_on_the_path(programs, tmp_path):
    bare, arguments = new_python(tmp_path / "bare", False), ["import", "a.pt", "--table=t"]
    result = call(bare, *arguments, cwd=tmp_path, path=f"{tmp_path}{os.pathsep}{programs}")
    assert json.loads(result.stdout)["python"] == str(programs / "python3")
    result = call(bare, *arguments, cwd=tmp_path)
    assert (result.returncode, "pip install" in result.stderr) == (1, True)
    result = call(programs, *arguments, cwd=tmp_path, EMBANK_HANDED_OVER="1")
    assert (result.returncode, "pass --format" in result.stderr) == (1, True)
