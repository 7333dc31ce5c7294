"""SGD on shares. Data, labels and weights stay shared until the model opens to its recipients."""

import math
from functools import partial
from typing import Any

import msgspec
import numpy as np

from unpooled.data.examples import Examples
from unpooled.errors import Diverged
from unpooled.models.objective import Objective
from unpooled.models.schedule import Schedule, divergence_advice
from unpooled.mpc.fixed import Fixed, decode
from unpooled.mpc.fixed.order import all_within
from unpooled.mpc.learning.evaluation import Evaluator, Sources
from unpooled.mpc.learning.graph import Graph
from unpooled.mpc.learning.inputs import Block, assemble, provide
from unpooled.mpc.learning.losses import loss_gradient
from unpooled.mpc.protocols import PROTOCOLS, Protocol
from unpooled.net import Array, Party, Progress


class Sharing(msgspec.Struct, frozen=True):
    protocol: str
    computing: list[str]
    fraction: int


class Plan(msgspec.Struct, frozen=True):
    """All that is public about a run."""

    sharing: Sharing
    recipients: list[str]
    features: list[Block]
    targets: list[Block]  # with each row's weight in a last column, if classes are weighted
    input_shape: tuple[int, ...]
    objective: Objective
    schedule: Schedule
    steps: int
    graphs: dict[int, Graph]  # by the rows in a batch
    initial: dict[str, np.ndarray]


class Learnt(msgspec.Struct, frozen=True):
    weights: dict[str, np.ndarray] | None = None  # at a recipient
    share: dict[str, np.ndarray] | None = None  # at a computing party


def train(party: Party, plan: Plan, examples: Examples | None) -> Learnt:
    """One party's whole part, whether it computes, owns data, receives the model, or all three."""
    if party.name not in plan.sharing.computing:
        return _train_as_client(party, plan, examples)
    protocol = PROTOCOLS[plan.sharing.protocol].join(party, plan.sharing.computing)
    weights = learn(party, protocol, plan, examples)
    opened = {name: value.reveal(plan.recipients) for name, value in weights.items()}
    return Learnt(
        {name: value for name, value in opened.items() if value is not None} or None,
        {name: protocol.store(value.share) for name, value in weights.items()},
    )


def _train_as_client(party: Party, plan: Plan, examples: Examples | None) -> Learnt:
    client = PROTOCOLS[plan.sharing.protocol].client(party, plan.sharing.computing)
    fraction = plan.sharing.fraction
    if examples:
        provide(client, party.name, plan.features, examples.flat_features, fraction)
        provide(client, party.name, plan.targets, partial(_targets, plan, examples), fraction)
    if party.name not in plan.recipients:
        return Learnt()
    shapes = {name: value.shape or (1,) for name, value in plan.initial.items()}
    return Learnt({name: decode(client.obtain(shape), fraction) for name, shape in shapes.items()})


def _targets(plan: Plan, examples: Examples, rows: slice) -> Array:
    labels = examples.labels(rows)
    weights = plan.objective.row_weights(labels)
    targets = plan.objective.targets(labels)
    return targets if weights is None else np.column_stack([targets, weights])


def learn(
    party: Party, protocol: Protocol[Any], plan: Plan, examples: Examples | None
) -> dict[str, Fixed]:
    """At a computing party: its share of the trained weights."""
    fraction = plan.sharing.fraction
    own_features = examples.flat_features if examples else None
    own_targets = partial(_targets, plan, examples) if examples else None
    features = assemble(protocol, party.name, plan.features, own_features, fraction)
    targets = assemble(protocol, party.name, plan.targets, own_targets, fraction)
    descent = _Descent(protocol, plan)
    # Opening a public zero makes all start together, so that input sharing is not timed.
    Fixed.constant(protocol, 0, fraction).reveal(plan.sharing.computing)
    epoch = 0
    with party.meter.phase("training"):
        while descent.steps < plan.steps:
            epoch += 1
            for batch in plan.schedule.batches(features.shape[0], epoch)[
                : plan.steps - descent.steps
            ]:
                descent.step(features[batch], targets[batch])
                if descent.steps % 10 == 0:
                    party.announce(Progress(descent.steps, plan.steps))
            descent.check_range(epoch)
            party.announce(Progress(descent.steps, plan.steps, {"epoch": epoch}))
    return descent.weights


class _Descent:
    def __init__(self, protocol: Protocol[Any], plan: Plan) -> None:
        self.protocol, self.plan, self.fraction = protocol, plan, plan.sharing.fraction
        self.evaluators = {rows: Evaluator(graph) for rows, graph in plan.graphs.items()}
        self.weights = {
            name: Fixed.constant(protocol, value, self.fraction)
            for name, value in plan.initial.items()
        }
        self.last_steps: dict[str, Fixed] = {}
        self.steps = 0

    def step(self, features: Fixed, targets: Fixed) -> None:
        plan, rows = self.plan, features.shape[0]
        # The rate's mantissa scales the loss's gradient, and its power of two is applied last.
        # Gradients then keep all their fraction bits, however small the rate.
        rate = plan.schedule.rate_at(self.steps / plan.steps) / rows
        halvings = max(0, 1 - math.frexp(rate)[1])
        gradient = partial(self._scaled_gradient, targets, math.ldexp(rate, halvings))
        shaped = features.rearrange(lambda values: values.reshape(rows, *plan.input_shape))
        _, steps = self.evaluators[rows](Sources(shaped, self.weights, gradient, halvings))
        if plan.schedule.momentum and self.last_steps:
            carried = self.protocol.together(
                [
                    partial(step.scaled, plan.schedule.momentum, self.fraction)
                    for step in self.last_steps.values()
                ]
            )
            steps = {name: step + old for (name, step), old in zip(steps.items(), carried)}
        self.weights |= {name: self.weights[name] - step for name, step in steps.items()}
        self.last_steps = steps
        self.steps += 1

    def check_range(self, epoch: int) -> None:
        """Open one bit to the computing parties: whether all weights are within the limit."""
        flat = [self.weights[name].rearrange(np.ravel) for name in self.last_steps]
        limit = self.plan.schedule.weight_limit
        bit = all_within(Fixed.join(np.concatenate, flat), limit)
        opened = bit.reveal(self.plan.sharing.computing)
        if opened is None or not opened[0]:
            raise Diverged(divergence_advice(f"epoch {epoch}", limit))

    def _scaled_gradient(self, targets: Fixed, factor: float, outputs: Fixed) -> Fixed:
        objective = self.plan.objective
        gradient = loss_gradient(objective.loss, outputs, targets[:, : objective.outputs])
        if objective.class_weights:
            gradient = gradient.times(targets[:, objective.outputs :])
        return gradient.scaled(factor, self.fraction)
