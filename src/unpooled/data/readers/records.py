"""Cuts delimited text into fields, a block of lines at a time."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unpooled.data.readers import limits
from unpooled.errors import DataError

if TYPE_CHECKING:
    from _csv import Reader

BLOCK_LINES = 10_000
# For a file of one column. Text has no NUL, so nothing is split.
NO_SEPARATOR = "\0"


@dataclass(frozen=True)
class Records:
    """Consecutive rows of any lengths. Every row has at least one field."""

    fields: pl.Series  # all rows' fields end to end, trimmed, null where blank
    counts: NDArray[np.int64]
    lines: NDArray[np.int64]

    @property
    def starts(self) -> NDArray[np.int64]:
        return np.cumsum(self.counts) - self.counts

    def spans(self) -> NDArray[np.int64]:
        """Each row's length without the blank fields at its end."""
        starts = self.starts
        ends = np.arange(1, len(self.fields) + 1) * self.fields.is_not_null().to_numpy()
        return np.maximum(np.maximum.reduceat(ends, starts) - starts, 0)

    def row(self, index: int) -> list[str]:
        fields = self.fields.slice(int(self.counts[:index].sum()), int(self.counts[index]))
        return [field or "" for field in fields.to_list()]


def trimmed(fields: pl.Series) -> pl.Series:
    field = pl.first().str.strip_chars()
    return fields.to_frame().select(pl.when(field != "").then(field)).to_series()


def text_lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline=None)


def parser(lines: Iterator[str], separator: str, strict: bool) -> "Reader":
    # The limit is global, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_FIELD))
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def split(source: str, lines: Iterator[str], separator: str, first_line: int) -> Iterator[Records]:
    while block := list(islice(lines, BLOCK_LINES)):
        if records := _split_simple(source, block, separator, first_line):
            used = len(block)
        else:
            records, used = _split_quoted(source, block, lines, separator, first_line)
        too_long = records.fields.str.len_chars() > limits.MAX_FIELD
        if too_long.any():
            row = np.searchsorted(records.starts, too_long.arg_true()[0], side="right") - 1
            raise limits.long_field(f"{source}, row {records.lines[row]}")
        yield records
        first_line += used


def _split_simple(source: str, block: list[str], separator: str, first_line: int) -> Records | None:
    """Polars splits the block, unless a quote hides a separator, a quote or a line break."""
    lines = pl.Series(block, dtype=pl.String)
    if separator == " ":
        lines = lines.str.strip_chars().str.replace_all(r"[ \t]+", " ")
    if lines.str.contains('"', literal=True).any():
        mark = rf"\x{{{ord(separator):x}}}"
        field = rf'(?: *"[^"{mark}]*" *|[^"{mark}]*)'
        if not lines.str.contains(rf"^{field}(?:{mark}{field})*\n?$").all():
            return None
        lines = lines.str.replace_all('"', "", literal=True)
    rows = lines.str.split(separator)
    counts = rows.list.len().to_numpy().astype(np.int64)
    limits.check_columns(source, int(counts.max()))
    return Records(trimmed(rows.explode()), counts, first_line + np.arange(len(block)))


def _split_quoted(
    source: str, block: list[str], rest: Iterator[str], separator: str, first_line: int
) -> tuple[Records, int]:
    """The block's records and the lines they took: the last may run on into the rest."""
    reader = parser(chain(block, rest), separator, strict=True)
    fields: list[str] = []
    counts, starts = [], []
    while (start := reader.line_num) < len(block):
        try:
            row = next(reader) or [""]
        except csv.Error as error:
            place = f"{source}, row {first_line + start}"
            if "field limit" in str(error):
                raise limits.long_field(place) from error
            # Text after a closing quote is harmless within a line; across lines it eats rows.
            if reader.line_num > start + 1 or block[start].count('"') % 2:
                raise DataError(
                    f"{place}: a quote opens a field and is not closed at the field's end. "
                    'Close it, and write a quote inside a field as "". If the row is a title, '
                    "set data.skip_rows."
                ) from error
            row = next(parser(iter([block[start]]), separator, strict=False))
        limits.check_columns(source, len(row))
        fields += row
        counts.append(len(row))
        starts.append(first_line + start)
    records = Records(trimmed(pl.Series(fields)), np.array(counts), np.array(starts))
    return records, reader.line_num
