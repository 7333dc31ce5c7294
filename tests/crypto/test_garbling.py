"""Half gates against a plain reading of the papers, and Yao's protocol between two parties."""

import secrets
import tracemalloc

import numba
import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from unpooled.crypto.garbling import (
    Yao,
    arithmetic,
    circuit_of,
    from_bits,
    half_gates,
    to_bits,
    yao,
)
from unpooled.crypto.ot import Transfers
from unpooled.errors import BadMessage, JobError
from unpooled.net.transcript import Transcript

from support import assert_uniform, messages_in, play

PRODUCT = circuit_of(lambda x, y: arithmetic.multiply(x, y, 8), 24, 24)
DRAW = np.random.default_rng(0)
X, Y = DRAW.integers(-(2**15), 2**15, (2, 150))


def both(program):
    """Party 'g' garbles, and 'e' evaluates."""
    return play("ge", lambda party: program(Yao(party, "g", "e")))


def given(end, owner, values, width=24):
    own = to_bits(values, width) if end.party.name == owner else None
    return end.input(owner, (*np.shape(values), width), own)


def reference_hash(label, tweak):
    high, low = divmod(label, 1 << 64)
    mixed = (high ^ low) << 64 | high
    cipher = Cipher(algorithms.AES128(tweak.to_bytes(16, "little")), modes.ECB()).encryptor()
    return int.from_bytes(cipher.update(mixed.to_bytes(16, "little")), "little") ^ mixed


def reference_gate(a, b, offset, first, second):
    hash_a, hash_b = reference_hash(a, first), reference_hash(b, second)
    garblers = hash_a ^ reference_hash(a ^ offset, first) ^ b % 2 * offset
    evaluators = hash_b ^ reference_hash(b ^ offset, second) ^ a
    return [garblers, evaluators], hash_a ^ a % 2 * garblers ^ hash_b ^ b % 2 * (evaluators ^ a)


def words(numbers):
    return np.array([divmod(n, 1 << 64)[::-1] for n in numbers], np.uint64)


@pytest.mark.parametrize(
    "aes_blocks", [4, 2, 1, 0], ids=["vaes-512", "vaes-256", "aes-ni", "portable"]
)
def test_every_kernel_writes_the_tables_of_the_papers(aes_blocks):
    garble, evaluate = half_gates.garble, half_gates.evaluate
    if aes_blocks > half_gates.AES_BLOCKS:
        pytest.skip("this processor lacks the instructions")
    if aes_blocks < half_gates.AES_BLOCKS:
        garble, evaluate = (compiled(half_gates.gate_loop(side, aes_blocks)) for side in (1, 0))
    count, used = 37, 2**33 - 6
    start, offset = secrets.randbits(128), secrets.randbits(128) | 1
    a, b = ([secrets.randbits(128) for _ in range(count)] for _ in range(2))
    tweaks = [(start ^ used + 2 * n, start ^ used + 2 * n + 1) for n in range(count)]
    rows, zeros = zip(*[reference_gate(a[n], b[n], offset, *tweaks[n]) for n in range(count)])
    gates, tables = np.array([[1, 0, 1, 0]], np.int32), np.empty((count, 4), np.uint64)
    slots = np.stack([words(a), words(b)])
    garble(gates, slots, tables, words([start, offset]), used)
    assert np.array_equal(tables, np.stack([words(row).ravel() for row in rows]))
    assert np.array_equal(slots[0], words(zeros))
    for x, y in np.ndindex(2, 2):
        slots = np.stack([words(a) ^ words([x * offset]), words(b) ^ words([y * offset])])
        evaluate(gates, slots, tables, words([start, 0]), used)
        assert np.array_equal(slots[0], words(zeros) ^ words([x * y * offset]))


def compiled(loop):
    return numba.njit(
        lambda gates, slots, tables, keys, used: loop(gates, slots, tables, keys, used)
    )


@pytest.mark.parametrize("to", ["g", "e", "ge"])
def test_outputs_go_only_to_those_named(to):
    def program(end):
        return end.run(PRODUCT, "ge", [to_bits(X if end.garbles else Y, 24)], to)

    for name, outputs in both(program).items():
        if name in to:
            assert np.array_equal(from_bits(outputs[0], signed=True), X * Y + 128 >> 8)
        else:
            assert outputs is None


def test_labels_pass_between_circuits_and_to_and_from_shares():
    mixed = circuit_of(lambda x, y: (arithmetic.maximum(x, y), ~x, x.matching(5)), 24, 24)
    mask = DRAW.integers(0, 2, (3, 24), np.uint8)

    def program(end):
        column = end.from_shares(mask if end.garbles else mask ^ to_bits(Y[:3], 24))[:, None]
        [table] = end.apply(PRODUCT, given(end, "g", X), column)
        outputs = end.apply(mixed, table[:, ::-2], end.constant(to_bits(-7, 24)))
        [nothing] = end.apply(PRODUCT, table[:, :0], column)
        assert nothing.shape == (3, 0, 24, 2)
        return end.to_shares(np.stack(outputs))

    shares, table = both(program), (X * Y[:3, None] + 128 >> 8)[:, ::-2]
    expected = [np.maximum(table, -7), ~table, np.full_like(table, 5)]
    assert np.array_equal(from_bits(shares["g"] ^ shares["e"], signed=True), expected)


def test_an_and_gate_costs_32_bytes_and_an_xor_nothing():
    def program(end):
        x, y, sent = given(end, "g", X), given(end, "e", Y), end.party.meter.sent
        costs = []
        for circuit in PRODUCT, circuit_of(lambda x, y: ~x ^ y, 24, 24):
            before = sent[end.peer]
            end.apply(circuit, x, y)
            costs.append(sent[end.peer] - before)
        return costs

    costs = both(program)
    assert 32 <= costs["g"][0] / (len(X) * PRODUCT.and_gates) < 32.01
    assert costs["g"][1] == 0
    assert costs["e"] == [0, 0]


def test_tables_never_repeat_even_for_the_same_labels(tmp_path):
    """A tweak used twice, in two instances, messages, circuits or sessions, would show here."""

    def program(party):
        transfers = Transfers(party, "e" if party.name == "g" else "g")
        ends = [Yao(party, "g", "e", transfers) for _ in range(2)]
        zeros = ends[0].constant(np.zeros((70, 24), np.uint8))
        party.transcript = Transcript(tmp_path)
        for end in *ends, ends[0]:
            end.apply(PRODUCT, zeros, zeros)

    play("ge", program)
    tables = b"".join(payload for _, payload in messages_in(tmp_path / "from-g.bin"))
    assert_uniform(tables)
    assert len(np.unique(np.frombuffer(tables, np.uint64)[::2])) == 2 * 3 * 70 * PRODUCT.and_gates


def test_a_circuit_is_one_wait_however_many_messages_its_tables_take():
    def waits(end):
        zeros, before = end.constant(np.zeros((200, 24), np.uint8)), end.party.meter.exchanges
        end.apply(PRODUCT, zeros, zeros)
        return end.party.meter.exchanges - before

    assert both(waits) == {"g": 0, "e": 1}


def test_each_run_has_its_own_offset():
    first, second = (both(lambda end: end.constant(np.ones(1, np.uint8))) for _ in range(2))
    assert not np.array_equal(first["g"], second["g"])
    assert not first["e"].any()


def test_tables_are_streamed():
    def program(end):
        x = given(end, "g", np.zeros(3000, int))
        end.apply(PRODUCT, x, x)
        return 32 * end.and_gates

    tracemalloc.start()
    try:
        traffic, peak = both(program)["g"], tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < traffic / 5


def test_the_gate_limit_is_enforced_across_circuits(monkeypatch):
    monkeypatch.setattr(yao, "MOST_AND_GATES", 3 * PRODUCT.and_gates)

    def program(end):
        x = given(end, "g", X[:2])
        end.apply(PRODUCT, x, x)
        with pytest.raises(JobError, match="garbled AND gates"):
            end.apply(PRODUCT, x, x)
        return end.and_gates

    assert set(both(program).values()) == {2 * PRODUCT.and_gates}


def test_tables_of_another_size_are_refused():
    def program(end):
        x = given(end, "g", X[: 2 + end.garbles])
        end.apply(PRODUCT, x, x)

    with pytest.raises(BadMessage):
        both(program)


def test_misuse_is_refused():
    def program(end):
        bits = to_bits(X, 24)
        for misuse, message in [
            (lambda: end.apply(PRODUCT, bits, bits), "must be labels"),
            (lambda: end.apply(PRODUCT, end.constant(bits)), "takes inputs of"),
            (lambda: end.reveal(bits, "ge"), "must be labels"),  # it would send them as they are
            (lambda: end.from_shares(X), "zeros and ones"),
            (lambda: end.input("other", bits.shape, bits), "neither garbles"),
            (lambda: end.reveal(end.constant(bits), ["other"]), "opened only"),
            (lambda: end.run(PRODUCT, "ge", [], "g"), "own inputs"),
            (lambda: Yao(end.party, "g", "g"), "two parties"),
        ]:
            with pytest.raises(ValueError, match=message):
                misuse()

    both(program)
