"""CSV that is safe to open in a spreadsheet."""

from pathlib import Path

import polars as pl

from unpooled.storage.files import write_atomically


def write_for_spreadsheets(path: Path, frame: pl.DataFrame) -> None:
    """CSV in which text that a spreadsheet would run as a formula starts with an apostrophe."""

    def defused(text: pl.Expr) -> pl.Expr:
        risky = text.str.contains(r"^\s*[=+\-@]|^[\t\r]")
        number = text.str.contains(r"^[+\-]?(\d+\.?\d*|\.\d+)([eE][+\-]?\d+)?$")
        return pl.when(risky & ~number).then(pl.lit("'") + text).otherwise(text)

    names = pl.select(defused(pl.lit(pl.Series(frame.columns)))).to_series()
    columns = [
        (pl.select(defused(pl.lit(column))).to_series() if column.dtype == pl.String else column)
        for column in frame
    ]
    safe = pl.DataFrame([column.rename(name) for column, name in zip(columns, names)])
    write_atomically(path, safe.write_csv())
