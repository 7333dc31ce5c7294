import os
import subprocess
import sys
from itertools import combinations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from unpooled.crypto import ring, shamir
from unpooled.crypto.prg import Prg
from unpooled.crypto.secure_sum.messages import agree


def words(seed, *shape):
    return np.random.default_rng(seed).integers(0, 2**64, shape, np.uint64)


def test_the_stream_is_aes_in_counter_mode():
    # E(0), E(1) and E(2) under the zero key, from test cases 1 and 2 of the GCM specification.
    blocks = "66e94bd4ef8a2c3b884cfa59ca342b2e 58e2fccefa7e3061367f1d57a4e7455a"
    blocks += "0388dace60b6a392f328c2b971b2fe78"
    assert Prg(bytes(16)).bytes(48) == bytes.fromhex(blocks)


def test_the_stream_does_not_depend_on_how_it_is_drawn():
    whole, parts = Prg(b"k" * 16).words((100_003,)), Prg(b"k" * 16)
    assert (np.concatenate([parts.words((n,)) for n in (3, 99_000, 1000)]) == whole).all()


def test_key_agreement_matches_rfc_7748():
    private = bytes.fromhex("77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a")
    public = bytes.fromhex("de9edb7d7b7dc1b4d35b61c2ece435373f8343c85b78674dadfc7e146f882b4f")
    shared = "4a5d9d5ba4ce2de1728e3bf480350f25e07e21c947d19e3376f09b3c1e161742"
    assert agree(private, public).hex() == shared


def test_any_threshold_of_shares_rebuilds_the_secret_and_fewer_do_not():
    secret = shamir.new_secret()
    shares = shamir.split(secret, 3, [1, 2, 7, 900, 10_000])
    assert all(shamir.combine(dict(some)) == secret for some in combinations(shares.items(), 3))
    assert all(shamir.combine(dict(some)) != secret for some in combinations(shares.items(), 2))


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 40), st.booleans(), st.booleans())
def test_matrix_products_equal_numpys(rows, depth, columns, turn_left, turn_right):
    left = words(0, depth, rows).T if turn_left else words(0, rows, depth)
    right = words(1, columns, depth).T if turn_right else words(1, depth, columns)
    assert (ring.matmul(left, right) == left @ right).all()


def test_matrix_products_are_right_without_avx512_too(tmp_path):
    check = (
        "import numpy as np; from unpooled.crypto.ring import products as p\n"
        "a, b = np.random.default_rng(0).integers(0, 2**64, (2, 37, 37), np.uint64)\n"
        "assert not p.HAS_AVX512 and (p.matmul(a, b.T) == a @ b.T).all()"
    )
    plain = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    assert subprocess.run([sys.executable, "-c", check], env=os.environ | plain).returncode == 0


@given(st.integers(1, 300), st.integers(1, 63))
def test_packing_keeps_exactly_the_top_bits(count, width):
    values, dropped = words(count, count), np.uint64(64 - width)
    packed = ring.pack_top(values, width)
    assert len(packed) == -(-count * width // 8)
    assert (packed == ring.pack_top(values >> dropped << dropped, width)).all()
    assert (ring.unpack_top(packed, width, (count,)) == values >> dropped << dropped).all()


@given(st.integers(1, 300), st.integers(0, 63))
def test_a_plane_holds_one_bit_of_every_value(count, bit):
    values = words(count, count)
    plane = ring.slice_bits(values, 64)[bit]
    assert (ring.unslice_bit(plane, (count,)) == (values >> np.uint64(bit)) & np.uint64(1)).all()
