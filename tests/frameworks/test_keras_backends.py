"""Keras has one backend in a process, so the tests for all backends run again in others."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

FILES = [
    Path(__file__).with_name(f"test_keras_{part}.py") for part in ("habits", "offload", "programs")
]


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_on_another_backend(backend, tmp_path):
    command = [sys.executable, "-m", "pytest", "-qs", f"--basetemp={tmp_path / 'tests'}", *FILES]
    subprocess.run(command, env=os.environ | {"EMBANK_KERAS_BACKEND": backend}, check=True)
