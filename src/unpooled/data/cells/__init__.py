"""What a table's cells mean: numbers, dates, categories or nothing.

A `column` is the table's own spelling of the name, as `Table.find` gives it.
"""

from collections.abc import Iterable

import polars as pl

from unpooled.data.cells import spelling
from unpooled.data.cells.columns import CONVENTION_KEYS, Columns, Kind
from unpooled.data.cells.parsed import Floats
from unpooled.data.cells.spelling import value_key, value_keys
from unpooled.data.sources import Table
from unpooled.job.tables import Data

__all__ = [
    "Kind",
    "dates",
    "found_conventions",
    "kind_of",
    "numbers",
    "raw_texts",
    "texts",
    "value_key",
    "value_keys",
]


def kind_of(table: Table, column: str, settings: Data) -> Kind:
    """The declared type, or else the detected one. A word among numbers or dates is an error."""
    columns = Columns.of(table, settings)
    kind = columns.kind(column)
    if kind in ("number", "date") and columns.declaration(column).type is None:
        columns.refuse_strays(kind, column)
    return kind


def numbers(table: Table, column: str, settings: Data) -> Floats:
    """The cells' values, NaN where they are missing."""
    return Columns.of(table, settings).values("number", column)


def dates(table: Table, column: str, settings: Data) -> Floats:
    """Days since 1970-01-01, in UTC where a cell has a zone, NaN where they are missing."""
    return Columns.of(table, settings).values("date", column)


def texts(table: Table, column: str, settings: Data) -> pl.Series:
    """The cells as the source spells them, trimmed, null where they are missing."""
    return Columns.of(table, settings).texts(column).alias(column)


def raw_texts(table: Table, column: str) -> pl.Series:
    """As `texts`, but null only where a cell is blank: an id may well be 'NA'."""
    return spelling.raw_texts(table, column).alias(column)


def found_conventions(table: Table, columns: Iterable[str], settings: Data) -> dict[str, str]:
    """The `decimal` and `date_order` that these columns prove, for reading later files."""
    known, names = Columns.of(table if table.whole is None else table.whole, settings), [*columns]
    found = {}
    for measure, key in CONVENTION_KEYS.items():
        if len(shown := known.shown_by(measure, names)) == 1:
            found[key] = shown.pop()
    return found
