"""Gathers the data rows of a text file or a sheet, setting aside the lines that aren't data."""

import re
from collections.abc import Iterator, Set
from itertools import chain

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unpooled.data.readers.header import SAMPLE_ROWS, Header, Row, find_header
from unpooled.data.readers.records import Records
from unpooled.data.sources import Table
from unpooled.errors import DataError, listing
from unpooled.job.tables import Data

_MAX_FOOTER_ROWS = 20
_PROSE = re.compile(r"[^\W\d]{2}\S*\s+\S|\s[^\W\d]{2}")


def data_rows(
    source: str, blocks: Iterator[Records], settings: Data, wanted: Set[str]
) -> tuple[Table, list[str]]:
    """A table of String columns that are named by their position, and the header's names."""
    first = next((block for block in blocks if block.spans().any()), None)
    if first is None:
        below = " below the lines that data.skip_rows skips" if settings.skip_rows else ""
        raise DataError(f"{source} is empty{below}: it has no header and no rows.")
    sample = np.flatnonzero(first.spans())[:SAMPLE_ROWS]
    rows = [Row(int(first.lines[index]), first.row(index)) for index in sample]
    body = _Body(source, find_header(source, rows, settings, wanted))
    for block in chain([first], blocks):
        body.add(block)
    return body.table(), body.header.names


class _Body:
    def __init__(self, source: str, header: Header) -> None:
        self.source, self.header = source, header
        self.width = len(header.names)
        self.frames: list[pl.DataFrame] = []
        self.lines: list[NDArray[np.int64]] = []
        self.skipped: dict[str, list[int]] = {}
        # Rows with nothing but their first field, which are data unless they end the file.
        self.lone: dict[int, tuple[str, int]] = {}
        self.too_short: list[int] = []

    def add(self, block: Records) -> None:
        spans, counts, lines, starts = block.spans(), block.counts, block.lines, block.starts
        leading = block.fields.gather(starts).fill_null("")
        keep = lines > self.header.last_line
        keep = self._skip("blank", lines, keep, spans == 0)
        is_comment = leading.str.starts_with("#").to_numpy()
        # A full row that starts with '#' has an id such as #17; a sheet pads its comments.
        is_padded = (spans == 1) & (self.width > 1) & leading.str.starts_with("# ").to_numpy()
        keep = self._skip("comment", lines, keep, is_comment & ((counts < self.width) | is_padded))

        short = keep & (counts < self.width)
        wrong = (keep & (spans > self.width)) | (short & (counts > 1))
        self.too_short += lines[short & (counts == 1)].tolist()
        if len(self.too_short) > _MAX_FOOTER_ROWS:
            raise self._uneven(self.too_short[0], 1)
        if wrong.any():
            raise self._uneven(int(lines[wrong][0]), int(counts[wrong][0]))
        for index in np.flatnonzero(keep & (spans == 1))[-_MAX_FOOTER_ROWS:]:
            self.lone[int(lines[index])] = leading[int(index)], int(counts[index])

        if self.width > 1 and not self.header.from_job:
            repeats = keep & (leading == self.header.names[0]).to_numpy() & ~short
            for place, name in enumerate(self.header.names):
                if not repeats.any():
                    break
                same = block.fields.gather(starts[repeats] + place).fill_null("") == name
                repeats[repeats] = same.to_numpy()
            keep = self._skip("repeated header", lines, keep, repeats)
        self.frames.append(self._columns(block.fields, starts[keep]))
        self.lines.append(lines[keep])

    def _columns(self, fields: pl.Series, starts: NDArray[np.int64]) -> pl.DataFrame:
        # A short row borrows its neighbour's fields here; it is then dropped or refused.
        places = np.minimum(np.add.outer(np.arange(self.width), starts), len(fields) - 1)
        by_column, height = fields.gather(places.ravel()), len(starts)
        return pl.DataFrame(
            {str(place): by_column.slice(place * height, height) for place in range(self.width)}
        )

    def _skip(
        self, what: str, lines: NDArray[np.int64], keep: NDArray[np.bool_], which: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        self.skipped.setdefault(what, []).extend(lines[keep & which].tolist())
        return keep & ~which

    def table(self) -> Table:
        lines = np.concatenate(self.lines)
        end = self._end_of_data(lines)
        self.skipped["footer"] = lines[end:].tolist()
        if short := set(self.too_short) - set(self.skipped["footer"]):
            raise self._uneven(min(short), 1)
        notes = [
            f"Skipped {what} row{'s' * (len(rows) > 1)} {listing(rows, most=5)}."
            for what, rows in self.skipped.items()
            if rows
        ]
        frame = pl.concat(self.frames, rechunk=False).head(end)
        return Table(self.source, frame, (*self.header.notes, *notes), lines[:end])

    def _end_of_data(self, lines: NDArray[np.int64]) -> int:
        """A footer is prose at the end, with no separators or else below a blank row."""
        end = len(lines)
        blank = set(self.skipped["blank"])
        for index in range(len(lines) - 1, -1, -1):
            text, count = self.lone.get(int(lines[index]), ("", 0))
            if self.width == 1 or not _PROSE.search(text[:200]):
                break
            if count == 1 or lines[index] - 1 in blank:
                end = index
        return end

    def _uneven(self, line: int, count: int) -> DataError:
        fields = "is 1 field" if count == 1 else f"are {count} fields"
        found = f"{self.source}, row {line}: there {fields}"
        repair = (
            "Put quotes round a field that holds the separator"
            if count > self.width
            else "Complete or remove the row"
        )
        if self.header.from_job:
            return DataError(
                f"{found}, but data.header has {self.width} names for them. {repair}, or "
                "correct data.header or data.separator."
            )
        return DataError(
            f"{found}, but the header (row {self.header.last_line}) has {self.width}. {repair}; "
            "if the header was misread, set data.separator or data.skip_rows."
        )
