import io
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from unpooled.errors import BadMessage, PeerGone
from unpooled.net import AtMost, Expect, Lockstep, Party, codec, lead_and_follow, like
from unpooled.net.sockets import SocketLinks, socket_pair

from support import play


def decode(data, *expected, step="step"):
    stream = io.BytesIO(data)

    def read(count):
        assert count <= 65535, "room was made for an unchecked size"
        if len(piece := stream.read(count)) < count:
            raise PeerGone("peer")
        return piece

    return codec.decode(read, "peer", step, expected)


def encoded(*values):
    return b"".join(codec.encode("step", values))


@given(
    arrays.arrays(
        st.sampled_from(["u1", "u4", "u8", "i8", "f4", "f8"]),
        arrays.array_shapes(min_dims=0, min_side=0),
    )
)
def test_arrays_arrive_unchanged(array):
    first, second = decode(encoded(array, array.T), like(array), like(array.T))
    np.testing.assert_array_equal(first, array, strict=True)
    np.testing.assert_array_equal(second, array.T, strict=True)


@pytest.mark.parametrize(
    "sent",
    [np.zeros(4, np.float32), np.zeros(100_000, np.uint64), np.zeros((2, 2), np.uint64)],
    ids=["type", "size", "shape"],
)
def test_unexpected_arrays_are_refused_before_they_are_read(sent):
    with pytest.raises(BadMessage, match="'peer' sent the wrong type or shape"):
        decode(encoded(sent), Expect(np.uint64, (AtMost(4),)))


def test_a_message_for_another_step_is_refused():
    with pytest.raises(BadMessage, match="'step' when 'other' was due"):
        decode(encoded(), step="other")


@given(st.integers(0, 12), st.integers(1, 255), st.integers(0, 44))
def test_a_damaged_header_or_a_short_message_is_a_clear_error(place, flip, cut):
    data = bytearray(encoded(np.arange(4, dtype=np.uint64)))
    with pytest.raises((BadMessage, PeerGone)):
        decode(bytes(data[:cut]), Expect(np.uint64, (4,)))
    data[place] ^= flip
    with pytest.raises((BadMessage, PeerGone)):
        decode(bytes(data), Expect(np.uint64, (4,)))


def test_two_parties_may_both_send_a_large_message_first():
    ends, received = dict(zip("ab", socket_pair())), {}
    values = np.arange(3_000_000, dtype=np.uint64)

    def talk(name, peer):
        party = Party(name, SocketLinks({peer: ends[name]}))
        party.send(peer, "big", values)
        [received[name]] = party.receive(peer, "big", like(values))
        party.links.flush()
        party.links.close()

    other = threading.Thread(target=talk, args="ba")
    other.start()
    talk("a", "b")
    other.join()
    assert all((received[name] == values).all() for name in "ab")


def test_waiting_for_a_party_that_has_left_names_it():
    with pytest.raises(PeerGone, match="'b'"):
        play("ab", lambda party: party.name == "a" and party.receive("b", "never"))


def test_independent_tasks_share_exchanges():
    def program(party):
        lockstep, peer = Lockstep(party), "ba"["ab".index(party.name)]

        def count(steps):
            value = np.zeros(1, np.int64)
            for _ in range(steps):
                [value] = lockstep.exchange("up", [(peer, value + 1)], [(peer, like(value))])
            return int(value[0])

        def nested():
            return sum(lockstep.together([lambda: count(2), lambda: count(5)]))

        return lockstep.together([lambda: count(3), nested, lambda: 0]), party.meter.exchanges

    assert play("ab", program)["a"] == ([3, 7, 0], 5)


def test_a_leader_may_also_follow_and_its_own_messages_are_not_traffic():
    def lead(party):
        total = sum(party.hear(name, "up", int) for name in "abc")
        for name in "abc":
            party.tell(name, "down", total)

    def follow(party):
        party.tell("a", "up", ord(party.name))
        return party.hear("a", "down", int)

    def program(party):
        heard = lead_and_follow(party, lead if party.name == "a" else None, follow)[1]
        return heard, set(party.meter.sent)

    assert play("abc", program) == {"a": (294, {"b", "c"}), "b": (294, {"a"}), "c": (294, {"a"})}
