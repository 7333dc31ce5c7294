"""RR-LADP's uploads: all owners send one, and a coin of each decides if it holds an update.

Real and empty uploads have the same size, the same noise and the same charge.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from unpooled.errors import BadMessage
from unpooled.federated.aggregation.base import Aggregation, Collector, Sender
from unpooled.federated.aggregation.rota import Rota, RotaCollector, without_loss
from unpooled.federated.setting import Gathered, Round, Update
from unpooled.net import Array, Expect, Party
from unpooled.privacy.chance import Chance
from unpooled.privacy.noise import discrete_gaussian
from unpooled.privacy.randomisers import RandomisedResponse
from unpooled.privacy.randomisers.base import bounded

RADIUS = 1 << 18  # of the ball of integer vectors, any two of which are within twice that


@dataclass(frozen=True)
class Deniable(Aggregation):
    rota: Rota
    response: RandomisedResponse
    multiplier: float

    @property
    def sigma(self) -> float:
        return self.multiplier * 2 * RADIUS

    def sender(self, party: Party, coordinator: str) -> Sender:
        return _Sender(party, coordinator, self)

    def collector(self, party: Party) -> Collector:
        return _Collector(party, self.rota, self)


def in_ball(vector: Array) -> Array:
    """RADIUS times a vector of length up to 1, as integers that are certainly within RADIUS."""
    inside = bounded(vector)
    whole: Array = (inside * (RADIUS / max(1.0, float(np.linalg.norm(inside))))).astype(np.int64)
    while whole @ whole > RADIUS**2:
        whole -= np.sign(whole)
    return whole


@dataclass
class _Sender(Sender):
    terms: Deniable
    chance: Chance = field(default_factory=Chance)

    def send(self, round: Round, rows: int, make: Callable[[], Update]) -> None:
        party, terms = self.party, self.terms
        [chosen] = party.receive(self.coordinator, f"{round.label}/chosen", Expect(np.uint8, (1,)))
        terms.rota.charge(party)
        update = in_ball(make().vector)  # in either case, so that the time taken tells nothing
        [takes_part] = terms.response.respond(chosen, self.chance)
        upload = update * takes_part + discrete_gaussian(terms.sigma, round.length)
        party.send(self.coordinator, f"{round.label}/update", upload)


@dataclass
class _Collector(RotaCollector):
    terms: Deniable
    chosen: set[str] = field(default_factory=set)

    def call(self, number: int, drawn: Sequence[str]) -> Sequence[str] | None:
        self.chosen = set(drawn)
        return super().call(number, drawn)

    def gather(self, round: Round, rows: Mapping[str, int]) -> Gathered:
        party, total, arrived = self.party, np.zeros(round.length), []
        for owner in rows:
            party.send(owner, f"{round.label}/chosen", np.array([owner in self.chosen], np.uint8))
        expected = ((owner, [Expect(np.int64, total.shape)]) for owner in rows)
        limit = RADIUS + 20 * self.terms.sigma
        for owner, [upload] in party.gather(expected, f"{round.label}/update", skip_gone=True):
            if upload.max() > limit or upload.min() < -limit:
                raise BadMessage(f"A report from '{owner}' has a value that no owner could make.")
            total += upload
            arrived.append(owner)
        self.require_quorum(round, rows, arrived)
        chosen = len(self.chosen.intersection(arrived))
        taking_part = self.terms.response.expected(chosen, len(arrived) - chosen)
        return without_loss(total / (RADIUS * max(1.0, taking_part)), rows, arrived)
