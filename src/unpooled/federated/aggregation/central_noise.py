"""A trusted coordinator samples owners in secret, clips their updates and adds noise to the sum.

McMahan, Ramage, Talwar and Zhang, ICLR 2018, with the estimator whose denominator is fixed. Each
owner is called by a coin of its own, so being called tells it nothing about the others' coins.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from unpooled.crypto.secure_sum import require_quorum
from unpooled.errors import PartyError
from unpooled.federated.aggregation.base import Aggregation, Collector, Sender
from unpooled.federated.aggregation.rationed import (
    Ration,
    RationedCollector,
    finite_weights,
    released,
)
from unpooled.federated.setting import Gathered, Round, Setting, Update
from unpooled.net import Array, Expect, Party
from unpooled.privacy.chance import Chance
from unpooled.privacy.clipping import Grid, Quantile, lengths, radius_for
from unpooled.privacy.noise import discrete_gaussian


@dataclass(frozen=True)
class CentralNoise(Aggregation):
    secret_attendance = True

    setting: Setting
    ration: Ration
    multiplier: float
    rate: float  # each owner's chance of being called
    clip_at: Callable[[int], float]  # by round; with a quantile, where the clip starts
    quorum: int  # of owners that are not known to be gone, whether they were called or not
    quantile: Quantile | None = None
    damped: bool = False  # a clip that outgrows `clip_at` scales the round's step down to match

    def sender(self, party: Party, coordinator: str) -> Sender:
        return _Sender(party, coordinator, self)

    def collector(self, party: Party) -> Collector:
        return _Collector(party, self.ration, self)


@dataclass
class _Sender(Sender):
    plan: CentralNoise

    def send(self, round: Round, rows: int, make: Callable[[], Update]) -> None:
        size, ration = self.plan.setting.trained_size, self.plan.ration
        vector = finite_weights(make(), size, self.party.name, ration)
        self.party.send(self.coordinator, f"{round.label}/update", vector)


@dataclass
class _Collector(RationedCollector):
    plan: CentralNoise
    gone: set[str] = field(default_factory=set)

    def call(self, number: int, drawn: Sequence[str]) -> Sequence[str] | None:
        if super().call(number, drawn) is None:
            return None
        owners = self.plan.setting.owners
        coins = Chance().coins(self.plan.rate, len(owners))
        return [owners[place] for place in np.flatnonzero(coins).tolist()]

    def gather(self, round: Round, rows: Mapping[str, int]) -> Gathered:
        plan, quantile, owners = self.plan, self.plan.quantile, self.plan.setting.owners
        radius, planned = radius_for(plan.multiplier), plan.clip_at(round.number)
        clip = float(self.state.get("clip", planned))
        grid = Grid(clip, quantile.rest(radius) if quantile else radius)
        vote = quantile.vote(radius) if quantile else 0
        total, arrived = self._add_up(round, list(rows), grid, vote)
        self.gone = (self.gone | set(rows)) - set(arrived)
        if len(owners) - len(self.gone) < plan.quorum:
            self._give_up(round)
        # The divisor does not depend on who came, and an empty sample is noised like any other.
        total += discrete_gaussian(plan.multiplier * radius, len(total))
        mean = total / (plan.rate * len(owners))
        if quantile:
            self.state["clip"] = np.array(quantile.moved(clip, mean[-1] / vote))
        step = grid.step * (min(1.0, planned / clip) if plan.damped else 1.0)
        gathered = released(mean[:-1] * step, round, arrived, rows)
        return replace(gathered, figures={"clip": clip}, seconds=self._seconds(round))

    def forget(self, owners: Iterable[str]) -> None:
        """One that has come back must not count as gone until its next secret call."""
        self.gone -= set(owners)

    def _give_up(self, round: Round) -> None:
        owners = self.plan.setting.owners
        try:
            require_quorum(round.label, owners, set(owners) - self.gone, self.plan.quorum)
        except PartyError as error:
            if self.plan.rate < 1:  # it names owners that were called
                error.shareable = "Too few owners are left."
            raise

    def _seconds(self, round: Round) -> float | None:
        """Simulated speeds are public, so the time of the slowest owner called would name it."""
        setting = self.plan.setting
        if setting.clock is None or self.plan.rate >= 1:
            return None
        places, sent_bytes = range(len(setting.owners)), 4 * (len(round.news) + round.length)
        rows = round.all_rows / len(places) * setting.schedule.epochs
        return max(setting.clock.turnaround(place, rows, sent_bytes) for place in places)

    def _add_up(
        self, round: Round, called: list[str], grid: Grid, vote: int
    ) -> tuple[Array, list[str]]:
        """The clipped updates and, in a last place, the votes on the clip."""
        size = self.plan.setting.trained_size
        total, arrived = np.zeros(size + 1, np.int64), []
        expected = ((owner, [Expect(np.float32, (size,))]) for owner in called)
        for owner, [vector] in self.party.gather(expected, f"{round.label}/update", skip_gone=True):
            total[:size] += grid.snap(vector)
            if vote:
                total[size] += vote if lengths(vector) <= grid.clip else -vote
            arrived.append(owner)
        return total, arrived
