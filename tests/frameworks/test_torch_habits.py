"""What ordinary code does to `parameters()`, and what must stay as it is without that."""

import copy
import gc
import weakref

import pytest
import torch
from torch import nn, tensor
from torch.testing import assert_close

import embank
from embank.torch import Embedding, EmbeddingBag, EmbeddingBagCollection, Optimizer
from support import counter, stored

ADAM = embank.Adam(0.1, epsilon=1e-8, sum_inside_sqrt=False, bias_correction=True)


@pytest.fixture
def layer(client):
    return Embedding(counter(client))


def push(layer, ids, by=1.0):
    """A backward pass whose step adds to the rows."""
    (-by * layer(tensor([ids])).sum()).backward()


def test_a_dense_optimizer_leaves_the_tables_gradients_alone(layer):
    model = nn.Sequential(layer, nn.Linear(1, 1))
    nn.init.ones_(model[1].weight)
    dense, sparse = torch.optim.AdamW(model.named_parameters()), Optimizer(model)
    assert dense.param_groups[0]["param_names"] == ["1.weight", "1.bias"]
    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(-model(tensor([1])).sum()).backward()
    scaler.unscale_(dense)
    scaler.unscale_(sparse)
    dense.step()
    dense.zero_grad()
    sparse.step()
    assert stored(layer.table) == {1: 1}


def test_layers_of_one_table_are_clipped_together_and_frozen_apart(layer):
    model = nn.ModuleList([layer, EmbeddingBag(layer.table), Embedding(layer.table, freeze=True)])
    early = model[1](tensor([[1]]))
    optimizer = Optimizer(model)
    (-3 * early).sum().backward()
    push(model[0], [1])
    assert nn.utils.clip_grad_norm_(model[1].parameters(), 8) == 4
    assert nn.utils.clip_grad_norm_(model.parameters(), 2) == 4
    optimizer.step()
    model[0].requires_grad_(False)
    assert [one(tensor([[1]])).requires_grad for one in model] == [False, True, False]
    model.requires_grad_(True)
    assert all(one(tensor([[1]])).requires_grad for one in model)
    assert stored(layer.table) == {1: pytest.approx(2)}


@pytest.mark.parametrize("compiled", [False, True])
def test_a_partial_backward_pass_reaches_only_the_tables_that_it_names(client, compiled):
    bags = EmbeddingBagCollection([counter(client, name) for name in "ab"])
    optimizer, gain = Optimizer(bags), nn.Parameter(torch.ones(()))

    def loss(ids):
        return -gain * sum(bags({"a": ids, "b": ids}).values()).sum()

    loss = torch.compile(loss, backend="aot_eager", fullgraph=True) if compiled else loss
    loss(tensor([[1]])).backward(inputs=[gain])
    torch.autograd.grad(loss(tensor([[2]])), gain)
    loss(tensor([[3]])).backward(inputs=list(bags.bags[1].parameters()))
    loss(tensor([[4]])).backward()
    optimizer.step()
    assert [stored(client.table(name)) for name in "ab"] == [{4: 1}, {3: 1, 4: 1}]


def test_clipping_keeps_the_count_of_each_id(client):
    layer = Embedding(counter(client, admit_after=3))
    optimizer = Optimizer(layer)
    push(layer, [1, 2, 1, 1, 2, 1])
    nn.utils.clip_grad_value_(layer.parameters(), 1.5)
    optimizer.step()
    state = layer.table.retrieve(counts=True)
    assert [state[key].tolist() for key in ("ids", "counts", "parameters")] == [[1], [4], [[1.5]]]


def test_looking_at_a_gradient_does_not_sum_what_is_sent(client):
    rule = embank.Momentum(1, momentum=0.5, sum_duplicates=False)
    layer = Embedding(counter(client, optimizer=rule))
    optimizer = Optimizer(layer)
    push(layer, [1, 1], by=2)
    assert layer.weight.grad.tolist() == [[-4]]
    layer.weight.grad.mul_(0.5)
    assert layer.weight.grad.norm() == 2
    optimizer.step()
    assert stored(layer.table) == {1: 1 + 1.5}


def test_a_gradient_can_be_put_aside_but_not_mixed_with_other_ids(layer):
    optimizer = Optimizer(layer)
    push(layer, [1])
    first = layer.weight.grad.clone()
    layer.zero_grad()
    assert layer.weight.grad is None
    push(layer, [2])
    with pytest.raises(embank.InvalidArgument, match="gradients for different ids"):
        layer.weight.grad += first
    layer.weight.grad = first
    push(layer, [1, 3])
    optimizer.step()
    assert stored(layer.table) == {1: 2, 3: 1}


def test_padding_reads_as_zeros_unless_it_is_stored(client):
    table = counter(client, vocabulary_size=2)
    table.load([[5], [6]])
    layers = [Embedding(table, padding_idx=0, stored_padding=keep) for keep in (False, True)]
    optimizer = Optimizer(layers)
    assert [layer(tensor(0)).item() for layer in layers] == [0, 5]
    push(layers[1], [0, 1])
    optimizer.step()
    assert stored(table) == {0: 5, 1: 7}


@pytest.mark.parametrize("lr", [None, 0.1])
def test_adam_counts_each_tables_own_steps_through_a_restart(client, lr):
    tables = [counter(client, name, optimizer=ADAM) for name in "ab"]
    ours = [Embedding(table) for table in tables]
    theirs = [nn.Embedding(2, 1, sparse=True, _weight=torch.zeros(2, 1)) for _ in "ab"]
    reference = torch.optim.SparseAdam([layer.weight for layer in theirs], 0.1)
    optimizer = Optimizer(ours, lr=lr)
    for step, which in enumerate([0] * 20 + [1, 0, 1, 1]):
        for layers, one in ((ours, optimizer), (theirs, reference)):
            push(layers[which], [1], by=step + 1)
            one.step()
            one.zero_grad()
        saved, optimizer = optimizer.state_dict(), Optimizer(ours, lr=lr)
        optimizer.load_state_dict(saved)
    assert_close(*([layer(tensor(1)) for layer in layers] for layers in (ours, theirs)))
    assert [table.step for table in tables] == [22, 24]


def test_the_tables_rate_holds_until_the_program_chooses_one(layer):
    optimizer, moves = Optimizer(layer), []
    for own, chosen in [(0, None), (4, None), (4, 2), (4, 1)]:
        layer.table.set_optimizer(learning_rate=own)
        if chosen is not None:
            optimizer.param_groups[0]["lr"] = chosen
        push(layer, [len(moves)])
        optimizer.step()
        moves.append(layer.table.lookup([len(moves)]).item())
    assert moves == [0, 4, 2, 1]


@pytest.mark.parametrize("scheduled", [False, True])
def test_a_dynamic_rate_is_never_invented(client, scheduled):
    layer = Embedding(counter(client, optimizer=embank.SGD(learning_rate_tag=0)))
    optimizer = Optimizer(layer)
    if scheduled:
        torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: 0.5)
    push(layer, [1])
    with pytest.raises(embank.InvalidArgument, match="'t': its learning rate is dynamic"):
        optimizer.step()
    optimizer.param_groups[0]["lr"] = 3
    push(layer, [2])
    optimizer.step()
    assert stored(layer.table) == {2: 3}


def set_weight(layer):
    layer.weight = nn.Parameter(torch.ones(3, 1))


def set_data(layer):
    layer.weight.data = torch.ones(3, 1)


def set_grad(layer):
    layer.weight.grad = torch.ones(1, 1)


def mask_a_row(layer):
    layer.weight.grad[0] = 0


@torch.no_grad()
def step_by_hand(layer):
    for parameter in layer.parameters():
        parameter -= 0.1 * parameter.grad


@pytest.mark.parametrize(
    "habit",
    [
        lambda layer: nn.init.zeros_(layer.weight),
        lambda layer: [p.data.uniform_() for p in layer.parameters()],
        lambda layer: layer.weight.data.copy_(torch.ones(1)),
        lambda layer: sum(p.pow(2).sum() for p in layer.parameters()),
        lambda layer: nn.utils.parameters_to_vector(layer.parameters()).norm().backward(),
        lambda layer: torch.ones(1) @ layer.weight.T,
        lambda layer: torch.cat([layer.weight, torch.ones(1, 1)]),
        lambda layer: layer.weight.detach().cpu().numpy(),
        lambda layer: layer.weight.register_hook(print),
        lambda layer: torch.autograd.grad(layer(tensor(1)).sum(), layer.weight, create_graph=True),
        lambda layer: copy.deepcopy(layer.weight),
        lambda layer: torch.jit.trace(layer, tensor([1])),
        lambda layer: torch.export.export(layer, (tensor([1]),)),
        set_weight,
        set_data,
        set_grad,
        mask_a_row,
        step_by_hand,
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_habit_that_needs_the_rows_raises_and_changes_nothing(layer, habit):
    optimizer = Optimizer(layer)
    push(layer, [7])
    with pytest.raises(embank.InvalidArgument, match="table 't'"):
        habit(layer)
    optimizer.step()
    assert stored(layer.table) == {7: 1}


def test_a_state_dict_may_lack_the_weight_or_have_pytorchs(client):
    layer = Embedding(counter(client, vocabulary_size=2))
    layer.load_state_dict({"_extra_state": tensor(0)})
    layer.load_state_dict(layer.state_dict(), assign=True)
    assert layer.table.size() == 0
    layer.load_state_dict(nn.Embedding.from_pretrained(tensor([[3.0], [4.0]])).state_dict())
    assert stored(layer.table) == {0: 3, 1: 4}


def test_an_optimizers_state_needs_only_the_steps_and_the_groups(layer):
    optimizer = Optimizer([layer, Embedding(layer.table)])
    groups = [{"table": "t", "lr": 2, "params": [0, 1]}]
    saved = {"state": {}, "param_groups": groups, "step": 4, "table_steps": {"t": 0}}
    optimizer.load_state_dict(saved)
    push(layer, [1])
    optimizer.step()
    assert (stored(layer.table), layer.table.step) == ({1: 2}, 5)


def test_a_model_that_was_trained_is_freed(client):
    layer = Embedding(counter(client))
    optimizer = Optimizer(layer)
    push(layer, [1])
    table = weakref.ref(layer.table)
    del layer, optimizer
    gc.collect()
    assert table() is None
