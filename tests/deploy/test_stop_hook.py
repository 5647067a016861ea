"""The chart's await-margin.sh, beside a real server."""

import subprocess

import embank
from control_plane import CHART
from support import BINARY

ADMIN = "token-of-the-administrator"
READER = "token-of-a-reader-of-one"


def test_a_stop_waits_out_its_patience_if_its_token_is_refused(tmp_path):
    (tmp_path / "tokens").write_text(f"{READER} read one\n{ADMIN}\n")
    (tmp_path / "embank").symlink_to(BINARY)
    with embank.serve(tmp_path / "store", flags=[f"--token-file={tmp_path}/tokens"]) as server:
        result = subprocess.run(
            ["sh", CHART / "files/await-margin.sh", "2"],
            env={
                "PATH": f"{tmp_path}:/usr/bin:/bin",
                "EMBANK_SERVER": server.address,
                "EMBANK_TOKEN_FILE": tmp_path / "tokens",
            },
            capture_output=True,
            text=True,
        )
        server.kill()
    assert result.returncode == 1
    assert "was not seen to be full" in result.stderr
