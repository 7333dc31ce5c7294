import copy

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import unpooled
from unpooled.errors import JobError
from unpooled.models import state

LARGE = 2**60 + 1


def owners(*sizes, width=4):
    draw = np.random.default_rng(0)
    tables = [draw.normal(size=(size, width)).astype(np.float32) for size in sizes]
    return {f"o{n}": (x, (x[:, 0] > 0).astype(int)) for n, x in enumerate(tables)}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 3), nn.Linear(3, 2).bfloat16()
        self.register_buffer("steps", torch.tensor(LARGE))
        self.register_buffer("flags", torch.tensor([False, False, True]))
        self.register_buffer("mask", torch.tensor([0, 0, -torch.inf]))

    def forward(self, x):
        if self.training:
            self.steps += 1
            self.flags[0] |= len(x) == 10  # at every owner
            self.flags[1] |= len(x) == 5  # at the smallest alone
        return self.second((self.first(x) + self.mask).relu().bfloat16())


@pytest.mark.parametrize("method", ["fedavg", "secagg"])
def test_a1_names_shapes_and_types_survive(method, tmp_path):
    given, data = Mixed(), owners(15, 30, 60)
    run = unpooled.train(given, data, method, rounds=2, batch_size=10, out=tmp_path)
    start = given.state_dict()
    saved = load_file(tmp_path / "model" / "weights.safetensors")
    for found in run.model.state_dict(), saved, unpooled.load(tmp_path).model.state_dict():
        assert {name: (each.shape, each.dtype) for name, each in found.items()} == {
            name: (each.shape, each.dtype) for name, each in start.items()
        }
        # The owners take 2, 3 and 6 steps a round, whose mean by rows is 4.57.
        assert found["steps"].item() == LARGE + 10
        assert found["flags"].tolist() == [True, False, True]
        assert torch.equal(found["mask"], start["mask"])
        assert not torch.equal(found["second.weight"], start["second.weight"])
    x = data["o0"][0]
    assert unpooled.load(tmp_path).predict(x).equals(run.predict(x))


def test_a_counter_that_outgrows_float32_is_an_error():
    module = Mixed()
    state.mark_start(module)
    module.steps += 2**24 + 1
    with pytest.raises(JobError, match="'steps' has moved"):
        state.flatten(module)


def test_a_module_of_another_type_keeps_it(tmp_path):
    data = owners(50, 50, 50)
    run = unpooled.train(nn.Linear(4, 1).double(), data, rounds=5, out=tmp_path)
    x, y = data["o0"]
    assert run.model(torch.tensor(x).double()).dtype == run.model.weight.dtype == torch.float64
    assert (unpooled.load(tmp_path).predict(x)["prediction"] == y).mean() > 0.9


@pytest.mark.parametrize("method", ["fedavg", "secagg"])
def test_a2_buffers_bypass_fedadam(method):
    data = owners(20, 40, 60)
    for x, _ in data.values():
        x[:, 3] = 7  # its variance falls to zero, where an optimiser would overshoot
    net = nn.Sequential(nn.BatchNorm1d(4, momentum=0.9), nn.Dropout(0.2), nn.Linear(4, 2))
    keys = {"algorithm": "fedadam", "rounds": 5, "epochs": 3, "batch_size": 60, "server_rate": 0.5}
    norm = unpooled.train(net, data, method, **keys).model[0]
    mean = sum(len(x) / 120 * x.mean(0) for x, _ in data.values())
    variance = sum(len(x) / 120 * x.var(0, ddof=1) for x, _ in data.values())
    np.testing.assert_allclose(norm.running_mean, mean, atol=1e-5)
    np.testing.assert_allclose(norm.running_var, variance, atol=1e-5)
    assert (norm.running_var >= 0).all()
    assert norm.num_batches_tracked == 15


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = nn.Linear(100, 100).requires_grad_(False)
        self.down, self.up = nn.Linear(100, 1, bias=False), nn.Linear(1, 100, bias=False)
        self.head = nn.Linear(100, 2).requires_grad_(False)

    def forward(self, x):
        return self.head(self.base(x) + self.up(self.down(x)))


def test_frozen_parameters_are_never_sent():
    given, data = Adapted(), owners(30, 30, 30, width=100)
    tuned = unpooled.train(given, data, "fedavg", rounds=2)
    whole = unpooled.train(copy.deepcopy(given).requires_grad_(), data, "fedavg", rounds=2)
    saved = whole.report["bytes"]["training"] - tuned.report["bytes"]["training"]
    # Two rounds, two owners besides the coordinator, both ways, 4 bytes for each frozen weight.
    assert saved == pytest.approx(2 * 2 * 2 * 4 * (10_100 + 202), abs=50)
    assert torch.equal(tuned.model.base.weight, given.base.weight)
    assert not torch.equal(tuned.model.up.weight, given.up.weight)
