"""An owner's side: answer the leader's questions with noise, for as long as the budget lasts."""

import math
from collections.abc import Callable, Sequence
from itertools import count

import numpy as np

from unpooled.crypto.secure_sum import Contributor
from unpooled.data.agreement import Terms
from unpooled.data.holding import MOST_CATEGORIES, Holding
from unpooled.data.private import tallies
from unpooled.data.private.questions import (
    Question,
    Reply,
    can_name_values,
    sharing_the_noise,
    sum_of,
    who_adds_noise,
)
from unpooled.errors import BadMessage
from unpooled.net import Array, Party
from unpooled.privacy import statistics
from unpooled.privacy.preparation import Preparation


def answer(
    party: Party, terms: Terms, budget: Preparation, holding: Holding, charge: Callable[[], None]
) -> None:
    leader, asked = terms.leader, list[Question]()
    contributor = Contributor(party, leader) if who_adds_noise(budget) == "distributed" else None
    for number in count(1):
        questions = party.hear(leader, f"questions {number}", list[Question])
        if not questions:
            return
        asked += questions
        if not all(_is_proper(each, budget, holding) for each in questions):
            raise BadMessage(f"Party '{leader}' asked something that the job does not allow.")
        rho, delta = math.fsum(q.rho for q in asked), math.fsum(q.delta for q in asked)
        if rho > budget.rho or delta > budget.delta:
            raise BadMessage(f"Party '{leader}' asked for more than the privacy budget allows.")
        if number == 1:
            charge()
        party.tell(leader, f"reply {number}", _reply(questions, budget, holding))
        if parts := [_histogram(each, terms, budget, holding) for each in questions if each.cells]:
            words = np.concatenate(parts).view(np.uint64)
            if contributor:
                contributor.contribute(sum_of(questions, number, terms.graph), words.copy)
            else:
                party.send(leader, f"histograms {number}", words)


def _is_proper(question: Question, budget: Preparation, holding: Holding) -> bool:
    column, (low, high, points) = question.column, question.grid
    if not (question.rho > 0 and question.delta >= 0):
        return False
    if column is not None and not holding.offers([column]):
        return False
    if question.topic == "values":
        return can_name_values(budget) and question.delta > 0
    if question.topic in ("numbers", "dates"):
        return 0 < high - low < math.inf and 2 <= points <= MOST_CATEGORIES
    # A row count is not bounded for a party, and one row can change a party's vote.
    return question.topic != ("rows" if budget.unit == "party" else "ballots")


def _histogram(question: Question, terms: Terms, budget: Preparation, holding: Holding) -> Array:
    if budget.unit == "row":
        tallies.require_own_points(holding, question)
    counts = statistics.bounded(tallies.histogram(holding, question), budget)
    if who_adds_noise(budget) == "central":
        return counts
    sigma = statistics.sigma_for(question.rho, budget, sharing_the_noise(budget, terms.graph))
    return statistics.with_noise(counts, sigma)


def _reply(questions: Sequence[Question], budget: Preparation, holding: Holding) -> Reply:
    rows, values = None, []
    for question in questions:
        if question.topic == "rows":
            exact = statistics.bounded(np.array([len(holding.source)]), budget)
            [noisy] = statistics.with_noise(exact, statistics.sigma_for(question.rho, budget))
            rows = max(1, round(int(noisy) / statistics.ONE))
        elif question.topic == "values":
            weights = statistics.weights_of(tallies.value_counts(holding, question), budget)
            if budget.unit == "row":
                price, rare = (question.rho, question.delta), holding.settings.rare
                weights = dict.fromkeys(statistics.common_values(weights, *price, budget, rare), 0)
            values.append(weights)
    return Reply(rows, values)
