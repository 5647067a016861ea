"""SparseCore's stacked, padded and rotated tensors."""

import contextlib

import numpy as np
import pytest

import embank
from embank import tpu
from embank.compat.placement_pb2 import SparseCoreTableLayouts
from goldens import golden, mutations

CASES = golden("sparse_core_layouts")["cases"]


def create(client, case):
    return [
        client.create_table(
            t["table_name"],
            t["shape"][1],
            vocabulary_size=t["shape"][0],
            optimizer=embank.Adagrad(),
        )
        for t in case["tables"]
    ]


def as_saved(case):
    layouts = SparseCoreTableLayouts()
    for table in case["tables"]:
        layouts.tables.add(
            table_name=table["table_name"],
            stacked_table_name=table["stacked_table_name"],
            num_sparse_cores=case["num_partitions"] * case["cores_per_partition"],
            num_partitions=case["num_partitions"],
            total_rows_per_sparse_core_shard=table["rows_per_core"],
            unsharded_shape=table["shape"],
            unsharded_padded_shape=table["padded_shape"],
            sparse_core_shard_row_offset=table["row_offset"],
            sparse_core_shard_rotation=table["rotation"],
            per_sparse_core_batch_size=16,
            num_features=1,
        )
    return layouts


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['num_partitions']} chips")
def test_stacks_are_tensorflows_in_both_directions(client, case):
    hardware = {name: case[name] for name in ("num_partitions", "cores_per_partition")}
    stacks = tpu.sparse_core_stacks(reversed(create(client, case)), **hardware, order="tensorflow")
    assert stacks == tpu.parse_sparse_core_stacks(as_saved(case).SerializeToString())
    random = np.random.default_rng(1)
    for name, stack in stacks.items():
        members = [table for table in case["tables"] if table["stacked_table_name"] == name]
        real = np.zeros(stack.shape, bool)
        for table in members:
            real[table["physical_row_by_id"], : table["shape"][1]] = True
        weights, accumulators = np.where(real, random.random((2, *real.shape), np.float32), np.nan)

        stack.load(client, weights, accumulators=accumulators)
        for table in members:
            place = table["physical_row_by_id"], slice(table["shape"][1])
            state = client.table(table["table_name"]).retrieve()
            assert np.array_equal(state["parameters"], weights[place])
            assert np.array_equal(state["accumulators"], accumulators[place])
        stacked = stack.retrieve(client)
        assert np.array_equal(stacked["parameters"], np.nan_to_num(weights))
        assert np.array_equal(stacked["accumulators"], np.nan_to_num(accumulators, nan=0.1))


def test_only_tables_with_the_same_optimizer_share_a_stack(client):
    tables = [
        client.create_table(name, 4, vocabulary_size=9, optimizer=embank.SGD(rate))
        for name, rate in {"a": 1, "b": 2, "c": 1}.items()
    ]
    hardware = {"num_partitions": 1, "cores_per_partition": 2}
    assert list(tpu.sparse_core_stacks(tables, **hardware)) == ["a_c", "b"]
    with pytest.raises(embank.InvalidArgument, match="'open': it has no vocabulary_size"):
        tpu.sparse_core_stacks([client.create_table("open", 4)], **hardware)


def test_a_bad_stack_changes_no_table(client):
    case = CASES[1]
    tables = create(client, case)
    stack = tpu.parse_sparse_core_stacks(as_saved(case))["a_b_d"]
    weights = np.ones(stack.shape)
    with pytest.raises(embank.InvalidArgument, match=r"stack 'a_b_d'.* of shape \(256, 8\)"):
        stack.load(client, weights[1:])
    weights[stack.rows_of(stack.tables[-1], 63), 0] = np.inf
    with pytest.raises(
        embank.InvalidArgument, match="table 'd': the parameters hold inf in row 63"
    ):
        stack.load(client, weights)
    assert [table.size() for table in tables] == [0] * 4
    client.drop_table("b")
    client.create_table("b", 8, vocabulary_size=71, optimizer=embank.Adagrad())
    with pytest.raises(embank.InvalidArgument, match=r"'b' has shape \(71, 8\).*\(70, 8\)"):
        stack.retrieve(client)


def test_damaged_layouts_are_refused_or_keep_rows_apart():
    accepted = 0
    for layouts in mutations([as_saved(case).SerializeToString() for case in CASES], 10_000):
        with contextlib.suppress(embank.InvalidArgument):
            for stack in tpu.parse_sparse_core_stacks(layouts).values():
                rows = np.concatenate(
                    [stack.rows_of(t, np.arange(t.shape[0])) for t in stack.tables]
                )
                assert len(set(rows)) == len(rows)
                assert 0 <= rows.min() <= rows.max() < stack.shape[0]
                accepted += 1
    assert accepted > 0


def test_the_order_of_a_stack_is_never_guessed(client):
    shapes = {"users": (610, 16), "items": (1000, 16)}
    weights = {name: np.random.default_rng(0).random(shape, "f") for name, shape in shapes.items()}
    tables = [client.create_table(name, 16, vocabulary_size=len(w)) for name, w in weights.items()]
    hardware = {"num_partitions": 2, "cores_per_partition": 4}
    with pytest.raises(embank.InvalidArgument, match="pass order='tensorflow' or order='jax'"):
        tpu.sparse_core_stacks(tables, **hardware)
    assert list(tpu.sparse_core_stacks(tables, **hardware, order="tensorflow")) == ["items_users"]

    on_cores = [np.pad(w, [(0, -len(w) % 64), (0, 0)]).reshape(-1, 8, 16) for w in weights.values()]
    stacked = np.concatenate([on_cores[0], np.roll(on_cores[1], 4, axis=1)]).swapaxes(0, 1)
    stack = tpu.sparse_core_stacks(tables, **hardware, order="jax")["users_items"]
    stack.load(client, stacked.reshape(-1, 16))
    np.testing.assert_equal({t.name: t.retrieve()["parameters"] for t in tables}, weights)
