"""Clipping, and DP-SGD at one owner."""

import pickle

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from unpooled.data.examples import Examples
from unpooled.federated.local import Request
from unpooled.federated.local.private import ClippedGradients, PrivateTraining, gradients_for
from unpooled.models.architecture import Architecture
from unpooled.models.objective import Objective
from unpooled.models.schedule import Schedule
from unpooled.models.state import flatten, trained_size
from unpooled.privacy.clipping import Grid

from support import torch_loss

GRID = Grid(1.5, 2**28)
SOFTMAX = Objective("softmax", 3)


class Branching(nn.Module):
    """It cannot be vectorised, and tries to carry one row into the next through a buffer."""

    def __init__(self, outputs):
        super().__init__()
        self.layer = nn.Linear(6, outputs)
        self.register_buffer("seen", torch.zeros(6))

    def forward(self, x):
        outputs = self.layer(x + self.seen) * (2 if x.sum() > 0 else 1)
        self.seen += x.detach().sum(0)
        return outputs


class Remembering(nn.Module):
    """It keeps the last row in a plain attribute, as a recurrent layer might its state."""

    def __init__(self, outputs):
        super().__init__()
        self.layer, self.last = nn.Linear(6, outputs), torch.zeros(6)

    def forward(self, x):
        outputs = self.layer(x + self.last)
        self.last = x.detach().sum(0)
        return outputs


class Tied(nn.Module):
    """Looking a row up shortens that row of the weights, which the output layer also uses."""

    def __init__(self, outputs):
        super().__init__()
        self.table, self.outputs = nn.Embedding(6, 6, max_norm=0.5), outputs

    def forward(self, x):
        return ((x + self.table(x.argmax(1))) @ self.table.weight.T)[:, : self.outputs]


def dense(outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(6, 5), nn.ReLU(), nn.Linear(5, outputs))


def convolved(outputs):
    layers = nn.Unflatten(1, (1, 6)), nn.Conv1d(1, 2, 3), nn.GroupNorm(1, 2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(8, outputs))


def dropping(outputs):
    return nn.Sequential(nn.Linear(6, 9), nn.Dropout(), nn.Linear(9, outputs))


def recurrent(outputs):
    return Architecture("lstm", (6,), (4,), Objective("softmax", outputs)).build(0)


def case(build, objective, rows=20):
    torch.manual_seed(0)
    draw, module = np.random.default_rng(0), build(objective.outputs)
    x = (draw.normal(size=(rows, 6)) * draw.choice([0.1, 1, 5], (rows, 1))).astype(np.float32)
    y = draw.integers(max(2, objective.outputs), size=rows)
    examples = Examples(x, y.astype(np.float32) if objective.loss == "squared" else y)
    gradients = gradients_for(module, Architecture("torch", (6,), (), objective))
    return module, examples, gradients, flatten(module)[: trained_size(module)]


def test_no_vector_is_left_longer_than_the_radius():
    vectors = np.random.default_rng(0).normal(size=(8, 5000)).astype(np.float32)
    vectors *= np.array([0, 1e-30, 1e-3, 1.5 / 5000**0.5, 1, 1e37, 1, 1], np.float32)[:, None]
    vectors[6, 0], vectors[7, 0] = np.nan, np.inf
    steps = GRID.snap(vectors)
    squares = (steps**2).sum(1)
    assert (squares <= GRID.radius**2).all() and (squares[4:6] > 0.9999 * GRID.radius**2).all()
    assert not steps[[0, 6, 7]].any()
    assert np.allclose(steps[2] * GRID.step, vectors[2], atol=2e-8)


@pytest.mark.parametrize(
    ("build", "objective"),
    [
        (dense, Objective("softmax", 3, (1.0, 2.0, 0.5))),
        (dense, Objective("sigmoid", 1)),
        (dense, Objective("hinge", 3)),
        (dense, Objective("hinge", 1)),
        (dense, Objective("squared", 1)),
        (convolved, Objective("softmax", 3, (1.0, 2.0, 0.5))),
        (recurrent, SOFTMAX),
        (Branching, Objective("squared", 1)),
        (Remembering, SOFTMAX),
        (Tied, SOFTMAX),
    ],
)
def test_the_sum_is_that_of_each_rows_clipped_gradient(build, objective, monkeypatch):
    monkeypatch.setattr("unpooled.federated.local.private_general._ROWS_AT_ONCE", 8)
    module, examples, gradients, weights = case(build, objective)
    expected = 0
    for x, y in zip(torch.from_numpy(examples.x), torch.from_numpy(examples.y)):
        alone = pickle.loads(pickle.dumps(module))
        found = torch.autograd.grad(
            torch_loss(objective, alone(x[None]), y[None]), alone.parameters()
        )
        gradient = torch.cat([each.flatten() for each in found]).numpy()
        expected += gradient * GRID.clip / max(GRID.clip, np.linalg.norm(gradient))
    total = gradients.clipped_sum(weights, examples, np.arange(20), GRID)
    assert np.allclose(total * GRID.step, expected, atol=5e-3)


@pytest.mark.parametrize("build", [dense, convolved, dropping])
def test_one_more_row_moves_the_sum_by_at_most_the_radius(build, monkeypatch):
    monkeypatch.setattr("secrets.randbits", lambda bits: 1)  # the step's dropout mask
    _, examples, gradients, weights = case(build, SOFTMAX, 601 if build is dense else 21)
    others = gradients.clipped_sum(weights, examples, np.arange(1, examples.rows), GRID)
    for value in 0, 3, 1e6, 3e38, np.inf, np.nan:
        examples.x[0] = value
        moved = gradients.clipped_sum(weights, examples, np.arange(examples.rows), GRID) - others
        # A float32 kernel may round the other rows differently in a batch of another size.
        slack = 1 if build is dense else 1.0001
        assert sum(each**2 for each in moved.tolist()) <= slack * GRID.radius**2


class Counting:
    def __init__(self):
        self.samples = []

    def clipped_sum(self, weights, examples, rows, grid):
        self.samples.append(rows)
        return np.zeros(len(weights), np.int64)


@pytest.mark.parametrize("rows", [0, 30])
def test_l1_steps_take_poisson_samples_and_all_are_noised(rows):
    """The owner's public count is 100, whatever it holds."""
    schedule, counting = Schedule(1, 5, 1.0, False, "sgd", 0.0, 0, 64), Counting()
    training = PrivateTraining(
        ClippedGradients(counting, 500, GRID, 0.05), 2, 600, schedule, {0: 100}
    )
    request = Request(np.zeros(500, np.float32), Examples(np.zeros((rows, 1))), 1.0, (0, 1))
    [(change, _)] = training.train([request])
    assert stats.kstest(change / (2 * GRID.clip * 600**0.5 / 5), "norm").pvalue > 1e-9
    sizes = np.array([len(each) for each in counting.samples])
    assert len(sizes) == 600
    if rows:
        assert stats.binomtest(sizes.sum(), 600 * rows, 0.05).pvalue > 1e-9
        assert stats.binomtest((sizes == 0).sum(), 600, 0.95**rows).pvalue > 1e-9


@pytest.mark.parametrize("build", [dense, convolved])
def test_copies_in_other_processes_would_not_share_noise(build):
    _, examples, gradients, weights = case(build, SOFTMAX)
    schedule = Schedule(1, 5, 1.0, False, "adam", 0.0, 0, 64)
    clipped = ClippedGradients(gradients, len(weights), GRID, 0.5)
    training, request = (
        PrivateTraining(clipped, 1, 2, schedule, {0: 20}),
        Request(weights, examples, 1, (0,)),
    )
    training.train([request])
    packed = pickle.dumps(training)
    first, second = (pickle.loads(packed).train([request])[0][0] for _ in range(2))
    assert not np.allclose(first, second)
