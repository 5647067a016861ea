"""The chart's await-margin.sh, when it gets no status from its server."""

import os
import subprocess

import pytest

import embank
from certificates import Authority
from control_plane import CHART
from founder import waiting_founder
from support import BINARY, frozen

ADMIN = "token-of-the-administrator"
READER = "token-of-a-reader-of-one"


@pytest.fixture
def holds_back(tmp_path):
    """Runs the hook, and tells whether it has waited out its patience."""
    program = tmp_path / "embank"
    program.write_text('#!/bin/sh\nexec "$BINARY" "$@" --timeout=1\n')
    program.chmod(0o755)

    def run_hook(server, patience=2, **variables):
        result = subprocess.run(
            ["sh", CHART / "files/await-margin.sh", str(patience)],
            env={
                "PATH": f"{tmp_path}:{os.defpath}",
                "BINARY": BINARY,
                "EMBANK_SERVER": server.address,
                **variables,
            },
            capture_output=True,
            text=True,
        )
        assert ("was not seen to be full" in result.stderr) == bool(result.returncode)
        return result.returncode != 0

    return run_hook


def test_a_server_that_refuses_the_token_is_held_back(holds_back, tmp_path):
    tokens = tmp_path / "tokens"
    tokens.write_text(f"{READER} read one\n{ADMIN}\n")
    with embank.serve(tmp_path / "store", flags=[f"--token-file={tokens}"]) as server:
        assert holds_back(server, EMBANK_TOKEN_FILE=tokens)


def test_a_server_of_another_authority_is_held_back(holds_back, tmp_path):
    cert, key = Authority(tmp_path / "old").issue("server")
    flags = [f"--tls-cert={cert}", f"--tls-key={key}"]
    with embank.serve(tmp_path / "store", flags=flags) as server:
        assert holds_back(server, EMBANK_TLS_CA=Authority(tmp_path / "new").ca)


def test_a_slow_server_is_held_back_and_one_that_has_closed_its_port_is_not(holds_back, tmp_path):
    with embank.serve(tmp_path / "store") as server, frozen(server):
        assert holds_back(server)
    assert not holds_back(server, patience=120)


def test_a_server_that_has_not_begun_to_serve_is_let_go(holds_back, tmp_path):
    with waiting_founder(tmp_path) as server:
        assert not holds_back(server, patience=120)
