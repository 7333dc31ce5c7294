"""Reads text as numbers, with a decimal point and with a decimal comma."""

import numpy as np
import polars as pl

from unpooled.data.cells.parsed import Floats, Parsed, first
from unpooled.data.cells.spelling import VALUE_MARKS
from unpooled.data.sources import quoted

_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|kr\.?|zł)"
_PREFIX = rf"^([-+]?) ?{_CURRENCY} ?"
# Only after a space: 5m may be five million, and 4g a network.
_MEASURE = r"(?:[kmμ]?g|lbs?|oz|[kcm]?m|ft|[mc]?l|m?s|min|h|k?Wh?|mmHg|°[CF]|km/h|m2)"
_SUFFIX = rf"(?: ?(?:%|{_CURRENCY})| {_MEASURE})$"
UNIT = rf"%|{_CURRENCY}|{_MEASURE}"
_MINUS = "[\N{MINUS SIGN}\N{EN DASH}]"
_GAP = " '\N{RIGHT SINGLE QUOTATION MARK}"
# The only form that Polars reads as it stands and that could mean something else.
_LONE_POINT = r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}$"


def parse_numbers(cells: pl.Series) -> Parsed:
    """The readings of trimmed text in which blanks are null."""
    plain = cells.cast(pl.Float64, strict=False)
    point = plain.to_numpy(writable=True)
    present = cells.is_not_null().to_numpy(writable=True)
    odd = np.flatnonzero(present & np.isnan(point))
    if len(odd):
        is_mark = cells.gather(odd).str.to_lowercase().is_in(VALUE_MARKS).to_numpy()
        present[odd[is_mark]] = False
        odd = odd[~is_mark]

    comma = point
    dotted = cells.str.contains(".", literal=True).fill_null(False).to_numpy()
    if dotted.any():
        lone = cells.str.contains(_LONE_POINT).fill_null(False).to_numpy()
        comma = np.where(dotted, np.nan, point)
        comma[lone] = np.round(point[lone] * 1000)
    # Words are the usual odd cells, and are not worth the dearer patterns.
    if len(odd):
        odd = odd[cells.gather(odd).str.contains(r"^[^\d]{0,6}\d").to_numpy()]
    if not len(odd):
        return Parsed.best_of(present, {".": point, ",": comma})

    bare, units = _undressed(cells.gather(odd))
    comma = comma.copy()
    point[odd], comma[odd] = _read(bare, ".", ","), _read(bare, ",", ".")
    is_read = ~(np.isnan(point) & np.isnan(comma))
    unit_of = pl.repeat(None, len(cells), dtype=pl.String, eager=True).scatter(odd, units)
    conflict = _mixed_units(unit_of, np.flatnonzero(is_read))
    return Parsed.best_of(present, {".": point, ",": comma}, conflict)


def _undressed(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The cells as bare numerals with any minus in front, and the units taken off them."""
    text = cells.str.normalize("NFKC").str.replace_all(_MINUS, "-")
    units = text.str.extract(rf"(%|{_CURRENCY}| {_MEASURE}$)").str.strip_chars()
    text = text.str.replace(r"^\(([^-+]+)\)$", "-${1}")
    text = text.str.replace(_PREFIX, "${1}").str.replace(_SUFFIX, "")
    return text.str.replace(r"^([0-9][^-]*)-$", "-${1}"), units


def _read(bare: pl.Series, decimal: str, thousands: str) -> Floats:
    groups = [rf"[1-9][0-9]{{0,2}}(?:[{mark}][0-9]{{3}})+" for mark in (thousands, _GAP)]
    if thousands == ",":
        groups.append(r"[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}")  # lakhs and crores
    whole = "|".join(["[0-9]*", *groups])
    fits = bare.str.contains(rf"^[-+]?(?:{whole})(?:[{decimal}][0-9]*)?(?:[eE][-+]?[0-9]+)?$")
    digits = bare.str.replace_all(f"[{thousands}{_GAP}]", "").str.replace(",", ".", literal=True)
    return np.where(fits.to_numpy(), digits.cast(pl.Float64, strict=False).to_numpy(), np.nan)


def _mixed_units(unit_of: pl.Series, rows: np.ndarray) -> tuple[int, str] | None:
    """Dollars can't be set beside euros, nor 5% beside 0.05. A bare amount beside $5 is fine."""
    units = unit_of.gather(rows)
    if units.null_count() == len(units):
        return None
    usual = units.drop_nulls()[0]
    at = first((units != usual).fill_null(usual == "%").to_numpy())
    if at is None:
        return None
    return int(rows[at]), f"lacks the {quoted(usual)} that other cells of the column have"
