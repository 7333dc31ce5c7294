"""Finds where the table starts among the first rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass

import polars as pl

from unpooled.data.cells.numerals import UNIT
from unpooled.data.readers import limits
from unpooled.data.sources import column_key, quoted
from unpooled.errors import DataError
from unpooled.job.tables import Data

SAMPLE_ROWS = 100

_VALUE = re.compile(r"[-+]?[.,]?\d[\d.,:/ ]*(?:[eE][-+]?\d+)?|\d{4}-\d\d-\d\d.*")
_PERIOD = re.compile(r"(?:19|20)\d\d")


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def span(self) -> int:
        """The length without blank cells at the end."""
        return next((at for at in range(len(self.cells), 0, -1) if self.cells[at - 1]), 0)

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("#")

    @property
    def has_values(self) -> bool:
        return any(map(is_value, self.cells))

    @property
    def names(self) -> list[str]:
        # NumPy writes its header as a comment.
        return [self.cells[0].removeprefix("# "), *self.cells[1:]]


@dataclass(frozen=True)
class Header:
    names: list[str]  # blank for a column that has none
    last_line: int  # the data lies below this line
    notes: list[str]
    from_job: bool = False


def is_value(cell: str) -> bool:
    """Whether the cell looks like a number or a date, as names seldom do."""
    return _VALUE.fullmatch(cell) is not None


def find_header(source: str, rows: Sequence[Row], settings: Data, wanted: Set[str]) -> Header:
    """The names and the start of the data, from the first rows that aren't blank."""
    if settings.header is not None:
        return _declared_header(source, rows, settings.header, settings)
    at = 0 if settings.skip_rows is not None else _header_position(rows, wanted)
    if _is_data(rows[at], rows[at + 1 :], wanted):
        raise DataError(
            f"{source}, row {rows[at].line}: this looks like data "
            f"({quoted(', '.join(rows[at].cells[:6]))}), not the columns' names. If the file has "
            "no header row, list the names in data.header; otherwise set data.skip_rows to the "
            "number of lines above the header."
        )
    return _own_header(rows, at)


def _own_header(rows: Sequence[Row], at: int) -> Header:
    width = max(row.span for row in rows[at:])
    last, notes = rows[at], _titles_note(rows[:at])
    if len(rows) > at + 2 and _is_units(rows[at + 1], rows[at + 2]):
        last = rows[at + 1]
        notes.append(f"Skipped row {last.line}, which gives the columns' units.")
    return Header(rows[at].names[:width], last.line, notes)


def _is_units(row: Row, below: Row) -> bool:
    """Whether the row has only units or dashes, each above a number."""
    filled = [(cell, under) for cell, under in zip(row.cells, below.cells) if cell]
    if len(row.cells) < 2 or not filled or not all(is_value(under) for _, under in filled):
        return False
    units = pl.Series([cell for cell, _ in filled])
    return units.str.contains(rf"^[(\[]?(?:{UNIT}|-)[)\]]?$").all()


def _titles_note(titles: Sequence[Row]) -> list[str]:
    if not titles:
        return []
    first, last = titles[0].line, titles[-1].line
    place = f"row {first}" if first == last else f"rows {first} to {last}"
    return [f"Skipped {place} above the table as not data; data.skip_rows overrides this."]


def _known(row: Row, wanted: Set[str]) -> int:
    return len(wanted & set(map(column_key, row.names))) if wanted else 0


def _header_position(rows: Sequence[Row], wanted: Set[str]) -> int:
    lengths = Counter(len(row.cells) for row in rows)
    length = max(lengths, key=lambda count: (count > 1, lengths[count], count))
    width = max(row.filled for row in rows if len(row.cells) == length)
    # The header is no lower than the first row of data; that row is tried too, for names
    # may be numbers. A leading "Exported, 2024-01-31" does not end the search.
    candidates = []
    for at, row in enumerate(rows):
        candidates.append(at)
        is_wide = row.filled > width / 2 and (row.filled > 2 or not wanted)
        is_wide = is_wide and len(row.cells) >= length
        if is_wide and row.has_values and not row.is_comment:
            break
    known = {at: _known(rows[at], wanted) for at in candidates if rows[at].filled >= width / 2}
    known = {at: count for at, count in known.items() if count and not _recurs(rows, at, wanted)}
    if known:
        return max(known, key=lambda at: (known[at], len(rows[at].cells) >= length))

    wide = [at for at in candidates if rows[at].filled > width / 2]
    wide = [at for at in wide if not rows[at].is_comment or rows[at].filled >= max(width, 3)]
    wide = [at for at in wide if len(rows[at].cells) >= length or not _is_detail(rows, at)]
    if not wide:
        return 0
    first, below = rows[wide[0]], [rows[at] for at in wide[1:2]]
    # Group names above the column names leave gaps, and a title with commas is short.
    if below and not below[0].has_values and below[0].filled > first.filled + (not first.cells[0]):
        return wide[1]
    return wide[0]


def _is_detail(rows: Sequence[Row], at: int) -> bool:
    """Whether a short row is a line like 'Exported, 2024-01-31' above a full row of names."""
    below = next((row for row in rows[at:] if len(row.cells) > len(rows[at].cells)), None)
    return below is not None and not below.has_values and rows[at].filled == 2


def _recurs(rows: Sequence[Row], at: int, wanted: Set[str]) -> bool:
    """Whether the known names in a row are only values, like 'spam' in a column of labels."""
    row = rows[at]
    if at == 0 and not row.has_values:
        return False
    others = [other.cells for other in rows[at + 1 :] if other.cells != row.cells]
    return all(
        any(cells[place : place + 1] == [cell] for cells in others)
        for place, cell in enumerate(row.names)
        if column_key(cell) in wanted
    )


def _is_data(row: Row, below: Sequence[Row], wanted: Set[str]) -> bool:
    values = [cell for cell in row.cells if is_value(cell)]
    if _known(row, wanted) and not _recurs([row, *below], 0, wanted):
        return False
    if values:
        counts_up = len(values) > 2 and values == [str(number) for number in range(len(values))]
        are_years = len(values) > 1 and all(map(_PERIOD.fullmatch, values))
        return not (counts_up or are_years)
    repeats = {
        place
        for other in below
        if other.cells != row.cells
        for place, (name, cell) in enumerate(zip(row.cells, other.cells))
        if name and name == cell
    }
    return len(repeats) > row.filled / 2


def _declared_header(source: str, rows: Sequence[Row], names: list[str], settings: Data) -> Header:
    limits.check_columns(source, len(names))
    keys = set(map(column_key, names))
    label = column_key(settings.label or "")
    unlabelled = [name for name in names if column_key(name) != label]
    for at, row in enumerate(rows):
        if _known(row, keys) > row.filled / 2 and row.filled >= len(names) / 2:
            own = _own_header(rows, at)
            note = f"Row {row.line} holds the names in data.header, so it is the header."
            return Header(own.names, own.last_line, [*own.notes, note])
        stands_apart = at + 1 < len(rows) and rows[at + 1].line > row.line + 1
        if settings.skip_rows is not None or not _is_title(row, len(unlabelled), stands_apart):
            break
    else:
        at, row = 0, rows[0]
    lengths = Counter(len(row.cells) for row in rows[at:])
    if lengths.most_common(1)[0][0] == len(unlabelled):
        names = unlabelled
    return Header([name.strip() for name in names], row.line - 1, _titles_note(rows[:at]), True)


def _is_title(row: Row, width: int, stands_apart: bool) -> bool:
    if row.is_comment and row.filled < width:
        return True
    is_words = row.filled == 1 and not row.has_values and width > 1
    return is_words and (stands_apart or len(row.cells) == 1 or " " in row.cells[0])
