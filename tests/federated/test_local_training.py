import numpy as np
import pytest
import torch

from unpooled.data.examples import Examples
from unpooled.federated.local import Request, local_training
from unpooled.federated.local.dense import DenseTraining
from unpooled.federated.local.general import GeneralTraining
from unpooled.models import state
from unpooled.models.architecture import Architecture
from unpooled.models.objective import Objective
from unpooled.models.schedule import Schedule

from support import torch_loss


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
