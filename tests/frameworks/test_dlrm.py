"""The PyTorch example, as its users run it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import dlrm_checkpoints
import embank
from support import assert_same_state, counter, increment

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
EXAMPLE = Path(__file__).parents[2] / "examples/dlrm.py"


def test_a_preempted_job_ends_as_an_undisturbed_one(ratings, server, client, tmp_path):
    command = [*TORCHRUN, "--nproc-per-node=2", EXAMPLE, "--data", ratings, "--max-rows=40000"]
    command += ["--epochs=2", "--batch-size=255", "--save-every=40"]

    def finish(*flags):
        return subprocess.run(
            [*command, *flags], stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    calm = finish(
        "--dir", tmp_path / "calm", "--server", server.address, "--namespace", client.namespace
    )
    assert float(re.findall(r"AUC (\S+)", calm)[-1]) > 0.7

    folder = tmp_path / "preempted"
    with subprocess.Popen([*command, "--dir", folder], stdout=subprocess.PIPE, text=True) as job:
        # This comes between two checkpoints, so the tables are ahead of the last.
        assert any(line.startswith("Epoch 1/2") for line in job.stdout)
        job.terminate()
    resumed = finish("--dir", folder)
    step, last = map(int, re.search(r"Resumed at step (\d+) of (\d+)", resumed).groups())
    assert 0 < step < last
    assert resumed.splitlines()[-1] == calm.splitlines()[-1]

    actual, expected = (
        torch.load(path / f"step-{last}.pt") for path in (folder, tmp_path / "calm")
    )
    torch.testing.assert_close(actual["model"], expected["model"], rtol=0, atol=0)
    assert len(list(folder.glob("*.pt"))) == 2
    with (
        embank.serve(folder / "store") as own,
        embank.connect(own.address, namespace="dlrm") as kept,
    ):
        for name in ("userId", "movieId"):
            assert_same_state(kept.table(name).retrieve(), client.table(name).retrieve())


def test_only_the_same_job_is_rewound(client, tmp_path):
    assert dlrm_checkpoints.rewind(client, tmp_path, "dim 8") is None
    table = counter(client)
    increment(table, [1])
    with pytest.raises(embank.AlreadyExists, match="another job's tables"):
        dlrm_checkpoints.rewind(client, tmp_path, "dim 8")
    dlrm_checkpoints.save(client, tmp_path, {}, 1, "dim 8")
    increment(table, [1])
    with pytest.raises(embank.FailedPrecondition, match="with dim 8, and this one has dim 4"):
        dlrm_checkpoints.rewind(client, tmp_path, "dim 4")
    with pytest.raises(embank.NotFound, match="pass its --dir"):
        dlrm_checkpoints.rewind(client, tmp_path / "other", "dim 8")
    assert table.lookup([1]).item() == 2
    assert dlrm_checkpoints.rewind(client, tmp_path, "dim 8") == tmp_path / "step-1.pt"
    assert table.lookup([1]).item() == 1
