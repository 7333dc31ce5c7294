from contextlib import suppress
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import hypergeom

from unpooled.crypto.secure_sum import (
    PHASES,
    Contributor,
    Graph,
    Sum,
    WideIntegers,
    Words,
    collect,
    collector,
    design_graph,
)
from unpooled.crypto.secure_sum.graph import failure_chances
from unpooled.errors import BadMessage, PartyError
from unpooled.net.links import LinkCut

from support import play


def add_up(task, inputs, outages=(), task_of=None):
    def program(party):
        if party.name == "server":
            return collect(party, task, list(inputs))
        with suppress(LinkCut):
            own = (task_of or {}).get(party.name, task)
            Contributor(party, "server").contribute(own, lambda: inputs[party.name])

    return play(["server", *inputs], program, outages)["server"]


def vectors(owners):
    draw = np.random.default_rng(owners)
    return {f"o{n}": draw.integers(0, 2**64, 50, np.uint64) for n in range(owners)}


def test_a_sparse_graph_recovers_from_a_third_vanishing_across_all_phases():
    inputs, graph = vectors(60), design_graph(60, 6, 40, 1)
    assert graph.degree < 30
    outages = {(f"o{3 * n}", f"s/{PHASES[n % 4]}") for n in range(20)}
    total, arrived = add_up(Sum("s", graph, Words(50)), inputs, outages)
    assert set(inputs) - set(arrived) == {name for name, step in outages if step != "s/unmask"}
    assert (total == sum(inputs[name] for name in arrived)).all()


@pytest.mark.parametrize("other", [{"binding": b"another model"}, {"label": "s"}])
def test_masks_cancel_only_for_one_model_and_round(other):
    inputs, task = vectors(4), Sum("s", design_graph(4, 0, 3, 1), Words(50), b"model")
    total, _ = add_up(task, inputs, task_of={"o1": replace(task, **other)})
    assert (total == sum(inputs.values())).any() == ("label" in other)
    assert task.self_mask(bytes(32)) != replace(task, label="t").self_mask(bytes(32))


def test_the_coordinator_never_gets_both_secrets_of_one_owner(monkeypatch):
    made, rebuilt = [], []
    new_secret, combine = collector.shamir.new_secret, collector.shamir.combine
    monkeypatch.setattr(
        collector.shamir, "new_secret", lambda: made.append(new_secret()) or made[-1]
    )
    monkeypatch.setattr(
        collector.shamir, "combine", lambda s: rebuilt.append(combine(s)) or rebuilt[-1]
    )
    add_up(Sum("s", design_graph(5, 0, 3, 1), Words(50)), vectors(5), {("o2", "s/masked")})
    channel_keys, mask_keys, seeds = made[0::3], made[1::3], made[2::3]
    assert rebuilt == [*seeds[:2], mask_keys[2], *seeds[3:]]
    assert len({*channel_keys, *mask_keys, *seeds}) == 15


def test_owners_refuse_to_unmask_fewer_than_their_own_quorum():
    strict = Sum("s", Graph(5, 4, 3, 5, 0), Words(50))
    lax = replace(strict, graph=Graph(5, 4, 3, 3, 0))
    with pytest.raises(BadMessage, match="too few owners"):
        add_up(lax, vectors(5), {("o2", "s/masked")}, dict.fromkeys(vectors(5), strict))


@pytest.mark.parametrize("phase", PHASES)
def test_nothing_opens_below_the_threshold(phase):
    outages = {("o1", f"s/{phase}"), ("o3", f"s/{phase}")}
    with pytest.raises(PartyError, match=r"nothing was opened.*'o1', 'o3'"):
        add_up(Sum("s", design_graph(5, 0, 4, 1), Words(50)), vectors(5), outages)


@given(
    st.lists(
        st.lists(st.integers(-(2**120), 2**120), min_size=4, max_size=4), min_size=2, max_size=4
    )
)
def test_wide_integers_add_up_exactly(rows):
    group = WideIntegers(4, 16)
    inputs = {f"o{n}": group.encode(row) for n, row in enumerate(rows)}
    total, _ = add_up(Sum("s", design_graph(len(rows), 0, len(rows), 1), group), inputs)
    assert group.decode(total) == [sum(column) for column in zip(*rows)]


@pytest.mark.parametrize("owners", [100, 1000])
def test_the_degree_gives_40_bits_by_scipys_tails_and_is_the_least_that_does(owners):
    colluding, vanishing = owners // 10, owners // 3
    graph = design_graph(owners, colluding, owners - vanishing, 50)

    def risk(degree, threshold):
        exposed = hypergeom.sf(threshold - 1, owners - 1, colluding, degree)
        lost = hypergeom.sf(degree - threshold, owners - 1, vanishing, degree)
        cut = hypergeom.pmf(degree, owners, colluding + vanishing, degree) * (owners - 1) / 2
        return 50 * owners * (exposed + lost + cut)

    assert risk(graph.degree, graph.threshold) <= 2**-40
    assert min(risk(graph.degree - 2, each) for each in range(1, graph.degree - 1)) > 2**-40


def test_the_bound_covers_every_failure_on_a_small_circle():
    # "c" colludes, "v" vanishes and "h" is honest. Each has two neighbours on either side.
    circles = set(permutations("cvvvhhhhh"))
    failures = 0
    for circle in circles:
        near = [[(i + step) % 9 for step in (-2, -1, 1, 2)] for i in range(9)]
        honest = {i for i in range(9) if circle[i] == "h"}
        reached = {min(honest)}
        for _ in range(9):
            reached |= {j for i in reached for j in near[i]} & honest
        lost = any(sum(circle[j] != "v" for j in near[i]) < 2 for i in range(9))
        failures += reached != honest or lost
    assert 0 < failures / len(circles) <= failure_chances(9, 1, 3, 4)[2] < 1


def test_neighbours_are_mutual_and_drawn_afresh():
    graph = design_graph(100, 10, 67, 1)
    drawn = graph.draw()
    assert all(len(set(others)) == graph.degree for others in drawn.values())
    assert all(owner in drawn[other] for owner, others in drawn.items() for other in others)
    assert drawn != graph.draw()
