"""Sheets of xlsx workbooks."""

import io
import re
import zipfile
from collections.abc import Set
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from unpooled.data.readers import limits, tidy
from unpooled.data.readers.body import data_rows
from unpooled.data.readers.files import reading_as
from unpooled.data.readers.header import SAMPLE_ROWS
from unpooled.data.readers.records import Records, trimmed
from unpooled.data.sources import Table, column_key, quoted
from unpooled.errors import DataError, listing, suggestion
from unpooled.job.tables import Data

if TYPE_CHECKING:
    from fastexcel import ExcelReader

_EXTENT = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"')


def read_workbook(source: str, content: bytes, settings: Data, wanted: Set[str]) -> Table:
    import fastexcel

    with reading_as(source, "an xlsx workbook"):
        notes = _inspect(source, content)
        book = fastexcel.read_excel(content)
        sheet = _choose_sheet(source, book, settings, wanted)
        if len(book.sheet_names) > 1 and settings.sheet is None:
            notes.append(f"Read the sheet {quoted(sheet)}; data.sheet picks another.")
        skipped = settings.skip_rows or 0
        # Skipping no rows, as opposed to the default, keeps the sheet's own row numbers.
        grid = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
        blocks = [_records(grid.slice(skipped), skipped + 1)] if grid.height > skipped else []
        table, names = data_rows(source, iter(blocks), settings, wanted)
        table = replace(table, from_sheet=True, notes=(*notes, *table.notes))
        table = tidy.without_totals(table, settings)
        return tidy.named(_typed(table, book, sheet), names, wanted)


def _inspect(source: str, content: bytes) -> list[str]:
    """Refuses a vast sheet, which is laid out in full when read, and notes failed formulas."""
    failed = 0
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for name in archive.namelist():
            if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                continue
            xml = archive.read(name)
            failed += xml.count(b' t="e"')
            if extent := _EXTENT.search(xml[:4096]):
                width = sum((code - 64) * 26**at for at, code in enumerate(extent[1][::-1]))
                if width * int(extent[2]) > limits.MAX_SHEET_CELLS:
                    raise DataError(
                        f"{source} has a sheet that reaches cell {extent[1].decode()}"
                        f"{extent[2].decode()}, past the limit of {limits.MAX_SHEET_CELLS:,} "
                        "cells. Delete the unused rows and columns, or export the table as CSV."
                    )
    note = f"Cells with an error such as #DIV/0! count as missing; the workbook has {failed}."
    return [note] if failed else []


def _choose_sheet(source: str, book: "ExcelReader", settings: Data, wanted: Set[str]) -> str:
    """The sheet that the job names, or the only one that looks like the table."""
    names = book.sheet_names
    if settings.sheet is not None:
        for name in sorted(names, key=lambda name: name != settings.sheet):
            if column_key(name) == column_key(settings.sheet):
                return name
        if len(names) > 1:
            raise DataError(
                f"{source} has no sheet {quoted(settings.sheet)}, which data.sheet names. "
                + suggestion(settings.sheet, names)
            )
    if len(names) == 1:
        return names[0]
    scores = {}
    for name in names:
        sheet = book.load_sheet(name, header_row=None, n_rows=SAMPLE_ROWS, dtypes="string")
        rows = sheet.to_polars().rows()
        known = (len(wanted & {column_key(cell) for cell in row if cell}) for row in rows)
        is_table = sheet.width > 1 and sheet.height > 1
        scores[name] = is_table, max(known, default=0), bool(rows), sheet.visible == "visible"
    best = [name for name in names if scores[name] == max(scores.values())]
    if len(best) > 1 and any(scores[best[0]][:3]):
        raise DataError(
            f"{source} has several sheets that could hold the table: "
            f"{listing(map(quoted, best))}. Name one in data.sheet."
        )
    return best[0]


def _records(grid: pl.DataFrame, first_line: int) -> Records:
    height, width = grid.shape
    by_row = np.add.outer(np.arange(height), np.arange(width) * height).ravel()
    fields = trimmed(pl.concat(grid.get_columns(), rechunk=True).gather(by_row))
    return Records(fields, np.full(height, width), first_line + np.arange(height))


def _typed(table: Table, book: "ExcelReader", sheet: str) -> Table:
    """The same cells in the sheet's own types, which only the data rows can tell."""
    if not len(table) or table.lines is None:
        return table
    rows = table.lines - 1
    # Types are guessed from every row below the ones skipped, so a title must not be among them.
    native = book.load_sheet(
        sheet,
        header_row=None,
        skip_rows=int(rows[0]),
        n_rows=int(rows[-1] - rows[0] + 1),
        schema_sample_rows=int(rows[-1] - rows[0] + 1),
    ).to_polars()[rows - rows[0]]
    exact = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="float").to_polars()[rows]
    columns = []
    for text, typed, number in zip(*(f.get_columns() for f in (table.frame, native, exact))):
        if typed.dtype != pl.String and typed.null_count() == text.null_count():
            columns.append(typed.alias(text.name))
            continue
        # As text, the numbers of a mixed column are rounded to nine places.
        rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
        columns.append(text.zip_with(~rounded, number.cast(pl.String)))
    return replace(table, frame=pl.DataFrame(columns))
