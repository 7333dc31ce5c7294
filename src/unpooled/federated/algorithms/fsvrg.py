"""Federated SVRG (Konečný, McMahan, Ramage and Richtárik, 2016), for sparse convex problems.

In a round's first turn owners send their gradients, and how often each feature is not zero. In the
second, each makes a pass of variance-reduced steps, scaled by how unusual its features are.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from unpooled.federated.algorithms.fedavg import Call, FedAvg
from unpooled.federated.algorithms.linear import (
    LinearRows,
    as_matrix,
    as_vector,
    variance_reduced_steps,
)
from unpooled.federated.setting import Gathered, Round, State, Update
from unpooled.models.objective import Objective
from unpooled.net import Array

_GROWTH, _RETREAT = 1.5, 0.5
_LARGEST_STEP = 4.0  # the bias's curvature alone caps an owner's step here, so no rate need pass it


@dataclass(frozen=True, eq=False)
class Fsvrg(FedAvg):
    objective: Objective
    l2: float
    scaling: bool = True  # without it, this is distributed SVRG

    turns = 2
    needs_each = True

    @property
    def size(self) -> int:
        return self.setting.trained_size

    @property
    def columns(self) -> int:
        return self.size // self.objective.outputs

    @property
    def searches(self) -> bool:
        """Whether the job left the rate, the paper's h, for the coordinator to find."""
        return self.setting.schedule.decays

    def news_length(self, number: int, turn: int) -> int:
        return 2 * self.size + self.columns + 1 if turn else self.size

    def update_length(self, number: int, turn: int) -> int:
        return self.size if turn else self.size + self.columns + 1

    def update(self, call: Call) -> tuple[Update, State]:
        rows = LinearRows.of(call.own.examples, self.objective)
        anchor = as_matrix(call.round.news[: self.size], self.objective.outputs)
        outputs = rows.outputs(anchor)
        loss = rows.mean(rows.losses(outputs))
        frequency = np.count_nonzero(rows.x, axis=0) / len(rows.x)
        if call.round.turn:
            return Update(as_vector(self._pass(call, rows, anchor, frequency)), loss), {}
        gradient = as_vector(rows.combined(rows.slopes(outputs)) + self.l2 * anchor)
        cost = loss + self.l2 / 2 * np.sum(anchor**2)
        sent = np.concatenate([gradient, frequency * self.scaling, [cost]], dtype=np.float32)
        return Update(sent, loss), {}

    def _pass(self, call: Call, rows: LinearRows, anchor: Array, frequency: Array) -> Array:
        _, gradient, overall, [rate] = np.split(call.round.news, [self.size, 2 * self.size, -1])
        scaling = np.ones(self.columns)  # the paper's S
        np.divide(overall, frequency, out=scaling, where=(frequency > 0) & (overall > 0))
        step = float(rate) / len(rows.x)
        if self.searches:  # one rate for all would throw an owner with few rows off course
            step = min(step, 1 / (rows.curvatures(scaling).mean() + self.l2 * scaling.max()))
        order = self.setting.schedule.order(len(rows.x), call.own.place, call.round.number)
        model, gradient = anchor.copy(), as_matrix(gradient, len(anchor))
        variance_reduced_steps(*rows, order, model, anchor, gradient, scaling, step, self.l2)
        return np.asarray(model - anchor)

    def start(self) -> State:
        rate = 1.0 if self.searches else self.setting.schedule.rate
        return super().start() | {"rate": np.array(rate)}

    def news(self, state: State, number: int, turn: int) -> Array:
        if not turn:
            return state["weights"]
        parts = [state["weights"], state["gradient"], state["frequency"], state["rate"][None]]
        return np.concatenate(parts, dtype=np.float32)

    def apply(self, state: State, round: Round, gathered: Gathered) -> State:
        if round.turn:
            change = gathered.mean * state["rarity"] * (self.setting.server_rate or 1.0)
            return state | {"weights": self.moved(state["weights"], change, change)}
        places = [self.setting.places[owner] for owner in gathered.arrived]
        costs, rate = np.full(len(self.setting.owners), np.nan), state["rate"]
        costs[places] = [vector[-1] for vector in gathered.each]
        if self.searches and "anchor" in state:
            # Only owners that scored both models are compared.
            rise = np.nansum((costs - state["costs"])[places] * list(gathered.rows.values()))
            if rise > 0:
                return state | {"weights": state["anchor"], "rate": np.array(rate * _RETREAT)}
            if rise < 0:
                rate = np.array(min(rate * _GROWTH, _LARGEST_STEP * round.all_rows))
        holders = np.sum([vector[self.size : -1] > 0 for vector in gathered.each], axis=0)
        rarity = len(places) / np.where(holders, holders, len(places))  # the paper's A
        return {
            "weights": state["weights"],
            "anchor": state["weights"],
            "gradient": gathered.mean[: self.size],
            "frequency": gathered.mean[self.size : -1],
            "rarity": as_vector(np.tile(rarity, (self.objective.outputs, 1))),
            "costs": costs,
            "rate": rate,
        }

    def figures(self, state: State) -> Mapping[str, Any]:
        norm = float(np.linalg.norm(state["gradient"]))
        return {"learning_rate": float(state["rate"]), "gradient_norm": norm}
