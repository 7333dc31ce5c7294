"""SPDZ2k's joint preprocessing: what it makes, what travels, and how it meets a cheat."""

import secrets
from functools import partial, reduce
from operator import add

import numba
import numpy as np
import pytest

from unpooled.crypto.ot import leaves
from unpooled.crypto.ring import NativeProducts, Windows
from unpooled.crypto.ring.wide import Wide
from unpooled.errors import Cheating
from unpooled.mpc.fixed import Fixed, curves, encode
from unpooled.mpc.preprocessing import mascot, mascot_batches
from unpooled.mpc.preprocessing.mascot import Mascot
from unpooled.mpc.protocols import Sharing
from unpooled.mpc.protocols.authenticated.shares import Openings
from unpooled.net.transcript import Transcript

from support import assert_uniform, messages_in, play

PRODUCTS = NativeProducts()
WINDOWS = Windows((6,), (4,), (3,), (1,), (0,), (1,))
FORMS = [
    (np.multiply, (150,), (150,)),
    (np.multiply, (3, 1), (2, 1, 4)),
    (np.multiply, (0, 3), (3,)),
    (PRODUCTS.matmul, (2, 9, 4), (4, 3)),
    (
        partial(PRODUCTS.convolve, WINDOWS, 1),
        (1, 2, 6),
        (2, 2, 3),
    ),
]
TOP = np.uint64(1 << 63)


def run(names, ask, prepare=lambda party: None):
    """The key, and what each party's source gave."""
    keys = {name: secrets.randbits(64) for name in names}

    def program(party):
        prepare(party)
        return ask(Mascot(Openings(party, names, keys[party.name])))

    return sum(keys.values()), list(play(names, program).values())


def value_of(shares, key):
    total = reduce(add, shares)
    if not isinstance(total.value, Wide):
        np.testing.assert_array_equal(total.mac, total.value * np.uint64(key % 2**64))
        return total.value
    np.testing.assert_array_equal(total.mac.integers(), total.value.integers() * key % 2**128)
    return total.value


def triples(source):
    return source.triple(np.multiply, (5,), (5,))


def bits(source):
    return source.bits((5,))


@pytest.mark.parametrize("names", ["ab", "abc"])
def test_all_that_is_made_is_right_and_under_the_key(names, monkeypatch):
    monkeypatch.setattr(mascot, "MOST", 100)

    def ask(source):
        made = [each for form in FORMS for each in source.triple(*form)]
        return *made, *source.bit_triple((3, 99)), source.bits((2, 99)), source.random((900,))

    key, results = run(names, ask)
    *made, x, y, z, coins, masks = (value_of(shares, key) for shares in zip(*results))
    for (op, left, right), a, b, c in zip(FORMS, made[::3], made[1::3], made[2::3]):
        assert (a.shape, b.shape) == (left, right)
        np.testing.assert_array_equal(c.low, op(a.low, b.low))
    np.testing.assert_array_equal(z & 1, x & y & 1)
    assert coins.low.max() == 1 and 50 < coins.low.sum() < 148
    uniform = [each.to_wire() for each in (*made[::3], *made[1::3], masks)] + [x, y]
    words = np.concatenate(uniform, axis=None)
    assert len(np.unique(words)) == len(words)
    assert_uniform(words.tobytes())


def test_two_parties_take_a_step_of_logistic_regression():
    x, y, start = np.array([[1.5, -2], [0.25, 1], [-3, 0.5]]), np.array([1, 0, 0]), [0.5, 0.25]
    sharing = Sharing("spdz2k", ["a", "b"], 20, adversary="malicious")

    def program(party):
        protocol = sharing.join(party)

        def shared(owner, values):
            own = encode(values, 20) if party.name == owner else None
            return Fixed.encoded(protocol, protocol.ring.input(owner, values.shape, own), 20)

        rows, labels = shared("a", x), shared("b", y[:, None])
        weights = shared("b", np.array(start)[:, None])
        errors = curves.sigmoid(rows.times(weights, op=PRODUCTS.matmul)) - labels
        gradient = rows.rearrange(np.transpose).times(errors, op=PRODUCTS.matmul)
        return (weights - gradient).reveal(["a"])

    expected = start - x.T @ (1 / (1 + np.exp(-x @ start)) - y)
    np.testing.assert_allclose(play("ab", program)["a"][:, 0], expected, atol=3e-4)


def test_messages_are_uniform_and_as_long_as_documented(tmp_path):
    def ask(source):
        meter, sent = source._openings.party.meter, []
        for call in source.bits, source.bit_triple, lambda s: source.triple(np.multiply, s, s):
            before = meter.bytes
            call((1300,))
            sent.append((meter.bytes - before) / 1300)
        return sent

    def record(party):
        party.transcript = Transcript(tmp_path / party.name, keeps_sent=False)

    _, sent = run("ab", ask, record)
    np.testing.assert_allclose(np.sum(sent, 0), [7900, 6100, 13600], rtol=0.03)
    heard = list(messages_in(tmp_path / "b" / "from-a.bin"))
    for step in "key products", "weights", "gaps", "sacrifice":
        assert_uniform(b"".join(data for each, data in heard if each == step))


@pytest.mark.parametrize(
    ("step", "array", "place", "cause"),
    [
        ("key products", 1, np.s_[:, -1], "inconsistent values"),  # 2^127, at every digit
        ("subset sums", 1, np.s_[1, 7], "inconsistent values"),
        ("gaps", 1, np.s_[:, 0, 1], "inconsistent factors"),
        ("sacrifice", 0, np.s_[0, 0], "inconsistent factors"),
        ("weights", 1, np.s_[0, 0], "MAC check failed"),
        ("square", 0, np.s_[0], "MAC check failed"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_changed_message_is_caught_and_ends_the_key(step, array, place, cause):
    def program(party):
        send = party.send

        def altered(peer, each, *arrays):
            arrays = [x.copy() for x in arrays]
            if each == step:
                arrays[array][place] ^= TOP
            send(peer, each, *arrays)

        # In a square, the first party chooses and the second sends.
        if party.name == ("a" if step == "weights" else "b"):
            party.send = altered
        # Only digit 0 of the key counts at 2^127, so this key makes that error a real one.
        openings = Openings(party, "ab", secrets.randbits(64) | 1)
        source = Mascot(openings)
        try:
            bits(source)
        except Cheating:
            with pytest.raises(Cheating, match="earlier"):
                openings.check()
            raise

    with pytest.raises(Cheating, match=cause):
        play("ab", program)


@pytest.mark.parametrize(
    ("ask", "row"), [(triples, 1), (triples, 4), (triples, 5), (bits, 1)], ids=[*"cba", "square"]
)
def test_authenticating_a_share_that_is_off_by_half_the_ring_is_caught(ask, row, monkeypatch):
    authenticate = mascot_batches.Batches._authenticate

    def altered(self, own):
        if self._party.name == "b":
            own.low[row, 3] ^= TOP
        return authenticate(self, own)

    monkeypatch.setattr(mascot_batches.Batches, "_authenticate", altered)
    with pytest.raises(Cheating, match="MAC check failed"):
        run("ab", ask)


def test_a_different_key_for_each_peer_is_caught_before_anything_is_made(monkeypatch):
    honest = mascot_batches.KeyOwner

    def altered(party, peer, transfers, key):
        return honest(party, peer, transfers, key ^ ((party.name, peer) == ("c", "a")) << 63)

    monkeypatch.setattr(mascot_batches, "KeyOwner", altered)
    with pytest.raises(Cheating, match="MAC check failed"):
        run("abc", lambda source: None)


@pytest.mark.parametrize("aes_blocks", [1, 2, 4])
def test_the_kernel_adds_the_same_streams_as_the_cipher_library(aes_blocks, monkeypatch):
    if aes_blocks > leaves.AES_BLOCKS:
        pytest.skip("this processor lacks the instructions")
    if aes_blocks < leaves.AES_BLOCKS:
        monkeypatch.setattr(leaves, "_adding", leaves.leaf_loop(aes_blocks))
        monkeypatch.setattr(leaves, "_fold_seeds", numba.njit(leaves._fold_seeds.py_func))
    seeds = np.random.default_rng(0).integers(2**64, size=(2, 16, 2), dtype=np.uint64)
    quick = leaves.Leaves(seeds)
    monkeypatch.setattr(leaves, "AES_BLOCKS", 0)
    plain = leaves.Leaves(seeds)
    for count in 5, 1700:
        for ours, theirs in zip(quick.fold(count), plain.fold(count)):
            np.testing.assert_array_equal(ours.to_wire(), theirs.to_wire())
