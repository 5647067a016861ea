"""offload, materialize, the loader that looks ahead, and compiled models."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn, tensor
from torch.testing import assert_close

import embank
from embank.torch import (
    Embedding,
    EmbeddingBag,
    EmbeddingBagCollection,
    Lookahead,
    Optimizer,
    materialize,
    offload,
)
from support import counter, metric, stored
from torch_model import weights_of

IDS = tensor([[3, 0, 3], [9, 1, 0]])
MODES = "sum", "mean", "max"


class Model(nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.words = nn.Embedding.from_pretrained(torch.randn(10, 4), freeze=False, padding_idx=0)
        self.again = self.words
        self.bags = nn.ModuleDict({mode: nn.EmbeddingBag(10, 4, mode=mode) for mode in MODES})
        self.bags["sum"].weight = self.words.weight
        self.frozen = nn.Embedding.from_pretrained(torch.randn(10, 4))
        self.top = nn.Linear(4, 3)

    def forward(self, ids):
        rows = (self.words(ids) + self.again(ids) + self.frozen(ids)).sum(1)
        weights = self.top(rows).sigmoid()
        rows = rows + self.bags["sum"](ids, per_sample_weights=weights)
        return rows + self.bags["mean"](ids) + self.bags["max"](ids.flatten(), tensor([0, 2]))


def train(model, optimizer, batches):
    losses = []
    for ids in batches:
        (loss := model(ids).square().mean()).backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.01)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_model_trains_the_same_and_comes_back(client, compiled):
    theirs = Model()
    ours = offload(Model(), client, optimizer=embank.SGD(0.01))
    assert [table.name for table in client.tables()] == ["words", "bags.mean", "bags.max", "frozen"]
    assert ours.again is ours.words
    forward = torch.compile(ours, backend="aot_eager", fullgraph=True) if compiled else ours
    batches = [IDS, IDS.flip(0), 9 - IDS]
    losses = train(forward, Optimizer(ours, dense=sgd(ours)), batches)
    assert losses == pytest.approx(train(theirs, sgd(theirs), batches))

    plain = pickle.loads(pickle.dumps(materialize(ours)))
    assert isinstance(ours.words, Embedding)
    assert list(map(type, plain.modules())) == list(map(type, theirs.modules()))
    assert [(name, p.requires_grad) for name, p in plain.named_parameters()] == [
        (name, p.requires_grad) for name, p in theirs.named_parameters()
    ]
    assert_close(plain.state_dict(), theirs.state_dict())
    if not compiled:
        assert_close(torch.export.export(plain, (IDS,)).module()(IDS), ours(IDS))


def test_a_compiled_model_takes_any_batch_size_and_follows_freezing(client):
    layer = EmbeddingBag(counter(client), mode="sum")
    optimizer, graphs = Optimizer(layer), []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    forward = torch.compile(layer, backend=backend, fullgraph=True, dynamic=True)
    for bags in (2, 3, 4):
        (-forward(torch.arange(2 * bags), torch.arange(bags) * 2)).sum().backward()
    optimizer.step()
    assert (list(stored(layer.table).values()), len(graphs)) == ([3] * 4 + [2, 2, 1, 1], 1)
    layer.weight.requires_grad = False
    assert not forward(torch.arange(4), tensor([0, 2])).requires_grad
    with pytest.raises(embank.InvalidArgument, match=r"offsets is \[1 2\]"):
        forward(torch.arange(4), tensor([1, 2]))


def test_a_compiled_step_may_look_at_weights_and_gradients(client):
    layer = Embedding(counter(client))
    optimizer = Optimizer(layer)

    @torch.compile(backend="aot_eager", fullgraph=True)
    def loss(ids):
        return -(layer(ids) + layer(ids)).to(layer.weight.device).sum()

    @torch.compile(backend="eager")
    def step():
        nn.utils.clip_grad_value_(layer.parameters(), 3)
        optimizer.step()

    for _ in range(2):
        loss(tensor([1, 1, 2])).backward()
        step()
    assert stored(layer.table) == {1: 6, 2: 4}


def test_a_lone_layer_keeps_its_type_mode_and_hooks(client):
    theirs = nn.Embedding(10, 4, dtype=torch.bfloat16).eval()
    handle = theirs.register_forward_hook(lambda layer, inputs, output: output * 2)
    ours = offload(theirs, client, prefix="model/")
    assert (ours.table.name, ours.training) == ("model/embedding", False)
    for layer in (ours, materialize(ours)):
        assert_close(layer(IDS), theirs(IDS), rtol=0, atol=0)
    handle.remove()
    assert_close(ours(IDS), theirs.weight[IDS], rtol=0, atol=0)


def test_a_table_on_the_meta_device_is_never_in_this_process(client):
    layer = nn.Embedding(10**12, 64, padding_idx=5, device="meta")
    model = offload(nn.Sequential(layer, nn.Linear(64, 1)), client, optimizer=embank.SGD(1))
    optimizer = Optimizer(model, dense=sgd(model))
    assert model[0](torch.arange(6, 106)).std().item() == pytest.approx(1, abs=0.05)
    train(model, optimizer, [tensor([5, 10**11])])
    assert client.table("0").size() == 2
    assert not model[0](tensor(5)).any()


def test_rows_that_exist_are_used_only_if_the_program_says_so(client):
    rule, every = embank.Adagrad(0.1), torch.arange(10)
    offload(Model(), client, optimizer=rule)
    with pytest.raises(embank.FailedPrecondition, match="had rows of its own"):
        offload(Model(1), client).words(every)
    model = offload(Model(), client)  # The same untrained rows leave nothing to choose.
    train(model, Optimizer(model, dense=sgd(model)), [IDS])
    trained = weights_of(model.words.table)

    again = offload(Model(), client, optimizer=rule)
    for use in (lambda: again(IDS), lambda: materialize(again)):
        with pytest.raises(embank.FailedPrecondition, match="if_exists='open' to use those rows"):
            use()
    again.load_state_dict(model.state_dict())
    assert torch.equal(again.words(every), trained)
    assert torch.equal(offload(Model(1), client, if_exists="open").words(every), trained)
    with pytest.raises(embank.AlreadyExists, match="'words' exists and has rows"):
        offload(Model(), client, if_exists="fail")
    with pytest.raises(embank.AlreadyExists, match="words"):
        offload(Model(), client, optimizer=embank.SGD())
    fresh = offload(Model(1), client, optimizer=embank.SGD(), if_exists="replace")
    assert_close(fresh(IDS), Model(1)(IDS))
    assert (fresh.words.table.step, fresh.words.table.optimizer) == (None, embank.SGD())


def test_replicas_wait_for_the_weights_of_the_first(client):
    models = [Model(0), Model(1)]

    def start(replica, **options):
        seat = {"replica": replica, "replicas": 2, "reduction": "mean", **options}
        with embank.connect(client.address, namespace=client.namespace, **seat) as own:
            return offload(models[replica], own).frozen(IDS)

    with pytest.raises(embank.Unavailable):
        start(1, timeout=0.5)
    with ThreadPoolExecutor(2) as threads:
        for rows in threads.map(start, [1, 0]):
            assert torch.equal(rows, Model(0).frozen(IDS))


def test_tables_may_be_left_out_and_have_optimizers_of_their_own(client):
    rules = {"bags.mean": embank.SGD(1), "bags.max": embank.Adagrad(2)}
    model = offload(Model(), client, optimizer=rules, exclude=["words", "bags.sum", "frozen"])
    assert {table.name: table.optimizer for table in client.tables()} == rules
    assert_close(model(IDS), Model()(IDS))


class Scaled(nn.Embedding):
    def forward(self, ids):
        return 2 * super().forward(ids)


def tie_to_the_head(model):
    model.head = nn.Linear(4, 10)
    model.head.weight = model.frozen.weight


def spoil(model):
    model.frozen.weight[3, 0] = float("nan")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (tie_to_the_head, {}, "'frozen' shares its weight with 'head'"),
        (lambda model: model.add_module("more", Scaled(2, 2)), {}, "'more' is a Scaled"),
        (lambda model: setattr(model.frozen, "max_norm", 1), {}, "'frozen': max_norm=1"),
        (lambda model: model.words.weight.register_hook(print), {}, "hook on its weight"),
        (lambda model: model.add_module("wide", nn.Embedding(1, 5000)), {}, "wide"),
        (spoil, {}, "nan"),
        (id, {"exclude": ["word"]}, r"exclude has \['word'\]"),
        (id, {"if_exists": "keep"}, "if_exists is 'keep'"),
        (id, {"exclude": [""]}, "found no nn.Embedding"),
        (id, {"optimizer": {"words": embank.SGD()}}, "name .*'bags.max'"),
        (id, {"optimizer": torch.optim.SGD}, "not an instance"),
    ],
)
def test_a_refused_model_and_the_server_stay_as_they_were(client, change, options, message):
    other, model = counter(client), Model()
    change(model)
    before = list(model.modules())
    with pytest.raises(embank.InvalidArgument, match=message):
        offload(model, client, **options)
    assert list(model.modules()) == before
    assert [table.name for table in client.tables()] == [other.name]


def test_an_optimizer_from_before_the_move_cannot_take_the_tables_place(client):
    model = Model()
    dense = sgd(model)
    offload(model, client)
    with pytest.warns(UserWarning, match="nothing will apply"):
        model(IDS).sum().backward()
    with pytest.raises(embank.FailedPrecondition, match="SGD cannot apply"):
        dense.step()
    Optimizer(model, dense=dense).step()
    assert model.words.table.step == 1


def test_a_table_of_another_shape_is_refused(client):
    counter(client, "embedding", vocabulary_size=3)
    with pytest.raises(embank.InvalidArgument, match=r"exists with shape \(3, 1\)"):
        offload(nn.Embedding(4, 1), client)


def test_layers_that_were_made_by_hand_are_materialized_too(client):
    table = client.create_table("t", 4, vocabulary_size=10)
    bags = EmbeddingBagCollection({"a.b": table, "c": EmbeddingBag(table, mode="max")})
    model = nn.ModuleList([Embedding(table, padding_idx=3), Embedding(table), bags])
    model.table = table
    plain = materialize(model)
    batch = {"a.b": IDS, "c": (IDS[0], tensor([0, 1]))}
    for ours, theirs, given in zip(model, plain, [IDS, IDS, batch], strict=True):
        assert_close(copy.deepcopy(theirs)(given), ours(given))
    assert_close(torch.export.export(plain[2], (batch,)).module()(batch), bags(batch))
    with pytest.raises(embank.InvalidArgument, match="no mode 'sqrtn'"):
        materialize(EmbeddingBag(table, mode="sqrtn"))
    with pytest.raises(embank.InvalidArgument, match=r"'any' cannot .* no vocabulary_size"):
        materialize(Embedding(counter(client, "any")))


def lookups(server):
    return metric(server, "embank_calls_total", method="Lookup") or 0


@pytest.mark.parametrize("overlap", [False, True])
def test_looking_ahead_gives_the_same_bits_in_as_many_calls(server, client, overlap):
    batches = list(torch.randint(10, (12, 2, 3), generator=torch.Generator().manual_seed(0)))

    def run(prefix, wrap):
        model = offload(Model(), client, optimizer=embank.Adagrad(0.1), prefix=prefix)
        optimizer, before = Optimizer(model, dense=sgd(model), overlap=overlap), lookups(server)
        losses = train(model, optimizer, wrap(model))
        return losses, weights_of(model.words.table).tolist(), lookups(server) - before

    def ahead(model):
        inputs = {model.words: lambda ids: ids, model.bags["mean"]: lambda ids: (ids, None)}
        loader = Lookahead(batches, inputs)
        assert len(loader) == len(batches)
        return loader

    assert run("ahead", ahead) == run("plain", lambda _: batches)


def test_a_lookup_runs_ahead_and_never_misses_a_step(server, client):
    layer = Embedding(counter(client))
    optimizer, seen = Optimizer(layer), []
    for ids in Lookahead([tensor([1]), tensor([1]), tensor([2])], {layer: lambda ids: ids}):
        client.flush()
        before = lookups(server)
        (-layer(tensor([3]))).sum().backward()
        (-layer(ids)).sum().backward()
        assert lookups(server) == before + 1
        optimizer.step()
    for ids in Lookahead([tensor([3])] * 2, {layer: lambda ids: ids}):
        (-layer(ids[None].repeat(1, 2))).sum().backward()
        optimizer.step()
        seen.append(layer(ids).item())
        layer.table.update([3], [[-10]])
    assert seen == [5, 17]
    with pytest.raises(embank.InvalidArgument, match="got a Linear"):
        Lookahead([], {nn.Linear(1, 1): id})


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda table: table.evict(ids=[1]), 0),
        (lambda table: table.load([[7]], ids=[1]), 7),
        (lambda table: table.update([1], [[-1]]), 3),
        (lambda table: table.update_async([1], [[-1]]), 3),
        (lambda table: table.client.restore("earlier"), 1),
    ],
)
def test_a_lookup_that_runs_ahead_misses_no_change_before_the_forward_pass(
    client, change, expected
):
    layer = Embedding(counter(client), freeze=True)
    layer.table.load([[1]], ids=[1])
    client.checkpoint("earlier")
    layer.table.load([[2]], ids=[1])
    for ids in Lookahead([tensor([1])], {layer: lambda ids: ids}):
        change(layer.table)
        assert layer(ids).item() == expected
