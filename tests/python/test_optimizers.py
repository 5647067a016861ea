"""The rules that TensorFlow cannot run on a CPU, against their formulas in float64."""

import numpy as np
import pytest

import embank
from support import assert_same_state, run

LIMITS = {
    "clipvalue": (-0.5, 0.75),
    "clip_weight_min": -0.8,
    "clip_weight_max": 0.9,
    "weight_decay_factor": 0.25,
    "multiply_weight_decay_factor_by_learning_rate": True,
}
RULES = [
    (embank.Adam, {}),
    (embank.Adam, {"epsilon": 0.1}),
    (embank.Adam, {"beta_1": 0.5, "beta_2": 0.75, "epsilon": 0.1, "sum_inside_sqrt": False}),
    (embank.Adam, {"beta_2": 0.875, "bias_correction": True}),
    (embank.Momentum, {}),
    (embank.Momentum, {"momentum": 0.5, "use_nesterov": True}),
    (embank.AdagradMomentum, {}),
    (embank.AdagradMomentum, {"momentum": 0.9, "use_nesterov": True, "epsilon": 0.1}),
    (embank.AdagradMomentum, {"momentum": 0.5, "exponent": 3, "beta2": 0.75}),
    (embank.AdagradMomentum, {"exponent": 1, "initial_accumulator_value": 2}),
    (embank.RowwiseAdagrad, {}),
    (embank.RowwiseAdagrad, {"initial_accumulator_value": 0.5, "epsilon": 0.1}),
]


def descent(o, rate, t, g, slots):
    """Advances the slots in place, and returns how far the weights fall."""
    if isinstance(o, embank.Adam):
        m, v = slots["momenta"], slots["velocities"]
        m += (g - m) * (1 - o.beta_1)
        v += (g**2 - v) * (1 - o.beta_2)
        if o.bias_correction:
            rate *= (1 - o.beta_2**t) ** 0.5 / (1 - o.beta_1**t)
        return rate * m / ((v + o.epsilon**2) ** 0.5 if o.sum_inside_sqrt else v**0.5 + o.epsilon)
    if isinstance(o, embank.RowwiseAdagrad):
        slots["accumulators"] += np.mean(g**2)
        return rate * g / (slots["accumulators"] ** 0.5 + o.epsilon)
    if isinstance(o, embank.AdagradMomentum):
        a = slots["accumulators"]
        a += g**2 if o.beta2 == 1 else (g**2 - a) * (1 - o.beta2)
        g = g * (a + o.epsilon) ** (-1 / o.exponent)
    m = slots["momenta"]
    m[:] = o.momentum * m + g
    return rate * (g + o.momentum * m if o.use_nesterov else m)


def take_step(o, rate, t, ids, gradients, state):
    for row in set(ids):
        g = np.clip(gradients[ids == row].sum(0), *(o.clipvalue or (-np.inf, np.inf)))
        slots = {name: values[row] for name, values in state.items()}
        w = slots["parameters"]
        w *= 1 - (o.weight_decay_factor or 0) * rate
        w -= descent(o, rate, t, g, slots)
        w[:] = np.clip(w, o.clip_weight_min or -np.inf, o.clip_weight_max or np.inf)


@pytest.mark.parametrize("limits", [{}, LIMITS], ids=["plain", "clipped and decayed"])
@pytest.mark.parametrize(("rule", "settings"), RULES)
def test_against_float64(client, rule, settings, limits):
    optimizer = rule(**settings, **limits)
    random = np.random.default_rng(1)
    for dim in (1, 7, 37):
        table = client.create_table(f"t{dim}", dim, vocabulary_size=6, optimizer=optimizer)
        assert table.optimizer == optimizer
        expected = {"parameters": table.lookup(range(6)).astype(float)}
        for slot in table.slots:
            start = optimizer.initial_accumulator_value if slot == "accumulators" else 0
            expected[slot] = np.full((6, 1 if rule is embank.RowwiseAdagrad else dim), float(start))
        for t in range(1, 9):
            ids, rate = random.integers(5, size=4), 0.5 / t
            gradients = random.normal(size=(4, dim)).astype(np.float32).astype(float)
            table.update(ids, gradients, learning_rate=rate, step=t)
            take_step(optimizer, rate, t, ids, gradients, expected)
        state = table.retrieve()
        for name, values in expected.items():
            assert state[name].shape == values.shape
            np.testing.assert_allclose(state[name], values, 1e-5, 1e-5, err_msg=name)


def test_slots_come_back_from_a_load_and_from_the_journal(tmp_path):
    random = np.random.default_rng(2)
    with embank.serve(tmp_path) as server, embank.connect(server.address) as client:
        pairs = []
        for number, (rule, settings) in enumerate(RULES):
            options = {"dim": 19, "optimizer": rule(0.1, **settings)}
            first, copy = (client.create_table(f"{name}{number}", **options) for name in "ab")
            ids, gradients = random.integers(-9, 9, 30), random.normal(size=(30, 19))
            first.update(ids, gradients, step=1)
            copy.load(**first.retrieve())
            for table in (first, copy):
                table.update(ids, gradients**2, step=2)
            pairs.append((copy, first.retrieve()))
        server.kill()
        server.restart()
        for copy, state in pairs:
            assert_same_state(copy.retrieve(), state)


@pytest.mark.parametrize("rule", [embank.Adam, embank.AdagradMomentum, embank.RowwiseAdagrad])
def test_zero_over_zero_moves_nothing(client, rule):
    table = client.create_table("t", 3, optimizer=rule(epsilon=0), initializer=embank.Constant(2))
    table.update([1], np.zeros((1, 3)))
    assert (table.lookup(1).tolist(), table.size()) == ([2, 2, 2], 1)


@pytest.mark.parametrize("rows", [1, 400_000], ids=["one message", "several"])
@pytest.mark.parametrize("step", [None, 0])
def test_bias_correction_needs_a_step_from_one(client, rows, step):
    plain = client.create_table("plain", 1)
    adam = client.create_table("adam", 1, optimizer=embank.Adam(bias_correction=True))
    gradients = {"plain": (np.arange(rows), np.ones((rows, 1))), "adam": ([1], [[1.0]])}
    with pytest.raises(embank.InvalidArgument, match=r"'adam'.*count the steps from 1"):
        client.update(gradients, step=step)
    assert (plain.size(), plain.step, adam.size()) == (0, None, 0)


def test_the_shapes_and_signs_of_slots(client):
    rowwise = client.create_table("rowwise", 2, optimizer=embank.RowwiseAdagrad())
    rowwise.load(np.ones((2, 2)), ids=[1, 2], accumulators=[3, 4])
    assert rowwise.retrieve()["accumulators"].tolist() == [[3], [4]]
    with pytest.raises(embank.InvalidArgument, match=r"a row has one; pass shape \(2, 1\)"):
        rowwise.load(np.ones((2, 2)), ids=[1, 2], accumulators=np.ones((2, 2)))
    adam = client.create_table("adam", 1, optimizer=embank.Adam())
    with pytest.raises(embank.InvalidArgument, match="velocities hold -2 for id 1"):
        adam.load([[1]], ids=[1], momenta=[[-1]], velocities=[[-2]])


@pytest.mark.parametrize(
    ("flags", "optimizer"),
    [
        ("adam", embank.Adam()),
        ("momentum", embank.Momentum()),
        ("adagrad-momentum", embank.AdagradMomentum()),
        ("rowwise-adagrad", embank.RowwiseAdagrad()),
        (
            "adam --beta-1 0.5 --beta-2 0.6 --epsilon 0 --no-sum-inside-sqrt --bias-correction",
            embank.Adam(
                beta_1=0.5, beta_2=0.6, epsilon=0, sum_inside_sqrt=False, bias_correction=True
            ),
        ),
        ("momentum --momentum 0 --use-nesterov", embank.Momentum(momentum=0, use_nesterov=True)),
        (
            "adagrad-momentum --momentum 0.5 --exponent 3 --beta2 0.9 --epsilon 0.1",
            embank.AdagradMomentum(momentum=0.5, exponent=3, beta2=0.9, epsilon=0.1),
        ),
        (
            "rowwise-adagrad --initial-accumulator-value 1 --epsilon 0",
            embank.RowwiseAdagrad(initial_accumulator_value=1, epsilon=0),
        ),
    ],
)
def test_the_command_makes_the_same_tables(client, flags, optimizer):
    place = ["--server", client.address, "--namespace", client.namespace]
    done = run("table", "create", "t", "--dim=2", *place, "--optimizer", *flags.split())
    assert done.returncode == 0, done.stderr
    assert client.create_table("t", 2, optimizer=optimizer).optimizer == optimizer
