"""State dicts and distributed checkpoints that PyTorch has written, and that it loads."""

import argparse
import json
import pickle
import shutil

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict

import embank
from damaged_files import check_damage_is_refused, refusal
from embank import io


class Model(nn.Module):
    def __init__(self, items=40):
        super().__init__()
        torch.manual_seed(0)
        self.users = nn.Embedding(50, 4)
        self.items = nn.Embedding(items, 4)
        self.head = nn.Linear(4, 1)


class MakesFile:
    """Unpickling it has an effect that a test can see."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return shutil.copyfile, (__file__, str(self.path))


def step(model, optimizer):
    for parameter in model.parameters():
        parameter.grad = torch.sin(parameter.detach()) + 2
    optimizer.step()


def weights_of(table):
    return torch.from_numpy(table.retrieve()["parameters"])


@pytest.mark.parametrize(
    "make",
    [
        lambda given: torch.optim.Adam(given, 0.1, betas=(0.8, 0.9)),
        lambda given: torch.optim.Adagrad(given, 0.1),
        lambda given: torch.optim.SGD(given, 0.1, momentum=0.7, nesterov=True),
    ],
    ids=["Adam", "Adagrad", "momentum"],
)
def test_a_training_checkpoint_trains_on_alike_and_takes_the_table_back(client, tmp_path, make):
    model, path = Model(), tmp_path / "last.ckpt"
    optimizer = make(model.parameters())
    step(model, optimizer)
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 3}, path)
    table = io.import_table(client, path, "users")
    table.update(np.arange(50), torch.sin(weights_of(table)) + 2, step=(table.step or 0) + 1)
    head = model.head.weight.clone()
    step(model, optimizer)
    torch.testing.assert_close(weights_of(table), model.users.weight)

    io.export_tables(client, path, ["users"], into=True)
    saved = torch.load(path)
    assert (saved["epoch"], saved["model"]["head.weight"].tolist()) == (3, head.tolist())
    assert torch.equal(saved["model"]["users.weight"], weights_of(table))
    torch.testing.assert_close(saved["optimizer"]["state"][0], optimizer.state_dict()["state"][0])


def test_slots_are_not_paired_by_position_among_tables_of_one_shape(client, tmp_path):
    model, path = Model(items=50), tmp_path / "model.pt"
    for parameters in (model.parameters(), model.named_parameters()):
        optimizer = torch.optim.Adagrad(parameters)
        step(model, optimizer)
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, path)
        slots = None
        if "param_names" not in optimizer.param_groups[0]:
            assert "'optimizer.state.0.sum', 'optimizer.state.1.sum'" in refusal(
                client, path, "items"
            )
            slots = {"accumulators": "optimizer.state.1.sum"}
        table = io.import_table(client, path, "items", slots=slots, replace=True)
        expected = optimizer.state[model.items.weight]["sum"]
        np.testing.assert_equal(table.retrieve()["accumulators"], expected.numpy())


ROWS = torch.randn(30, 8, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        ROWS.bfloat16(),
        ROWS.half(),
        ROWS.double(),
        ROWS[7:20],
        ROWS.T,
        ROWS[:, 2:5],
        nn.Parameter(ROWS),
    ],
    ids=["float32", "bfloat16", "float16", "float64", "rows", "transposed", "columns", "parameter"],
)
def test_a_lone_tensor_of_any_type_and_view(client, tmp_path, rows, is_zip):
    torch.save(rows, tmp_path / "rows.bin", _use_new_zipfile_serialization=is_zip)
    assert torch.equal(
        weights_of(io.import_table(client, tmp_path / "rows.bin", "t")), rows.float()
    )


def test_foreign_objects_are_passed_over_and_never_run(client, tmp_path):
    model, path, made = Model(), tmp_path / "model.pth", tmp_path / "made"
    extras = {"flags": argparse.Namespace(a=1), "loss": np.float64(1), "x": MakesFile(made)}
    for saved in (model, {"state_dict": model.state_dict(), **extras}):
        torch.save(saved, path)
        table = io.import_table(client, path, "users", replace=True)
        assert torch.equal(weights_of(table), model.users.weight)
    with pytest.raises(
        embank.FailedPrecondition, match=r"loading it would run argparse\.Namespace"
    ):
        io.export_tables(client, path, ["users"], into=True)
    torch.save(MakesFile(made), path, _use_new_zipfile_serialization=False)
    assert "loading it would run" in refusal(client, path)
    (tmp_path / "sharded").mkdir()
    (tmp_path / "sharded/.metadata").write_bytes(pickle.dumps(MakesFile(made)))
    refusal(client, tmp_path / "sharded")
    assert not made.exists()


def test_a_hugging_face_folder_of_shards(client, tmp_path):
    state = Model().state_dict()
    files = {
        key: f"pytorch_model-0000{index % 2 + 1}-of-00002.bin" for index, key in enumerate(state)
    }
    for name in set(files.values()):
        torch.save({key: state[key] for key in state if files[key] == name}, tmp_path / name)
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    assert torch.equal(
        weights_of(io.import_table(client, tmp_path, "items")), state["items.weight"]
    )
    assert "'users.weight', 'head.weight', 'items.weight'" in refusal(client, tmp_path)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_with_its_optimizer(client, tmp_path):
    model = Model(items=50)
    optimizer = torch.optim.Adam(model.parameters(), 0.25)
    step(model, optimizer)
    dcp.save(
        dict(zip(["model", "optim"], get_state_dict(model, optimizer), strict=True)),
        checkpoint_id=tmp_path,
    )
    table = io.import_table(client, tmp_path, "items")
    state = optimizer.state[model.items.weight]
    expected = [model.items.weight.detach(), state["exp_avg"], state["exp_avg_sq"]]
    np.testing.assert_equal(list(table.retrieve().values())[1:], [own.numpy() for own in expected])
    assert (table.step, table.optimizer.learning_rate) == (1, 0.25)
    values = model.items.weight.detach().numpy()
    check_damage_is_refused(
        client, tmp_path, tmp_path / "__0_0.distcp", values=values, tensor="items"
    )
    check_damage_is_refused(client, tmp_path, tmp_path / ".metadata", tensor="items")


def test_a_tensor_that_was_sharded_by_rows_and_columns(client, tmp_path):
    from torch.distributed._shard import sharded_tensor

    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        shards = [
            sharded_tensor.Shard.from_tensor_and_offsets(
                ROWS[top:bottom, left:right].clone(), [top, left], 0
            )
            for top, bottom, left, right in [(11, 30, 3, 8), (0, 11, 0, 8), (11, 30, 0, 3)]
        ]
        saved = sharded_tensor.init_from_local_shards(shards, *ROWS.shape)
        dcp.save({"table": saved}, checkpoint_id=tmp_path)
    finally:
        torch.distributed.destroy_process_group()
    assert torch.equal(weights_of(io.import_table(client, tmp_path, "t")), ROWS)


@pytest.mark.parametrize("rows", [ROWS, ROWS.T.contiguous().T], ids=["streamed", "transposed"])
def test_a_damaged_state_dict_changes_nothing(client, tmp_path, rows):
    torch.save({"weight": rows}, tmp_path / "model.pt")
    values = (rows if rows.is_contiguous() else rows.T).numpy()
    check_damage_is_refused(client, tmp_path / "model.pt", values=values)


def test_an_export_is_a_state_dict_that_a_model_loads(client, tmp_path):
    model, path = Model(), tmp_path / "tables.pt"
    del model.head
    tables = [
        client.create_table(name, 4, vocabulary_size=rows, optimizer=embank.Adagrad(0.5))
        for name, rows in {"users": 50, "items": 40}.items()
    ]
    for dtype in ("bfloat16", "float32"):
        io.export_tables(client, path, tables, dtype=dtype)
        model.load_state_dict(torch.load(path))
        assert torch.equal(
            model.items.weight, weights_of(tables[1]).to(getattr(torch, dtype)).float()
        )
    with pytest.raises(embank.InvalidArgument, match="holds the tables 'items', 'users'"):
        io.export_tables(client, path, ["users"])

    words = client.create_table("words", 3, optimizer=embank.Adagrad(0.5))
    words.update(["a", "b"], np.ones((2, 3)), step=4)
    io.export_tables(client, path, [words], slots={"accumulators": "sum"}, overwrite=True)
    back = io.import_table(client, path, "back")
    np.testing.assert_equal(
        (back.retrieve(), back.optimizer, back.step), (words.retrieve(), words.optimizer, 4)
    )


def test_tied_weights_stay_tied_in_an_export_into_a_state_dict(client, tmp_path):
    torch.save({"embed.weight": ROWS.half(), "bias": ROWS[0]}, tmp_path / "model.pt")
    state = torch.load(tmp_path / "model.pt")
    torch.save(state | {"output.weight": state["embed.weight"]}, tmp_path / "model.pt")
    table = client.create_table("t", 8, vocabulary_size=30)
    io.export_tables(
        client, tmp_path / "model.pt", [table], tensors={"t": "embed.weight"}, into=True
    )
    rounded = weights_of(table).half()
    expected = {"embed.weight": rounded, "bias": ROWS[0], "output.weight": rounded}
    torch.testing.assert_close(torch.load(tmp_path / "model.pt"), expected, atol=0, rtol=0)
