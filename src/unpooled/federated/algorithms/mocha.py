"""MOCHA (Smith, Chiang, Sanjabi and Talwalkar, NeurIPS 2017): a linear model for each owner.

It minimises the sum of owners' mean losses plus (l2 / 2) trace(Wᵀ Σ⁻¹ W), where W has a row for
each owner and Σ, of trace 1, says how they are related. An owner keeps a dual variable for each row
and output, and sends the change in v = Xᵀ duals / rows. The coordinator keeps W = Σ V / l2.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from unpooled.federated.algorithms.fedavg import Call, FedAvg
from unpooled.federated.algorithms.linear import LinearRows, as_matrix, as_vector, dual_steps
from unpooled.federated.setting import Gathered, Own, Round, State, Update
from unpooled.models.objective import Objective
from unpooled.net import Array

_SMALLEST_EIGENVALUE = 1e-7
_LARGEST_JUMP = 0.5  # of the models when Σ changes, as a share of their norm
_STEPS_BETWEEN_LOOKS = 256  # at a real clock


@dataclass(frozen=True, eq=False)
class Mocha(FedAvg):
    """An owner hears its model, then how far its duals move it. It sends its change and its gap."""

    objective: Objective
    l2: float
    relate_every: int  # rounds between updates of Σ; 0 leaves it as it starts
    deadline: float | None = None  # seconds of an owner's steps in a round

    needs_each = remembers = personal = True
    common_model = False

    def update_length(self, number: int, turn: int) -> int:
        return self.setting.trained_size + 1

    news_length = update_length

    def update(self, call: Call) -> tuple[Update, State]:
        rows, news = LinearRows.of(call.own.examples, self.objective), call.round.news
        model = as_matrix(news[:-1], self.objective.outputs)
        before = call.state.get("duals", np.zeros_like(rows.targets))
        outputs = rows.outputs(model)
        losses = rows.losses(outputs)
        gap = rows.mean(losses + rows.conjugates(before) + (before * outputs).sum(1))
        duals, reach, began = before.copy(), float(news[-1]) / len(before), time.perf_counter()
        order = self._order(call)
        for start in range(0, len(order), _STEPS_BETWEEN_LOOKS):
            dual_steps(*rows, order[start : start + _STEPS_BETWEEN_LOOKS], model, duals, reach)
            timed = None if self.setting.clock else self.deadline
            if timed and time.perf_counter() - began > timed:
                break
        sent = np.append(as_vector(rows.combined(duals - before)), np.float32(gap))
        return Update(sent, rows.mean(losses)), {"duals": duals}

    def _order(self, call: Call) -> Array:
        schedule, own = self.setting.schedule, call.own
        passes = [
            schedule.order(own.examples.rows, own.place, call.round.number, epoch)
            for epoch in range(schedule.epochs)
        ]
        return np.concatenate(passes)[: self._steps(own.place, own.examples.rows)]

    def _steps(self, place: int, rows: int) -> int:
        steps, clock = rows * self.setting.schedule.epochs, self.setting.clock
        if clock and self.deadline:
            return max(1, int(min(steps, self.deadline * clock.rows_per_second[place])))
        return steps

    def own_model(self, parting: Array, own: Own, state: State) -> Array:
        return parting[:-1]

    def start(self) -> State:
        owners = len(self.setting.owners)
        sums = np.zeros((owners, self.setting.trained_size))
        return self._state(sums, np.eye(owners) / owners, np.zeros(owners))

    def news(self, state: State, number: int, turn: int) -> Array:
        """Nothing is told to all."""
        return np.zeros(self.news_length(number, turn), np.float32)

    def news_for(self, state: State, news: Array, place: int) -> Array:
        return np.append(state["weights"][place], state["reach"][place]).astype(np.float32)

    def apply(self, state: State, round: Round, gathered: Gathered) -> State:
        sums, relations = state["sums"].copy(), state["relations"]
        for owner, vector in zip(gathered.arrived, gathered.each):
            sums[self.setting.places[owner]] += vector[:-1]
        every = self.relate_every
        # The last rounds are left for the models to settle.
        if every and round.number % every == 0 and round.number + every <= self.setting.rounds:
            relations = _related(relations, sums / self.l2)
        return self._state(sums, relations, np.array([vector[-1] for vector in gathered.each]))

    def _state(self, sums: Array, relations: Array, gaps: Array) -> State:
        """The models always follow from the duals, even just after Σ has changed."""
        diagonal = relations.diagonal()
        coupling = np.max(np.abs(relations).sum(1) / diagonal)  # the paper's sigma prime
        return {
            "weights": relations @ sums / self.l2,
            "reach": coupling * diagonal / self.l2,
            "sums": sums,
            "relations": relations,
            "gaps": gaps,
        }

    def figures(self, state: State) -> Mapping[str, Any]:
        return {"duality_gap": float(state["gaps"].mean())}

    def seconds(self, state: State, round: Round, gathered: Gathered) -> float:
        clock, places = self.setting.clock, self.setting.places
        assert clock is not None
        return max(
            clock.turnaround(places[owner], self._steps(places[owner], rows), 8 * round.length)
            for owner, rows in gathered.rows.items()
        )


def _related(relations: Array, pulls: Array) -> Array:
    """Σ, moved towards the best one for the present models: (W Wᵀ)^½ over its trace.

    The whole step can multiply like-minded owners' models by their number, since the duals stay.
    """
    models = relations @ pulls
    values, vectors = np.linalg.eigh(models @ models.T)
    roots = np.sqrt(np.maximum(values, _SMALLEST_EIGENVALUE))
    step = (vectors * roots / roots.sum()) @ vectors.T - relations
    jump, allowed = np.linalg.norm(step @ pulls), _LARGEST_JUMP * np.linalg.norm(models)
    return np.asarray(relations + step * (allowed / jump if jump > allowed else 1))
