"""Cells as text: their spelling, the marks for a missing value, and when two spellings agree."""

import re
from collections.abc import Iterable

import polars as pl

from unpooled.data.sources import Table, folded, quoted
from unpooled.errors import DataError, suggestion

# Case matters in a text column, where 'Na' is sodium and 'Nan' a name.
TEXT_MARKS = ["?", "NA", "na", "N/A", "n/a", "N/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NaT"]
TEXT_MARKS += ["null", "NULL", "(null)", "\\N"]
# Among numbers or dates these can mean nothing else, in any case; among words they can.
VALUE_MARKS = [mark.lower() for mark in TEXT_MARKS]
VALUE_MARKS += ["none", "nil", "missing", "unknown", "n.a.", "-nan", ".", "..", "-", "--"]
VALUE_MARKS += ["\N{EN DASH}", "\N{EM DASH}"]

_NUMERAL = re.compile(r"([-+]?)(?=\.?[0-9])([0-9]*)(?:\.([0-9]*))?(?:e([-+]?[0-9]{1,3}))?")


def value_key(text: str) -> str:
    """The form in which categories and labels are compared: ' Yes' is 'yes', '01' is '1.0'."""
    key = " ".join(folded(text).split())
    numeral = _NUMERAL.fullmatch(key)
    if numeral is None:
        return key
    # Digits are moved rather than converted, so that long numerals stay exact.
    sign, whole, fraction, exponent = numeral.groups("")
    digits, point = whole + fraction, len(whole) + int(exponent or 0)
    digits = "0" * -point + digits.ljust(point, "0")
    point = max(point, 0)
    whole, fraction = digits[:point].lstrip("0") or "0", digits[point:].rstrip("0")
    magnitude = f"{whole}.{fraction}" if fraction else whole
    return "-" + magnitude if sign == "-" and magnitude != "0" else magnitude


def value_keys(series: pl.Series) -> pl.Series:
    """`value_key` of every cell, worked out once for each spelling. Nulls stay null."""
    cells = series.alias("").cast(pl.String)
    distinct = cells.drop_nulls().unique()
    if distinct.is_empty():
        return cells.alias(series.name)
    keys = pl.Series([value_key(text) for text in distinct.to_list()], dtype=pl.String)
    return cells.replace_strict(distinct, keys, default=None).alias(series.name)


def stored(table: Table, column: str) -> pl.Series:
    """The column as numbers, truth values, dates or text, the only types that cells have."""
    if table.find(column) != column:
        raise DataError(
            f"{table.source} has no column {quoted(column)}. {suggestion(column, table.names)}"
        )
    # Polars takes a series whose name is like ^a$ for a pattern of names.
    cells = table.frame.get_column(column).alias("")
    dtype = cells.dtype
    if dtype.is_numeric() or dtype in (pl.String, pl.Boolean, pl.Date, pl.Datetime):
        return cells
    if dtype == pl.Duration:
        return cells.dt.total_microseconds() / 1e6
    if not dtype.is_nested() and dtype != pl.Object:
        try:
            return cells.cast(pl.String)
        except pl.exceptions.PolarsError:
            pass
    raise DataError(
        f"{table.source}, column {quoted(column)}: its cells are of type {dtype.base_type()}, "
        "not numbers, text or dates. Add the column to data.ignore."
    )


def raw_texts(table: Table, column: str) -> pl.Series:
    """The cells as trimmed text, null only where they are blank."""
    cells = stored(table, column)
    if cells.dtype.is_float():
        text = cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        return text.replace("-0", "0")
    if cells.dtype == pl.Datetime:
        # Sheets store a date as its midnight.
        return cells.cast(pl.String).str.replace(r"(?: 00:00:00)?\.0+$", "")
    if cells.dtype != pl.String:
        return cells.cast(pl.String)
    if table.separator is not None:
        return cells  # trimmed as the file was split
    return without(cells.str.strip_chars(), [""])


def without(cells: pl.Series, spellings: Iterable[str]) -> pl.Series:
    """The cells with null for each of these spellings."""
    absent = list(spellings)
    if not absent:
        return cells
    return cells.to_frame().select(pl.when(~pl.first().is_in(absent)).then(pl.first())).to_series()


def spellings_of(cells: pl.Series, values: Iterable[str]) -> list[str]:
    """The spellings among the cells that agree with any of the values."""
    keys = set(map(value_key, values))
    if not keys:
        return []
    return [text for text in cells.drop_nulls().unique().to_list() if value_key(text) in keys]
