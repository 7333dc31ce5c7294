"""Whatever bytes a peer sends, the decoders give its data or a clear error, in bounded memory."""

import io
import struct
import tracemalloc
from contextlib import contextmanager, suppress
from itertools import pairwise

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unpooled.errors import BadMessage, PeerGone
from unpooled.net import AtMost, Expect, codec
from unpooled.net.site import control, identity
from unpooled.net.site.channel import (
    CONTROL,
    CREDIT,
    DATA,
    LARGEST_FRAME,
    RELAY,
    WINDOW,
    Broken,
    Channel,
    Frames,
)

SMALL = 1 << 18
LARGEST_LENGTH = 2**32 - 1

streams = st.lists(
    st.tuples(st.sampled_from([DATA, CREDIT, CONTROL, RELAY]), st.binary(min_size=1, max_size=60)),
    min_size=1,
    max_size=8,
)
cuts = st.lists(st.integers(0, 1000), max_size=30)
texts = st.text(max_size=20)
messages = st.one_of(
    st.builds(control.Hello, st.integers(0, 9), st.dictionaries(texts, texts), st.booleans()),
    st.builds(control.Ready),
    st.builds(control.Notice, texts),
    st.builds(control.Abort, texts, texts, texts),
    st.builds(control.Bye),
)
# MessagePack's openings for a string, bytes, a list and a map with 2^32 - 1 members.
huge_claims = st.sampled_from([bytes([mark]) + b"\xff" * 4 for mark in (0xDB, 0xC6, 0xDD, 0xDF)])


@contextmanager
def memory_below(limit):
    tracemalloc.start()
    try:
        yield
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < limit


def header(kind, length):
    return struct.pack("<BI", kind, length)


def on_the_wire(stream):
    """A credit is a header alone, whose length is the amount."""
    return b"".join(
        header(kind, len(payload)) + (b"" if kind == CREDIT else payload)
        for kind, payload in stream
    )


def meaning(stream):
    data = b"".join(payload for kind, payload in stream if kind == DATA)
    return data, [frame for frame in stream if frame[0] in (CONTROL, RELAY)]


def split(data, places):
    edges = sorted([0, len(data), *(place % (len(data) + 1) for place in places)])
    return [data[start:end] for start, end in pairwise(edges)]


def parsed(pieces):
    receiver, frames = Frames(), []
    for piece in pieces:
        receiver.parse(piece, frames)
    return bytes(receiver.inbox), frames


@given(streams, cuts)
def test_any_split_of_a_stream_gives_the_same_frames(stream, places):
    wire = on_the_wire(stream)
    assert parsed(split(wire, places)) == meaning(stream)
    assert parsed(split(wire, range(len(wire)))) == meaning(stream)


@given(streams, st.integers(0, 1000))
def test_a_truncated_stream_gives_only_whole_frames_and_a_prefix_of_its_data(stream, place):
    wire, (all_data, all_frames) = on_the_wire(stream), meaning(stream)
    data, frames = parsed([wire[: place % len(wire)]])
    assert all_data.startswith(data)
    assert frames == all_frames[: len(frames)]


@given(streams, st.integers(RELAY + 1, 255), st.integers(0, LARGEST_LENGTH), cuts)
def test_a_frame_of_an_unknown_kind_is_refused(stream, kind, length, places):
    with memory_below(SMALL), pytest.raises(Broken, match="unknown kind"):
        parsed(split(on_the_wire(stream) + header(kind, length), places))


@pytest.mark.parametrize(
    ("kind", "limit"), [(DATA, WINDOW), (CONTROL, LARGEST_FRAME), (RELAY, LARGEST_FRAME)]
)
@given(excess=st.integers(1, LARGEST_LENGTH))
def test_a_length_takes_no_room_and_is_refused_above_its_limit(kind, limit, excess):
    with memory_below(SMALL):
        assert parsed([header(kind, limit)]) == (b"", [])
        with pytest.raises(Broken, match="more than it may"):
            parsed([header(kind, min(limit + excess, LARGEST_LENGTH))])


@given(st.integers(1 << 14, 1 << 20))
def test_a_peer_that_ignores_its_window_is_stopped(size):
    receiver, frame = Frames(), header(DATA, size) + bytes(size)
    with memory_below(2 * WINDOW), pytest.raises(Broken, match="more than it may"):
        for _ in range(3 * WINDOW // size):
            receiver.parse(frame, [])
    assert WINDOW - size < len(receiver.inbox) <= WINDOW


def test_no_credit_lets_a_sender_get_more_than_a_window_ahead():
    sender, receiver = Frames(), Frames()
    sender.outbox.append(bytes(2 * WINDOW))
    sender.parse(header(CREDIT, LARGEST_LENGTH) * 3, [])
    while sent := sender.outgoing():
        receiver.parse(sent, [])
    assert len(receiver.inbox) == WINDOW


@given(streams, st.integers(0, 1000), st.binary(min_size=1, max_size=8))
def test_a_damaged_stream_is_read_or_refused(stream, place, noise):
    before, after = split(on_the_wire(stream), [place])
    with memory_below(SMALL), suppress(Broken):
        parsed([before, noise, after])


@pytest.fixture(scope="module")
def contexts(tmp_path_factory):
    """A client's and a server's, each of which trusts the other's certificate."""
    folder = tmp_path_factory.mktemp("keys")
    for name in "ab":
        for suffix, pem in zip(("key", "crt"), identity.new_identity(name, days=2)):
            (folder / f"{name}.{suffix}").write_bytes(pem)
    return [
        identity.tls_context(
            folder / f"{name}.crt",
            folder / f"{name}.key",
            [identity.load_certificate(peer, folder / f"{peer}.crt")],
            server=name == "b",
        )
        for name, peer in ("ab", "ba")
    ]


def accept(certificate):
    assert certificate


def connected(contexts):
    client, server = Channel(contexts[0], False, accept), Channel(contexts[1], True, accept)
    for _ in range(2):
        server.feed(client.produce(), [])
        client.feed(server.produce(), [])
    assert client.established and server.established
    return client, server


def encrypted(sender, stream):
    """A TLS record for each frame."""
    records = []
    for frame in stream:
        sender.urgent += on_the_wire([frame])
        records.append(sender.produce())
    return b"".join(records)


@given(stream=streams, places=cuts)
def test_any_split_of_the_ciphertext_gives_the_same_frames(contexts, stream, places):
    (client, server), frames = connected(contexts), []
    for piece in split(encrypted(client, stream), places):
        server.feed(piece, frames)
    assert (server.inbox, frames) == meaning(stream)


@given(stream=streams, missing=st.integers(1, 20))
def test_nothing_of_a_truncated_record_is_delivered(contexts, stream, missing):
    (client, server), frames = connected(contexts), []
    server.feed(encrypted(client, stream)[:-missing], frames)
    assert (server.inbox, frames) == meaning(stream[:-1])


@given(stream=streams, back=st.integers(1, 20), flip=st.integers(1, 255))
def test_an_altered_record_is_refused_and_not_delivered(contexts, stream, back, flip):
    (client, server), frames = connected(contexts), []
    ciphertext = bytearray(encrypted(client, stream))
    ciphertext[-back] ^= flip
    with pytest.raises(Broken, match="failed in TLS"):
        server.feed(bytes(ciphertext), frames)
    assert (server.inbox, frames) == meaning(stream[:-1])


@given(kind=st.integers(0, 255).filter(CREDIT.__ne__), length=st.integers(WINDOW + 1, 2**32 - 1))
def test_a_bad_header_inside_tls_is_refused(contexts, kind, length):
    client, server = connected(contexts)
    client.urgent += header(kind, length)
    with memory_below(SMALL), pytest.raises(Broken, match=r"unknown kind|more than it may"):
        server.feed(client.produce(), [])


@given(stream=streams)
def test_frames_sent_without_tls_are_never_read(contexts, stream):
    server, frames, wire = Channel(contexts[1], True, accept), [], on_the_wire(stream) * 20_000
    with memory_below(SMALL), pytest.raises(Broken, match="failed in TLS"):
        server.feed(wire, frames)
    assert not (server.established or server.inbox or frames)


def test_a_peer_that_is_not_identified_is_neither_read_nor_written_to(contexts):
    def refuse(certificate):
        raise Broken("is not known")

    client, server = Channel(contexts[0], False, accept), Channel(contexts[1], True, refuse)
    frames = []
    for end in client, server:
        end.send_frame(CONTROL, b"the job")
    server.feed(client.produce(), frames)
    client.feed(server.produce(), frames)
    with pytest.raises(Broken, match="is not known"):
        server.feed(client.produce(), frames)
    client.feed(server.produce(), frames)
    assert not frames


def refused_as_control(payload):
    with memory_below(SMALL), pytest.raises(Broken, match="cannot read"):
        control.decode(payload)


@given(messages, st.integers(0, 1000))
def test_a_control_message_is_read_whole_or_not_at_all(message, place):
    payload = control.encode(message)
    assert control.decode(payload) == message
    refused_as_control(payload[: place % len(payload)])
    refused_as_control(payload + b"\x00")


@given(messages, st.sampled_from([None, 1.5, b"bytes", ["list"], {"key": 1}, "x" * 4001]))
def test_a_control_field_of_the_wrong_type_or_size_is_refused(message, wrong):
    fields = msgspec.to_builtins(message)
    refused_as_control(msgspec.msgpack.encode(wrong))
    for key in fields:
        refused_as_control(msgspec.msgpack.encode(fields | {key: wrong}))


@given(st.sampled_from(["version", "terms", "unknown"]), huge_claims)
def test_a_size_claimed_in_a_control_message_takes_no_room(key, claim):
    without_value = msgspec.msgpack.encode({"type": "Hello", key: None})[:-1]
    refused_as_control(without_value + claim)
    refused_as_control(claim)


@given(messages, st.integers(0, 1000), st.integers(1, 255))
def test_a_damaged_control_message_is_read_or_refused(message, place, flip):
    payload = bytearray(control.encode(message))
    payload[place % len(payload)] ^= flip
    with memory_below(SMALL), suppress(Broken):
        assert isinstance(control.decode(bytes(payload)), control.Control)


def decoded(data):
    """A message of at most four words. Like a real link, it makes room before it reads."""
    stream = io.BytesIO(data)

    def read(count):
        room = bytearray(count)
        if stream.readinto(room) < count:
            raise PeerGone("peer")
        return room

    return codec.decode(read, "peer", "step", [Expect(np.uint64, (AtMost(4),))])


def refused_as_message(packed_header):
    with memory_below(SMALL), pytest.raises(BadMessage, match="'peer' sent"):
        decoded(len(packed_header).to_bytes(2, "little") + packed_header + bytes(64))


@given(st.lists(st.integers(0, 2**64 - 1), max_size=4), cuts)
def test_a_message_survives_any_framing_and_no_truncation(values, places):
    message = b"".join(codec.encode("step", [np.array(values, np.uint64)]))
    wire = on_the_wire([(DATA, piece) for piece in split(message, places)])
    data, _ = parsed(split(wire, places))
    assert decoded(data)[0].tolist() == values
    for length in range(len(data)):
        with pytest.raises(PeerGone, match="'peer'"):
            decoded(data[:length])


@given(st.integers(-(2**63), -1) | st.integers(5, 2**64 - 1))
def test_an_array_of_an_impossible_length_takes_no_room(length):
    step, [(code, _)] = msgspec.msgpack.decode(codec.encode("step", [np.zeros(1, np.uint64)])[1])
    refused_as_message(msgspec.msgpack.encode((step, [(code, [length])])))


@given(st.sampled_from([None, 1.5, -1, 99, "text", b"bytes", [[]], {"key": 1}]))
def test_a_message_header_of_the_wrong_type_is_refused(wrong):
    step, [(code, shape)] = msgspec.msgpack.decode(
        codec.encode("step", [np.zeros(1, np.uint64)])[1]
    )
    for sent in (
        wrong,
        (wrong, [(code, shape)]),
        (step, wrong),
        (step, [wrong]),
        (step, [(wrong, shape)]),
        (step, [(code, wrong)]),
        (step, [(code, [wrong])]),
    ):
        refused_as_message(msgspec.msgpack.encode(sent))


@given(st.sampled_from([None, (None,), ("step", None), ("step", [(0, None)])]), huge_claims)
def test_a_size_claimed_in_a_message_header_takes_no_room(opening, claim):
    refused_as_message(msgspec.msgpack.encode(opening)[:-1] + claim)
