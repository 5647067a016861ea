"""The program of the manual's page for plain gRPC clients."""

import re
import subprocess
import sys
from pathlib import Path

import embank


def test_the_manuals_program_needs_its_higher_limit(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "grpc.md").read_text()
    program = re.search(r"```python\n(.*?)```", manual, re.S)[1]
    with embank.serve(tmp_path, shards=1) as server, embank.connect(server.address) as client:
        for text, rows in [(program.replace("16 * 2**20", "4 * 2**20"), 0), (program, 20_000)]:
            done = subprocess.run([sys.executable, "-c", text, server.address], capture_output=True)
            assert (b"RESOURCE_EXHAUSTED" in done.stderr) == (rows == 0)
            assert client.table("users").size() == rows
