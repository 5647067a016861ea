"""Orbax checkpoints that the real libraries have written, and that they restore."""

import dataclasses
import os
import shutil
import subprocess
import sys

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest

import embank
import sparse_core
from damaged_files import check_damage_is_refused, refusal
from embank import io, tpu
from embank.io import _orbax, _orbax_writer
from sparse_core import Job, embedding_spec, state_of, train

ORDER = ["users", "wide", "ads", "items"]
STACK = "model/layer.value.users_ads_items"


@pytest.fixture(params=["whole chunks", "streamed chunks"])
def chunks(request, monkeypatch):
    if request.param == "streamed chunks":
        monkeypatch.setattr(_orbax, "LARGEST_WHOLE_CHUNK", 32)
        monkeypatch.setattr(_orbax_writer, "_CHUNK_BYTES", 4000)


def import_all(client, folder, names=ORDER, **options):
    return [io.import_table(client, folder, name, **options) for name in names]


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("order", "saved_on", "restored_on"),
    [(ORDER, (2, 4), (4, 2)), (ORDER[::-1], (1, 2), (8, 4)), (sorted(ORDER), (8, 4), (2, 4))],
)
def test_stacks_train_on_and_go_back_to_any_topology(
    client, tmp_path, order, saved_on, restored_on
):
    job, next_job = Job(order, *saved_on), Job(order, *restored_on)
    job.save(tmp_path / "job")
    tables = import_all(client, tmp_path / "job", order)
    np.testing.assert_equal(state_of(client, order), job.state)
    assert {(table.step, table.optimizer.bias_correction) for table in tables} == {(1000, True)}
    train(tables, 1001)
    trained = state_of(client, order)
    assert not np.array_equal(trained["users"]["parameters"], job.state["users"]["parameters"])

    topology = dict(zip(["chips", "cores_per_chip"], restored_on, strict=True))
    for name, how in {"by spec": {"spec": next_job.spec}, "by topology": topology}.items():
        assert io.export_tables(client, tmp_path / name, order, **how) == [
            f"{tmp_path / name}/1001"
        ]
        restored = next_job.restore(tmp_path / name, next_job.variables())
        np.testing.assert_equal(next_job.unstack(restored.model, next_job.spec), trained)
        assert tpu.parse_sparse_core_stacks(
            restored.embedding_spec
        ) == tpu.parse_sparse_core_stacks(next_job.spec)

    io.export_tables(client, tmp_path / "job", order, into=True, **topology)
    restored = next_job.restore(tmp_path / "job")
    assert restored.embedding_spec == next_job.spec
    np.testing.assert_equal(
        next_job.unstack(restored.model["layer"]["value"], next_job.spec), trained
    )


@pytest.mark.parametrize("handler", [{}, {"use_ocdbt": False}, {"use_zarr3": True}], ids=str)
def test_an_export_into_a_checkpoint_keeps_all_else(client, tmp_path, handler, chunks):
    job = Job(ORDER, 2, 4)
    job.save(tmp_path, **handler)
    before = files_in(tmp_path / "1000")
    train(import_all(client, tmp_path, ["items"]), 1007)
    expected = job.state | state_of(client, ["items"])
    assert io.export_tables(client, tmp_path, ["items"], into=True) == [f"{tmp_path}/1007"]
    assert files_in(tmp_path / "1000") == before

    for _ in ("the new step", "the same step, changed in place"):
        restored = job.restore(tmp_path, optimizer=ocp.args.PyTreeRestore())
        np.testing.assert_equal(job.unstack(restored.model["layer"]["value"], job.spec), expected)
        np.testing.assert_equal(restored.model["dense"], job.model()["dense"])
        np.testing.assert_equal(restored.optimizer, {"step": {"value": 1007}, "mu": np.ones(3)})
        assert restored.model["name"] == "job"
        train([client.table("items")], 1007)
        expected |= state_of(client, ["items"])
        io.export_tables(client, tmp_path, ["items"], into=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1000", "1007"]
    import_all(client, tmp_path, replace=True)
    np.testing.assert_equal(state_of(client, ORDER), expected)


def test_checkpoints_of_four_devices_and_of_keras_rs(client, tmp_path):
    environment = {"KERAS_BACKEND": "jax", "JAX_NUM_CPU_DEVICES": "4"}
    command = [sys.executable, sparse_core.__file__, client.address, client.namespace, tmp_path]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (embedding_spec.SGDOptimizerSpec, embank.SGD(0.001)),
        (embedding_spec.AdagradOptimizerSpec, embank.Adagrad()),
        (embedding_spec.FTRLOptimizerSpec, embank.FTRL(0.01)),
        (
            embedding_spec.AdagradMomentumOptimizerSpec,
            embank.AdagradMomentum(momentum=0.9, initial_accumulator_value=0.1),
        ),
    ],
)
def test_each_rule_has_its_slots_in_both_directions(client, tmp_path, rule, expected):
    job = Job(["users", "ads"], 1, 2, rule())
    job.save(tmp_path / "job")
    assert import_all(client, tmp_path / "job", job.tables)[0].optimizer == expected
    io.export_tables(client, tmp_path / "out", spec=job.spec)
    restored = job.restore(tmp_path / "out", job.variables()).model
    np.testing.assert_equal(job.unstack(restored, job.spec), job.state)
    # SparseCore would divide by an accumulator of zero in the padding.
    assert np.min(getattr(restored["users_ads"].slot, "accumulator", 1)) > 0


def test_an_export_comes_back_with_its_definition_and_step(client, tmp_path):
    optimizer = embank.Adagrad(0.3, clipvalue=(-1, 2))
    table = client.create_table("t", 5, vocabulary_size=77, optimizer=optimizer)
    train([table], 12)
    for _ in range(2):
        io.export_tables(client, tmp_path, ["t"], chips=2, cores_per_chip=2)
    back = io.import_table(client, tmp_path, "back")
    assert (back.optimizer, back.initializer, back.step) == (optimizer, table.initializer, 12)
    np.testing.assert_equal(back.retrieve(), table.retrieve())
    (tmp_path / "2024").mkdir()
    (tmp_path / "2024/notes").touch()
    with pytest.raises(embank.FailedPrecondition, match="other files than a checkpoint's"):
        io.export_tables(client, tmp_path / "2024", chips=2, cores_per_chip=2, overwrite=True)


def test_a_stack_of_an_unknown_layout_is_never_read_as_a_table(client, tmp_path):
    job = Job(["users", "ads", "items"], 2, 4)
    job.save(tmp_path / "job")
    spec = (tmp_path / "job/1000/embedding_spec/proto.pbtxt").rename(tmp_path / "spec.pbtxt")
    for tensor in (None, f"{STACK}.table"):
        assert "spec=FILE" in refusal(client, tmp_path / "job", "users", tensor=tensor)
    assert "slot of a stack" in refusal(client, tmp_path / "job", tensor=f"{STACK}.slot.momentum")
    other = Job(["users", "ads", "items"], 8, 4).spec
    assert "on 32 cores" in refusal(client, tmp_path / "job", "users", spec=other)
    import_all(client, tmp_path / "job", job.tables, spec=spec)
    np.testing.assert_equal(state_of(client, job.tables), job.state)
    import_all(
        client, tmp_path / "job/1000/model", job.tables, chips=2, cores_per_chip=4, replace=True
    )
    np.testing.assert_equal(state_of(client, job.tables), job.state)


def test_a_stack_under_another_name_is_refused(client, tmp_path):
    job = Job(["users"], 1, 2)
    job.save(tmp_path, model={"rows": job.variables()["users"].table})
    assert "has the shape of the SparseCore stack 'users'" in refusal(client, tmp_path)


def test_the_stacks_of_pmap_have_an_axis_of_chips(client, tmp_path, chunks):
    job = Job(["users", "ads"], 2, 2)
    model = jax.tree.map(lambda array: array.reshape(2, -1, 8), job.variables())
    job.save(tmp_path, model=model)
    train(import_all(client, tmp_path, ["users"]), 1001)
    io.export_tables(client, tmp_path, ["users"], into=True)
    import_all(client, tmp_path, ["ads"])
    restored = job.restore(tmp_path, model).model
    flat = jax.tree.map(lambda array: array.reshape(-1, 8), restored)
    np.testing.assert_equal(job.unstack(flat, job.spec), state_of(client, job.tables))
    np.testing.assert_equal(state_of(client, ["ads"])["ads"], job.state["ads"])


def test_slots_of_a_rule_that_we_lack_stop_the_import(client, tmp_path):
    job = Job(["users"], 1, 2, embedding_spec.LaPropOptimizerSpec())
    job.save(tmp_path)
    assert "slot.mu" in refusal(client, tmp_path)
    table = io.import_table(client, tmp_path, "renamed", weights_only=True)
    np.testing.assert_equal(table.retrieve()["parameters"], job.state["users"]["parameters"])


def test_plain_arrays_come_with_the_state_of_optax(client, tmp_path, chunks):
    random = np.random.default_rng(0)
    weights = {name: {"embedding": random.random((9, 4), "f")} for name in ("users", "items")}
    weights["items"]["embedding"] = weights["items"]["embedding"].astype(jax.numpy.bfloat16)
    adam = optax.adam(0.1)
    _, state = adam.update(weights, adam.init(weights))
    tree = {"params": weights, "opt_state": state, "step": 1}
    ocp.PyTreeCheckpointer().save(tmp_path / "flax", tree)
    assert "'params.items.embedding', 'params.users.embedding'" in refusal(
        client, tmp_path / "flax"
    )
    for name, table in zip(weights, import_all(client, tmp_path / "flax", weights), strict=True):
        saved = [own[name]["embedding"].astype("f") for own in (weights, state[0].mu, state[0].nu)]
        np.testing.assert_equal(list(table.retrieve().values())[1:], list(map(np.array, saved)))
    train([client.table("users")], 2)
    io.export_tables(client, tmp_path / "flax", ["users"], into=True)
    restored = ocp.PyTreeCheckpointer().restore(tmp_path / "flax", tree)
    trained = client.table("users").retrieve()
    np.testing.assert_equal(
        restored["params"], weights | {"users": {"embedding": trained["parameters"]}}
    )
    np.testing.assert_equal(
        np.array(restored["opt_state"][0].nu["users"]["embedding"]), trained["velocities"]
    )
    assert restored["step"] == 2


def test_the_latest_finished_step_is_read_and_listed(client, tmp_path):
    job = Job(ORDER, 1, 2)
    for step in (9, 10):
        job.save(tmp_path, step)
    shutil.copytree(tmp_path / "9", tmp_path / "11.orbax-checkpoint-tmp-0")
    assert io.import_table(client, tmp_path, "users").step == 10
    assert io.import_table(client, tmp_path / "9", "old", tensor="users").step == 9
    listed = {tensor.key: tensor for tensor in io.list_tensors(tmp_path)}
    ads = f"{STACK}.table:ads"
    assert dataclasses.astuple(listed[ads]) == (ads, "float32", (3, 5), "parameters", ads, True)
    assert listed[f"{STACK}.slot.velocity"].role == "velocities"
    assert f"'{ads}'" in refusal(client, tmp_path)


@pytest.mark.parametrize("handler", [{}, {"use_ocdbt": False}], ids=str)
def test_a_damaged_checkpoint_changes_nothing(client, tmp_path, handler, chunks):
    Job(["users"], 1, 2).save(tmp_path, **handler)
    data = [path for path in (tmp_path / "1000/model").rglob("*") if path.is_file()]
    largest = max(data, key=lambda path: path.stat().st_size)
    check_damage_is_refused(client, tmp_path, largest)
    if not handler:
        for name in ("model/_METADATA", "model/manifest.ocdbt", "embedding_spec/proto.pbtxt"):
            check_damage_is_refused(client, tmp_path, tmp_path / "1000" / name)
    largest.unlink()
    refusal(client, tmp_path)


def test_an_export_that_does_not_fit_changes_no_file(client, tmp_path):
    job = Job(ORDER, 2, 4)
    job.save(tmp_path)
    before = files_in(tmp_path)
    import_all(client, tmp_path, ["users"])
    import_all(client, tmp_path, ["ads"], weights_only=True)
    client.create_table("items", 8, vocabulary_size=131, optimizer=embank.Adam())
    client.create_table("other", 8, vocabulary_size=130)
    client.create_table("open", 8)
    for table, options, words in [
        ("users", {}, "give its spec=FILE, or its chips=N and cores_per_chip=N, or pass into=True"),
        ("users", {"chips": 1, "cores_per_chip": 2}, "is no export; pass overwrite=True"),
        ("other", {"chips": 1, "cores_per_chip": 2}, "add a step with nothing but tables"),
        ("users", {"spec": job.spec}, "export just those"),
        ("users", {"into": True, "chips": 1, "cores_per_chip": 2}, "export all tables of"),
        ("users", {"into": True, "spec": Job(ORDER[::-1], 2, 4).spec}, "it has the stacks"),
        ("ads", {"into": True}, "holds momenta, which the export of table 'ads' lacks"),
        ("items", {"into": True}, r"has shape \[130, 8\]"),
        ("other", {"into": True}, "no table named 'other'"),
        ("open", {"into": True}, "cannot hold the ids"),
    ]:
        with pytest.raises(embank.Error, match=words):
            io.export_tables(client, tmp_path, [table], **options)
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("place", ["", "1000"])
def test_an_interrupted_export_leaves_the_checkpoint_as_it_was(
    client, tmp_path, monkeypatch, place
):
    def fail(*_):
        raise embank.Unavailable("the server is gone")

    Job(ORDER, 2, 4).save(tmp_path)
    before = files_in(tmp_path)
    train(import_all(client, tmp_path), 1001)
    monkeypatch.setattr(_orbax_writer.ItemWriter, "copy", fail)
    with pytest.raises(embank.Unavailable):
        io.export_tables(client, tmp_path / place, into=True)
    assert files_in(tmp_path) == before
