"""The `embank` command and embank.io, each handing the other's formats over."""

import numpy as np
import pytest
import torch

from embank import io
from sparse_core import Job
from table_files import random_rows

ROWS = random_rows(6, 3)


def test_the_command_imports_and_exports_pythons_formats(client, command, tmp_path):
    torch.save({"weight": torch.tensor(ROWS)}, tmp_path / "-model.pth")
    assert "imported 6 rows of dim 3" in command("import", tmp_path / "-model.pth", "--table=t")
    report = command.json("export", tmp_path / "t.parquet", "--table=t", "--ids=key")
    assert report["keys"] == {"ids": "key", "parameters": "embedding"}
    assert "pass --replace" in command.fails("import", tmp_path / "t.parquet", "--table=t")
    np.testing.assert_equal(
        io.import_table(client, tmp_path / "t.parquet", "u").lookup(range(6)), ROWS
    )


def test_the_command_stacks_several_tables(client, command, tmp_path):
    job = Job(["users", "items"], 2, 4)
    job.save(tmp_path / "job")
    for name in job.tables:
        command("import", tmp_path / "job", "--table", name)
    flags = ["--table=users", "--table=items", "--chips=2", "--cores-per-chip=4"]
    report = command.json("export", tmp_path / "out", *flags)
    assert [(one["table"], one["rows"]) for one in report["tables"]] == [
        ("users", 301),
        ("items", 130),
    ]
    restored = job.restore(tmp_path / "out", job.variables()).model
    np.testing.assert_equal(job.unstack(restored, job.spec), job.state)


@pytest.mark.parametrize("name", ["no such folder", "folder"])
def test_a_path_that_neither_reads_ends_in_an_error(command, tmp_path, name):
    (tmp_path / "folder/deep").mkdir(parents=True)
    (tmp_path / "folder/deep/_METADATA").touch()
    assert str(tmp_path / name) in command.fails("import", tmp_path / name, "--table=t")


def test_several_tables_go_into_one_checkpoint_of_tensorflow(client, tmp_path):
    for name in "abc":
        client.create_table(name, 3, vocabulary_size=6)
    io.export_tables(client, tmp_path / "ckpt", ["a", "b"], tensors={"b": "model/b"})
    io.export_tables(client, tmp_path / "ckpt", ["c"], tensors={"c": "c"}, into=True)
    for name, key in {"a": "a", "b": "model/b", "c": "c"}.items():
        back = io.import_table(client, tmp_path / "ckpt", f"{name} again", tensor=key)
        np.testing.assert_equal(back.retrieve(), client.table(name).retrieve())
