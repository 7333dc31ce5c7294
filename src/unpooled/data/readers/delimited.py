"""CSV, TSV and other delimited text."""

import csv
import re
from collections import Counter
from collections.abc import Set
from dataclasses import replace
from itertools import chain, islice

from unpooled.data.readers import header, records, tidy
from unpooled.data.readers.body import data_rows
from unpooled.data.sources import Table, column_key
from unpooled.errors import DataError
from unpooled.job.tables import Data

# Between equally good candidates the first wins: cells hold commas more often than tabs.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_SAMPLE_CHARACTERS = 2**21
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\n?', re.IGNORECASE)
_OTHER_FORMATS = re.compile(rb'\s*(?:[\[\s]*\{\s*"|<\?xml|<!doctype|<html|%PDF-)', re.IGNORECASE)


def read_delimited(source: str, content: bytes, settings: Data, wanted: Set[str]) -> Table:
    """The table in UTF-8 text. `wanted` holds the keys of names that its header may have."""
    if _OTHER_FORMATS.match(content[:200]):
        raise DataError(f"{source} is JSON, XML, HTML or PDF, not a table. Export it as CSV.")
    lines = records.text_lines(content)
    skipped = sum(1 for _ in islice(lines, settings.skip_rows or 0))
    sample = list(islice(lines, header.SAMPLE_ROWS))
    separator = settings.separator
    if sample and (hint := _EXCEL_HINT.fullmatch(sample[0])):
        separator, sample, skipped = hint[1], sample[1:], skipped + 1
    separator = separator or _detect_separator(sample, settings, wanted)
    if separator in '"\r\n':
        raise DataError(f"{source}: data.separator cannot be a quote or a line break.")
    blocks = records.split(source, chain(sample, lines), separator, skipped + 1)
    table, names = data_rows(source, blocks, settings, wanted)
    notes = []
    if separator not in (",", settings.separator, records.NO_SEPARATOR):
        notes.append(f"Fields are separated by {_SEPARATORS.get(separator, repr(separator))}.")
    table = replace(table, separator=separator, notes=(*notes, *table.notes))
    table = tidy.without_totals(tidy.named(table, names, wanted), settings)
    return tidy.noting_decimal_comma(table, settings)


def _detect_separator(sample: list[str], settings: Data, wanted: Set[str]) -> str:
    """The candidate that reveals the most known names, and then gives the evenest rows."""
    lines, size = [], 0
    for line in sample:
        if line.strip() and size < _SAMPLE_CHARACTERS:
            lines.append(line[:_SAMPLE_CHARACTERS])
            size += len(line)
    scores = {
        separator: _score(lines, separator, settings, wanted)
        for separator in (*_SEPARATORS, records.NO_SEPARATOR)
        if separator == records.NO_SEPARATOR or any(separator in line for line in lines)
    }
    return max(scores, key=scores.__getitem__)


def _score(
    lines: list[str], separator: str, settings: Data, wanted: Set[str]
) -> tuple[int, bool, float]:
    rows: list[list[str]] = []
    try:
        rows.extend(row for row in records.parser(iter(lines), separator, strict=False) if row)
    except csv.Error:
        return 0, False, 0.05  # the real pass says what is wrong, and where
    if not rows:
        return 0, False, 0
    # Titles may outnumber a short table's rows, so any row that splits outranks them.
    votes = Counter(len(row) for row in rows)
    width = max(votes, key=lambda count: (count > 1, votes[count], count))
    first = next(index for index, row in enumerate(rows) if len(row) == width)
    heads = [row for row in rows[: first + 1] if len(row) > 1 or width == 1]
    known = max(len(wanted & set(map(column_key, row))) for row in heads)
    declared = len(settings.header or ())
    if separator == records.NO_SEPARATOR:
        return known, declared == 1, 0.1
    fits = declared - width in (0, 1)  # rows to score lack the label
    if width == 1:
        return 0, False, 0
    evenness = votes[width] / len(rows)
    if separator != " ":
        return known, fits, evenness
    # Prose has spaces too: they separate fields only where nothing else does.
    has_other = any(other in field for other in ",;\t|" for field in rows[-1])
    has_numbers = any(header.is_value(field) for field in rows[-1])
    if has_other or not (known or fits or (has_numbers and evenness > 0.9 and first == 0)):
        return 0, False, 0
    return known, fits, 0.2
