"""Tables that come with types: Parquet files, and Polars and pandas frames."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from unpooled.data.readers import limits
from unpooled.data.readers.files import reading_as
from unpooled.data.sources import Table, names_by_key, quoted
from unpooled.errors import DataError

# Where pandas stores an index that has no name.
_STORED_INDEX = "__index_level_0__"


def read_parquet(source: str, content: bytes) -> Table:
    with reading_as(source, "Parquet"):
        scan = pl.scan_parquet(io.BytesIO(content))
        width = len(scan.collect_schema())
        limits.check_columns(source, width)
        if width * scan.select(pl.len()).collect().item() > limits.MAX_CELLS:
            raise DataError(f"{source} has more than {limits.MAX_CELLS:,} cells, the limit.")
        frame = scan.collect()
    if _STORED_INDEX not in frame.columns:
        return from_polars(source, frame)
    note = f"Left out '{_STORED_INDEX}', which only numbers the rows."
    return from_polars(source, frame.drop(_STORED_INDEX), [note])


def from_polars(source: str, frame: pl.DataFrame, notes: Sequence[str] = ()) -> Table:
    limits.check_columns(source, frame.width)
    return _table(source, frame.columns, frame.get_columns(), notes)


def from_pandas(source: str, frame: Any) -> Table:
    """Converted column by column, because Polars' own conversion needs pyarrow."""
    limits.check_columns(source, frame.shape[1])
    # An index with a name, such as the id, is a column that pandas keeps apart.
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    pairs = [(name, frame.index.get_level_values(name).to_series()) for name in levels]
    pairs += frame.items()
    names = [
        " ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name, _ in pairs
    ]
    return _table(source, names, [_from_pandas_column(column) for _, column in pairs], ())


def _from_pandas_column(column: Any) -> pl.Series:
    if getattr(column.dtype, "tz", None) is not None:
        column = column.dt.tz_convert(None)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufMm":
        values = column.to_numpy()
        if values.dtype.kind in "Mm":
            values = values.astype(f"{values.dtype.kind}8[us]")
        return pl.Series(values.astype(values.dtype.newbyteorder("="), copy=False))
    cells = [
        None if absent else cell.item() if isinstance(cell, np.number | np.bool_) else cell
        for cell, absent in zip(column.tolist(), column.isna().tolist())
    ]
    types = set(map(type, cells)) - {type(None)}
    if types in ({str}, {int}, {float}, {bool}):
        try:
            return pl.Series(cells)
        except (OverflowError, TypeError, UnicodeError):
            pass
    return pl.Series([None if cell is None else _as_text(cell) for cell in cells], dtype=pl.String)


def _as_text(cell: object) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    text = str(cell).lower() if isinstance(cell, bool) else str(cell)
    text = text.removesuffix(".0") if isinstance(cell, float) else text
    return text.encode(errors="backslashreplace").decode()


def _table(
    source: str, names: Sequence[str], columns: Sequence[pl.Series], notes: Sequence[str]
) -> Table:
    if not columns:
        raise DataError(f"{source} has no columns.")
    names = [name.strip() or f"column {place}" for place, name in enumerate(names, start=1)]
    names_by_key(source, names)
    timed = [
        f"Column {quoted(name)} holds durations, which are read as seconds."
        for name, column in zip(names, columns)
        if column.dtype == pl.Duration
    ]
    table = Table(source, pl.DataFrame(dict(zip(names, columns))), (*notes, *timed))
    for name, column in zip(names, columns):
        if column.dtype == pl.String:
            too_long = (column.alias("").str.len_chars() > limits.MAX_FIELD).arg_true()
            if len(too_long):
                raise DataError(
                    f"{table.where(too_long[0], name)}: the text is longer than the limit of "
                    f"{limits.MAX_FIELD:,} characters. Remove the column."
                )
    return table
