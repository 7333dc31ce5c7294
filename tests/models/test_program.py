"""A module's forward pass survives as JSON, and a description can do nothing but compute."""

import copy
import json

import pytest
import torch
from torch import nn
from torch.nn import functional

from unpooled.errors import DataError, JobError
from unpooled.models.program import capture, rebuild


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide, self.first, self.second = nn.Linear(6, 1), nn.Linear(6, 6), nn.Linear(6, 6)
        self.second.weight = self.first.weight
        self.again = self.first
        self.wide.bias.requires_grad_(False)
        self.steps = nn.Sequential(nn.BatchNorm1d(6), nn.ReLU(inplace=True), nn.Dropout(0.5))
        self.unused = nn.Parameter(torch.ones(2))
        self.register_buffer("scale", torch.rand(6), persistent=False)
        self.offset = torch.rand(6)

    def forward(self, x):
        with torch.no_grad():
            x = x * self.scale + self.offset
        deep = self.again(self.second(self.steps(self.first(x))))
        deep += functional.gelu(x) * torch.tensor([1.0, 2, 3, 4, 5, 6])
        return self.wide(x).squeeze(1) + torch.diff(deep).view(x.size(0) * 5).view(-1, 5).mean(1)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Embedding(4, 3), nn.Linear(4, 3)
        self.lstm = nn.LSTM(3, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(4, 4, batch_first=True)

    def forward(self, x):
        states, _ = self.lstm(self.embed((x * 4).long()))
        return self.out(self.gru(states)[1][-1])


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        self.out = nn.Linear(4, 2)

    def forward(self, x):
        mask = torch.full((3, 3), -torch.inf, device=x.device).triu(1)
        return self.out(self.layer(x, mask).mean(1))


def convolutional():
    layers = nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.LayerNorm(12), nn.Linear(12, 4))


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def layout(module):
    state = [(name, each.shape, each.dtype) for name, each in module.state_dict().items()]
    return state, [(name, each.requires_grad) for name, each in module.named_parameters()]


@pytest.mark.parametrize(
    ("build", "shape"),
    [(Branches, (6,)), (convolutional, (1, 8, 8)), (Recurrent, (5,)), (Attention, (3, 4))],
)
def test_a_rebuilt_module_gives_the_outputs_of_the_original(build, shape):
    torch.manual_seed(0)
    module = build()
    before, generator = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    text = json.dumps(capture(module, shape), allow_nan=False)
    assert module.training and torch.equal(generator, torch.get_rng_state())
    torch.testing.assert_close(module.state_dict(), before)

    module(torch.rand(9, *shape)).sum().backward()  # training goes on after the capture
    torch.optim.SGD(module.parameters(), 0.01).step()
    rebuilt = rebuild(json.loads(text))
    assert layout(rebuilt) == layout(module)
    rebuilt.load_state_dict(module.state_dict())
    for rows in 1, 3, 50:
        x = torch.rand(rows, *shape)
        torch.testing.assert_close(copy.deepcopy(rebuilt)(x), module.eval()(x))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x if x.sum() > 0 else -x, "data-dependent"),
        (lambda x: x if x.size(0) > 1 else -x, "1 row"),
        (lambda x: (x, x), "returns a tuple"),
        (lambda x: x @ torch.ones(5, 1), "cannot be multiplied"),
    ],
)
def test_a_module_that_cannot_be_captured_is_refused_with_the_cause(function, cause, capfd):
    with pytest.raises(JobError, match=cause):
        capture(Calling(function), (4,))
    assert capfd.readouterr() == ("", "")


@pytest.fixture(scope="module")
def description():
    return capture(nn.Linear(2, 1), (2,))


@pytest.mark.parametrize(
    "name",
    [
        "aten.from_file.default",
        "aten._print.default",
        "aten.save.default",
        "aten.empty.memory_format",
        "aten.relu.__class__",
        "prims.abs.default",
        "eval",
    ],
)
def test_only_tensor_operations_may_run(description, name):
    with pytest.raises(DataError, match="operation"):
        rebuild({**description, "steps": [{"operation": name, "arguments": []}]})


@pytest.mark.parametrize(
    "damage",
    [
        {"steps": None},
        {"steps": []},
        {"output": {"tensor": "absent"}},
        {"constants": "AAAA"},
        {"state": [{"name": "weight", "shape": [1 << 40], "dtype": "torch.float32"}]},
        {"state": [{"name": "forward.weight", "shape": [1], "dtype": "torch.float32"}]},
        {"state": [{"name": "weight", "shape": [1], "dtype": "torch.strided"}]},
        {"steps": [{"operation": "aten.relu.default", "arguments": ["text"]}]},
    ],
)
def test_a_damaged_description_is_a_data_error(description, damage):
    with pytest.raises(DataError):
        rebuild(description | damage)(torch.zeros(1, 2))


def test_an_lstm_state_of_the_wrong_shape_never_reaches_the_kernel():
    description = capture(Recurrent(), (5,))
    state = next(step for step in description["steps"] if "zeros" in step["operation"])
    state["arguments"][0][1] = 1
    with pytest.raises(DataError, match="wrong shapes"):
        rebuild(description)(torch.zeros(9, 5))
