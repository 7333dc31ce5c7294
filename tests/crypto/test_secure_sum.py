from contextlib import suppress
from dataclasses import replace
from itertools import combinations, permutations

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import hypergeom

from unpooled.crypto.prg import Prg, derive_key, new_key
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
    least_signed_quorum,
    signed_graph,
)
from unpooled.crypto.secure_sum.graph import failure_chances
from unpooled.crypto.secure_sum.statements import SIGNED_PHASES
from unpooled.crypto.sum_tags import LinearMac, PairingTags, Tag
from unpooled.crypto.sum_tags.base import combination
from unpooled.errors import BadMessage, Cheating, PartyError
from unpooled.net import Party
from unpooled.net.links import LinkCut
from unpooled.net.signing import fresh_credentials

from support import play

CREDENTIALS = fresh_credentials()


def add_up(task, inputs, outages=(), task_of=None):
    def program(party):
        party.credentials = CREDENTIALS(party.name)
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


def signed_sum(owners=7, colluding=1, quorum=5):
    inputs = vectors(owners)
    return Sum("s", signed_graph(list(inputs), colluding, quorum), Words(50), b"model"), inputs


@pytest.fixture
def tamper(monkeypatch):
    """Makes the server change the records that it sends at a step. Returns the owners' steps."""
    send, sent = Party.send, []

    def arrange(at, change):
        def faulty(party, peer, step, *arrays):
            if party.name != "server":
                sent.append((party.name, step))
            elif step == at and step == "s/shares":
                arrays = change(peer, *arrays)
            elif step == at:
                records = change(peer, msgspec.msgpack.decode(arrays[0].data))
                arrays = [np.frombuffer(msgspec.msgpack.encode(records), np.uint8)]
            send(party, peer, step, *arrays)

        monkeypatch.setattr(Party, "send", faulty)
        return sent

    return arrange


def none_unmasked(sent):
    return sent and all(step != "s/unmask" for _, step in sent)


@pytest.mark.parametrize("phase", SIGNED_PHASES)
def test_a_signed_sum_survives_dropouts_down_to_its_quorum_and_no_further(phase):
    task, inputs = signed_sum()
    outages = {("o1", f"s/{phase}"), ("o3", f"s/{phase}")}
    total, arrived = add_up(task, inputs, outages)
    assert len(arrived) == (7 if phase in ("confirm", "unmask") else 5)
    assert (total == sum(inputs[name] for name in arrived)).all()
    with pytest.raises(PartyError, match="nothing was opened"):
        add_up(task, inputs, outages | {("o4", f"s/{phase}")})


@pytest.mark.parametrize("owners", range(2, 9))
def test_the_least_signed_quorum_is_the_least_at_which_two_share_an_honest_owner(owners):
    for colluding in range(owners):
        for quorum in range(1, owners + 1):
            sets = list(map(set, combinations(range(owners), quorum)))
            sound = all(max(a & b, default=-1) >= colluding for a in sets for b in sets)
            assert sound == (quorum >= least_signed_quorum(owners, colluding))


@pytest.mark.parametrize("key", [0, 1])
def test_a_swapped_key_is_caught(tamper, key):
    def swap(peer, offers):
        if peer == "o0":
            offers[3][key] = bytes([9] * 32)
        return offers

    sent = tamper("s/keys", swap)
    with pytest.raises(Cheating, match="'o2' signed these keys"):
        add_up(*signed_sum())
    assert ("o0", "s/shares") not in sent


def test_an_offer_from_an_earlier_run_leads_nowhere(tamper):
    first = {}
    sent = tamper(
        "s/keys",
        lambda peer, offers: (
            offers | {3: first.setdefault(3, offers[3])} if peer != "o2" else offers
        ),
    )
    add_up(*signed_sum())
    sent.clear()
    with pytest.raises(Cheating, match="not sealed for the keys"):
        add_up(*signed_sum())
    assert all(step != "s/masked" for _, step in sent)


def test_two_lists_of_survivors_are_caught(tamper):
    def split(peer, receipts):
        return receipts if peer <= "o3" else {n: each for n, each in receipts.items() if n != 1}

    sent = tamper("s/confirm", split)
    with pytest.raises(Cheating, match="the same list of survivors"):
        add_up(*signed_sum())
    assert none_unmasked(sent)


@pytest.mark.parametrize("step", ["s/keys", "s/confirm", "s/unmask"])
def test_fewer_signatures_than_the_quorum_are_not_enough(tamper, step):
    sent = tamper(step, lambda _, records: dict(list(records.items())[:4]))
    with pytest.raises(Cheating, match="too few owners"):
        add_up(*signed_sum())
    assert none_unmasked(sent)


def test_confirmations_from_an_earlier_run_are_caught(tamper):
    first = {}
    sent = tamper("s/unmask", lambda _, signatures: first.setdefault(0, signatures))
    add_up(*signed_sum())
    sent.clear()
    with pytest.raises(Cheating, match="the same list of survivors"):
        add_up(*signed_sum())
    assert none_unmasked(sent)


def test_an_owner_cannot_be_given_fewer_partners_than_the_rest(tamper):
    sent = tamper("s/shares", lambda peer, *rows: [r[:4] if peer == "o6" else r for r in rows])
    with pytest.raises(Cheating, match="'o6' signed the same list of partners"):
        add_up(*signed_sum())
    assert none_unmasked(sent)


def test_an_owner_from_outside_the_roster_is_caught(tamper):
    tamper("s/keys", lambda _, offers: offers | {8: offers[2]})
    with pytest.raises(Cheating, match="no part in this step"):
        add_up(*signed_sum())


def test_a_copied_key_does_not_cancel_a_mask():
    (first, _), (second, _) = signed_sum()[0].pair_masks(
        2, bytes([1] * 32), dict.fromkeys([1, 3], bytes([9] * 32))
    )
    assert first != second


def test_the_secret_combination_is_exact():
    words = np.random.default_rng(0).integers(0, 2**64, 9000, np.uint64)
    words[:5000] = 2**63 - 1
    weights = Prg(derive_key(b"key", b"unpooled tag weights")).words(words.shape)
    pairs = zip(weights.tolist(), words.view(np.int64).tolist())
    assert combination(b"key", words) == sum(weight * word for weight, word in pairs)


@pytest.mark.parametrize("scheme", [LinearMac, PairingTags])
def test_tags_hold_for_the_true_sum_and_owners_alone(scheme):
    tags, key = scheme(), new_key()
    inputs = np.random.default_rng(0).integers(-(2**60), 2**60, (3, 20)).view(np.uint64)
    each = [tags.tag(key, number, words) for number, words in enumerate(inputs, 1)]
    residue, total = sum(tag.residue for tag in each) % tags.modulus, inputs.sum(axis=0)
    tag = Tag(residue, tags.combine([tag.note for tag in each]))
    assert tags.holds(key, [1, 2, 3], total, tag)
    assert not tags.holds(new_key(), [1, 2, 3], total, tag)
    assert not tags.holds(key, [1, 2], total, tag)
    assert not tags.holds(key, [1, 2, 4], total, tag)
    assert not tags.holds(key, [1, 2, 3], inputs[0], each[0])
    assert not tags.holds(key, [1, 2, 3], total, tag._replace(residue=residue + 1))
    # Modulo 2^64, about half of these would pass.
    for flip in np.eye(20, dtype=np.uint64) << np.uint64(63):
        assert not tags.holds(key, [1, 2, 3], total ^ flip, tag)


def test_a_pairing_proof_is_blinded_and_each_of_its_points_is_checked():
    tags, key, words = PairingTags(), new_key(), np.arange(5, dtype=np.uint64)
    tag, again = tags.tag(key, 1, words), tags.tag(key, 1, words)
    for start, end in (0, 48), (48, 144), (144, 192), (192, 288):
        for point in again.note[start:end], b"\xff" * (end - start):
            mixed = tag.note[:start] + point + tag.note[end:]
            assert not tags.holds(key, [1], words, tag._replace(note=mixed))
