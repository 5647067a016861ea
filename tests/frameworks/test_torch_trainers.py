"""Lightning, Accelerate and torch.distributed.checkpoint, which know only one optimizer."""

import lightning
import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.optim.lr_scheduler import ExponentialLR
from torch.testing import assert_close

import embank
import torch_model
from embank.torch import Optimizer, materialize, offload
from embank.torch.lightning import CheckpointIO
from torch_model import ADAGRAD, STEPS, adagrad, original, train

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning:lightning", "ignore::FutureWarning", "ignore:torch.distributed is disabled"
)


@pytest.fixture
def data(ratings):
    return torch_model.read(ratings)


class Module(lightning.LightningModule):
    def __init__(self, data):
        super().__init__()
        self.model, self.losses = original(data), []

    def training_step(self, batch):
        loss = self.model(*batch)
        self.losses.append(loss.item())
        return loss

    def configure_optimizers(self):
        optimizer = self.wrap(adagrad(self.parameters()))
        return [optimizer], [{"scheduler": ExponentialLR(optimizer, 0.995), "interval": "step"}]

    def wrap(self, optimizer):
        return optimizer


class Moved(Module):
    def __init__(self, data, client):
        super().__init__(data)
        offload(self, client, optimizer=ADAGRAD)

    def wrap(self, optimizer):
        return Optimizer(self, dense=optimizer)


def fit(module, batches, ckpt_path=None, **options):
    options = {"enable_checkpointing": False, "max_epochs": 1, **options}
    trainer = lightning.Trainer(
        accelerator="cpu", logger=False, enable_progress_bar=False, **options
    )
    trainer.fit(module, torch.utils.data.DataLoader(batches, None), ckpt_path=ckpt_path)
    return np.array(module.losses)


def test_lightning_has_the_losses_of_the_original(client, data):
    batches = [data.batch(step, half, 2) for step in range(STEPS) for half in range(2)]
    options = {"gradient_clip_val": 0.1, "accumulate_grad_batches": 2}
    actual, expected = (fit(m, batches, **options) for m in (Moved(data, client), Module(data)))
    print(f"largest difference {np.abs(actual - expected).max():.1e}")
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)
    assert expected[-40:].mean() < expected[:40].mean() - 0.02
    assert client.table("model.users").step == STEPS


def test_lightning_clips_scaled_gradients_by_value(client, data):
    modules = Moved(data, client), Module(data)
    for module in modules:
        # It starts so high that the first steps overflow.
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0**22)
        clipping = {"gradient_clip_val": 1e-3, "gradient_clip_algorithm": "value"}
        precision = MixedPrecision("16-mixed", "cpu", scaler)
        fit(module, list(map(data.batch, range(12))), plugins=[precision], **clipping)
    assert 0 < client.table("model.users").step < 12
    assert_close(materialize(modules[0].model).state_dict(), modules[1].model.state_dict())


def test_lightning_resumes_the_tables_with_its_file(client, data, tmp_path):
    batches = list(map(data.batch, range(4)))

    def run(ckpt_path=None):
        saving = ModelCheckpoint(tmp_path, "{epoch}", "step", mode="max", save_top_k=2)
        options = {"callbacks": [saving], "enable_checkpointing": True, "max_epochs": 4}
        return fit(Moved(data, client), batches, ckpt_path, plugins=CheckpointIO(client), **options)

    losses = run()
    files = sorted(map(str, tmp_path.iterdir()))
    assert [checkpoint.metadata["file"] for checkpoint in client.checkpoints()] == files
    assert files[0].endswith("epoch=2.ckpt")
    with pytest.raises(embank.FailedPrecondition, match=r"at step 16, .* at step 12"):
        fit(Moved(data, client), batches, files[0], max_epochs=4)
    assert run(files[0]).tolist() == losses[12:].tolist()


def test_accelerate_accumulates_clips_and_resumes(client, data, tmp_path):
    def start(moved):
        AcceleratorState._reset_state(True)
        accelerator, model = Accelerator(cpu=True, gradient_accumulation_steps=2), original(data)
        model = offload(model, client, optimizer=ADAGRAD) if moved else model
        optimizer = adagrad(model.parameters())
        optimizer = Optimizer(model, dense=optimizer) if moved else optimizer
        return accelerator, *accelerator.prepare(model, optimizer, ExponentialLR(optimizer, 0.9))

    def run(steps, accelerator, model, optimizer, schedule):
        losses = []
        for step in steps:
            with accelerator.accumulate(model):
                accelerator.backward(loss := model(*data.batch(step)))
                if accelerator.sync_gradients:
                    assert accelerator.clip_grad_norm_(model.parameters(), 0.005) > 0.005
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
            losses.append(loss.item())
        return losses

    expected = run(range(16), *start(False))
    job = start(True)
    actual = run(range(8), *job)
    job[0].save_state(tmp_path)
    job = start(True)
    job[0].load_state(tmp_path)
    assert actual + run(range(8, 16), *job) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("make", [torch.optim.Adam, torch.optim.SGD])
def test_a_distributed_checkpoint_resumes_bit_for_bit(client, data, tmp_path, make):
    def start():
        model = offload(original(data), client, optimizer=embank.Adam(0.01, bias_correction=True))
        optimizer = Optimizer(model, dense=make(model.parameters(), 0.01))
        return model, optimizer

    def state_of(*job):
        return dict(
            zip(["model_state_dict", "optim_state_dict"], get_state_dict(*job), strict=True)
        )

    model, optimizer = start()
    state_of(model, optimizer)
    assert optimizer.steps == 0
    train(model, [optimizer], map(data.batch, range(3)))
    optimizer.param_groups[-1]["lr"] = 0.02
    dcp.save(state_of(model, optimizer), checkpoint_id=tmp_path)
    client.checkpoint("three")
    expected = train(model, [optimizer], map(data.batch, range(3, 6)))

    model, optimizer = start()
    client.restore("three")
    dcp.load(state := state_of(model, optimizer), checkpoint_id=tmp_path)
    set_state_dict(model, optimizer, **state)
    assert train(model, [optimizer], map(data.batch, range(3, 6))).tolist() == expected.tolist()
    assert optimizer.steps == 6


def test_one_optimizer_shows_and_passes_on_the_dense_groups(client, data):
    model = offload(original(data), client)
    optimizer = Optimizer(model, dense=torch.optim.SGD(model.top[0].parameters(), 0.5))
    optimizer.add_param_group({"params": model.top[2].parameters(), "lr": 0.25})
    optimizer.load_state_dict(optimizer.state_dict())
    torch.optim.lr_scheduler.ConstantLR(optimizer, 0.5)
    assert [group["lr"] for group in optimizer.param_groups] == [0.25, 0.125, 0.005, 0.005]
    assert [group["lr"] for group in optimizer.dense.param_groups] == [0.25, 0.125]
    with pytest.raises(embank.InvalidArgument, match="2 dense groups"):
        Optimizer(model).load_state_dict(optimizer.state_dict())
    with pytest.raises(embank.InvalidArgument, match="dense is a generator"):
        Optimizer(model, dense=model.parameters())
    with pytest.raises(embank.InvalidArgument, match="dense is an LBFGS"):
        Optimizer(model, dense=torch.optim.LBFGS(model.parameters()))
