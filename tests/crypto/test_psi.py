"""Private set intersection, against Python's sets, RFC 9380 and what its messages show."""

import hashlib
import random

import numpy as np
import pytest

from unpooled.crypto.psi import MOST_KEYS, curve, intersect, protocol
from unpooled.errors import BadMessage, DataError, PeerGone
from unpooled.net.transcript import Transcript

from support import messages_in, play

PRIME = 2**255 - 19


def ids(numbers):
    return [b"customer-%d" % number for number in numbers]


def matched(keys, hub="a", folder=None, outages=()):
    """The keys that each owner is told to use, in the order in which it is told."""

    def program(party):
        if folder:
            party.transcript = Transcript(folder / party.name)
        own = keys[party.name]
        return [own[place] for place in intersect(party, hub, list(keys), own)]

    return play(keys, program, outages)


def expected(keys):
    return dict.fromkeys(keys, sorted(set.intersection(*map(set, keys.values()))))


def received(folder, receiver, sender, step):
    messages = messages_in(folder / receiver / f"from-{sender}.bin")
    return b"".join(payload for name, payload in messages if name == f"match/{step}")


def pieces(data, width):
    return [data[at : at + width] for at in range(0, len(data), width)]


@pytest.mark.parametrize("owners", ["ab", "abc"])
def test_i3_half_of_ten_thousand_ids_match_in_one_order(owners):
    keys = {}
    for place, name in enumerate(owners, start=1):
        own = ids([*range(5000), *range(5000 * place, 5000 * place + 5000)])
        keys[name] = random.Random(place).sample(own, len(own))
    assert matched(keys) == dict.fromkeys(owners, sorted(ids(range(5000))))


@pytest.mark.parametrize("hub", "abcd")
def test_lists_of_unequal_lengths_over_several_chunks(hub, monkeypatch):
    monkeypatch.setattr(protocol, "CHUNK", 16)
    draw = random.Random(0)
    sizes = {"a": 48, "b": 65, "c": 79, "d": 31}
    keys = {name: ids(draw.sample(range(80), size)) for name, size in sizes.items()}
    assert expected(keys)[hub]
    assert matched(keys, hub) == expected(keys)


@pytest.mark.parametrize(
    "lists",
    [
        ([], []),
        ([], [b"x"]),
        ([b"x"], []),
        ([b"x"], [b"x"], []),
        ([b"y", b"x"],),
        ([b"x"], [b"y"]),
        ([b"x", b"y"], [b"x", b"z"], [b"y", b"z"]),
        ([b"x\0", b"", b"x", b"\xff" * 1000], [b"\xff" * 1000, b"x\0", b"\0", b""]),
    ],
)
def test_empty_disjoint_and_odd_lists(lists):
    keys = dict(zip("abc", lists))
    assert matched(keys) == expected(keys)


@pytest.mark.parametrize(
    ("message", "u"),  # RFC 9380, appendix J.4.2: msg and Q.x
    [
        (b"", "51125222da5e763d97f3c10fcc92ea6860b9ccbbd2eb1285728f566721c1e65b"),
        (b"abc", "7d56d1e08cb0ccb92baf069c18c49bb5a0dcd927eff8dcf75ca921ef7f3e6eeb"),
        (b"abcdef0123456789", "3fbe66b9c9883d79e8407150e7c2a1c8680bee496c62fabe4619a72b3cabe90f"),
        (b"q128_" + b"q" * 128, "227e0bb89de700385d19ec40e857db6e6a3e634b1c32962f370d26f84ff19683"),
        (b"a512_" + b"a" * 512, "3bcd651ee54d5f7b6013898aab251ee8ecc0688166fce6e9548d38472f6bd196"),
    ],
    ids=range(5),
)
def test_the_hash_to_the_curve_gives_the_published_points(message, u):
    domain = b"QUUX-V01-CS02-with-curve25519_XMD:SHA-512_ELL2_NU_"
    assert curve.hash_to_curve(message, domain)[::-1].hex() == u
    assert curve.hash_to_curve(message)[::-1].hex() != u


THREE = {"a": ids(range(200)), "b": ids(range(160)), "c": ids(range(80, 300))}
LINKS = [("a", "b"), ("a", "c"), ("b", "a"), ("c", "a")]


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("transcripts") for _ in range(2)]
    for folder in folders:
        assert matched(THREE, folder=folder) == expected(THREE)
    return folders


def test_transcripts_hold_no_id_and_no_plain_hash(two_runs):
    seen = b"".join(path.read_bytes() for path in two_runs[0].glob("*/*.bin"))
    assert b"customer" not in seen
    for key in ids(range(300)):
        hashes = [hashlib.new(name, key).digest() for name in ("sha256", "sha512", "blake2b")]
        assert not any(each[:8] in seen for each in [*hashes, curve.hash_to_curve(key)])


def test_nothing_repeats_between_pairs_or_runs(two_runs):
    for step, width, count in (("points", 32, 780), ("tags", 16, 400)):
        data = b"".join(received(run, *link, step) for run in two_runs for link in LINKS)
        assert len(set(pieces(data, width))) == len(data) // width == 2 * count


def test_every_point_is_on_the_curve_and_none_on_its_twist(two_runs):
    for link in LINKS:
        for point in pieces(received(two_runs[0], *link, "points"), 32):
            u = int.from_bytes(point, "little")
            assert pow(u**3 + 486662 * u**2 + u, (PRIME - 1) // 2, PRIME) == 1


def test_an_owner_hears_only_the_hub_and_only_of_the_final_intersection(two_runs):
    run = two_runs[0]
    assert [path.name for path in (run / "b").iterdir()] == ["from-a.bin"]
    steps = [step for step, _ in messages_in(run / "b" / "from-a.bin")]
    assert steps == ["match/size", "match/points", "match/common"]
    # The hub holds all 160 of b's ids, and c only 80 of them.
    assert int.from_bytes(received(run, "b", "a", "common")).bit_count() == 80


def test_positions_are_shuffled_anew_in_each_run(two_runs):
    assert len({received(run, "b", "a", "common") for run in two_runs}) == 2


def against(script):
    """Run the hub against an owner that sends what the script says."""

    def program(party):
        return intersect(party, "a", ["a", "b"], [b"x"]) if party.name == "a" else script(party)

    return play("ab", program)


def test_a_size_over_the_limit_is_refused():
    with pytest.raises(BadMessage, match="'b' offers 100,000,001 ids"):
        against(lambda party: party.send("a", "match/size", np.array([MOST_KEYS + 1], np.uint64)))


@pytest.mark.parametrize(("count", "fault"), [(1, "small order"), (2, "wrong type or shape")])
def test_bad_points_are_refused(count, fault):
    def script(party):
        party.send("a", "match/size", np.array([1], np.uint64))
        party.send("a", "match/points", np.zeros((count, 32), np.uint8))

    with pytest.raises(BadMessage, match=f"'b' .*{fault}"):
        against(script)


def test_an_owner_with_too_many_ids_is_told_the_limit(monkeypatch):
    monkeypatch.setattr(protocol, "MOST_KEYS", 2)
    with pytest.raises(DataError, match="'a' has 3 ids, and at most 2"):
        matched({"a": ids(range(3)), "b": []})


def test_a_lost_owner_stops_the_matching():
    with pytest.raises(PeerGone):
        matched({"a": [b"x"], "b": [b"x"]}, outages=[("b", "match/tags")])
