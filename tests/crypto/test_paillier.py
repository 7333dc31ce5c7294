"""Paillier: against phe and plain integers, on the wire, and across worker processes."""

import gc
import math
import os
import random
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import phe
import pytest
from gmpy2 import legendre, mpz, next_prime
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from unpooled.crypto import paillier
from unpooled.crypto.paillier import Packing, PrivateKey, PublicKey, arithmetic, keys, workers
from unpooled.crypto.paillier.powers import RandomPowers
from unpooled.errors import BadMessage, Error
from unpooled.kernels.tiles import HAS_IFMA

from consortium import until
from support import play

NUMBERS = st.integers(-(2**70), 2**70)


@pytest.fixture(scope="module")
def key():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(keys, "KEY_BITS", 512)
        return paillier.generate_key()


def test_a_full_size_key_agrees_with_phe_both_ways():
    key = paillier.generate_key(at_least=64)
    modulus = key.public.modulus
    assert key.public.bits == 2048
    assert key.p % 4 == key.q % 4 == 3 and math.gcd(key.p - 1, key.q - 1) == 2
    theirs = phe.PaillierPrivateKey(phe.PaillierPublicKey(modulus), key.p, key.q)
    values = [0, 1, -1, 2**900, modulus // 2, -(modulus // 2)]
    for encrypt in key.encrypt, key.public.encrypt:
        assert [theirs.raw_decrypt(int(c)) for c in encrypt(values)] == [
            v % modulus for v in values
        ]
    assert key.decrypt([mpz(theirs.public_key.raw_encrypt(v % modulus)) for v in values]) == values


def test_plaintexts_that_would_wrap_or_round_are_refused(key):
    for encrypt in key.encrypt, key.public.encrypt:
        with pytest.raises(OverflowError):
            encrypt([key.public.modulus // 2 + 1])
        with pytest.raises(TypeError):
            encrypt([0.5])
        assert encrypt([]) == []


@given(st.lists(st.tuples(NUMBERS, NUMBERS), min_size=1, max_size=5))
def test_arithmetic_follows_the_integers(key, pairs):
    public, (x, y) = key.public, zip(*pairs)
    a, b = key.encrypt(x), public.encrypt(y)
    sums = [p + q for p, q in pairs]
    assert key.decrypt(public.add(a, b)) == key.decrypt(public.add_plain(a, y)) == sums
    assert key.decrypt(public.subtract(a, b)) == [p - q for p, q in pairs]
    assert key.decrypt(public.multiply(a, y)) == [p * q for p, q in pairs]
    assert key.decrypt([public.total(a), *public.matmul([y], a)]) == [
        sum(x),
        sum(p * q for p, q in pairs),
    ]


def test_matrices_match_numpy(key):
    draw, public = np.random.default_rng(0), key.public
    values = draw.integers(-1000, 1000, 40)
    encrypted = key.encrypt(values)
    matrix = draw.integers(-(2**30), 2**30, (9, 40)) * (draw.random((9, 40)) < 0.4)
    matrix[0], matrix[1] = 0, -3
    for form in np.asarray, sparse.csr_array, sparse.csc_matrix:
        assert key.decrypt(public.matmul(form(matrix), encrypted)) == (matrix @ values).tolist()


@pytest.mark.parametrize("drawn", [1, 21, 401])
@pytest.mark.parametrize("order_bits", [30, 101])
def test_the_comb_gives_each_bit_of_a_long_exponent_its_own_place(drawn, order_bits):
    # The powers of 1 + N modulo N^2 show their exponent.
    n = mpz(2**400 + 1)
    powers = RandomPowers(1 + n, n * n, order_bits)
    assert max(powers.draw(drawn)) // n > 2 ** (order_bits + 40)
    teeth = powers._teeth
    length = -(-powers.exponent_bits // teeth)
    exponents = [
        powers.power([(1 << tooth) * (each == place) for each in range(length)]) // n
        for place in range(length)
        for tooth in range(teeth)
    ]
    assert sorted(exponents) == [1 << bit for bit in range(length * teeth)]


@pytest.mark.skipif(not HAS_IFMA, reason="needs AVX-512 IFMA")
@pytest.mark.parametrize(
    "modulus",
    [3**1292, 2**2078 - 1, 2**2080 - 1, 7**1459, 4**keys.LARGEST_KEY_BITS - 1],
    ids="abcde",
)
def test_the_vector_kernel_gives_the_same_powers(modulus):
    from unpooled.crypto.paillier.lanes import Comb

    powers = RandomPowers(mpz(modulus - 2**61), mpz(modulus), 84)
    powers.draw(1)
    digits = np.random.default_rng(0).integers(0, 16, (21, 41), np.uint16)
    digits[0], digits[1] = 0, 15
    expected = [powers.power(row.tolist()) for row in digits]
    assert Comb(powers._tables, powers.modulus).powers(digits) == expected


@pytest.mark.parametrize("modulus_bits", [33, 61, 102, 104, 1024, 4096])
@pytest.mark.parametrize("count", [1, 8, 19])
def test_powers_in_lanes_equal_pythons(modulus_bits, count):
    if not (lanes := arithmetic.vector_kernels()):
        pytest.skip("this processor lacks IFMA")
    draw, modulus = random.Random(count), 2**modulus_bits - 1
    edges = [(0, 0), (0, 5), (modulus - 1, 2**64 - 1), (2, -(2**40)), (modulus**2 + 2, 1 << 99)]
    pairs = [(draw.getrandbits(modulus_bits), draw.getrandbits(8 * n + 1)) for n in range(count)]
    for some in pairs, edges + pairs:
        found = lanes.Montgomery(mpz(modulus)).raised([(mpz(base), n) for base, n in some])
        assert found == [pow(base, exponent, modulus) for base, exponent in some]


def test_the_vector_kernels_refuse_to_load_on_another_processor():
    command = [sys.executable, "-c", "import unpooled.crypto.paillier.lanes"]
    plain = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    done = subprocess.run(command, env=plain, capture_output=True, text=True)
    assert done.returncode == 1
    assert "ImportError: These kernels need a processor with AVX-512 IFMA" in done.stderr


def test_keys_give_the_same_answers_in_lanes(key, monkeypatch):
    monkeypatch.setattr(arithmetic, "_WORTH_LOADING", 0)
    values, factors = list(range(-30, 31)), [(-3) ** n for n in range(61)]
    scaled = key.public.multiply(key.encrypt(values), factors)
    wanted, packing = [a * b for a, b in zip(values, factors)], Packing.fitting(key.public, 110)
    assert key.decrypt(scaled) == wanted
    assert packing.unpack(key.decrypt(packing.compress(key.public, scaled)), 61) == wanted


def test_a_draw_keeps_its_tables_while_another_thread_draws():
    n = mpz(2**400 + 1)
    powers = RandomPowers(1 + n, n * n, 100)
    power, other = powers.power, threading.Thread(target=powers.draw, args=(401,))

    def interrupted(digits):
        powers.power = power
        other.start()
        other.join(0.3)
        assert powers._teeth == 4
        return power(digits)

    powers.power = interrupted
    powers.draw(1)
    other.join()
    assert powers._teeth == 12


def test_a_large_batch_still_decrypts(small_keys, monkeypatch):
    monkeypatch.setattr("unpooled.crypto.paillier.powers._WORTH_VECTORS", 0)
    monkeypatch.setattr(workers, "usable_cores", lambda: 1)
    key, values = paillier.generate_key(), list(range(-250, 251))
    for encrypt in key.encrypt, key.public.encrypt:
        assert key.decrypt(encrypt(values)) == values and len(set(encrypt([0] * 99))) == 99


def test_rerandomising_hides_the_factor_from_the_key_holder():
    p, q = 11, 7
    key = PrivateKey(p, q, pow(2, 2 * p * q, (p * q) ** 2))
    public = key.public
    group = {pow(public.base, power, (p * q) ** 2) for power in range(100)}
    assert set(key.encrypt([0] * 600)) == group and len(group) == 15
    for factor in 0, 1, 3, 5:
        product = public.multiply([mpz(public.base)] * 1500, factor)
        counts = Counter(public.rerandomise(product))
        assert set(counts) == group
        assert sum((count - 100) ** 2 / 100 for count in counts.values()) < 75  # fails 1 in 10^9


def test_the_key_holders_randomness_has_no_sign_to_carry_a_factors_parity(key):
    fresh = [*key.encrypt([5] * 30), *key.public.encrypt([5] * 30)]
    assert len(set(fresh)) == 60
    assert all(legendre(each, key.p) == legendre(each, key.q) == 1 for each in fresh)


@given(st.lists(st.sampled_from([-(2**20) + 1, -1, 0, 2**20 - 1]), max_size=50))
def test_packed_slots_hold_the_largest_sums(key, values):
    packing, public = Packing.fitting(key.public, 20, summands=8), key.public
    eightfold = public.multiply(key.encrypt(packing.pack(values)), 8)
    assert packing.unpack(key.decrypt(eightfold), len(values)) == [8 * each for each in values]
    assert key.decrypt(packing.compress(public, key.encrypt(values))) == packing.pack(values)


def test_packing_refuses_what_does_not_fit(key):
    for attempt in (
        lambda: Packing(8, 4).pack([128]),
        lambda: Packing(8, 4).unpack([1 << 31], 4),
        lambda: Packing.fitting(key.public, 510),
        lambda: Packing(256, 2).compress(key.public, []),
    ):
        with pytest.raises(OverflowError):
            attempt()


def test_masks_fill_their_range(key):
    masks = paillier.statistical_masks(200, 10)
    assert -(2**50) < min(masks) < -(2**49) and 2**49 < max(masks) < 2**50
    masks, half = key.public.uniform_masks(200), key.public.modulus // 2
    assert -half <= min(masks) < -half // 2 and half // 2 < max(masks) <= half


def exchange(send, receive):
    return play(["a", "b"], lambda party: (send if party.name == "a" else receive)(party))["b"]


def test_keys_and_ciphertexts_cross_the_wire(key, small_keys):
    def send(party):
        paillier.send_private_key(party, "b", key)
        paillier.send_ciphertexts(party, "b", "c", key.public, [mpz(1), *key.encrypt([-7])])

    def receive(party):
        same = paillier.receive_private_key(party, "a")
        return same.decrypt(paillier.receive_ciphertexts(party, "a", "c", same.public, 2))

    assert exchange(send, receive) == [0, -7]
    for number in 0, key.p, key.public.square + 1:
        with pytest.raises(BadMessage, match="'a' sent a number that is not a ciphertext"):
            paillier.from_wire(key.public, paillier.to_wire(key.public, [mpz(number)]), "a")
    edges = [-(2**64) + 1, 2**64 - 1]
    assert paillier.integers_from_wire(paillier.integers_to_wire(edges, 64)) == edges


def test_short_or_broken_keys_are_refused(key, monkeypatch):
    def offer(public):
        exchange(
            lambda party: paillier.send_public_key(party, "b", public),
            lambda party: paillier.receive_public_key(party, "a"),
        )

    with pytest.raises(BadMessage, match=r"512 bits\. It must have from 2048"):
        offer(key.public)
    monkeypatch.setattr(keys, "KEY_BITS", 512)
    modulus, base = key.public.modulus, key.public.base
    for broken in (
        (3 * modulus, base),
        (key.p**2, 2),
        (next_prime(modulus), base),
        (modulus, 1 + modulus),
        (modulus, key.p),
    ):
        with pytest.raises(BadMessage, match="not well formed"):
            offer(PublicKey(*broken))


def test_workers_give_the_same_answers_and_end_with_the_key(small_keys, monkeypatch):
    workers._pool.retire()
    key, values = paillier.generate_key(), list(range(-20, 21))
    assert key.decrypt(key.encrypt(values)) == values and not workers._pool.workers
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    monkeypatch.setattr(workers, "WORTH_SENDING", 0.01)
    monkeypatch.setattr(workers, "WORTH_STARTING", 0)
    assert len(set(key.encrypt([0] * 40) + key.encrypt([0] * 40))) == 80
    [worker] = workers._pool.workers
    worker.process.kill()
    with pytest.raises(Error, match="worker process"):
        key.encrypt(values)
    doubled = key.public.matmul(2 * np.eye(41, dtype=int), key.public.encrypt(values))
    assert key.decrypt(doubled) == [2 * each for each in values]
    [worker] = workers._pool.workers
    del key
    gc.collect()
    assert worker.process.poll() is not None and not workers._pool.workers


def test_a_failed_calls_answer_does_not_go_to_the_next_caller():
    pool = workers._Pool()
    try:
        with pytest.raises(ZeroDivisionError):
            pool.run(arithmetic.products_of_powers, mpz(15), [[[(-1, mpz(3))]], [[(1, mpz(7))]]])
        assert pool.run(arithmetic.powers, mpz(15), [[(2, 1)], [(2, 2)]]) == [2, 4]
    finally:
        pool.retire()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_worker_needs_no_main_guard_or_torch_and_ends_with_a_killed_parent(tmp_path):
    (tmp_path / "script.py").write_text("""
import os
from unpooled.crypto.paillier import generate_key, keys, workers
keys.KEY_BITS, workers.WORTH_SENDING, workers.WORTH_STARTING = 512, 0.01, 0
workers.usable_cores = lambda: 2
key = generate_key()
assert key.decrypt(key.encrypt([1, 2])) == [1, 2]
worker = workers._pool.workers[0].process.pid
assert "libtorch" not in open(f"/proc/{worker}/maps").read()
print(worker, flush=True)
os._exit(0)
""")
    worker = int(subprocess.check_output([sys.executable, tmp_path / "script.py"], timeout=120))

    def ended():
        try:
            return "zombie" in Path(f"/proc/{worker}/status").read_text()
        except OSError:
            return True

    assert until(ended)
