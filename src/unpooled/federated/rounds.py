"""The rounds of federated training, from the coordinator's and from an owner's point of view."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from unpooled.data.examples import Examples
from unpooled.errors import BadMessage, Diverged
from unpooled.federated.aggregation import Aggregation
from unpooled.federated.algorithms import fedavg
from unpooled.federated.local import LocalTraining
from unpooled.models.schedule import Schedule, divergence_advice
from unpooled.net import Array, Expect, Party, Progress, lead_and_follow, like
from unpooled.net.links import LinkCut

_FINISHED = 0  # sent with the final model, in place of a round's number


@dataclass(frozen=True)
class Plan:
    """All that is public about a run."""

    coordinator: str
    shares: Mapping[str, float]  # each owner's share of all rows, in the job's order
    per_round: int
    rounds: int
    server_rate: float
    schedule: Schedule
    aggregation: Aggregation
    training: LocalTraining
    initial: Array
    trained_size: int  # the weights come first in the model's vector, then its buffers


def invited(owners: Sequence[str], count: int, seed: int, round_number: int) -> list[str]:
    """A round's owners, in the job's order. The draw is public."""
    draw = np.random.default_rng([seed, round_number, len(owners), 0, 1])
    return [owners[place] for place in sorted(draw.choice(len(owners), count, replace=False))]


class Learnt(NamedTuple):
    weights: Array
    dropped: list[str]  # kept by the coordinator


def train(
    party: Party,
    plan: Plan,
    own: tuple[int, Examples] | None,
    score: Callable[[Array], Mapping[str, float | None]],
) -> Learnt | None:
    """One party's whole part. `own` is an owner's place in the job and its rows."""
    lead = partial(_coordinate, plan, score) if party.name == plan.coordinator else None
    follow = partial(_take_part, plan, *own) if own else None
    led, followed = lead_and_follow(party, lead, follow)
    return led or followed


def _coordinate(
    plan: Plan, score: Callable[[Array], Mapping[str, float | None]], party: Party
) -> Learnt:
    server = fedavg.Server(plan.initial, plan.server_rate)
    owners, dropped = list(plan.shares), set[str]()
    for number in range(1, plan.rounds + 1):
        label = f"round {number}"
        called = invited(owners, plan.per_round, plan.schedule.seed, number)
        with party.meter.phase("training"):
            for owner in called:
                party.send(owner, "model", np.array(number, np.uint32), server.weights)
            total, arrived = plan.aggregation.total(
                party, label, server.weights, len(server.weights) + 1, called
            )
            mean = total / sum(plan.shares[owner] for owner in arrived)
            server.apply(mean[:-1])
            if not np.abs(server.weights[: plan.trained_size]).max() < plan.schedule.weight_limit:
                raise Diverged(divergence_advice(label, plan.schedule.weight_limit))
        missing = sorted(set(called) - set(arrived))
        dropped.update(missing)
        figures = {"round": number, "loss": float(mean[-1]), "owners": len(arrived)}
        details = {**figures, "dropped": missing, **score(server.weights)}
        party.announce(Progress(number, plan.rounds, details))
    for owner in plan.shares:
        party.send(owner, "model", np.array(_FINISHED, np.uint32), server.weights)
    return Learnt(server.weights, [owner for owner in plan.shares if owner in dropped])


def _take_part(plan: Plan, place: int, examples: Examples, party: Party) -> Learnt:
    client = fedavg.Client(party, plan.training, examples, place)
    length, share = len(plan.initial) + 1, plan.shares[party.name]
    send = plan.aggregation.sender(party, plan.coordinator, length, share)

    def update_and_loss(weights: Array, number: int) -> Array:
        rate = plan.schedule.rate_at((number - 1) / plan.rounds)
        update, loss = client.update(weights, number, rate)
        return np.append(update, np.float32(min(loss, 1e30)))

    last = 0
    while True:
        sent, weights = party.receive(
            plan.coordinator, "model", Expect(np.uint32, ()), like(plan.initial)
        )
        if (number := int(sent)) == _FINISHED:
            return Learnt(weights, [])
        if not last < number <= plan.rounds:
            raise BadMessage(
                f"The coordinator '{plan.coordinator}' sent round {number} out of turn."
            )
        last = number
        with suppress(LinkCut), party.meter.phase("updating"):
            send(f"round {number}", weights, partial(update_and_loss, weights, number))
