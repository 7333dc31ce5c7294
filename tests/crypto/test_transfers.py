"""Oblivious transfer: its results, what travels, and the checks on a peer that cheats."""

from functools import partial

import numba
import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from nacl.bindings import crypto_core_ed25519_add

from unpooled.crypto.ot import Transfers, silent, softspoken, supply
from unpooled.crypto.ot.base import receive_base, send_base
from unpooled.crypto.ot.code import add_code
from unpooled.crypto.prg import Prg
from unpooled.crypto.tweakable import TweakableHash, hash_loop
from unpooled.errors import BadMessage, Cheating
from unpooled.kernels.tiles import AES_BLOCKS
from unpooled.net import Expect
from unpooled.net.transcript import Transcript

from support import assert_uniform, messages_in, play

PEER = {"a": "b", "b": "a"}
WIDTHS = [1, 2, 4, 5, 8, 16, 21, 32, 63, 64]


def words(*shape):
    return np.random.default_rng(shape).integers(2**64, size=shape, dtype=np.uint64)


def bits(count):
    return words(count) >> 7 & 1


def both_ways(send, receive, malicious=False, folder=None):
    """For each direction, the sender's result and the receiver's."""

    def program(party):
        party.transcript = folder and Transcript(folder / party.name, keeps_sent=False)
        end = Transfers(party, PEER[party.name], malicious=malicious)
        return (send(end), receive(end)) if end.first else (receive(end), send(end))

    results = play("ab", program)
    return (results["a"][0], results["b"][0]), (results["b"][1], results["a"][1])


def received(folder, name, step):
    messages = messages_in(folder / name / f"from-{PEER[name]}.bin")
    return b"".join(data for each, data in messages if each == step)


def alter(party, step, change):
    """Have the party apply `change` to copies of the arrays that it sends at one step."""
    send = party.send

    def altered(peer, each, *arrays):
        if each == step:
            arrays = [array.copy() for array in arrays]
            change(*arrays)
        send(peer, each, *arrays)

    party.send = altered


@pytest.fixture(params=["softspoken", "silent", "malicious"])
def malicious(request, monkeypatch):
    """Each extension, with rounds short enough that a test goes through several."""
    if request.param != "softspoken":
        monkeypatch.setattr(supply, "SILENT_FROM", 1000)
        monkeypatch.setattr(silent, "PARAMETERS", silent.Parameters(48, 7, 512, 16))
    return request.param == "malicious"


@pytest.mark.parametrize("aes_blocks", [0, 1, 2, 4])
def test_the_hash_is_the_published_function_on_every_processor(aes_blocks, monkeypatch):
    if aes_blocks > AES_BLOCKS:
        pytest.skip("this processor lacks the instructions")
    if aes_blocks != AES_BLOCKS:
        loop = hash_loop(aes_blocks)
        compiled = numba.njit(lambda a, b, c, d: loop(a, b, c, d))
        monkeypatch.setattr("unpooled.crypto.tweakable._hash_blocks", compiled)
    seed, blocks, offset = words(2), words(40, 2), words(1, 2)[0]

    def expected(block, tweak):
        key = seed ^ np.array([tweak, 0], np.uint64)
        mixed = np.array([block[1], block[1] ^ block[0]])
        cipher = Cipher(algorithms.AES128(key.tobytes()), modes.ECB()).encryptor()
        return np.frombuffer(cipher.update(mixed.tobytes()), np.uint64) ^ mixed

    hashing = TweakableHash(seed.tobytes())
    first, (second, shifted) = hashing(blocks[:19]), hashing.both(blocks[19:], offset)
    np.testing.assert_array_equal([*first, *second], list(map(expected, blocks, range(40))))
    np.testing.assert_array_equal(shifted, list(map(expected, blocks[19:] ^ offset, range(19, 40))))


def test_correlated_and_random_transfers_give_what_was_chosen(malicious):
    counts = [0, 1, 65, 3000, 20_001]

    def send(end):
        calls = [(call, n) for n in counts for call in (end.send_correlated, end.send_random)]
        return end.offset, [call(n, chosen=chosen) for chosen in (True, False) for call, n in calls]

    def receive(end):
        chosen = end.receive_correlated, end.receive_random
        return [(bits(n), call(bits(n))) for n in counts for call in chosen] + [
            call(n) for n in counts for call in (end.draw_correlated, end.draw_random)
        ]

    for (offset, sent), got in both_ways(send, receive, malicious):
        assert offset[0] & 1
        every = [each if each.ndim == 3 else np.stack([each, each ^ offset]) for each in sent]
        for pair, (choices, blocks) in zip(every, got, strict=True):
            np.testing.assert_array_equal(blocks, pair[choices, np.arange(len(choices))])
        high = np.concatenate(every, 1)[..., 1]
        assert len(np.unique(high)) == high.size
        assert_uniform((sent[-1][0] ^ sent[-1][1]).tobytes())


def test_the_shares_add_up_to_the_products(malicious):
    cases = [(width, shape) for width in WIDTHS for shape in [(), (3, 7)]]
    cases += [(128, (2,)), (128, (5, 2))]
    choices = bits(301)

    def numbers(array, width):
        array = array.astype(object)
        return array[..., 0] + (array[..., 1] << 64) if width == 128 else array

    for ours, theirs in both_ways(
        lambda end: [end.send_products(words(301, *shape), width) for width, shape in cases],
        lambda end: [end.receive_products(choices, shape, width) for width, shape in cases],
        malicious,
    ):
        for (width, shape), first, second in zip(cases, ours, theirs, strict=True):
            products = numbers((words(301, *shape).T * choices).T, width)
            total = numbers(first, width) + numbers(second, width)
            np.testing.assert_array_equal(total % 2**width, products % 2**width)


def test_one_of_many_gives_the_chosen_message():
    cases = [(n, width, ()) for n in (1, 2, 5, 16, 256) for width in WIDTHS] + [(6, 9, (2, 3))]
    for _, results in both_ways(
        lambda end: [end.send_one_of(words(33, n, *shape), width) for n, width, shape in cases],
        lambda end: [end.receive_one_of(words(33) % case[0], *case) for case in cases],
    ):
        for (n, width, shape), result in zip(cases, results, strict=True):
            chosen = words(33, n, *shape)[np.arange(33), words(33) % n]
            np.testing.assert_array_equal(result, chosen & (1 << width) - 1)


def test_messages_are_uniform_whatever_the_inputs(tmp_path, malicious):
    count = 50_000

    def send(end):
        end.send_products(np.full(count, 7, np.uint64))
        end.send_one_of(np.zeros((count, 8), np.uint8), 8)

    def receive(end):
        end.receive_products(np.ones(count, bool))
        end.receive_one_of(np.zeros(count, int), 8, 8)

    both_ways(send, receive, malicious, tmp_path)
    for step in "extension", "choices", "products", "messages":
        assert_uniform(received(tmp_path, "b", step))
    # Masks that were only sums of the bits' keys would cancel over a transfer's messages.
    masked = np.frombuffer(received(tmp_path, "b", "messages"), np.uint8).reshape(count, 8)
    assert_uniform(np.bitwise_xor.reduce(masked, 1).tobytes())
    assert not (malicious and received(tmp_path, "b", "trees"))


def test_large_demand_turns_silent_and_small_demand_does_not():
    count = 2_600_000  # into the second round, with the real parameters

    def program(party):
        end, traffic = Transfers(party, PEER[party.name]), []
        for size in 100_000, 200_000, count:
            before = party.meter.bytes
            call = partial(end.send_correlated, chosen=False) if end.first else end.draw_correlated
            result = call(size)
            traffic.append(8 * (party.meter.bytes - before) / size)
        return end.offset, result, np.array(traffic)

    (offset, sent, one_way), (_, (choices, got), other_way) = play("ab", program).values()
    assert np.array_equal(sent ^ got, choices[:, None] * offset)
    assert_uniform(np.packbits(choices).tobytes())
    small, _, large = one_way + other_way
    assert one_way[0] == 0 and 28 < small < 32
    assert large < 0.8


def test_the_code_adds_ten_blocks_from_all_over_the_secret():
    secret, blocks = words(1 << 17, 2), words(5000, 2)
    spelled = np.unpackbits(Prg(bytes(16)).words((5000, 3)).view(np.uint8), 1, 170, "little")
    rows = spelled.reshape(5000, 10, 17) @ (1 << np.arange(17))
    add_code(Prg(bytes(16)), secret, blocks)
    np.testing.assert_array_equal(blocks ^ words(5000, 2), np.bitwise_xor.reduce(secret[rows], 1))


@pytest.mark.parametrize("step", ["base point", "base pairs"])
@pytest.mark.parametrize("fault", ["small order", "mixed order", "off the curve"])
def test_a_point_outside_the_group_is_refused(step, fault):
    def change(points):
        point, of_order_four = points.reshape(-1, 32)[-1], bytes(32)
        faulty = {
            "small order": of_order_four,
            "mixed order": crypto_core_ed25519_add(point.tobytes(), of_order_four),
            "off the curve": b"\2" + bytes(31),
        }
        point[:] = np.frombuffer(faulty[fault], np.uint8)

    def program(party):
        alter(party, step, change)
        return send_base(party, "b", 2) if party.name == "a" else receive_base(party, "a", bits(2))

    with pytest.raises(BadMessage, match="outside the curve's group"):
        play("ab", program)


def test_a_third_party_cannot_join_two_others_transfers():
    def program(party):
        if party.name == "a":
            return send_base(party, "c", 2)
        if party.name == "b":
            return receive_base(party, "c", np.zeros(2, int))
        party.send("b", "base point", *party.receive("a", "base point", Expect(np.uint8, (32,))))
        pairs = party.receive("b", "base pairs", Expect(np.uint8, (2, 2, 32)))
        return party.send("a", "base pairs", *pairs)

    keys = play("abc", program)
    assert not np.isin(keys["b"], keys["a"]).any()


def test_inconsistent_seeds_are_caught():
    def change(masked, total, digest):
        masked[:, 5, 2, 0] ^= 1

    def program(party):
        if party.name == "b":
            alter(party, "seed trees", change)
        Transfers(party, PEER[party.name], malicious=True)

    with pytest.raises(Cheating, match="'b' sent inconsistent seeds"):
        play("ab", program)


@pytest.mark.parametrize("word", [0, -1], ids=["transfer", "pad"])
def test_inconsistent_choices_are_caught_and_end_all_transfers(word):
    def change(corrections):
        corrections[:, word] ^= 4

    def program(party):
        end = Transfers(party, PEER[party.name], malicious=True)
        if party.name == "b":
            alter(party, "extension", change)
            return end.draw_random(10)
        with pytest.raises(Cheating, match="'b' made inconsistent choices"):
            end.send_random(10, chosen=False)
        for call in end.send_random, end.draw_random:
            with pytest.raises(Cheating, match="already failed"):
                call(1)
        return None

    play("ab", program)


def test_the_response_to_a_check_is_hidden_by_its_pad():
    columns = np.concatenate([np.zeros((3, 9), np.uint64), words(3, 2)], 1)
    np.testing.assert_array_equal(softspoken._hashes(bytes(16), columns), words(3, 2))


def test_bad_arguments_are_refused_before_anything_is_sent():
    def program(party):
        end = Transfers(party, PEER[party.name])
        before = party.meter.bytes
        for call, *arguments in [
            (end.receive_random, np.array([0, 2])),
            (end.receive_random, np.array([0.5])),
            (end.receive_products, np.zeros((2, 2), bool)),
            (end.receive_one_of, np.array([-1]), 4, 8),
            (end.receive_one_of, np.array([3]), 3, 8),
            (end.send_products, words(4), 65),
            (end.send_products, words(4, 3), 128),
            (end.send_one_of, words(4, 2), 128),
        ]:
            with pytest.raises(ValueError, match="must be"):
                call(*arguments)
        assert party.meter.bytes == before

    play("ab", program)
