"""TorchRec's own collections and models, before and after offload."""

import copy

import numpy as np
import pytest
import torch
import torchrec
from torch import nn, tensor
from torch.testing import assert_close
from torchrec import EmbeddingBagConfig, EmbeddingConfig, KeyedJaggedTensor, PoolingType
from torchrec.models.dlrm import DLRM

import embank
import torch_model
from embank.torch import EmbeddingBagCollection, Lookahead, Optimizer, materialize, offload
from support import metric
from torch_model import ADAGRAD, DIM, STEPS

KEYS, VALUES = ["c", "other", "a", "b"], tensor([1, 2, 1, 7, 7, 0, 3, 3, 5, 4])
BATCHES = {
    "plain": {"lengths": tensor([2, 1, 1, 0, 1, 1, 0, 4])},
    "deduplicated": {
        "lengths": tensor([3, 1, 1, 1, 1, 0, 3]),
        "stride_per_key_per_rank": [[1], [1], [2], [3]],
        "inverse_indices": (["a", "b", "c"], tensor([[1, 0, 1, 1], [0, 2, 1, 2], [0, 0, 0, 0]])),
    },
}


def bags(pooling=PoolingType.MEAN, **options):
    return torchrec.EmbeddingBagCollection(
        [
            EmbeddingBagConfig(8, 2, "one", feature_names=["a", "b"]),
            EmbeddingBagConfig(9, 3, "two", feature_names=["b", "c"], pooling=pooling),
        ],
        **options,
    )


def sequences(**options):
    configs = [
        EmbeddingConfig(8, 2, "one", feature_names=["a", "b"]),
        EmbeddingConfig(9, 2, "two", feature_names=["b", "c"]),
    ]
    return torchrec.EmbeddingCollection(configs, **options)


def flat(output):
    if isinstance(output, torchrec.KeyedTensor):
        return output.to_dict()
    return {
        key: [one.values(), one.lengths(), one.weights_or_none()] for key, one in output.items()
    }


def assert_train_alike(client, theirs, make_batch, wrap=lambda model: model):
    ours = offload(copy.deepcopy(theirs), client, optimizer=embank.SGD(0.5))
    assert isinstance(ours, type(theirs))
    results = []
    for model, optimizer in [
        (wrap(ours), Optimizer(ours)),
        (theirs, torch.optim.SGD(theirs.parameters(), 0.5)),
    ]:
        batch = make_batch()
        output = flat(model(batch))
        matrices = [one[0] if isinstance(one, list) else one for one in output.values()]
        sum(index * rows.sin().sum() for index, rows in enumerate(matrices, 1)).backward()
        optimizer.step()
        weights = batch.weights_or_none()
        results.append([output, None if weights is None else weights.grad])
    assert list(results[0][0]) == list(results[1][0])
    assert_close(*results)
    plain = materialize(ours)
    assert type(plain) is type(theirs)
    assert_close(plain.state_dict(), theirs.state_dict())
    return ours


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("weights", ["none", "ignored", "fixed", "learned"])
def test_bags(server, client, batch, weights):
    def make_batch():
        given = torch.linspace(-1, 2, 10).requires_grad_(weights == "learned")
        given = None if weights == "none" else given
        return KeyedJaggedTensor(KEYS, VALUES, given, **BATCHES[batch])

    is_weighted = weights in ("fixed", "learned")
    theirs = bags(PoolingType.SUM if is_weighted else PoolingType.MEAN, is_weighted=is_weighted)
    ours = assert_train_alike(client, theirs, make_batch)
    assert ours.is_weighted() == is_weighted
    assert [config.name for config in ours.embedding_bag_configs()] == ["one", "two"]
    assert [table.name for table in client.tables()] == ["one", "two"]
    before = metric(server, "embank_calls_total", method="Lookup")
    ours(make_batch())
    assert metric(server, "embank_calls_total", method="Lookup") == before + 1


@pytest.mark.parametrize("need_indices", [False, True])
def test_sequences(client, need_indices):
    theirs = sequences(need_indices=need_indices)
    assert_train_alike(client, theirs, lambda: KeyedJaggedTensor(KEYS, VALUES, **BATCHES["plain"]))


def test_bags_compile_as_one_graph(client):
    assert_train_alike(
        client,
        bags(),
        lambda: KeyedJaggedTensor(KEYS, VALUES, **BATCHES["plain"]),
        lambda model: torch.compile(model, backend="aot_eager", fullgraph=True),
    )


def test_hooks_on_a_collections_layers_still_run(client):
    theirs = bags()
    theirs.embedding_bags["one"].register_forward_hook(lambda layer, inputs, output: 2 * output)
    assert_train_alike(client, theirs, lambda: KeyedJaggedTensor(KEYS, VALUES, **BATCHES["plain"]))


def test_our_own_collection_takes_a_deduplicated_batch(client):
    theirs, batch = bags(), KeyedJaggedTensor(KEYS, VALUES, **BATCHES["deduplicated"])
    offload(copy.deepcopy(theirs), client)
    ours = EmbeddingBagCollection({"a": client.table("one"), "b": client.table("one")})
    expected = theirs(batch)
    assert_close(ours(batch), {"a": expected["a"], "b": expected["b@one"]})


def test_tables_on_the_meta_device_start_as_their_configs_say(client):
    model = nn.ModuleList([bags(device=torch.device("meta")), sequences()])
    model[1].embedding_configs()[1].name = "three"
    offload(model, client)
    names = ["0.embedding_bags.one", "two", "1.embeddings.one", "three"]
    assert [table.name for table in client.tables()] == names
    table = client.table("two")
    assert (table.size(), table.initializer.high) == (0, pytest.approx(1 / 3))
    own = EmbeddingBagConfig(8, 2, "own", init_fn=nn.init.zeros_)
    collection = torchrec.EmbeddingBagCollection([own], True, torch.device("meta"))
    with pytest.raises(embank.InvalidArgument, match="pass an initializer"):
        offload(collection, client)
    offload(collection, client, initializer=embank.Zeros())
    with pytest.raises(embank.InvalidArgument, match="'own' has no weights"):
        collection(KeyedJaggedTensor(["own"], tensor([1]), lengths=tensor([1])))


def test_dlrm_has_the_losses_of_the_original(client, ratings):
    data = torch_model.read(ratings)

    def batch_of(step):
        users, movies, history, offsets, labels = data.batch(step)
        lengths = offsets.diff(append=tensor([len(history)]))
        sparse = KeyedJaggedTensor(
            ["user", "movie", "history"],
            torch.cat([users, movies, history]),
            lengths=torch.cat([torch.ones_like(users), torch.ones_like(movies), lengths]),
        )
        return lengths[:, None] / 10, sparse, labels

    def run(moved):
        torch.manual_seed(0)
        features = {"users": ["user"], "movies": ["movie", "history"]}
        tables = [
            EmbeddingBagConfig(int(data.sizes[name]), DIM, name, feature_names=names)
            for name, names in features.items()
        ]
        model = DLRM(torchrec.EmbeddingBagCollection(tables), 1, [DIM], [16, 1])
        loader = map(batch_of, range(STEPS))
        if moved:
            model = offload(model, client, optimizer=ADAGRAD)
        optimizer = torch.optim.Adagrad(model.parameters(), 0.1, initial_accumulator_value=1e-4)
        if moved:
            optimizer = Optimizer(model, dense=optimizer, overlap=True)
            loader = Lookahead(loader, {model.sparse_arch.embedding_bag_collection: lambda b: b[1]})
        losses = []
        for dense, sparse, labels in loader:
            logits = model(dense, sparse).squeeze(1)
            loss = nn.functional.binary_cross_entropy_with_logits(logits, labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return np.array(losses)

    actual, expected = run(True), run(False)
    print(f"largest difference {np.abs(actual - expected).max():.1e}")
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)
    assert expected[-20:].mean() < expected[:20].mean() - 0.02


@pytest.mark.parametrize(("size", "batch", "calls"), [(1, 1024, 1), (2, 1024, 1), (1, 2048, 6)])
def test_a_large_step_takes_few_calls(server, client, size, batch, calls):
    """With 1,024 bags a table, the rows and their gradients are 6.8 MB each."""
    names = [f"t{number}" for number in range(26)]
    configs = [EmbeddingBagConfig(50, 64, name, feature_names=[name]) for name in names]
    theirs = torchrec.EmbeddingBagCollection(configs)
    ours = offload(copy.deepcopy(theirs), client, optimizer=embank.SGD(1))
    ids = torch.randint(50, (26 * batch * size,), generator=torch.Generator().manual_seed(0))
    optimizers = Optimizer(ours), torch.optim.SGD(theirs.parameters(), 1)
    for model in (ours, theirs):
        bags = KeyedJaggedTensor(names, ids, lengths=torch.full((26 * batch,), size))
        (model(bags).values().sum() / 1024).backward()

    def count():
        methods = ("Update", "DescribeTable", "ListTables")
        return sum(metric(server, "embank_calls_total", method=one) or 0 for one in methods)

    before = count()
    for optimizer in optimizers:
        optimizer.step()
    assert count() - before <= calls
    assert_close(materialize(ours).state_dict(), theirs.state_dict())
