"""The layers of embank.torch beside PyTorch's own."""

import copy

import numpy as np
import pytest
import torch
from torch import nn, tensor
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import embank
from embank.torch import Embedding, EmbeddingBag, EmbeddingBagCollection, Optimizer
from support import counter, metric
from torch_model import weights_of

IDS, OFFSETS = tensor([3, 1, 3, 9, 0, 9, 9, 4]), tensor([0, 3, 3, 5, 7])
NOTHING = torch.zeros(0, dtype=torch.long)


def new_table(client, name="t", dim=4):
    return client.create_table(name, dim, vocabulary_size=10, optimizer=embank.SGD(1))


@pytest.fixture
def table(client):
    return new_table(client)


def assert_alike(ours, theirs, *arguments):
    """In the output, and in the weights after a step."""
    before = weights_of(ours.table)
    theirs.weight.data = before.clone()
    if theirs.padding_idx is not None:
        theirs.weight.data[theirs.padding_idx] = 0
    optimizer = Optimizer(ours)
    actual, expected = ours(*arguments), theirs(*arguments)
    assert_close(actual, expected)
    gradient = torch.randn(expected.shape, generator=torch.Generator().manual_seed(0))
    actual.backward(gradient)
    assert_close(weights_of(ours.table), before, rtol=0, atol=0)
    optimizer.step()
    expected.backward(gradient)
    assert_close(weights_of(ours.table), before - theirs.weight.grad)


@pytest.mark.parametrize("padding_idx", [None, 3, -1])
@pytest.mark.parametrize("ids", [IDS, IDS.view(2, 2, 2).mT, IDS.int(), IDS[0], NOTHING.view(2, 0)])
def test_embedding(table, ids, padding_idx):
    options = {"padding_idx": padding_idx}
    assert_alike(Embedding(table, **options), nn.Embedding(10, 4, **options), ids)


@pytest.mark.parametrize("padding_idx", [None, -1])
@pytest.mark.parametrize("mode", [{}, {"mode": "sum"}, {"mode": "max"}])
@pytest.mark.parametrize(
    ("arguments", "include_last_offset"),
    [
        ((IDS, OFFSETS), False),
        ((IDS, tensor([0, 3, 8])), False),
        ((IDS.int(), tensor([0, 3, 3, 8]).int()), True),
        ((IDS.view(2, 4).T,), False),
        ((IDS.view(4, 2),), True),
        ((NOTHING, tensor([0, 0])), False),
    ],
)
def test_embedding_bag(table, arguments, include_last_offset, mode, padding_idx):
    options = {"include_last_offset": include_last_offset, "padding_idx": padding_idx, **mode}
    assert_alike(EmbeddingBag(table, **options), nn.EmbeddingBag(10, 4, **options), *arguments)


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("arguments", [(IDS, OFFSETS), (IDS.view(4, 2), None)])
def test_per_sample_weights(table, arguments, learned):
    weights = torch.linspace(-1, 2, 8).view_as(arguments[0]).requires_grad_(learned)
    gradients = []
    if learned:
        weights.register_hook(gradients.append)
    options = {"mode": "sum", "padding_idx": 9}
    layers = EmbeddingBag(table, **options), nn.EmbeddingBag(10, 4, **options)
    assert_alike(*layers, *arguments, weights)
    if learned:
        assert_close(*gradients)


def test_sqrtn_and_a_batch_of_no_bags(table):
    layer = EmbeddingBag(table, mode="sqrtn").eval()
    assert_close(layer(IDS.view(2, 4)), weights_of(table)[IDS.view(2, 4)].sum(1) / 2)
    assert layer(NOTHING, NOTHING).shape == layer(NOTHING.view(0, 3)).shape == (0, 4)


def test_any_64_bits_are_an_id_and_padding_gets_no_row(client):
    table = counter(client)
    layer = Embedding(table, padding_idx=-1)
    optimizer = Optimizer(layer)
    (-layer(tensor([-1, -2, 2**62]))).sum().backward()
    (-layer(torch.from_numpy(embank.fingerprint(["a", "b"])))).sum().backward()
    optimizer.step()
    assert table.size() == 4
    assert table.lookup([-2, 2**62]).tolist() == table.lookup(["a", "b"]).tolist() == [[1], [1]]


def test_inputs_and_outputs_may_be_changed_in_place(client):
    table = counter(client)
    layers = Embedding(table), EmbeddingBag(table, mode="sum")
    optimizer = Optimizer(layers)
    ids, offsets, weights = tensor([1, 2]), tensor([0]), tensor([1.0, 2.0])
    loss = layers[0](ids).mul_(-1).sum() + layers[1](ids, offsets, weights).mul_(-1).sum()
    for buffer in (ids, offsets, weights):
        buffer += 5
    loss.backward()
    optimizer.step()
    assert table.retrieve()["parameters"].tolist() == [[2], [3]]


def test_no_grad_and_freeze_record_nothing(table):
    layer, frozen = Embedding(table), Embedding(table, freeze=True)
    bags = EmbeddingBagCollection([table])
    optimizer = Optimizer([layer, frozen, bags])
    with torch.no_grad():
        outputs = [layer(IDS)]
    with torch.inference_mode():
        outputs += [layer(IDS)]
    outputs += [frozen(IDS), bags.requires_grad_(False)({"t": IDS[None]})["t"]]
    layer(IDS)  # No backward pass follows.
    optimizer.step()
    assert [output.requires_grad for output in outputs] == [False] * 4
    assert (table.size(), table.step) == (0, None)


def test_outputs_follow_the_inputs_device_and_the_models_type(table):
    class Elsewhere(torch.Tensor):
        """Has values, and yet is on the one other device that every build of PyTorch has."""

        device = torch.device("meta")

    model = nn.ModuleList([Embedding(table), EmbeddingBag(table), EmbeddingBag(table, mode="max")])
    optimizer, ids = Optimizer(model), IDS.view(2, 4)
    for layer in model.to(torch.bfloat16):
        assert layer(ids.as_subclass(Elsewhere)).is_meta
        with torch.device("meta"):
            output = layer(ids)
        assert (output.device.type, output.dtype) == ("cpu", torch.bfloat16)
        output.sum().backward()
    optimizer.step()
    assert table.size() == 5


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: torch.compile(model, backend="aot_eager", fullgraph=True),
        lambda model: lambda ids: checkpoint(model, ids, use_reentrant=False),
    ],
    ids=["compiled", "recomputed"],
)
def test_a_wrapped_model_records_once(client, wrap):
    table = counter(client)
    model = nn.Sequential(Embedding(table), nn.Tanh())
    optimizer = Optimizer(model)
    (-wrap(model)(tensor([1, 1, 2]))).sum().backward()
    optimizer.step()
    assert table.lookup([1, 2]).tolist() == [[2], [1]]


class Keyed:
    """The part of TorchRec's KeyedJaggedTensor that needs no offsets."""

    def __init__(self, keys, values, lengths, weights=None):
        self.keys, self.values, self.lengths = lambda: keys, lambda: values, lambda: lengths
        self.weights_or_none = lambda: weights


class Jagged:
    def __init__(self, values, offsets):
        self.values, self.offsets = lambda: values, lambda: offsets


BATCH = {"user.id": tensor([[7], [2]]), "items": (IDS[:5], OFFSETS[:2]), "seen": IDS.view(2, 4)}


@pytest.mark.parametrize(
    "batch",
    [
        {**BATCH, "other": None},
        {**BATCH, "items": Jagged(IDS[:5], tensor([0, 3, 5]))},
        Keyed(
            ["seen", "other", "user.id", "items"],
            torch.cat([IDS, tensor([99, 7, 2]), IDS[:5]]),
            tensor([4, 4, 0, 1, 1, 1, 3, 2]).int(),
        ),
    ],
)
def test_a_collection_takes_one_call_each_way(server, client, batch):
    users, items = new_table(client, "users", 2), new_table(client, "items")
    features = {"user.id": users, "items": items, "seen": EmbeddingBag(items, mode="mean")}
    collection = EmbeddingBagCollection(features)
    optimizer = Optimizer(collection)
    user_rows, item_rows = (weights_of(table).requires_grad_() for table in (users, items))
    expected = {
        "user.id": user_rows[[7, 2]],
        "items": nn.functional.embedding_bag(IDS[:5], item_rows, OFFSETS[:2], mode="sum"),
        "seen": item_rows[IDS.view(2, 4)].mean(1),
    }

    def calls():
        return np.array([metric(server, "embank_calls_total", method=m) or 0 for m in methods])

    methods = "Lookup", "Update"
    before = calls()
    actual = collection(batch)
    assert list(actual) == list(features)
    assert_close(actual, expected)
    for outputs in (actual, expected):
        torch.cat(list(outputs.values()), 1).square().sum().backward()
    optimizer.step()
    assert (calls() - before).tolist() == [1, 1]
    assert_close(weights_of(users), user_rows - user_rows.grad)
    assert_close(weights_of(items), item_rows - item_rows.grad)


def test_a_collection_weighs_and_leaves_unused_and_frozen_features_alone(client):
    used, unused, frozen = (counter(client, name) for name in "abc")
    collection = EmbeddingBagCollection(
        [used, unused, EmbeddingBag(frozen, mode="sum", freeze=True)]
    )
    optimizer = Optimizer(collection)
    batch = Keyed("bac", tensor([1, 1, 2, 1]), tensor([1, 2, 1]), tensor([9.0, -2, -3, 9]))
    outputs = collection(batch)
    (outputs["a"] + outputs["c"]).sum().backward()
    optimizer.step()
    assert used.lookup([1, 2]).tolist() == [[2], [3]]
    assert unused.size() == frozen.size() == 0


def collect(table, batch):
    return EmbeddingBagCollection([table])(batch)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda t: Embedding(10), "got 10 as its table"),
        (lambda t: Embedding(t, max_norm=1), "'t': max_norm=1 is not supported"),
        (lambda t: EmbeddingBag(t, scale_grad_by_freq=True), "scale_grad_by_freq is not"),
        (lambda t: Embedding(t, padding_idx=10), "padding_idx is 10; give one from -10 to 9"),
        (lambda t: Embedding(t, padding_idx=0.5), "padding_idx 0.5"),
        (lambda t: EmbeddingBag(t, mode="min"), "mode is 'min'"),
        (lambda t: copy.deepcopy(Embedding(t)), "cannot be copied or pickled"),
        (lambda t: Embedding(t)(IDS.float()), "input is of type torch.float32"),
        (lambda t: Embedding(t)([1]), "input is a list"),
        (lambda t: Embedding(t)(IDS.to_sparse()), "nested or sparse"),
        (lambda t: Embedding(t)(tensor([10])), "id 10 is out of range"),
        (lambda t: EmbeddingBag(t)(IDS), r"shape \(8,\) and no offsets"),
        (lambda t: EmbeddingBag(t)(IDS[None], OFFSETS), r"shape \(1, 8\) and offsets"),
        (lambda t: EmbeddingBag(t)(IDS, tensor([1])), r"offsets is \[1\]"),
        (lambda t: EmbeddingBag(t)(IDS, tensor(0)), "must be 1-D"),
        (lambda t: EmbeddingBag(t, mode="max")(IDS, tensor([0, 9])), "stay within .* of 8"),
        (lambda t: EmbeddingBag(t, include_last_offset=True)(IDS, OFFSETS), "end at .* of 8"),
        (lambda t: EmbeddingBag(t, include_last_offset=True)(IDS, tensor(0)), "must be 1-D"),
        (lambda t: EmbeddingBag(t)(IDS, OFFSETS, IDS.float()), "do not go with mode 'mean'"),
        (lambda t: EmbeddingBag(t, mode="sum")(IDS, OFFSETS, IDS), "of type torch.int64"),
        (lambda t: EmbeddingBag(t, mode="sum")(IDS, OFFSETS, torch.ones(7)), r"shape \(7,\)"),
        (lambda t: EmbeddingBagCollection([t, t]), "a name for each"),
        (lambda t: collect(t, IDS), "the batch is a Tensor"),
        (lambda t: collect(t, {"u": IDS}), r"add \['t'\]"),
        (lambda t: collect(t, {"t": IDS}), "feature 't': input has shape"),
        (lambda t: collect(t, {"t": [1, 2, 3, 4]}), "got 4 items"),
        (lambda t: collect(t, Keyed("tu", IDS, tensor([4, 2, 2]))), "3 bags for the keys"),
        (lambda t: collect(t, Keyed("t", IDS, tensor([7]))), "end at .* of 8"),
        (lambda t: collect(t, Keyed("t", IDS, tensor([8]), torch.ones(9))), "weights of shape"),
    ],
)
def test_misuse_is_refused_by_name(table, misuse, message):
    with pytest.raises(embank.InvalidArgument, match=message):
        misuse(table)


def test_a_layer_says_that_it_lacks_an_optimizer(table):
    layer = Embedding(table)
    with pytest.warns(UserWarning, match="nothing will apply"):
        layer(IDS).sum().backward()
    with pytest.raises(embank.FailedPrecondition, match="'t' has gradients, which SGD cannot"):
        torch.optim.SGD(layer.parameters()).step()
