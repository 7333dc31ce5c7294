"""The rounds of federated training, from an owner's point of view."""

from contextlib import suppress
from functools import partial

import numpy as np

from unpooled.errors import BadMessage, DataError
from unpooled.federated.algorithms.fedavg import Call
from unpooled.federated.rounds import PARTING, Heading, Learnt, Plan
from unpooled.federated.setting import Own, Round, State, Update
from unpooled.net import Array, AtMost, Expect, Party, Progress
from unpooled.net.links import LinkCut
from unpooled.storage.checkpoints import Checkpoints


def take_part(plan: Plan, own: Own, party: Party) -> Learnt:
    return _Owner(plan, own, party).run()


class _Owner:
    def __init__(self, plan: Plan, own: Own, party: Party) -> None:
        self.setting, self.algorithm, self.own, self.party = (
            plan.setting,
            plan.algorithm,
            own,
            party,
        )
        self.sender = plan.aggregation.sender(party, plan.setting.coordinator)
        self.state: State = {}
        # By round: the last state that the coordinator is known to have counted, and any since.
        self.kept: dict[int, State] = {0: {}}

    def run(self) -> Learnt:
        last = (0, 0)
        heading, dropped, news = self._hear()
        with self.party.meter.phase("updating"):
            while heading.number != PARTING:
                if not last < heading[:2] < (self.setting.rounds + 1, 0):
                    raise self._refusal("a round out of turn")
                last = heading[:2]
                self._reply(heading, news)
                del news
                heading, dropped, news = self._hear()
                if not heading.turn or heading.number == PARTING:
                    self.party.announce(Progress(last[0], self.setting.rounds, {"round": last[0]}))
        self._go_back_to(heading.counted)
        return Learnt(self.algorithm.own_model(news, self.own, self.state), heading.turn, dropped)

    def _hear(self) -> tuple[Heading, Array, Array]:
        algorithm, setting = self.algorithm, self.setting
        # Lengths may differ in the first round, and on parting.
        longest = max(algorithm.news_length(n, t) for n in range(3) for t in range(algorithm.turns))
        numbers, dropped, news = self.party.receive(
            setting.coordinator,
            "model",
            Expect(np.int64, (len(Heading._fields),)),
            Expect(np.uint8, (-(-len(setting.owners) // 8),)),
            Expect(np.float32, (AtMost(longest),)),
        )
        heading = Heading(*numbers.tolist())
        turn = heading.turn if heading.number != PARTING else 0
        if not 0 <= turn < algorithm.turns or len(news) != algorithm.news_length(
            heading.number, turn
        ):
            raise self._refusal("a model of the wrong size")
        if heading.all_rows < self.own.rows:
            raise self._refusal("a total of rows that cannot be right")
        self.sender.accept(heading.number, news)
        return heading, dropped, news

    def _reply(self, heading: Heading, news: Array) -> None:
        if not heading.turn:
            self._go_back_to(heading.counted)
        length = self.algorithm.update_length(heading.number, heading.turn)
        round = Round(heading.number, heading.turn, news, length, heading.all_rows)
        with suppress(LinkCut):
            self.sender.send(round, self.own.rows, partial(self._update, round))

    def _update(self, round: Round) -> Update:
        call, group = Call(round, self.own, self.state), self.setting.training.group
        update, self.state = self.party.compute(self.algorithm.updates, call, group)
        self.kept[round.number] = self.state
        if self.state and (checkpoints := self._checkpoints()):
            checkpoints.save(round.number, self.state, {})
        return update

    def _go_back_to(self, counted: int) -> None:
        """Forget what followed from an update that was lost, or from rounds that are replayed."""
        if counted not in self.kept:
            self.kept[counted] = self._saved(counted)
        if self.state is not self.kept[counted] and (checkpoints := self._checkpoints()):
            checkpoints.discard_after(counted)
        self.state = self.kept[counted]
        self.kept = {counted: self.state}

    def _saved(self, counted: int) -> State:
        checkpoints = self._checkpoints()
        if checkpoints and counted in checkpoints.steps():
            return checkpoints.load(counted)[0]
        if self.algorithm.remembers:
            raise DataError(
                f"Owner '{self.party.name}' has no checkpoint of round {counted}, in which it last "
                "took part. It must use --resume in the folder of that run."
            )
        return {}

    def _checkpoints(self) -> Checkpoints | None:
        """Apart from those of a coordinator that is the same party."""
        own = self.party.checkpoints
        return Checkpoints(own.folder / "owner") if own and self.algorithm.remembers else None

    def _refusal(self, what: str) -> BadMessage:
        return BadMessage(f"The coordinator '{self.setting.coordinator}' sent {what}.")
