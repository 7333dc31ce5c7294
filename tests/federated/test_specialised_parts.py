"""The specialised algorithms' mathematics, against independent answers."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from unpooled.data.examples import Examples
from unpooled.errors import BadMessage, Diverged
from unpooled.federated.aggregation.sparse import Sparse
from unpooled.federated.algorithms.fedavg import Call
from unpooled.federated.algorithms.fedcs import choose
from unpooled.federated.algorithms.ffl import sparsified
from unpooled.federated.algorithms.fsvrg import Fsvrg
from unpooled.federated.algorithms.mocha import Mocha
from unpooled.federated.setting import Gathered, Own, Round, Setting, Update
from unpooled.models.objective import Objective
from unpooled.models.schedule import Schedule

from support import play, torch_loss


class Bench:
    """Both halves of an algorithm for one layer, with no links between them."""

    def __init__(self, kind, parts, initial, *options):
        self.owns = {
            f"o{n}": Own(n, Examples(x.astype(np.float32), y), len(y))
            for n, (x, y) in enumerate(parts)
        }
        schedule, initial = Schedule(2, 1, 5.0, False, "sgd", 0, 0, 64), initial.astype(np.float32)
        setting = Setting(
            "o0", list(self.owns), len(parts), 40, None, schedule, None, initial, len(initial)
        )
        self.algorithm = pickle.loads(pickle.dumps(kind(setting, *options)))
        self.state, self.kept = self.algorithm.start(), {name: {} for name in self.owns}

    def play(self, number, present=None):
        algorithm, present = self.algorithm, present or list(self.owns)
        rows = {name: self.owns[name].rows for name in present}
        for turn in range(algorithm.turns):
            news, each = algorithm.news(self.state, number, turn), []
            round = Round(number, turn, news, algorithm.update_length(number, turn), 0)
            for name in present:
                own = self.owns[name]
                heard = round._replace(news=algorithm.news_for(self.state, news, own.place))
                update, self.kept[name] = algorithm.update(Call(heard, own, self.kept[name]))
                each.append(update.vector)
            mean = np.average(each, 0, list(rows.values()))
            self.state = algorithm.apply(
                self.state, round, Gathered(mean, 0, present, [], rows, each)
            )


def test_the_optimum_is_a_fixed_point_of_fsvrg_on_skewed_owners():
    draw = np.random.default_rng(0)
    x = draw.normal(size=(200, 6)) * (draw.random((200, 6)) < [1, 1, 0.5, 0.1, 0.02, 0])
    y = (x.sum(1) + draw.logistic(size=200) > 0) * 1
    fit = LogisticRegression(C=1 / (0.01 * 200), fit_intercept=False, tol=1e-12)
    best = fit.fit(np.column_stack([x, np.ones(200)]), y).coef_[0]
    parts = [(x[part], y[part]) for part in np.split(np.argsort(y), [20, 120])]
    for start, stays in (best, True), (best + 0.1, False):
        bench = Bench(Fsvrg, parts, start, Objective("sigmoid", 1), 0.01)
        bench.play(1)
        assert np.allclose(bench.state["weights"], start, rtol=0, atol=1e-5) == stays


@pytest.mark.parametrize(
    "objective",
    [
        Objective("hinge", 1),
        Objective("hinge", 3),
        Objective("sigmoid", 1, (2.0, 0.5)),
        Objective("softmax", 3),
        Objective("squared", 1),
    ],
    ids=lambda each: f"{each.loss}-{each.outputs}",
)
def test_mochas_duality_gap_closes_while_owners_drop_out(objective):
    draw, outputs, parts, l2 = np.random.default_rng(0), objective.outputs, [], 0.1
    truth = draw.normal(size=(4, 3))
    for count, sign in (20, 1), (30, 1), (40, -1), (25, -1):
        x = draw.normal(size=(count, 4))
        scores = sign * x @ truth + draw.normal(size=(count, 3))
        y = scores.argmax(1) if outputs > 1 else (scores[:, 0] > 0) * 1
        parts.append((x, scores[:, 0] if objective.loss == "squared" else y))
    bench = Bench(Mocha, parts, np.zeros(5 * outputs), objective, l2, 5)
    for number in range(1, 201):  # the relations are fixed from round 35
        bench.play(number, [name for name in bench.owns if draw.random() < 0.6])

    # Both objectives, from the owners' duals and the relations alone.
    relations, sums, conjugates = bench.state["relations"], [], 0
    for (x, y), state in zip(parts, bench.kept.values()):
        duals, targets = state["duals"], objective.targets(y)
        weights = np.array(objective.class_weights)[y, None] if objective.class_weights else 1
        sums.append((weights * duals).T @ np.column_stack([x, np.ones(len(x))]) / len(x))
        if objective.loss == "hinge":
            signed = duals * (2 * targets - 1)
            assert signed.min() > -1e-9 and signed.max() < 1 + 1e-9
            conjugates -= signed.sum() / len(x)
        elif objective.loss == "squared":
            conjugates += np.mean(duals**2 / 4 - duals * targets)
        else:
            shares = targets - duals
            shares = shares if outputs > 1 else np.hstack([shares, 1 - shares])
            conjugates += np.sum(weights * shares * np.log(shares)) / len(x)
    models = np.tensordot(relations, sums, 1) / l2
    flat = models.reshape(4, -1)
    penalty = l2 / 2 * np.trace(flat.T @ np.linalg.solve(relations, flat))
    losses = sum(
        float(torch_loss(objective, torch.tensor(x @ w[:, :-1].T + w[:, -1]), torch.tensor(y)))
        for (x, y), w in zip(parts, models)
    )
    assert -1e-6 < (losses + penalty) - (-conjugates - penalty) < 1e-3 * (losses + penalty)
    np.testing.assert_allclose(bench.state["weights"][:, -outputs:], models[..., -1], atol=1e-5)
    assert (np.sign(relations[0]) == [1, 1, -1, -1]).all()
    assert np.trace(relations) == pytest.approx(1)


def test_fedcs_overlaps_computing_with_uploads_that_queue():
    computing, uploading = np.array([3.0, 1, 50, 2, 0]), np.array([1.0, 1, 1, 1, 9])
    # A second of multicast, then uploads from 1 to 2, 2 to 3 and 3 to 4.
    assert choose(computing, uploading, 5, 2) == ([1, 3, 0], 5)
    assert choose(computing, uploading, 0.1, 2) == ([1, 3], 4)
    assert choose(computing, uploading, 100, 2) == ([1, 3, 0, 4, 2], 60)


def test_ffls_compression_is_unbiased_and_keeps_to_its_budget():
    draw = np.random.default_rng(0)
    vector = np.array([40, -9, 3, -2, 1, 1, -1, 0.5, -0.5, 0], np.float32)
    sent = np.array([sparsified(vector, 3.5, draw) for _ in range(5000)])
    # The two largest are certain, and the others, of total size 9, share the remaining 1.5.
    chances = np.minimum(1, np.abs(vector) / 6)
    np.testing.assert_allclose((sent != 0).mean(0), chances, atol=0.025)
    np.testing.assert_allclose(sent.mean(0), vector, atol=0.15)
    assert (sparsified(vector, 9, draw) == vector).all()


def sparse_round(values):
    round = Round(1, 0, np.zeros(0, np.float32), 3, 4)

    def program(party):
        if party.name == "hub":
            return Sparse(2).collector(party).gather(round, {"a": 1, "b": 3})
        if values[party.name] is None:
            return party.send("hub", "round 1/update", np.full(1, 255, "u1"), np.ones(1, "f4"))
        update = Update(np.array(values[party.name], np.float32), 0.0)
        return Sparse(2).sender(party, "hub").send(round, 1, lambda: update)

    return play(["hub", "a", "b"], program)["hub"]


def test_sparse_updates_give_the_weighted_mean_or_a_named_error():
    assert sparse_round({"a": [0, 0, 0], "b": [4, 0, -8]}).mean.tolist() == [3, 0, -6]
    with pytest.raises(BadMessage, match="'b' sent 1 values for 4 places"):
        sparse_round({"a": [1, 0, 0], "b": None})
    with pytest.raises(Diverged, match="'b' is not finite"):
        sparse_round({"a": [1, 0, 0], "b": [0, np.nan, 0]})
