"""The last steps for a text file or a sheet: column names, a totals row, the decimal mark."""

import re
from collections.abc import Sequence, Set
from dataclasses import replace

import numpy as np
import polars as pl

from unpooled.data import cells
from unpooled.data.readers.header import SAMPLE_ROWS
from unpooled.data.sources import Table, column_key, names_by_key
from unpooled.errors import DataError
from unpooled.job.tables import Data

_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|totale|totaal|合計|合计):?", re.IGNORECASE)


def named(table: Table, names: Sequence[str], wanted: Set[str]) -> Table:
    """The table under its header's names. A column with none is 'column N', or is left out."""
    kept: list[tuple[str, pl.Series]] = []
    notes = []
    for place, (name, column) in enumerate(zip(names, table.frame.get_columns()), start=1):
        if not name:
            name = f"column {place}"
            is_spare = column_key(name) not in wanted
            if is_spare and column.null_count() == len(column):
                notes.append(f"Left out {name}, which has no name and no values.")
                continue
            if is_spare and place == 1 and column.n_unique() == len(column):
                notes.append(f"Left out {name}, which has no name and looks like a row index.")
                continue
            notes.append(f"A column has no name, so it is called '{name}'.")
        kept.append((name, column))
    names_by_key(table.source, (name for name, _ in kept))
    return replace(table, frame=pl.DataFrame(dict(kept)), notes=(*table.notes, *notes))


def without_totals(table: Table, settings: Data) -> Table:
    """The table less its last row, if that is called a total and does add up a column."""
    if len(table) < 3 or table.lines is None:
        return table
    first = next((cell for cell in table.frame.row(-1) if cell is not None), "")
    if not _TOTAL.fullmatch(str(first)):
        return table
    if not any(_adds_up(table, name, settings) for name in table.names):
        return table
    notes = (*table.notes, f"Skipped row {table.lines[-1]}, which holds the totals.")
    return replace(table, frame=table.frame.head(-1), lines=table.lines[:-1], notes=notes)


def noting_decimal_comma(table: Table, settings: Data) -> Table:
    """The table with a note if its first rows show decimal commas. `cells` does the reading."""
    top = Table(table.source, table.frame.head(SAMPLE_ROWS))
    for column in top.frame.get_columns():
        if not any(cell and "," in cell for cell in column.to_list()):
            continue
        if cells.found_conventions(top, [column.name], settings).get("decimal") == ",":
            return replace(table, notes=(*table.notes, "Numbers have a decimal comma."))
    return table


def _adds_up(table: Table, column: str, settings: Data) -> bool:
    try:
        values = cells.numbers(table, column, settings)
    except DataError:
        return False
    return bool(values[-1] and np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-4, atol=0))
