"""The layers on a GPU, compared with PyTorch's own."""

import copy
import functools

import lightning
import pytest
import torch
import torch.distributed as dist
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from torch import nn
from torch.distributed.algorithms.join import Join
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import embank
import test_torch_programs
from embank.torch import EmbeddingBagCollection, Lookahead, Optimizer, materialize, offload
from test_torch_workers import results, start  # noqa: F401
from torch_model import train, weights_of

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

RULE = embank.SGD(0.1)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.one, self.top = nn.Embedding(50, 8, padding_idx=0), nn.Linear(8, 1)
        self.mean, self.max = nn.EmbeddingBag(50, 8), nn.EmbeddingBag(50, 8, mode="max")

    def forward(self, ids):
        rows = self.one(ids).mean(1) + self.mean(ids) + self.max(ids)
        return self.top(rows.cuda()).float().square().mean()


@pytest.fixture(autouse=True)
def _fresh_start():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture
def batches():
    return torch.randint(50, (6, 16, 4), device="cuda")


def sgd(model, **options):
    dense = torch.optim.SGD(model.parameters(), 0.1)
    is_ours = any(not parameter.numel() for parameter in model.parameters())
    return Optimizer(model, dense=dense, **options) if is_ours else dense


def twins(client, model=None):
    theirs = (model or Model()).cuda()
    return theirs, offload(copy.deepcopy(theirs), client, optimizer=RULE)


def assert_same_weights(theirs, ours, atol=1e-5):
    assert_close(materialize(ours).state_dict(), theirs.state_dict(), rtol=1e-4, atol=atol)


def clipped_steps(model, batches):
    clip = functools.partial(nn.utils.clip_grad_norm_, list(model.parameters()), 0.5)
    return train(model, [sgd(model)], batches[:, None], clip)


def keep_busy():
    """Holds the current stream up, so that whatever fails to wait for it comes too early."""
    torch.cuda._sleep(100_000_000)


@pytest.mark.parametrize("include_last_offset", [False, True])
@pytest.mark.parametrize("kind", ["sum", "mean", "max", "weighted", "learned"])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_bags_with_offsets_weights_and_padding(client, kind, include_last_offset, dtype):
    mode = kind if kind in ("mean", "max") else "sum"
    bag = nn.EmbeddingBag(9, 4, mode=mode, padding_idx=2, include_last_offset=include_last_offset)
    ids = torch.tensor([1, 2, 1, 2, 8, 0, 5, 2, 1], dtype=dtype).cuda()
    offsets = torch.tensor([0, 3, 3, 4, 9][: 4 + include_last_offset], dtype=dtype).cuda()
    seen, layers = [], twins(client, bag)
    for layer in layers:
        optimizer, weights = sgd(layer), None
        if kind in ("weighted", "learned"):
            weights = torch.linspace(-1, 2, 9).cuda().requires_grad_(kind == "learned")
        pooled = layer(ids, offsets, weights)
        pooled.square().sum().backward()
        seen.append([pooled, layer.weight.grad.norm(), getattr(weights, "grad", None)])
        optimizer.step()
    assert_close(*seen)
    assert_same_weights(*layers)


def test_ids_that_are_strided_scalar_or_empty(client, batches):
    layers = twins(client, nn.Embedding(50, 8, padding_idx=0))
    optimizers = list(map(sgd, layers))
    for ids in (batches.permute(2, 0, 1)[::2], batches[0, 0, 0], batches[:0]):
        outputs = [layer(ids) for layer in layers]
        assert_close(*outputs)
        for output, optimizer in zip(outputs, optimizers, strict=True):
            output.sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    assert_same_weights(*layers)


def test_grad_has_the_sums_of_rare_and_frequent_ids(client):
    theirs, ours = twins(client, nn.Embedding(3000, 8))
    ids = (torch.rand(20_000, device="cuda") ** 8 * 3000).long()
    factors = torch.randint(-9, 9, (20_000, 8), device="cuda")
    for layer in (theirs, ours):
        sgd(layer)
        (layer(ids) * factors).sum().backward()
    assert torch.equal(ours.weight.grad, theirs.weight.grad[ids.unique()])


@pytest.mark.parametrize("target", ["cpu", torch.float64])
def test_a_layer_trains_after_another_of_its_table_has_moved(client, batches, target):
    model = Model()
    model.mean.weight = model.one.weight
    models = twins(client, model)
    for model in models:
        optimizer = sgd(model)
        model.one.to(target)
        for ids in batches.to(model.mean.weight.device):
            model.mean(ids).square().mean().backward(inputs=[model.mean.weight])
            model.one(ids).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
    assert_close(weights_of(models[1].one.table), models[0].one.weight.cpu().float())


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.filterwarnings("ignore:Detected call of", "ignore:Sparse invariant")
def test_random_programs_with_the_gpu_as_the_default_device(client, seed):
    with torch.device("cuda"):
        test_torch_programs.compare(client, seed)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_model_moves_to_the_gpu_and_back(client, batches, dtype):
    theirs = Model().to(dtype).float()
    ours = offload(copy.deepcopy(theirs), client, optimizer=RULE)
    optimizer, atol = sgd(ours), 8 * torch.finfo(dtype).eps
    ours.to("cuda", dtype)
    assert {(one.device.type, one.dtype) for one in ours.parameters()} == {("cuda", dtype)}
    assert ours.one(batches).dtype == ours.max(batches[0]).dtype == dtype
    actual = train(ours, [optimizer], batches[:2, None])
    expected = train(theirs.cuda(), [sgd(theirs)], batches[:2, None])
    assert_close(actual, expected, rtol=atol, atol=atol)
    theirs.cpu(), ours.cpu().float()
    assert ours.mean.table.step == 2
    assert_same_weights(theirs, ours, atol)


@pytest.mark.parametrize("mode", [None, "default", "reduce-overhead"])
@pytest.mark.parametrize("dtype", [None, torch.float16, torch.bfloat16])
def test_scaled_and_clipped_steps_are_those_of_pytorchs_layers(client, batches, mode, dtype):
    models = twins(client)
    for model in models:
        forward = torch.compile(model, fullgraph=True, mode=mode) if mode else model
        optimizer, scaler = sgd(model), torch.amp.GradScaler("cuda", 64, growth_interval=2)
        for step, ids in enumerate(batches):
            with torch.autocast("cuda", dtype, enabled=dtype is not None):
                loss = forward(ids)
            scaler.scale(loss * (float("inf") if step == 3 else 1)).backward()
            keep_busy()
            scaler.unscale_(optimizer)
            assert all(parameter.grad.is_cuda for parameter in model.parameters())
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
    assert models[1].one.table.step == 5
    assert_same_weights(*models, atol=1e-3 if dtype else 1e-5)


@pytest.mark.parametrize("device", ["cuda", "cpu"])
@pytest.mark.parametrize("is_apart", [False, True])
def test_a_scaler_steps_a_fused_optimizer_and_the_tables(client, batches, device, is_apart):
    """The ids, and with them the tables' gradients, may stay on the CPU."""
    theirs, ours = twins(client)
    train(theirs, [sgd(theirs)], batches[[0, 1, 2, 4, 5], None])
    dense = torch.optim.SGD(ours.parameters(), 0.1, fused=True)
    optimizers = [Optimizer(ours), dense] if is_apart else [Optimizer(ours, dense=dense)]
    scaler = torch.amp.GradScaler("cuda", growth_interval=1)
    for step, ids in enumerate(batches.to(device)):
        scaler.scale(ours(ids) * (float("inf") if step == 3 else 1)).backward()
        for optimizer in optimizers:
            keep_busy()
            scaler.step(optimizer)
            optimizer.zero_grad()
        scaler.update()
    assert_same_weights(theirs, ours)


@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")])
def test_one_table_takes_ids_from_both_devices_in_a_step(client, batches, devices):
    models = twins(client)
    for model, places in zip(models, (("cuda", "cuda"), devices), strict=True):
        optimizer, scaler = sgd(model), torch.amp.GradScaler("cuda")
        for ids, device in zip(batches, places, strict=False):
            scaler.scale(model(ids.to(device))).backward()
        scaler.unscale_(optimizer)
        assert nn.utils.clip_grad_norm_(model.parameters(), 0.5) > 0.5
        scaler.step(optimizer)
    assert_same_weights(*models)


@pytest.mark.parametrize("mode", [None, "default", "reduce-overhead"])
def test_gradients_accumulate_over_batches_of_several_sizes(client, batches, mode):
    models, losses = twins(client), []
    for model, how in zip(models, (None, mode), strict=True):
        forward = torch.compile(model, fullgraph=True, mode=how) if how else model
        optimizer = sgd(model)
        for parameter in model.top.parameters():  # A CUDA graph overwrites its own gradients.
            parameter.grad = torch.zeros_like(parameter)
        for ids in batches:
            for part in ids.split([6, 6, 4]):
                (forward(part) / 3).backward()
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)
        with torch.no_grad():
            losses.append([forward(ids).item() for ids in batches])
    assert_close(*losses, rtol=1e-4, atol=1e-5)
    assert_same_weights(*models)
    if mode == "reduce-overhead":
        manager = torch._inductor.cudagraph_trees.get_manager(0, create_if_none_exists=False)
        assert any(manager.roots.values())


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_lookups_ahead_and_updates_in_the_background(client, batches, device, monkeypatch):
    theirs, ours = twins(client)
    expected = train(theirs, [sgd(theirs)], batches[:, None])
    inputs = dict.fromkeys([ours.one, ours.mean, ours.max], lambda ids: ids)
    loader = ([ids.cuda()] for ids in Lookahead(batches.to(device), inputs))
    with monkeypatch.context() as patch:
        patch.setattr(client, "lookup", lambda *_: pytest.fail("it was not started ahead"))
        actual = train(ours, [sgd(ours, overlap=True)], loader)
    assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    assert_same_weights(theirs, ours)


@pytest.mark.filterwarnings("error:.*stream")
@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("layer_device", ["cuda", "cpu"])
@pytest.mark.parametrize("aside", ["forward", "everything"])
def test_a_side_stream(client, batches, aside, layer_device, is_compiled, request):
    torch.set_warn_always(True)
    request.addfinalizer(lambda: torch.set_warn_always(False))
    theirs, ours = twins(client, nn.Embedding(50, 8))
    ours.to(layer_device)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    for layer in (theirs, ours):
        optimizer = sgd(layer)
        forward = torch.compile(layer, fullgraph=True) if is_compiled else layer
        with torch.cuda.stream(side if aside == "everything" else None):
            for ids in batches:
                side.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(side):
                    keep_busy()
                    rows = forward(ids.flip(0))
                    rows.register_hook(lambda _: keep_busy())
                    loss = rows.square().mean()
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
    side.synchronize()
    assert_same_weights(theirs, ours.cuda())


class Keyed:
    """Shaped like a KeyedJaggedTensor."""

    def __init__(self, values, lengths):
        self.keys, self.values, self.lengths = ["liked", "top", "seen"], values, lengths


@pytest.mark.parametrize("is_keyed", [False, True])
@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_a_collection(client, batches, is_keyed, mode):
    table = client.create_table("movies", 8, vocabulary_size=50, optimizer=RULE)
    top, seen = (embank.torch.EmbeddingBag(table, mode=one) for one in ("max", "mean"))
    ours = EmbeddingBagCollection({"liked": table, "top": top, "seen": seen}).cuda()
    theirs, lengths = materialize(ours), torch.tensor([3, 0, 5, 1, 1, 2, 0, 0, 4]).cuda()
    for model in (theirs, ours):
        optimizer = sgd(model)
        forward = torch.compile(model, mode=mode) if mode and model is ours else model
        for ids in batches:
            features = {"liked": ids, "top": ids[:, :2], "seen": (ids[:, 0], lengths[[1, 0, 2]])}
            pooled = forward(Keyed(ids[:, 0], lengths) if is_keyed else features)
            sum(rows.square().mean() for rows in pooled.values()).backward()
            optimizer.step()
            optimizer.zero_grad()
    assert_same_weights(theirs, ours)


def test_a_job_resumes_bit_for_bit(client):
    """Its ids come from the GPU's generator, and clipping sums their many repeats."""

    def run():
        model = offload(Model().cuda(), client, optimizer=embank.Adagrad(0.1))
        optimizer = Optimizer(model, dense=torch.optim.Adam(model.parameters(), 0.01, fused=True))
        parts = {"model": model, "optimizer": optimizer}
        for step in range(embank.torch.resume(client, **parts) + 1, 9):
            model(torch.randint(50, (4096, 4), device="cuda")).backward()
            nn.utils.clip_grad_value_(model.parameters(), 0.02)
            optimizer.step()
            optimizer.zero_grad()
            if step == 3:
                embank.torch.save(client, **parts).result()
        return materialize(model).state_dict()

    assert_close(run(), run(), rtol=0, atol=0)


@pytest.fixture(params=["nccl", None])
def _nccl(monkeypatch, request):
    """It is also what PyTorch chooses if the program names no backend."""
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    dist.init_process_group(request.param, store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.usefixtures("_nccl")
@pytest.mark.parametrize("kind", ["ddp", "only tables", "fully_shard"])
def test_one_worker_with_nccl(client, batches, kind):
    model = Model()
    if kind == "only tables":
        model.top = nn.Identity()
    theirs, ours = twins(client, model)

    def run(model, optimizer):
        clip = functools.partial(optimizer.clip_grad_norm_, list(model.parameters()), 0.5)
        return train(model, [optimizer], batches[:, None], clip)

    expected = clipped_steps(theirs, batches)
    if kind == "fully_shard":
        actual = run(fully_shard(ours), sgd(ours))
    else:
        wrapped, optimizer = DistributedDataParallel(ours, device_ids=[0]), sgd(ours)
        assert optimizer.join_device.type == "cuda"
        with Join([wrapped, optimizer]):
            actual = run(wrapped, optimizer)
    assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    assert_close(weights_of(ours.one.table).cuda(), theirs.one.weight)


@pytest.mark.usefixtures("_nccl")
@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_nccl_carries_the_news_of_an_overflow(client, batches, device, monkeypatch):
    _, ours = twins(client)
    optimizer, scaler = sgd(ours), torch.amp.GradScaler("cuda")
    scaler.scale(ours(batches[0].to(device)) * float("inf")).backward()
    # NCCL refuses two workers on one GPU, and one alone would tell nobody.
    monkeypatch.setattr("embank.torch._workers.world_size", lambda _: 2)
    scaler.step(optimizer)
    assert optimizer.steps == 0


def train_on_a_half(client, rank, model, batches):
    model = DistributedDataParallel(offload(model.cuda(), client, optimizer=RULE))
    return clipped_steps(model, batches.cuda().chunk(2, 1)[rank])


def test_two_workers_on_one_gpu_match_one_with_twice_the_batch(start, client, batches):  # noqa: F811
    theirs = Model()
    first, second = results(start(train_on_a_half, client, theirs, batches.cpu()))
    assert_close((first + second) / 2, clipped_steps(theirs.cuda(), batches), rtol=1e-4, atol=1e-5)
    assert_close(weights_of(client.table("mean")).cuda(), theirs.mean.weight)


class Module(lightning.LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def training_step(self, ids):
        return self.model(ids)

    def configure_optimizers(self):
        return sgd(self)


@pytest.mark.filterwarnings("ignore::UserWarning:lightning", "ignore::FutureWarning")
@pytest.mark.parametrize("precision", ["32-true", "16-mixed", "bf16-mixed"])
def test_lightning_accumulates_and_clips(client, batches, precision):
    models = [model.cpu() for model in twins(client)]
    for model in models:
        lightning.Trainer(
            accelerator="cuda",
            devices=1,
            precision=precision,
            max_epochs=3,
            gradient_clip_val=0.5,
            accumulate_grad_batches=2,
            barebones=True,
        ).fit(Module(model), torch.utils.data.DataLoader(batches.cpu(), None, pin_memory=True))
    assert models[1].one.table.step >= 6
    assert_same_weights(*models, atol=1e-5 if precision == "32-true" else 1e-3)


@pytest.mark.parametrize("precision", ["no", "fp16"])
def test_accelerate_accumulates_and_clips(client, batches, precision, request):
    request.addfinalizer(lambda: AcceleratorState._reset_state(True))
    models = [model.cpu() for model in twins(client)]
    for original in models:
        AcceleratorState._reset_state(True)
        accelerator = Accelerator(mixed_precision=precision, gradient_accumulation_steps=2)
        model, optimizer = accelerator.prepare(original, sgd(original))
        for ids in batches.repeat(3, 1, 1):
            with accelerator.accumulate(model):
                accelerator.backward(model(ids))
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 0.5)
                optimizer.step()
                optimizer.zero_grad()
    assert models[1].one.table.step >= 6
    assert_same_weights(*models, atol=1e-5 if precision == "no" else 1e-3)
