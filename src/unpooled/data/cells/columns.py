"""A table's columns as the job's settings and the table's own evidence say to read them."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

import numpy as np
import polars as pl

from unpooled.data.cells import calendar, spelling
from unpooled.data.cells.numerals import parse_numbers
from unpooled.data.cells.parsed import Floats, Parsed, first
from unpooled.data.sources import Table, column_key, quoted
from unpooled.errors import DataError
from unpooled.job.tables import Column, Data

Kind = Literal["number", "category", "date", "empty"]
Measure = Literal["number", "date"]

CONVENTION_KEYS: dict[Measure, str] = {"number": "decimal", "date": "date_order"}
_UNDECLARED = Column()


class Columns:
    """Parses each column once, and remembers it for as long as the table lives."""

    def __init__(self, table: Table, settings: Data) -> None:
        # A twin without the memo that holds this object: a cycle would delay freeing the table.
        self.table = replace(table)
        self.settings = settings
        self._declared = {column_key(name): column for name, column in settings.columns.items()}
        self._parsed: dict[tuple[Measure, str], Parsed] = {}
        self._shown: dict[Measure, set[str]] = {}

    @staticmethod
    def of(table: Table, settings: Data) -> "Columns":
        known: Columns | None = table.memo.get("columns")
        if known is None or (known.settings is not settings and known.settings != settings):
            known = table.memo["columns"] = Columns(table, settings)
        known.settings = settings
        return known

    def declaration(self, column: str) -> Column:
        return self._declared.get(column_key(column), _UNDECLARED)

    def texts(self, column: str) -> pl.Series:
        cells, declared = spelling.raw_texts(self.table, column), self.declaration(column)
        absent = [*spelling.TEXT_MARKS, *spelling.spellings_of(cells, declared.missing)]
        real = self._real_values(column)
        return spelling.without(cells, (t for t in absent if spelling.value_key(t) not in real))

    def _real_values(self, column: str) -> set[str]:
        """The keys of the values that the job lists, and that are therefore never missing."""
        values = list(self.declaration(column).categories or ())
        if column_key(column) == column_key(self.settings.label or ""):
            labels = self.settings.labels
            values += [*self.settings.positive, *labels, *labels.values()]
        return set(map(spelling.value_key, values))

    def kind(self, column: str) -> Kind:
        """The declared kind, or the kind of most cells. Stray cells are not looked at yet."""
        if declared := self.declaration(column).type:
            return declared
        cells = spelling.stored(self.table, column)
        if cells.dtype == pl.Boolean:
            return "category" if self.texts(column).count() else "empty"
        if cells.dtype.is_temporal():
            return "date" if self.parsed("date", column).present.any() else "empty"
        if self._real_values(column) & set(spelling.VALUE_MARKS):
            return "category"
        numbers = self.parsed("number", column)
        if not numbers.present.any():
            return "empty"
        if numbers.is_mostly_read:
            return "number"
        del self._parsed["number", column]
        if calendar.could_be_dates(cells) and self.parsed("date", column).is_mostly_read:
            return "date"
        return "category"

    def parsed(self, measure: Measure, column: str) -> Parsed:
        if (measure, column) not in self._parsed:
            parse = self._parse_numbers if measure == "number" else self._parse_dates
            self._parsed[measure, column] = parse(column)
        return self._parsed[measure, column]

    def _parse_numbers(self, column: str) -> Parsed:
        cells = spelling.stored(self.table, column)
        if cells.dtype == pl.String or cells.dtype.is_temporal():
            return parse_numbers(self._text_to_parse(column))
        # Widened by way of its digits, a float32 0.1 is the 0.1 of another owner's CSV.
        cells = cells.cast(pl.String) if cells.dtype == pl.Float32 else cells
        values = cells.cast(pl.Float64).to_numpy(writable=True)
        values[np.isin(values, self._missing_numbers(column))] = np.nan
        return Parsed.best_of(~np.isnan(values), dict.fromkeys(".,", values))

    def _parse_dates(self, column: str) -> Parsed:
        cells, declared = spelling.stored(self.table, column), self.declaration(column)
        if cells.dtype.is_temporal():
            days = calendar.native_days(cells)
            if declared.missing:
                days = np.where(self._text_to_parse(column).is_null().to_numpy(), np.nan, days)
            return Parsed.best_of(~np.isnan(days), dict.fromkeys(calendar.ORDERS, days))
        text = self._text_to_parse(column)
        try:
            return calendar.parse_dates(
                text, declared=declared.type == "date", pattern=declared.format
            )
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise DataError(
                f"{self.table.source}, column {quoted(column)}: {_key(column, 'format')} = "
                f'{declared.format!r} is not a usable pattern. Write one like "%d/%m/%Y %H:%M".'
            ) from error

    def _text_to_parse(self, column: str) -> pl.Series:
        cells = spelling.raw_texts(self.table, column)
        missing = spelling.spellings_of(cells, self.declaration(column).missing)
        return spelling.without(cells, missing)

    def _missing_numbers(self, column: str) -> Floats:
        if not (missing := self.declaration(column).missing):
            return np.empty(0)
        return pl.Series(missing).str.strip_chars().cast(pl.Float64, strict=False).to_numpy()

    def values(self, measure: Measure, column: str) -> Floats:
        """The column's numbers or days, or the error for the first cell that prevents them."""
        parsed = self.parsed(measure, column)
        self.refuse_strays(measure, column)
        convention = next(iter(parsed.readings))
        if (row := parsed.first_ambiguous()) is not None:
            convention = self._settle(measure, column, row)
        values = parsed.readings[convention].copy()
        if (row := parsed.first_unread(values)) is not None:
            other = "decimal mark" if measure == "number" else "order of day and month"
            raise self._error(
                row,
                column,
                f"has another {other} than other cells of the column. Write them all one way, "
                f'or set {_key(column, "type")} = "category".',
            )
        if measure == "number":
            values[np.isin(values, self._missing_numbers(column))] = np.nan
        return values

    def refuse_strays(self, measure: Measure, column: str) -> None:
        """Raises for the first cell that is no number or date under any convention."""
        parsed = self.parsed(measure, column)
        fixes = f"Correct it, list it in {_key(column, 'missing')} if it means no value, "
        if measure == "date":
            fixes += f"give its pattern in {_key(column, 'format')} "
            fixes += '("excel" for serial numbers), '
        fixes += f'or set {_key(column, "type")} = "category".'
        if (row := first(parsed.present & ~parsed.readable)) is not None:
            raise self._error(row, column, f"is not a {measure}. {fixes}")
        if (row := first(np.isinf(next(iter(parsed.readings.values()))))) is not None:
            raise self._error(row, column, f"is not a finite number. {fixes}")
        if parsed.conflict:
            row, reason = parsed.conflict
            raise self._error(row, column, f"{reason}. {fixes}")

    def _settle(self, measure: Measure, column: str, row: int) -> str:
        """The convention for a column whose own cells allow several.

        One job serves every owner, so what a file shows outranks the job's key.
        """
        possible = self.parsed(measure, column).readings
        table, key = self.table, CONVENTION_KEYS[measure]
        whole = self if table.whole is None else Columns.of(table.whole, self.settings)
        if (own := whole.parsed(measure, column).shown) in possible:
            return str(own)
        has_point = measure == "number" and "," not in self._cell(row, column)
        if has_point and table.from_sheet:
            return "."  # a true number in a column that also holds text
        shown = whole.shown_by_table(measure) & set(possible)
        # Between commas, a quoted "1,2" is too often a list to multiply other columns by 1000.
        is_doubtful = has_point and table.separator == "," and shown == {","}
        if len(shown) == 1 and not is_doubtful:
            return shown.pop()
        if (declared := getattr(self.settings, key)) in possible:
            return str(declared)
        # Semicolons come from the countries where 1.234 may well be over a thousand.
        if has_point and table.separator != ";" and "," not in shown:
            return "."
        choices = " or ".join(f'"{name}"' for name in possible)
        raise self._error(
            row,
            column,
            f"can be read as more than one {measure}, and the rest of the data does not show "
            f"which is meant. Set data.{key} to {choices}.",
        )

    def shown_by_table(self, measure: Measure) -> set[str]:
        """The conventions that any column in use proves."""
        if measure not in self._shown:
            unused = set(map(column_key, [*self.settings.id, *self.settings.ignore]))
            names = (name for name in self.table.names if column_key(name) not in unused)
            self._shown[measure] = self.shown_by(measure, names)
        return set(self._shown[measure])

    def shown_by(self, measure: Measure, columns: Iterable[str]) -> set[str]:
        shown = (
            self.parsed(measure, name).shown
            for name in columns
            if self.table.frame.get_column(name).dtype == pl.String and self.kind(name) == measure
        )
        return {convention for convention in shown if convention}

    def _cell(self, row: int, column: str) -> str:
        return str(spelling.stored(self.table, column)[row]).strip()

    def _error(self, row: int, column: str, fault: str) -> DataError:
        cell = quoted(self._cell(row, column))
        return DataError(f"{self.table.where(row, column)}: {cell} {fault}")


def _key(column: str, setting: str) -> str:
    """A key of the column's declaration, as TOML needs it written."""
    is_bare = re.fullmatch(r"[A-Za-z0-9_-]+", column)
    return f"data.columns.{column if is_bare else json.dumps(column, ensure_ascii=False)}.{setting}"
