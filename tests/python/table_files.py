"""What the tests of `embank import` and `export` share."""

import json
import subprocess

import numpy as np

from goldens import GOLDEN
from support import run

CHECKPOINTS = GOLDEN / "checkpoints"
VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"

# Every value is exact in float16.
WEIGHTS = np.arange(-10, 11, dtype=np.float32).reshape(7, 3) / 8
TOKENS = ["the", "naïve", "東京", ".\u00a0.\u00a0.", "1984", "\u0085", "new york"]
LINES = [" ".join([token, *map(str, row)]) for token, row in zip(TOKENS, WEIGHTS, strict=True)]
GLOVE = "".join(line + "\n" for line in LINES)


class Command:
    """Runs `embank` against one client's server and namespace."""

    def __init__(self, address: str, namespace: str) -> None:
        self.flags = ["--server", address, "--namespace", namespace]

    def run(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        return run(*map(str, arguments), *self.flags)

    def __call__(self, *arguments: object) -> str:
        """What a command that succeeds has told the user."""
        result = self.run(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stderr

    def fails(self, *arguments: object, status: int = 1) -> str:
        result = self.run(*arguments)
        assert (result.returncode, result.stdout) == (status, ""), result.stderr
        return result.stderr

    def json(self, *arguments: object) -> dict:
        result = self.run(*arguments, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def table_names(self) -> list[str]:
        return [table["definition"]["name"] for table in self.json("table", "list")["tables"]]


def random_rows(rows: int, dim: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).normal(size=(rows, dim)).astype(np.float32)
