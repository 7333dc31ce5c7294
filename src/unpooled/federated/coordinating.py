"""The rounds of federated training, from the coordinator's point of view."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unpooled.errors import Diverged, JobError
from unpooled.federated.rounds import PARTING, Heading, Learnt, Plan, invited
from unpooled.federated.setting import Gathered, Round
from unpooled.models.schedule import divergence_advice
from unpooled.net import Array, Party, Progress


@dataclass(frozen=True)
class Coordinating:
    """What the coordinator alone has."""

    rows: Mapping[str, int]
    welcome: Callable[[Party], Mapping[str, int]]  # owners that have just joined, and their rows
    score: Callable[[Array], Mapping[str, float | None]]


def coordinate(plan: Plan, own: Coordinating, party: Party) -> Learnt:
    return _Coordinator(plan, own, party).run()


class _Coordinator:
    def __init__(self, plan: Plan, own: Coordinating, party: Party) -> None:
        self.setting, self.algorithm, self.own, self.party = (
            plan.setting,
            plan.algorithm,
            own,
            party,
        )
        self.collector = plan.aggregation.collector(party)
        self.tells_dropped = not plan.aggregation.secret_attendance
        self.rows, self.all_rows = dict(own.rows), sum(own.rows.values())
        self.state, self.done, self.clock = self.algorithm.start(), 0, 0.0
        self.counted = np.zeros(len(self.setting.owners), np.int64)
        self.dropped = np.zeros(len(self.setting.owners), np.uint8)
        self._restore()

    def run(self) -> Learnt:
        setting = self.setting
        for number in range(self.done + 1, setting.rounds + 1):
            self._welcome()
            with self.party.meter.phase("training"):
                drawn = invited(setting.owners, setting.per_round, setting.schedule.seed, number)
                if (called := self.collector.call(number, drawn)) is None:
                    break
                figures = self._play_round(number, called)
            self.done = number
            self._save()
            if self.algorithm.common_model:
                figures |= self.own.score(self.state["weights"])
            self.party.announce(Progress(number, setting.rounds, figures))
        self.collector.finish()
        self._welcome()
        self._tell(setting.owners, PARTING, self.done, self.algorithm.news(self.state, PARTING, 0))
        seconds = self.clock if setting.clock else None
        return Learnt(self.state["weights"], self.done, self._dropped_bits(), seconds)

    def _play_round(self, number: int, called: Sequence[str]) -> dict[str, Any]:
        figures: dict[str, Any] = {"round": number}
        missing: list[str] = []
        for turn in range(self.algorithm.turns):
            gathered = self._play_turn(number, turn, called)
            called, missing = gathered.arrived, [*missing, *gathered.missing]
            figures |= gathered.figures
            if gathered.loss is not None:
                figures["loss"] = gathered.loss
        self.counted[[self.setting.places[owner] for owner in called]] = number
        self.dropped[[self.setting.places[owner] for owner in missing]] = 1
        if self.tells_dropped:
            figures |= {"owners": len(called), "dropped": sorted(missing)}
        if self.setting.clock:
            figures["simulated_seconds"] = self.clock
        return figures | dict(self.algorithm.figures(self.state))

    def _play_turn(self, number: int, turn: int, candidates: Sequence[str]) -> Gathered:
        algorithm, setting = self.algorithm, self.setting
        called = algorithm.select(self.state, number, turn, candidates)
        news = algorithm.news(self.state, number, turn)
        round = Round(number, turn, news, algorithm.update_length(number, turn), self.all_rows)
        self._tell(called, number, turn, news)
        gathered = self.collector.gather(
            round, {owner: self.rows.get(owner, 0) for owner in called}
        )
        if setting.clock:
            seconds = gathered.seconds
            self.clock += (
                algorithm.seconds(self.state, round, gathered) if seconds is None else seconds
            )
        self.state = algorithm.apply(self.state, round, gathered)
        limit = setting.schedule.weight_limit
        if not np.abs(self.state["weights"][: setting.trained_size]).max() < limit:
            raise Diverged(divergence_advice(round.label, limit))
        return gathered

    def _tell(self, owners: Sequence[str], number: int, turn: int, news: Array) -> None:
        dropped = self._dropped_bits()
        for owner in owners:
            place = self.setting.places[owner]
            heading = np.array(Heading(number, turn, self.all_rows, self.counted[place]))
            theirs = self.algorithm.news_for(self.state, news, place)
            self.party.send(owner, "model", heading, dropped, theirs)

    def _dropped_bits(self) -> Array:
        return np.packbits(self.dropped * self.tells_dropped)

    def _welcome(self) -> None:
        if joined := self.own.welcome(self.party):
            self.collector.forget(joined)
            self.rows |= joined
            self.all_rows = sum(self.rows.values())

    def _save(self) -> None:
        if checkpoints := self.party.checkpoints:
            arrays: dict[str, Array] = {"counted": self.counted, "dropped": self.dropped}
            for part, state in ("algorithm", self.state), ("aggregation", self.collector.state):
                arrays |= {f"{part}/{name}": value for name, value in state.items()}
            checkpoints.save(self.done, arrays, {"clock": self.clock})

    def _restore(self) -> None:
        """The coordinator's last checkpoint is the run's. Owners follow it by `counted`."""
        checkpoints = self.party.checkpoints
        if not checkpoints or not checkpoints.steps():
            return
        self.done, last = checkpoints.steps()[-1], self.setting.rounds
        if self.done > last:
            raise JobError(f"The checkpoint is at round {self.done}, and the job ends at {last}.")
        arrays, record = checkpoints.load(self.done)
        self.counted, self.dropped = arrays.pop("counted"), arrays.pop("dropped")
        self.clock = record["clock"]
        for key, value in arrays.items():
            part, _, name = key.partition("/")
            (self.state if part == "algorithm" else self.collector.state)[name] = value
