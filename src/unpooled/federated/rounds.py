"""The rounds of federated training, from the coordinator's and from an owner's point of view."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from unpooled.data.examples import Examples
from unpooled.errors import BadMessage, Diverged, JobError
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
    owners: Sequence[str]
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


@dataclass(frozen=True)
class Coordinating:
    """What the coordinator alone has."""

    rows: Mapping[str, int]
    welcome: Callable[[Party], Mapping[str, int]]  # owners that have just joined, and their rows
    score: Callable[[Array], Mapping[str, float | None]]


class Learnt(NamedTuple):
    weights: Array
    dropped: Array  # a bit for each owner: whether it has missed a round


def names_in(owners: Sequence[str], bits: Array) -> list[str]:
    return [owner for owner, bit in zip(owners, np.unpackbits(bits)) if bit]


def train(
    party: Party, plan: Plan, own: tuple[int, Examples] | None, coordinating: Coordinating | None
) -> Learnt:
    """One party's whole part. `own` is an owner's place in the job and its rows."""
    lead = partial(_coordinate, plan, coordinating) if coordinating else None
    follow = partial(_take_part, plan, *own) if own else None
    led, followed = lead_and_follow(party, lead, follow)
    learnt = led or followed
    assert learnt is not None
    return learnt


def _coordinate(plan: Plan, own: Coordinating, party: Party) -> Learnt:
    done, learnt = _last_checkpoint(plan, party)
    server, dropped, rows = (
        fedavg.Server(learnt.weights, plan.server_rate),
        learnt.dropped,
        dict(own.rows),
    )
    for number in range(done + 1, plan.rounds + 1):
        rows |= own.welcome(party)
        label, all_rows = f"round {number}", sum(rows.values())
        called = invited(plan.owners, plan.per_round, plan.schedule.seed, number)
        shares = {owner: rows.get(owner, 0) / all_rows for owner in called}
        with party.meter.phase("training"):
            for owner in called:
                party.send(owner, "model", np.array([number, all_rows]), dropped, server.weights)
            length = len(server.weights) + 1
            total, arrived = plan.aggregation.total(party, label, server.weights, length, shares)
            mean = total / sum(shares[owner] for owner in arrived)
            server.apply(mean[:-1])
            if not np.abs(server.weights[: plan.trained_size]).max() < plan.schedule.weight_limit:
                raise Diverged(divergence_advice(label, plan.schedule.weight_limit))
        missing = set(called) - set(arrived)
        dropped = dropped | np.packbits([owner in missing for owner in plan.owners])
        if party.checkpoints:
            party.checkpoints.save(number, Learnt(server.weights, dropped)._asdict(), {})
        figures = {"round": number, "loss": float(mean[-1]), "owners": len(arrived)}
        details = {**figures, "dropped": sorted(missing), **own.score(server.weights)}
        party.announce(Progress(number, plan.rounds, details))
    own.welcome(party)
    for owner in plan.owners:
        party.send(owner, "model", np.array([_FINISHED, 0]), dropped, server.weights)
    return Learnt(server.weights, dropped)


def _last_checkpoint(plan: Plan, party: Party) -> tuple[int, Learnt]:
    """Owners keep nothing between rounds, so the coordinator's checkpoint is the run's."""
    done = max(party.checkpoints.steps(), default=0) if party.checkpoints else 0
    if not party.checkpoints or not done:
        return 0, Learnt(plan.initial, np.packbits(np.zeros(len(plan.owners), bool)))
    if done > plan.rounds:
        raise JobError(f"The checkpoint is at round {done}, and the job ends at {plan.rounds}.")
    return done, Learnt(**party.checkpoints.load(done)[0])


def _take_part(plan: Plan, place: int, examples: Examples, party: Party) -> Learnt:
    client = fedavg.Client(party, plan.training, examples, place)
    send = plan.aggregation.sender(party, plan.coordinator, len(plan.initial) + 1)
    layout = (
        Expect(np.int64, (2,)),
        Expect(np.uint8, (-(-len(plan.owners) // 8),)),
        like(plan.initial),
    )

    def update_and_loss(weights: Array, number: int) -> Array:
        rate = plan.schedule.rate_at((number - 1) / plan.rounds)
        update, loss = client.update(weights, number, rate)
        return np.append(update, np.float32(min(loss, 1e30)))

    last = 0
    heading, dropped, weights = party.receive(plan.coordinator, "model", *layout)
    with party.meter.phase("updating"):
        while heading[0] != _FINISHED:
            number, all_rows = heading.tolist()
            if not last < number <= plan.rounds or all_rows < examples.rows:
                raise BadMessage(f"The coordinator '{plan.coordinator}' sent a round out of turn.")
            last, make = number, partial(update_and_loss, weights, number)
            with suppress(LinkCut):
                send(f"round {number}", weights, examples.rows / all_rows, make)
            del make, weights
            heading, dropped, weights = party.receive(plan.coordinator, "model", *layout)
            party.announce(Progress(number, plan.rounds, {"round": number}))
    return Learnt(weights, dropped)
