"""Sparse examples in the svmlight (LIBSVM) text format."""

import io
import math
import re
from itertools import islice

from unpooled.data.readers import limits
from unpooled.data.readers.arrays import checked_arrays
from unpooled.data.sources import Arrays, quoted
from unpooled.errors import DataError

_EXAMPLE = re.compile(rb"[-+.,\deE]+\s+(?:qid:\d+\s+)?\d+:[-+.\w]+(?:\s|$)")
_LABEL_ALONE = re.compile(rb"[-+.\deE]+")


def is_svmlight(content: bytes) -> bool:
    for line in islice(io.BytesIO(content), 1000):
        example = line[:200].partition(b"#")[0].strip()
        if example and not _LABEL_ALONE.fullmatch(example):
            return _EXAMPLE.match(example) is not None
    return False


def read_svmlight(source: str, content: bytes) -> Arrays:
    from sklearn.datasets import load_svmlight_file

    if b"\n" not in content:
        content = content.replace(b"\r", b"\n")
    try:
        # Feature i is always column i: guessing where numbering starts would shift the
        # columns of an owner whose rows happen to lack feature 0.
        x, y = load_svmlight_file(io.BytesIO(content), zero_based=True)
        if x.shape[1] <= limits.MAX_SPARSE_FEATURES:
            return checked_arrays(source, x, y)
    except (ValueError, OverflowError, DataError):
        pass
    # The library does not say where a fault is.
    for row, line in enumerate(io.BytesIO(content), start=1):
        if fault := _fault(line.partition(b"#")[0].decode().split()):
            raise DataError(f"{source}, row {row}: {fault}. Correct or remove the row.")
    raise DataError(f"{source} is not valid svmlight: each row is 'LABEL INDEX:VALUE ...'.")


def _fault(words: list[str]) -> str | None:
    if words and not _is_finite(words[0]):
        return f"the label {quoted(words[0])} is not one finite number"
    previous = -1
    for word in words[1:]:
        index, _, value = word.partition(":")
        if index == "qid":
            continue
        if not re.fullmatch(r"[0-9]{1,30}", index) or not _is_finite(value):
            return f"{quoted(word)} is not INDEX:VALUE with a finite value"
        if int(index) >= limits.MAX_SPARSE_FEATURES:
            return f"feature {index} is past the limit of {limits.MAX_SPARSE_FEATURES:,} features"
        if int(index) <= previous:
            return f"feature {index} follows feature {previous}, and indices must rise"
        previous = int(index)
    return None


def _is_finite(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False
