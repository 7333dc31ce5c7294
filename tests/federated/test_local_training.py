import pickle

import numpy as np
import pytest
import torch
from torch import nn

import unpooled
from unpooled.data.examples import Examples
from unpooled.errors import JobError
from unpooled.federated.local import Request, local_training
from unpooled.federated.local.dense import DenseTraining
from unpooled.federated.local.general import GeneralTraining
from unpooled.models import state
from unpooled.models.architecture import Architecture
from unpooled.models.objective import Objective
from unpooled.models.schedule import Schedule

from support import torch_loss

THREE = Objective("softmax", 3)
PLAIN = Schedule(2, 16, 0.05, False, "sgd", 0.0, 0, 64)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def rows_for(objective, rows, pixels=False):
    draw = np.random.default_rng(rows)
    x = draw.integers(0, 256, (rows, 5, 7), np.uint8) if pixels else draw.normal(size=(rows, 5, 7))
    if objective.loss == "squared":
        y = draw.normal(size=rows).astype(np.float32)
    else:
        y = draw.integers(0, max(2, objective.outputs), rows)
    return Examples(x if pixels else x.astype(np.float32), y)


@pytest.mark.parametrize("general", [False, True])
@pytest.mark.parametrize(("optimizer", "momentum"), [("sgd", 0.0), ("sgd", 0.8), ("adam", 0.0)])
@pytest.mark.parametrize(
    ("hidden", "objective", "pixels"),
    [
        ((), Objective("squared", 1), False),
        ((), Objective("sigmoid", 1, (0.5, 2.0)), True),
        ((), Objective("hinge", 1), False),
        ((32,), Objective("hinge", 3), False),
        ((33, 7), Objective("softmax", 40), True),
    ],
)
def test_local_epochs_equal_torchs(hidden, objective, pixels, optimizer, momentum, general):
    module = Architecture("mlp", (5, 7), hidden, objective).build(1)
    schedule, examples = (
        Schedule(2, 16, 0.01, False, optimizer, momentum, 0, 64),
        rows_for(objective, 43, pixels),
    )
    start = state.flatten(module)
    training = (
        GeneralTraining(module, objective, schedule)
        if general
        else local_training(module, objective, schedule, 1)
    )
    assert general or isinstance(training, DenseTraining)
    [(change, loss)] = training.train([Request(start, examples, 0.01, (5,))])

    weights = module.parameters()
    stepper = (
        torch.optim.Adam(weights, 0.01)
        if optimizer == "adam"
        else torch.optim.SGD(weights, 0.01, momentum)
    )
    total = 0
    for batch in schedule.batches(43, 5, 0) + schedule.batches(43, 5, 1):
        stepper.zero_grad()
        x = torch.tensor(examples.x[batch]) / (255 if pixels else 1)
        batch_loss = torch_loss(objective, module(x), torch.tensor(examples.y[batch]))
        batch_loss.backward()
        stepper.step()
        total += batch_loss.item() * len(batch) / 86
    np.testing.assert_allclose(change, state.flatten(module) - start, atol=3e-5)
    assert loss == pytest.approx(total, rel=1e-4)


def test_an_owners_result_does_not_depend_on_its_group():
    objective = Objective("softmax", 3)
    module = Architecture("mlp", (5, 7), (20,), objective).build(0)
    training = local_training(module, objective, Schedule(1, 8, 0.1, False, "sgd", 0.9, 0, 64), 4)
    requests = [
        Request(state.flatten(module), rows_for(objective, n), 0.1, (n,)) for n in (1, 30, 9)
    ]
    broken = requests[0]._replace(weights=requests[0].weights * np.nan)
    for request, (change, _) in zip(requests, training.train([broken, *requests])[1:]):
        assert (training.train([request])[0][0] == change).all()


class Viewing(nn.Module):
    """Its `view` fails if the convolution puts channels last."""

    def __init__(self, dropout):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(5, 4, (3, 1)), nn.BatchNorm2d(4)
        self.dropout, self.head = nn.Dropout(dropout), nn.Linear(20, 3)

    def forward(self, x):
        x = self.norm(self.convolution(x.unsqueeze(3)))
        return self.head(self.dropout(x.view(len(x), -1)))


def network(kind):
    torch.manual_seed(0)
    if kind == "own":
        return Viewing(0), THREE
    objective = Objective("softmax", 256) if kind == "text" else THREE
    named, shape = ("lstm", (35,)) if kind == "text" else (kind, (5, 7))
    return Architecture(named, shape, (6, 4), objective, text=kind == "text").build(0), objective


@pytest.mark.parametrize("kind", ["cnn", "lstm", "own"])
def test_one_step_is_a_gradient_step_on_all_rows(kind):
    (module, objective), examples = network(kind), rows_for(THREE, 43)
    start, adam = state.flatten(module), Schedule(2, 16, 0.1, False, "adam", 0.0, 0, 64)
    request = Request(start, examples, 0.1, (0,), one_step=True)
    [(change, _)] = GeneralTraining(module, objective, adam).train([request])
    torch_loss(objective, module(torch.tensor(examples.x)), torch.tensor(examples.y)).backward()
    torch.optim.SGD(module.parameters(), 0.1).step()
    np.testing.assert_allclose(change, state.flatten(module) - start, atol=1e-6)


def test_text_is_learnt_from_every_byte_but_not_from_padding():
    module, objective = network("text")
    examples = Examples(np.array([[0, 0, 97, 66]], np.uint8), np.array([10]))
    request = Request(state.flatten(module), examples, 0.1, (0,), one_step=True)
    [(_, loss)] = GeneralTraining(module, objective, PLAIN).train([request])
    outputs = torch.cat([module(torch.tensor(examples.features()[:, :end])) for end in (2, 3, 4)])
    assert loss == pytest.approx(torch_loss(objective, outputs, torch.tensor([97, 66, 10])).item())


def test_dropout_is_repeatable_and_survives_pickling():
    module, examples = nn.Sequential(nn.Dropout(), network("cnn")[0]), rows_for(THREE, 33)
    training, before = GeneralTraining(module, THREE, PLAIN), torch.get_rng_state()
    request = Request(state.flatten(module), examples, 0.05, (1,))
    [(first, _), (again, _)] = training.train([request, request])
    assert torch.equal(before, torch.get_rng_state())
    [(elsewhere, _)] = pickle.loads(pickle.dumps(training)).train([request])
    assert (first == again).all() and (first == elsewhere).all()


def test_a_missing_device_is_an_error_before_any_file_is_read():
    missing = f"cuda:{torch.cuda.device_count()}"
    with pytest.raises(JobError, match=f'training.device is "{missing}", but'):
        unpooled.train("cnn", dict.fromkeys("abc", "absent.npz"), device=missing)
    with pytest.raises(JobError, match='write "cpu", "cuda"'):
        unpooled.train("cnn", dict.fromkeys("abc", "absent.npz"), device="gpu")


@needs_cuda
@pytest.mark.parametrize("room", [True, False])
@pytest.mark.parametrize("kind", ["mlp", "cnn", "lstm", "text", "own"])
def test_a_gpu_trains_as_the_cpu_does(kind, room, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    if not room:
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    module, objective = network(kind)
    examples = rows_for(objective, 43, pixels=True)
    if kind == "text":
        examples = Examples(examples.x.reshape(43, -1), examples.y)
    request = Request(state.flatten(module), examples, 0.05, (0,))
    [(expected, loss)] = local_training(module, objective, PLAIN, 1).train([request])
    training = local_training(module, objective, PLAIN, 1, "cuda")
    torch.cuda.reset_peak_memory_stats()
    idle = torch.cuda.memory_allocated()
    for change, found in training.train([request, request]):
        np.testing.assert_allclose(change, expected, atol=2e-5)
        assert found == pytest.approx(loss, rel=1e-4)
    assert torch.cuda.max_memory_allocated() > idle


@needs_cuda
def test_a_run_on_a_gpu_gives_a_model_on_the_cpu():
    owners = {f"o{n}": (rows.x, rows.y) for n in (30, 31, 32) if (rows := rows_for(THREE, n))}
    run = unpooled.train(Viewing(0.2), owners, device="cuda:0", rounds=2, epochs=1, batch_size=16)
    assert {each.device.type for each in run.model.state_dict().values()} == {"cpu"}
    assert run.model.norm.num_batches_tracked == 4


@pytest.mark.parametrize("momentum", [0.0, 0.9])
def test_skipping_zeros_changes_no_result(momentum):
    draw, objective = np.random.default_rng(0), Objective("softmax", 3)
    x = (draw.normal(size=(45, 70)) * (draw.random((45, 70)) < 0.1)).astype(np.float32)
    x[:, 8:30] = 0
    module = Architecture("mlp", (70,), (100,), objective).build(0)
    schedule = Schedule(2, 20, 0.1, False, "sgd", momentum, 0, 64)
    request = Request(state.flatten(module), Examples(x, draw.integers(3, size=45)), 0.1, (0,))
    [(compiled, _)] = local_training(module, objective, schedule, 1).train([request])
    [(by_torch, _)] = GeneralTraining(module, objective, schedule).train([request])
    np.testing.assert_allclose(compiled, by_torch, atol=1e-6)
