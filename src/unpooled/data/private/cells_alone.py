"""Cells read one at a time, so that no row decides what another row says.

`cells` lets a file's other rows settle whether 1,234 is over a thousand, and whether 01/02 is in
January. One row could then move every other, and no noise is sized for that.
"""

import numpy as np
import polars as pl

from unpooled.data.cells import calendar
from unpooled.data.cells.columns import CONVENTION_KEYS, Columns, Measure
from unpooled.data.cells.numerals import parse_numbers
from unpooled.data.cells.parsed import Floats, first
from unpooled.data.cells.spelling import stored
from unpooled.data.sources import Table, quoted
from unpooled.errors import DataError
from unpooled.job import Data

# For each convention, in order of preference, a cell that no other convention reads.
_WITNESSES: dict[Measure, dict[str, str]] = {
    "number": {".": "0.5", ",": "0,5"},
    "date": {"dmy": "31/01/2000", "mdy": "01/31/2000", "ymd": "99/01/31"},
}


def read_alone(table: Table, column: str, measure: Measure, settings: Data) -> Floats:
    """Each cell by the job's convention, or else by the first that reads it; NaN if none does."""
    columns = Columns.of(table, settings)
    parsed, values = columns.parsed(measure, column), np.full(len(table), np.nan)
    usual = "," if measure == "number" and table.separator == ";" else None
    stated = getattr(settings, CONVENTION_KEYS[measure]) or usual
    for convention in sorted(_WITNESSES[measure], key=lambda each: each != stated):
        unread = np.flatnonzero(parsed.readable & np.isnan(values))
        if convention in parsed.readings:
            values[unread] = parsed.readings[convention][unread]
        elif len(unread):
            texts = stored(table, column).gather(unread).cast(pl.String).str.strip_chars()
            values[unread] = _under(convention, measure, texts)
    return values


def require_read_alone(table: Table, column: str, measure: Measure, settings: Data) -> None:
    """Raise for a cell that cannot be read, or whose reading other rows have changed."""
    used = Columns.of(table, settings).values(measure, column)
    alone = read_alone(table, column, measure, settings)
    if (row := first(~np.isnan(used) & (used != alone))) is not None:
        plainly = "with no thousands marks" if measure == "number" else "like 2024-01-31"
        raise DataError(
            f"{table.where(row, column)}: {quoted(stored(table, column)[row])} can be read as more "
            f"than one {measure}, and where single rows are protected, other rows may not settle "
            f"which. Set data.{CONVENTION_KEYS[measure]} to this file's convention or, if the "
            f"owners differ, write the column {plainly}."
        )


def _under(convention: str, measure: Measure, texts: pl.Series) -> Floats:
    """A parser keeps only the conventions that read the most cells, so witnesses outvote them."""
    padded = texts.extend_constant(_WITNESSES[measure][convention], len(texts))
    if measure == "number":
        return parse_numbers(padded).readings[convention][: len(texts)]
    parsed = calendar.parse_dates(padded, declared=False, pattern=None)
    return parsed.readings[convention][: len(texts)]
