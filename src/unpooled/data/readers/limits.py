"""Sizes beyond which a source is refused before it can exhaust the machine."""

from unpooled.errors import DataError

MAX_COLUMNS = 20_000
MAX_FIELD = 1_000_000  # characters
MAX_UNPACKED = 2 * 2**30  # bytes that a compressed file may expand to
MAX_CELLS = 500_000_000  # of a Parquet file, whose size on disk says little
MAX_SHEET_CELLS = 50_000_000
MAX_SPARSE_FEATURES = 2**25


def check_columns(source: str, count: int) -> None:
    if count > MAX_COLUMNS:
        raise DataError(
            f"{source} has {count:,} columns, and a table may have {MAX_COLUMNS:,}. "
            "Keep data this wide as an .npz or svmlight file."
        )


def check_unpacked(source: str, size: int) -> None:
    if size > MAX_UNPACKED:
        raise DataError(
            f"{source} unpacks to more than {MAX_UNPACKED / 2**30:g} GiB, the limit for a "
            "compressed file. Store it uncompressed."
        )


def long_field(place: str) -> DataError:
    return DataError(
        f"{place}: a field is longer than the limit of {MAX_FIELD:,} characters. "
        "Look for a quote that is never closed, or set data.separator."
    )
