"""Deal one text to several owners: passages at random, or a play's speeches by speaker."""

import heapq
import re
from collections import Counter

import numpy as np

from unpooled.data.sources import Text
from unpooled.errors import DataError, JobError

_PASSAGE = 2000  # characters
_SPEECH = re.compile(r"([^\n:]{1,60}):[ \t]*\n(.+)", re.DOTALL)


def deal_text(text: Text, owners: int, skew: str, seed: int) -> list[Text]:
    """Each owner's text, in the order of the whole."""
    if skew not in ("iid", "speakers"):
        raise JobError(f"{text.source} is plain text, for which skew is 'iid' or 'speakers'.")
    dealt = _by_speaker(text, owners) if skew == "speakers" else _at_random(text, owners, seed)
    hands: list[list[str]] = [[] for _ in range(owners)]
    for owner, passage in dealt:
        hands[owner].append(passage)
    return [Text(text.source, "".join(hand)) for hand in hands]


def _at_random(text: Text, owners: int, seed: int) -> list[tuple[int, str]]:
    length = len(text.text)
    if length < owners:
        raise DataError(f"{text.source} has {length:,} characters, too few for {owners:,} owners.")
    count = owners * max(1, length // (owners * _PASSAGE))
    holders = np.random.default_rng([seed, 2]).permutation(count) % owners
    return [
        (int(owner), text.text[length * place // count : length * (place + 1) // count])
        for place, owner in enumerate(holders)
    ]


def _by_speaker(text: Text, owners: int) -> list[tuple[int, str]]:
    """The speakers' names, and whatever is not a speech, are left out."""
    blocks = (_SPEECH.fullmatch(block.strip()) for block in re.split(r"\n\s*\n", text.text))
    speeches = [(found[1].strip().casefold(), found[2] + "\n") for found in blocks if found]
    lengths: Counter[str] = Counter()
    for speaker, speech in speeches:
        lengths[speaker] += len(speech)
    if len(lengths) < owners:
        raise DataError(
            f"{text.source} has {len(lengths):,} speaker(s), too few for {owners:,} owners. A "
            "speech follows a blank line, and starts with a line such as 'ROMEO:'."
        )
    # The longest part that is left goes to the owner with the least text.
    loads, holders = [(0, owner) for owner in range(owners)], {}
    for speaker, length in lengths.most_common():
        load, holders[speaker] = loads[0]
        heapq.heapreplace(loads, (load + length, holders[speaker]))
    return [(holders[speaker], speech) for speaker, speech in speeches]
