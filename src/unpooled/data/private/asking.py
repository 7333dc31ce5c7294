"""The leader's side: price each round of questions, and gather the noisy answers."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from unpooled.crypto.secure_sum import collect
from unpooled.data.agreement import Terms
from unpooled.data.private.questions import (
    Question,
    Reply,
    sharing_the_noise,
    sum_of,
    who_adds_noise,
)
from unpooled.data.private.scales import Histogram
from unpooled.errors import BadMessage
from unpooled.net import Party
from unpooled.privacy import statistics
from unpooled.privacy.preparation import Preparation

_USABLE = 1 - 1e-9  # so that rounding never takes a total over the budget


@dataclass(frozen=True)
class Answers:
    """By the question as it was put, without its price."""

    histograms: dict[Question, Histogram] = field(default_factory=dict)
    values: dict[Question, list[str]] = field(default_factory=dict)


class Poll:
    def __init__(self, party: Party, terms: Terms, budget: Preparation) -> None:
        self.party, self.terms, self.budget = party, terms, budget
        self.owners = [owner for owner in terms.owners if owner not in terms.absent]
        self.rows: dict[str, int] = {}
        self.asked: list[Question] = []
        self._rho, self._delta, self._number = _USABLE * budget.rho, _USABLE * budget.delta, 1

    def priced(self, weights: Mapping[Question, float], kept: float) -> list[Question]:
        """What is left of rho goes by weight, with the weight `kept` held back for later."""
        each, lists = self._rho / (sum(weights.values()) + kept), _lists(list(weights))
        return [
            replace(q, rho=each * weight, delta=self._delta / len(lists) if q in lists else 0.0)
            for q, weight in weights.items()
        ]

    def sigma(self, question: Question, arrived: int | None = None) -> float:
        """The noise in each cell of a histogram over all owners, in rows or parties."""
        adding = 1 if who_adds_noise(self.budget) == "central" else arrived or len(self.owners)
        shared_by = sharing_the_noise(self.budget, self.terms.graph)
        own = statistics.sigma_for(question.rho, self.budget, shared_by)
        return own * math.sqrt(adding) / statistics.ONE

    def ask(self, weights: Mapping[Question, float], kept: float = 0) -> Answers:
        if not weights:
            return Answers()
        questions = self.priced(weights, kept)
        self._rho -= sum(each.rho for each in questions)
        self._delta -= sum(each.delta for each in questions)
        self.asked += questions
        self._tell(questions)
        values, histograms = self._values(questions), self._histograms(questions)
        self._number += 1
        return Answers(
            dict(zip((each for each in weights if each.cells), histograms)),
            dict(zip(_lists(list(weights)), values)),
        )

    def close(self) -> None:
        self._tell([])

    def _tell(self, questions: list[Question]) -> None:
        for owner in self.owners:
            self.party.tell(owner, f"questions {self._number}", questions)

    def _values(self, questions: Sequence[Question]) -> list[list[str]]:
        lists, counts_rows = _lists(questions), any(each.topic == "rows" for each in questions)
        totals = [Counter[str]() for _ in lists]
        for owner in self.owners:
            reply = self.party.hear(owner, f"reply {self._number}", Reply)
            if (
                len(reply.values) != len(lists)
                or (counts_rows and not 0 < (reply.rows or 0) < 2**40)
                or not all(0 <= w <= statistics.ONE for each in reply.values for w in each.values())
            ):
                raise BadMessage(f"Party '{owner}' described its data inconsistently.")
            if counts_rows and reply.rows:
                self.rows[owner] = reply.rows
            for total, weights in zip(totals, reply.values):
                total.update(weights)
        if self.budget.unit == "row":
            return [sorted(total) for total in totals]
        return [
            statistics.common_values(total, each.rho, each.delta, self.budget)
            for each, total in zip(lists, totals)
        ]

    def _histograms(self, questions: Sequence[Question]) -> list[Histogram]:
        task, noise = sum_of(questions, self._number, self.terms.graph), who_adds_noise(self.budget)
        counted = [each for each in questions if each.cells]
        if not counted:
            return []
        if noise == "distributed":
            total, arrived = collect(self.party, task, self.terms.owners)
        else:
            total, arrived = np.zeros(sum(each.cells for each in counted), np.uint64), self.owners
            for owner in arrived:
                total += self.party.receive(owner, f"histograms {self._number}", task.group.layout)[
                    0
                ]
        parts = np.split(total.view(np.int64), np.cumsum([each.cells for each in counted])[:-1])
        if noise == "central":
            sigmas = (statistics.sigma_for(each.rho, self.budget) for each in counted)
            parts = list(map(statistics.with_noise, parts, sigmas))
        return [
            Histogram(part / statistics.ONE, self.sigma(each, len(arrived)))
            for each, part in zip(counted, parts)
        ]


def _lists(questions: Sequence[Question]) -> list[Question]:
    return [each for each in questions if each.topic == "values"]
