"""Tables from a TPUEmbeddingConfiguration."""

import contextlib

import numpy as np
import pytest
from google.protobuf import json_format, text_format

import embank
from embank import _tpu_config
from embank.compat.embedding_spec_pb2 import EmbeddingSpecProto
from embank.compat.tpu_embedding_pb2 import TPUEmbeddingConfiguration
from goldens import GOLDEN, golden, mutations

NAMES = ["defaults", "options", "mod_momentum"]
FORMS = pytest.mark.parametrize("form", ["pb", "pbtxt"])


def read(name, form):
    path = GOLDEN / "configs" / f"{name}.{form}"
    return path.read_bytes() if form == "pb" else path.read_text()


def table_text(parameters="adagrad {}", name="t", dimension=2):
    return f"""table_descriptor {{ name: "{name}" vocabulary_size: 9 dimension: {dimension}
        optimization_parameters {{ {parameters} }} }}"""


def lazy_options():
    return read("options", "pbtxt").replace("use_non_lazy_adam: true", "")


@pytest.mark.parametrize("name", NAMES)
def test_our_declarations_read_all_three_forms_alike(name):
    config = TPUEmbeddingConfiguration.FromString(read(name, "pb"))
    assert config == text_format.Parse(read(name, "pbtxt"), TPUEmbeddingConfiguration())
    described = golden(f"configs/{name}")["config"]
    assert config == json_format.ParseDict(described, TPUEmbeddingConfiguration())


@FORMS
def test_tensorflows_defaults_are_ours(client, form):
    tables = client.create_tables_from_tpu_config(read("defaults", form))
    rules = [embank.SGD, embank.Adagrad, embank.FTRL, embank.Adam, embank.AdagradMomentum]
    assert [table.optimizer for table in tables] == [rule() for rule in rules]
    for table_id, given in enumerate(golden("configs/defaults")["config"]["table_descriptor"]):
        table = client.table(table_id)
        assert (table.name, table.dim, table.layout) == (given["name"], given["dimension"], "div")
        assert table.vocabulary_size == int(given["vocabulary_size"])
    again = client.create_tables_from_tpu_config(read("defaults", form))
    assert [table.name for table in again] == [table.name for table in client.tables()]


@FORMS
def test_mod_sharding_of_more_rows_than_32_bits_count(client, form):
    (table,) = client.create_tables_from_tpu_config(read("mod_momentum", form))
    assert table.optimizer == embank.Momentum(0.05, momentum=0.9, use_nesterov=True)
    assert table.retrieve(num_shards=2**32, shard_id=0)["ids"].tolist() == [0, 2**32, 2**33]
    assert table.retrieve(num_shards=2**32, shard_id=0, layout="div")["ids"].tolist() == [0, 1, 2]


@FORMS
def test_non_lazy_adam_is_refused(client, form):
    with pytest.raises(embank.InvalidArgument, match=r"table 'adam'.* adam.use_non_lazy_adam"):
        client.create_tables_from_tpu_config(read("options", form))
    assert client.namespace not in client.namespaces()


def test_all_other_options(client):
    tables = client.create_tables_from_tpu_config(lazy_options())
    decay = {"weight_decay_factor": 0.01, "multiply_weight_decay_factor_by_learning_rate": True}
    assert [table.optimizer for table in tables] == [
        embank.Adagrad(0.05, clipvalue=(None, 0.5), clip_weight_min=0, clip_weight_max=2),
        embank.SGD(learning_rate_tag=0, **decay),
        embank.FTRL(
            0.05,
            learning_rate_power=-0.6,
            l1_regularization_strength=0.01,
            l2_regularization_strength=0.02,
            beta=0.5,
            multiply_linear_by_learning_rate=True,
            sum_duplicates=False,
        ),
        embank.Adam(learning_rate_tag=0, sum_inside_sqrt=False),
        embank.Adagrad(0.05),
    ]
    grids = [table.simulated_quantization for table in tables]
    assert grids == [None] * 4 + [embank.SimulatedQuantization(256, -1, 1.5)]


@pytest.mark.parametrize(
    ("parameters", "optimizer"),
    [
        ("ftrl {}", embank.FTRL(1, learning_rate_power=0)),
        ("adam {}", embank.Adam(1, beta_1=0, beta_2=0, epsilon=0, sum_inside_sqrt=False)),
        ("momentum {}", embank.Momentum(1, momentum=0)),
        ("adagrad { initial_accumulator: 2 }", embank.Adagrad(1, initial_accumulator_value=2)),
        (
            "adagrad {} gradient_clipping_limits { lower {} }",
            embank.Adagrad(1, clipvalue=(0, None)),
        ),
        ("adagrad {} clipping_limits {} low_dimensional_packing_status: 2", embank.Adagrad(1)),
    ],
)
def test_presence(client, parameters, optimizer):
    text = table_text(parameters + " learning_rate { constant: 1 }")
    message = text_format.Parse(text, TPUEmbeddingConfiguration())
    for config in (text, message, message.SerializeToString()):
        assert client.create_tables_from_tpu_config(config)[0].optimizer == optimizer


def test_tables_without_names_or_optimizers_for_inference(client):
    (table,) = client.create_tables_from_tpu_config(table_text("", name="") + "mode: INFERENCE")
    assert (table.name, table.optimizer) == ("table_0", embank.SGD(0))


def test_dynamic_rates_go_by_tag(client):
    rule = "stochastic_gradient_descent {} learning_rate { %s }"
    rates = {"a": "dynamic { tag: 1 }", "b": "dynamic {}", "c": "constant: 8", "d": "dynamic {}"}
    config = "".join(table_text(rule % rate, name, 1) for name, rate in rates.items())
    for table in client.create_tables_from_tpu_config(config):
        table.load(np.zeros((9, 1)))
    gradients = dict.fromkeys(rates, ([0], [[-1]]))
    for too_few in (None, [2]):
        with pytest.raises(embank.InvalidArgument, match=r"table 'a'.* dynamic, with tag 1"):
            client.update(gradients, learning_rates=too_few)
    client.update(gradients, learning_rates=[2, 4], learning_rate={"d": 16})
    assert [row.item() for row in client.lookup(dict.fromkeys(rates, 0)).values()] == [4, 2, 8, 16]


def test_text_as_editors_save_it(client):
    text = "\ufeff# Tables\r\n" + read("defaults", "pbtxt").replace("\n", " \r\n")
    assert len(client.create_tables_from_tpu_config(text)) == 5
    assert len(client.create_tables_from_tpu_config(read("defaults", "pb"))) == 5


# A table "t" whose optimization_parameters are the given bytes.
def binary(parameters):
    table = b"\x0a\x01t\x10\x09\x18\x02\x2a" + bytes([len(parameters)]) + parameters
    return b"\x0a" + bytes([len(table)]) + table


FIRST = table_text(name="first")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (
            FIRST + table_text("rms_prop { rho: 0.9 }"),
            "table 't': Embank has no optimizer rms_prop",
        ),
        (binary(b"\x4a\x05\x0d\0\0\0\0"), "table 't': Embank has no optimizer rms_prop"),
        (binary(b"\x1a\0\xf8\x06\x01"), "optimization_parameters has the field number 111"),
        (binary(b"\x1a\x02\x48\x01"), "optimization_parameters.adagrad has the field number 9"),
        (binary(b"\x1a\0") + b"\x30\x07", "sharding_strategy is 7"),
        (binary(b"\x1a\0")[:-1], "check that they are whole"),
        (FIRST.encode(), "as a str"),
        (FIRST + table_text("adagrad { speed: 1 }"), '"speed"'),
        (FIRST + table_text("muon {}"), '"muon"'),
        (FIRST + table_text(""), "name no optimizer"),
        (FIRST + table_text("adam { initial_v: 1 }"), "no adam.initial_v"),
        (table_text("adagrad {} hot_id_replication_configuration { status: 1 }"), "no hot_id_rep"),
        (table_text("adagrad {} low_dimensional_packing_status: ENABLED"), "no low_dimensional"),
        (table_text("adagrad {} learning_rate { dynamic { tag: 1 } }"), "without a gap"),
        (FIRST + FIRST, "'first' is in the configuration twice"),
        (FIRST + table_text(dimension=5000), "table 't': dim is 5000"),
        (FIRST + table_text("adagrad_momentum {}"), "exponent is 0"),
        (table_text("adagrad {} simulated_quantization { enabled: 1 num_buckets: 4 }"), "-inf"),
        (FIRST[:-1], "cannot read the text"),
        (b"", "no table_descriptor"),
        (GOLDEN, "pass the message's bytes"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and len(value) < 60 else "",
)
def test_a_refusal_names_its_cause_and_creates_nothing(client, config, words):
    with pytest.raises(embank.InvalidArgument) as raised:
        client.create_tables_from_tpu_config(config)
    assert words in str(raised.value)
    assert client.tables() == []


def test_existing_tables_must_agree_and_are_never_dropped(client):
    client.create_tables_from_tpu_config(FIRST)
    with pytest.raises(embank.AlreadyExists, match="'t' needs table_id 0, which table 'first' has"):
        client.create_tables_from_tpu_config(table_text())
    with pytest.raises(embank.AlreadyExists, match="dim"):
        client.create_tables_from_tpu_config(table_text(name="first", dimension=3) + table_text())
    with pytest.raises(embank.InvalidArgument, match="dim is 0"):
        client.create_tables_from_tpu_config(FIRST + table_text() + table_text("adam {}", "u", 0))
    assert [table.name for table in client.tables()] == ["first"]


def test_a_damaged_configuration_is_read_or_refused():
    samples = [read(name, "pb") for name in NAMES] + [read("mod_momentum", "pbtxt"), lazy_options()]
    accepted = 0
    for config in mutations(samples, 2000):
        with contextlib.suppress(embank.InvalidArgument):
            accepted += len(_tpu_config.definitions_of(config)) > 0
    assert 0 < accepted < 1000


def test_a_pipelined_job_has_the_same_tables(client):
    (table,) = client.create_tables_from_tpu_config(
        FIRST + "pipeline_execution_with_tensor_core: true"
    )
    assert table.optimizer == client.create_tables_from_tpu_config(FIRST)[0].optimizer


def spec_text(*optimizers):
    tables = "".join(
        f'table_specs {{ table_name: "t{index}" vocab_size: 9 embedding_dim: 2 {optimizer} }}'
        for index, optimizer in enumerate(optimizers)
    )
    return f"stacked_table_specs {{ {tables} }}"


def test_an_embedding_spec_gives_the_optimizers_that_it_records(client):
    text = spec_text(
        'optimizer { type: ADAM learning_rate: 0.5 float_params { key: "beta_2" value: 0.9 } }',
        'optimizer { type: ADAGRAD_MOMENTUM learning_rate_tag: "job.rate" '
        'bool_params { key: "use_nesterov" value: true } }',
        "",
    )
    expected = [
        embank.Adam(0.5, beta_2=0.9, epsilon=1e-8, sum_inside_sqrt=False, bias_correction=True),
        embank.AdagradMomentum(
            momentum=0.9, use_nesterov=True, initial_accumulator_value=0.1, learning_rate_tag=0
        ),
        embank.SGD(0.001),
    ]
    for form in (text, text_format.Parse(text, EmbeddingSpecProto()).SerializeToString()):
        assert [table.optimizer for table in client.create_tables_from_tpu_config(form)] == expected
    with pytest.raises(embank.InvalidArgument, match="table 't0': Embank has no optimizer F2A"):
        client.create_tables_from_tpu_config(spec_text("optimizer { type: F2A }"))
