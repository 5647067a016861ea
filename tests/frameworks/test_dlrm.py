"""The PyTorch example, as its users run it."""

import io
import re
import subprocess
import sys
from pathlib import Path

import torch

import embank
from support import assert_same_state

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
EXAMPLE = Path(__file__).parents[2] / "examples/dlrm.py"


def test_a_preempted_job_ends_as_an_undisturbed_one(ratings, server, client, tmp_path):
    command = [*TORCHRUN, "--nproc-per-node=2", EXAMPLE, "--data", ratings, "--max-rows=40000"]
    command += ["--epochs=2", "--batch-size=255", "--save-every=40"]

    def finish(*flags):
        return subprocess.run(
            [*command, *flags], stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    calm = finish("--server", server.address, "--namespace", client.namespace)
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

    with (
        embank.serve(folder / "store") as own,
        embank.connect(own.address, namespace="dlrm") as kept,
    ):
        actual, expected = (
            torch.load(io.BytesIO(one.checkpoint_file(f"step-{last}", "worker-1")))["parts"][
                "model"
            ]
            for one in (kept, client)
        )
        for name in expected:
            assert "_extra_state" in name or torch.equal(actual[name], expected[name])
        assert len(kept.checkpoints()) == 2
        for name in ("userId", "movieId"):
            assert_same_state(kept.table(name).retrieve(), client.table(name).retrieve())
