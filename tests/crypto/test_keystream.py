"""The compiled streams against the cipher library's."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given
from hypothesis import strategies as st

from unpooled.crypto import keystream
from unpooled.crypto.keystream import QuickPrg, with_streams
from unpooled.crypto.secure_sum import Words

KEYS = st.binary(min_size=16, max_size=16)


def stream(key, count, first_block=0):
    counter = modes.CTR(first_block.to_bytes(16, "big"))
    return Cipher(algorithms.AES128(key), counter).encryptor().update(bytes(count))


@given(KEYS, st.lists(st.integers(0, 40) | st.integers(200, 1100), max_size=8))
def test_draws_of_any_lengths_follow_one_another_in_the_stream(key, counts):
    quick = QuickPrg(key)
    drawn = b"".join(quick.bytes(count) for count in counts) + quick.words((3, 50)).tobytes()
    assert drawn == stream(key, sum(counts) + 8 * 150)


def test_a_draw_writes_nothing_beyond_its_room():
    for count in (0, 1, 255, 256, 257):
        room = np.zeros(600, np.uint8)
        QuickPrg(bytes(16)).fill(room[3 : 3 + count])
        assert room.tobytes() == bytes(3) + stream(bytes(16), count) + bytes(597 - count)


@pytest.mark.parametrize("aes_blocks", [1, 2, 4])
@pytest.mark.parametrize("first_block", [0, 250, 2**32 - 5, 2**59])
def test_the_counter_carries_on_every_processor(aes_blocks, first_block):
    if aes_blocks > keystream.AES_BLOCKS:
        pytest.skip("this processor lacks the instruction")
    loop, key, out = keystream.run_loop("store", aes_blocks), b"k" * 16, np.empty(512, np.uint8)
    compiled = numba.njit(lambda a, b, c, d: loop(a, b, c, d))
    compiled(np.frombuffer(key, np.uint64), out, first_block, 2)
    assert out.tobytes() == stream(key, 512, first_block)


@given(st.lists(st.tuples(KEYS, st.sampled_from([1, -1])), max_size=4), st.integers(1, 10_000))
def test_masking_adds_or_subtracts_each_whole_stream(masks, length):
    words = np.random.default_rng(length).integers(0, 2**64, length, np.uint64)
    before, wanted = words.copy(), words.copy()
    for key, sign in masks:
        wanted += np.frombuffer(stream(key, 8 * length), np.uint64) * np.uint64(sign % 2**64)
    assert (with_streams(words, masks) == wanted).all()
    assert (Words(length).masked(words, masks) == wanted).all()
    assert (words == before).all()


@pytest.mark.parametrize("length", [0, 15, 32])
def test_a_key_of_another_length_is_refused(length):
    with pytest.raises(ValueError):
        QuickPrg(bytes(length))
    with pytest.raises(ValueError):
        with_streams(np.zeros(4, np.uint64), [(bytes(length), 1)])


def test_room_with_gaps_is_refused_and_not_left_as_it_was():
    for kind in QuickPrg, keystream.Prg:
        with pytest.raises(ValueError):
            kind(bytes(16)).fill(np.zeros((4, 4), np.uint64)[:, :2])


@pytest.mark.parametrize(
    "setting", [{"NUMBA_ENABLE_AVX": "0"}, {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}]
)
def test_the_streams_are_the_same_where_instructions_are_turned_off(setting, tmp_path):
    check = (
        "import numpy as np; from unpooled.crypto import keystream as k\n"
        "masked = k.with_streams(np.zeros(50, np.uint64), [(bytes(16), 1)])\n"
        "print(k.AES_BLOCKS < 2, masked.tobytes().hex(), k.QuickPrg(bytes(16)).bytes(400).hex())"
    )
    environment = os.environ | setting | {"NUMBA_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", check], env=environment, text=True)
    assert printed.split() == ["True", *[stream(bytes(16), 400).hex()] * 2]
