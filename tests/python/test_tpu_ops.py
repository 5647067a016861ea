"""embank.tpu's ops against TensorFlow's registry."""

import inspect

import numpy as np
import pytest

import embank
from embank import tpu
from goldens import GOLDEN, golden
from support import assert_same_state

OPS = golden("tpu_ops")
RULES = {
    "StochasticGradientDescent": embank.SGD,
    "Adagrad": embank.Adagrad,
    "FTRL": embank.FTRL,
    "ADAM": embank.Adam,
    "Momentum": embank.Momentum,
    "AdagradMomentum": embank.AdagradMomentum,
}
PORTED = [name for name in OPS["signatures"] if name.startswith("Xla")] + [
    f"{verb}TPUEmbedding{rule}Parameters" for verb in ("Load", "Retrieve") for rule in RULES
]

FTRL = {
    "beta": 0.1,
    "learning_rate_power": -0.2,
    "l1_regularization_strength": 0.3,
    "l2_regularization_strength": 0.4,
    "multiply_linear_by_learning_rate": True,
}
# For each op: an optimizer with no setting at its default, and the same in the op's words.
UPDATES = {
    "XlaSparseCoreSgd": (embank.SGD(), {}),
    "XlaSparseCoreAdagrad": (embank.Adagrad(), {}),
    "XlaSparseCoreAdagradMomentum": (
        embank.AdagradMomentum(momentum=0.1, epsilon=0.2, use_nesterov=True, beta2=0.3, exponent=4),
        {"beta_1": 0.1, "epsilon": 0.2, "use_nesterov": True, "beta_2": 0.3, "exponent": 4},
    ),
    "XlaSparseCoreAdam": (
        embank.Adam(beta_1=0.1, beta_2=0.2, epsilon=0.3, sum_inside_sqrt=False),
        {"beta_1": 0.1, "beta_2": 0.2, "epsilon": 0.3, "use_sum_inside_sqrt": False},
    ),
    "XlaSparseCoreFtrl": (embank.FTRL(**FTRL), FTRL),
}


@pytest.mark.parametrize("name", PORTED)
def test_inputs_and_attributes_are_named_and_ordered_as_in_the_op(name):
    op = getattr(tpu, name)
    given = [p for p in inspect.signature(op).parameters.values() if p.name != "client"]
    wanted = OPS["signatures"][name]
    assert [p.name for p in given if p.kind != p.KEYWORD_ONLY] == wanted["inputs"]
    assert [p.name for p in given if p.kind == p.KEYWORD_ONLY] == wanted["attrs"]
    assert getattr(tpu, op.__name__) is op
    assert op.__name__.replace("_", "") == name.lower()


@pytest.mark.parametrize("rule", RULES)
def test_what_a_host_loads_it_retrieves_in_the_ops_order(client, rule):
    options = {"vocabulary_size": 5, "optimizer": RULES[rule](), "layout": "mod"}
    table = client.create_table("t", 3, **options)
    names = OPS["signatures"][f"RetrieveTPUEmbedding{rule}Parameters"]["outputs"]
    tensors = np.random.default_rng(1).random((len(names), 2, 3), np.float32)
    host = {"num_shards": 2, "shard_id": 1}
    getattr(tpu, f"LoadTPUEmbedding{rule}Parameters")(client, *tensors, table_id=0, **host)
    assert_same_state(
        table.retrieve(ids=[1, 3]),
        {"ids": np.array([1, 3]), **dict(zip(names, tensors, strict=True))},
    )
    result = getattr(tpu, f"RetrieveTPUEmbedding{rule}Parameters")(client, table_name="t", **host)
    assert np.array_equal(result, tensors if len(names) > 1 else tensors[0])


@pytest.mark.parametrize("case", OPS["load_checks"], ids=str)
def test_load_accepts_what_tensorflow_accepts(client, case):
    table = client.create_table("t", 3, vocabulary_size=4, optimizer=embank.Adagrad())
    names = {"table_id": case["table_id"], "table_name": case["table_name"]}

    def load():
        tensors = map(np.ones, case["shapes"])
        tpu.LoadTPUEmbeddingAdagradParameters(client, *tensors, **names, num_shards=1, shard_id=0)

    if "error" in case:
        with pytest.raises(embank.InvalidArgument):
            load()
    else:
        load()
    assert table.size() == (0 if "error" in case else 4)


def test_the_first_op_brings_the_config_and_an_op_must_fit_its_table(client):
    config = (GOLDEN / "configs/defaults.pb").read_bytes()
    host = {"table_id": 1, "num_shards": 100, "shard_id": 0}
    _, accumulators = tpu.retrieve_tpu_embedding_adagrad_parameters(client, **host, config=config)
    assert np.array_equal(accumulators, np.full((2, 17), 0.1, np.float32))
    with pytest.raises(embank.InvalidArgument, match="is adagrad, and this op is for sgd"):
        tpu.load_tpu_embedding_stochastic_gradient_descent_parameters(client, accumulators, **host)


@pytest.mark.parametrize("name", UPDATES)
def test_a_sparse_core_op_is_an_update_with_the_tables_settings(client, name):
    optimizer, settings = UPDATES[name]
    options = {"dim": 2, "optimizer": optimizer, "initializer": embank.Constant(1)}
    table, twin = (client.create_table(label, **options) for label in ("t", "twin"))
    step = {"indices": [3, 5], "gradient": [[1, 2], [3, 4]], "learning_rate": 0.5}
    signature = OPS["signatures"][name]
    arguments = dict.fromkeys(signature["inputs"], table) | step | settings | {"feature_width": 2}

    wrong = {setting: value + 0.25 for setting, value in settings.items()} | {"feature_width": 3}
    wrong |= {key: np.ones((9, 2)) for key, value in arguments.items() if value is table}
    for key, value in wrong.items():
        with pytest.raises(embank.InvalidArgument, match=r"set_optimizer|its dim|ndarray"):
            getattr(tpu, name)(**arguments | {key: value})

    result = getattr(tpu, name)(**arguments)
    assert np.atleast_1d(result).tolist() == [table] * len(signature["outputs"])
    twin.update(step["indices"], step["gradient"], learning_rate=0.5)
    assert_same_state(table.retrieve(), twin.retrieve())


def test_sharded_names():
    for case in golden("sharded_filenames")["cases"]:
        basename, shards = case["basename"], case["num_shards"]
        assert tpu.sharded_filename(basename, case["shard"], shards) == case["filename"]
        assert tpu.sharded_filespec(basename, shards) == case["filespec"]
