"""Time and peak memory to read a CSV file and convert every column.

    python benchmarks/readers.py [--rows 100000 1000000] [--columns 20]

Each file is read in a fresh process, so that one size's peak does not hide another's.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from unpooled.data import cells
from unpooled.data.readers import read
from unpooled.data.sources import Table
from unpooled.job.tables import Data

Result = TypeVar("Result")
STYLES = ("plain", "untidy")


def write_table(path: Path, rows: int, columns: int, style: str) -> None:
    """Numbers, with a category and a date in every ten columns.

    The untidy style has a title, semicolons, decimal commas, dd.mm.yyyy dates, '?' for
    missing cells and separators inside quotes.
    """
    random, untidy = np.random.default_rng(0), style == "untidy"
    towns = pl.Series(["Oslo", "Bern", "Rome; Italy" if untidy else "Rome", None])

    def column(place: int) -> pl.Series:
        if place % 10 == 0:
            return towns.gather(random.integers(len(towns), size=rows))
        if place % 10 == 1:
            return pl.Series(random.integers(20_000, size=rows)).cast(pl.Date)
        if place % 2:
            return pl.Series(random.integers(100_000, size=rows))
        return pl.Series(random.normal(0, 1000, rows).round(2))

    frame = pl.DataFrame({f"c{place}": column(place) for place in range(columns)})
    with path.open("wb") as file:
        if untidy:
            file.write(b"Yearly report\n\n")
            file.flush()
            frame.write_csv(
                file, separator=";", decimal_comma=True, date_format="%d.%m.%Y", null_value="?"
            )
        else:
            frame.write_csv(file)


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(path: Path) -> tuple[float, float, float]:
    """Seconds to read, seconds to convert, and the peak memory beyond the imports' own."""
    settings = Data(partition="horizontal", label="c0")
    converters = {"number": cells.numbers, "date": cells.dates, "category": cells.texts}
    before, start = peak_megabytes(), time.perf_counter()
    table = read(path, settings)
    assert isinstance(table, Table)
    middle = time.perf_counter()
    for name in table.names:
        converters[cells.kind_of(table, name, settings)](table, name, settings)
    return middle - start, time.perf_counter() - middle, peak_megabytes() - before


def in_fresh_process(work: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description="Time and peak memory of the CSV reader.")
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--columns", type=int, default=20)
    options = parser.parse_args()
    print("| File | Rows | Columns | MB | Read (s) | Convert (s) | Peak memory (MB) |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for style in STYLES:
            for rows in options.rows:
                in_fresh_process(write_table, path, rows, options.columns, style)
                reading, converting, peak = in_fresh_process(measure, path)
                print(
                    f"| {style} | {rows:,} | {options.columns:,} | {path.stat().st_size / 1e6:.0f} "
                    f"| {reading:.2f} | {converting:.2f} | {peak:.0f} |"
                )


if __name__ == "__main__":
    main()
