"""Clustered federated learning (Sattler, Müller and Samek, TNNLS 2021).

Each cluster runs FedAvg. One whose mean update is small while its members still pull hard is split
in two by the directions in which they pull.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.cluster import AgglomerativeClustering

from unpooled.federated.algorithms.fedavg import Call, FedAvg
from unpooled.federated.setting import Gathered, Round, State, Update
from unpooled.net import Array

# In place of the paper's two norms, which depend on the model, the rate and the data:
_CANCELLED = 0.4  # the mean update's norm, as a share of the members' root mean square
_STANDARD_ERRORS = 2.0  # a side's gradients, against what sampling its rows would explain
_ROWS_TO_MEASURE, _PARTS = 512, 16  # with more rows, differences too slight to matter would count
_ROUNDS_OF_PULLING = 5  # when a step overshoots, all owners pull hard for a round or two


@dataclass(frozen=True, eq=False)
class Cfl(FedAvg):
    """An update is followed by the owner's `_pull`."""

    mean_below: float | None  # the paper's ε1
    max_above: float | None  # ε2
    gamma: float
    split_after: int  # rounds of a cluster's life

    needs_each = personal = True
    common_model = False

    def update_length(self, number: int, turn: int) -> int:
        return len(self.setting.initial) + 1

    def update(self, call: Call) -> tuple[Update, State]:
        change, loss = self.train(call, call.round.news)
        pull = self._pull(call) if self.max_above is None else 0
        return Update(np.append(change, np.float32(pull)), loss), call.state

    def _pull(self, call: Call) -> float:
        """The gradient's norm in standard errors: about 1 if the model suits such rows."""
        own, size = call.own, self.setting.trained_size
        rows = self.setting.schedule.order(own.examples.rows, own.place)[:_ROWS_TO_MEASURE]
        if len(rows) < 2 * _PARTS:
            return 0.0
        total, squares = np.zeros(size), 0.0
        for part in np.array_split(rows, _PARTS):
            gradient = self.step(call.round.news, own, part, 1.0).vector[:size].astype(np.float64)
            total, squares = total + gradient, squares + float(gradient @ gradient)
        signal = total @ total / _PARTS
        noise = (squares - signal) / (_PARTS - 1)
        return float(np.sqrt(signal / max(noise, signal * 1e-6))) if signal else 0.0

    def start(self) -> State:
        owners = len(self.setting.owners)
        return {
            "weights": self.setting.initial[None],  # a row for each cluster
            "born": np.zeros(1, np.int64),
            "cluster": np.zeros(owners, np.int64),
            # Each owner's last update and pulls, and its rows if its present cluster has heard it.
            "latest": np.zeros((owners, len(self.setting.initial)), np.float32),
            "pulls": np.full((owners, _ROUNDS_OF_PULLING), np.inf),
            "rows": np.zeros(owners),
        }

    def news(self, state: State, number: int, turn: int) -> Array:
        """Nothing is told to all."""
        return self.setting.initial

    def news_for(self, state: State, news: Array, place: int) -> Array:
        return np.asarray(state["weights"][state["cluster"][place]])

    def apply(self, state: State, round: Round, gathered: Gathered) -> State:
        state = {name: each.copy() for name, each in state.items()}
        places = np.array([self.setting.places[owner] for owner in gathered.arrived])
        for place, vector, rows in zip(places, gathered.each, gathered.rows.values()):
            state["latest"][place], state["rows"][place] = vector[:-1], rows
            state["pulls"][place] = np.append(state["pulls"][place, 1:], vector[-1])
        clusters = state["cluster"][places]
        for cluster in np.unique(clusters):
            present = places[clusters == cluster]
            mean = np.average(state["latest"][present], 0, state["rows"][present])
            change = mean[: self.setting.trained_size] * (self.setting.server_rate or 1.0)
            state["weights"][cluster] = self.moved(state["weights"][cluster], change, mean)
            if round.number - state["born"][cluster] >= self.split_after:
                self._split(state, cluster, round.number)
        return state

    def _split(self, state: State, cluster: int, number: int) -> None:
        """If it is due. Members that have not been heard from stay with the larger side."""
        heard = np.flatnonzero((state["cluster"] == cluster) & (state["rows"] > 0))
        updates = state["latest"][heard, : self.setting.trained_size].astype(np.float64)
        pulls = state["pulls"][heard].min(1)
        if leaving := self._smaller_side(updates, pulls, state["rows"][heard]):
            state["cluster"][heard[leaving]] = len(state["born"])
            state["weights"] = np.vstack([state["weights"], state["weights"][cluster]])
            state["born"] = np.append(state["born"], number)
            state["born"][cluster], state["rows"][heard] = number, 0

    def _smaller_side(self, updates: Array, pulls: Array, rows: Array) -> list[int]:
        norms = np.linalg.norm(updates, axis=1)
        small = self.mean_below or _CANCELLED * np.sqrt(np.average(norms**2, weights=rows))
        settled = np.linalg.norm(np.average(updates, 0, rows)) < small
        if len(updates) < 2 or not settled or norms.max() <= (self.max_above or 0):
            return []
        directions = updates / np.maximum(norms, 1e-30)[:, None]
        cosines = np.clip(directions @ directions.T, -1, 1)
        linkage = AgglomerativeClustering(2, metric="precomputed", linkage="complete")
        labels = linkage.fit_predict(1 - cosines)
        sides: list[list[int]] = [np.flatnonzero(labels == side).tolist() for side in (0, 1)]
        apart = np.sqrt((1 - cosines[np.ix_(*sides)].max()) / 2) > self.gamma
        pull = max(np.sqrt(np.mean(pulls[side] ** 2)) for side in sides)
        return min(sides, key=len) if apart and (self.max_above or pull > _STANDARD_ERRORS) else []

    def figures(self, state: State) -> Mapping[str, Any]:
        return {"clusters": len(state["born"]), "cluster_of_each": state["cluster"].tolist()}
