"""RE2 patterns for the spellings that `value_key` folds together, since ONNX cannot fold text."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from unpooled.data.sources import folded

_SPACE = r"[\t-\r\x1c-\x1f\x85\p{Z}]"  # as for `str.split`
_NUMERAL_KEY = re.compile(r"(-?)([0-9]+)(?:\.([0-9]+))?")
_LONGEST_LIGATURE = 4


def spellings_pattern(keys: Iterable[str]) -> str:
    """Matches the cells that have any of these keys."""
    choices = (_numeral(key) or _text(key) for key in keys)
    return f"(?i){_SPACE}*{_either(choices)}{_SPACE}*"


def exact_pattern(texts: Iterable[str]) -> str:
    """Matches these texts in their own case, with any spaces around them."""
    return f"{_SPACE}*{_either(map(_escaped, texts))}{_SPACE}*"


def _numeral(key: str) -> str | None:
    """With any padding of zeros, or in scientific notation with one digit before the point."""
    parts = _NUMERAL_KEY.fullmatch(key)
    if parts is None:
        return None
    sign, whole, fraction = parts.groups("")
    if key == "0":
        return r"[-+]?(?:0+\.?0*|\.0+)(?:e[-+]?[0-9]{1,3})?"
    digits = (whole + fraction).strip("0")
    power = len((whole + fraction).lstrip("0")) - len(fraction) - 1
    power_sign = "-" if power < 0 else r"\+?" if power else "[-+]?"
    scientific = f"{_decimal(digits[0], digits[1:])}e{power_sign}0{{0,2}}{abs(power)}"
    return (sign or r"\+?") + _either([_decimal(whole.lstrip("0"), fraction), scientific])


def _decimal(whole: str, fraction: str) -> str:
    return rf"0*{whole}\.{fraction}0*" if fraction else rf"0*{whole}(?:\.0*)?"


def _text(key: str) -> str:
    variants, pieces = _variants(), []
    while key:
        ends = range(min(len(key), _LONGEST_LIGATURE), 1, -1)
        run = next((key[:end] for end in ends if key[:end] in variants), key[0])
        spelt_out = "".join(map(_character, run))
        pieces.append(spelt_out if len(run) == 1 else _either([spelt_out, *variants[run]]))
        key = key[len(run) :]
    return "".join(pieces)


@cache
def _character(character: str) -> str:
    if character == " ":
        return _SPACE + "+"
    choices = [_escaped(character), *_variants().get(character, ())]
    if len(apart := unicodedata.normalize("NFD", character)) > 1:
        choices.append("".join(map(_character, apart)))
    return _either(choices)


@cache
def _variants() -> dict[str, list[str]]:
    """For a text, the characters that fold to it by more than case, as 'ß' does to 'ss'."""
    found = defaultdict(list)
    for character in map(chr, range(0x80, 0x10000)):
        # Circled, mathematical and phonetic letters would swell every Latin pattern.
        tag = unicodedata.decomposition(character).partition(" ")[0]
        is_ornament = tag in ("<circle>", "<font>") or 0x1D00 <= ord(character) < 0x1DC0
        if not is_ornament and (key := folded(character)) != character:
            found[key].append(character)
    return dict(found)


def _either(choices: Iterable[str]) -> str:
    listed = list(choices)
    return listed[0] if len(listed) == 1 else f"(?:{'|'.join(listed)})"


def _escaped(text: str) -> str:
    return "".join(each if each.isalnum() else rf"\x{{{ord(each):x}}}" for each in text)
