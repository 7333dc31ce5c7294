"""The usual labels, which are public, so that finding them takes only a noisy count."""

from collections.abc import Collection

import numpy as np

from unpooled.data.labels import class_key, is_numeral
from unpooled.net import Array

_HIGHEST = 20
_WORDS = [
    (style(no), style(yes))
    for no, yes in (("no", "yes"), ("false", "true"), ("n", "y"), ("f", "t"))
    for style in (str.lower, str.title, str.upper)
]
_PAIRS = list(dict.fromkeys([("0", "1"), ("-1", "1"), *_WORDS]))

# Two more cells follow each list: for other numbers, and for other text.
LABELS = list(dict.fromkeys([*map(str, range(-1, _HIGHEST + 1)), *(w for p in _WORDS for w in p)]))
BALLOTS = [*_PAIRS, *(tuple(map(str, range(last + 1))) for last in range(2, _HIGHEST + 1))]
_PLACES = {label: place for place, label in enumerate(LABELS)}


def place_of(name: str) -> int:
    """A class's cell in a histogram over LABELS."""
    if name in _PLACES:
        return _PLACES[name]
    key = class_key(name)
    return _PLACES.get(key, len(LABELS) + (not is_numeral(key)))


def ballot_for(places: Collection[int]) -> int:
    """A party's one vote, for the first set that has all its labels. Parties that lack some
    classes still vote alike, so a vote stands out from more noise than a histogram does."""
    if max(places) >= len(LABELS):
        return len(BALLOTS) + max(places) - len(LABELS)
    labels = {LABELS[place] for place in places}
    covering = (number for number, ballot in enumerate(BALLOTS) if labels.issubset(ballot))
    return next(covering, len(BALLOTS) + (not all(map(is_numeral, labels))))


def partner_of(label: str, counts: Array, least: float) -> list[str]:
    """The other class of a usual pair. There are few candidates, so less evidence will do."""
    pairs = [pair for pair in [*_PAIRS, ("1", "2")] if label in pair]
    others = [each for pair in pairs for each in pair if each != label]
    found = counts[[_PLACES[each] for each in others]]
    return [others[int(np.argmax(found))]] if others and found.max() > least else []
