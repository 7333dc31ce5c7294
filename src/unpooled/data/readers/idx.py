"""Folders of IDX files, the format of MNIST and its relatives."""

import math
import re
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unpooled.data.readers.arrays import checked_arrays
from unpooled.data.readers.files import file_bytes
from unpooled.data.sources import Arrays
from unpooled.errors import DataError, listing

TRAIN, TEST = "train", "(?:t10k|test)"
MAGIC = re.compile(rb"\0\0([\x08\x09\x0b-\x0e])([\x01-\x08])")
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_split(folder: Path, split: str) -> Arrays | None:
    """The images of one split with their labels, or None if the folder has no such images."""
    images, labels = _find(folder, split, "images"), _find(folder, split, "labels")
    if images is None:
        return None
    return checked_arrays(str(images), _array(images), None if labels is None else _array(labels))


def _find(folder: Path, split: str, part: str) -> Path | None:
    pattern = re.compile(rf"(?!\.)(?:.*[-_.])?{split}[-_.]{part}[-_.]idx\d.*", re.IGNORECASE)
    try:
        names = {path.name for path in folder.iterdir() if pattern.fullmatch(path.name)}
    except OSError as error:
        raise DataError(f"{folder} cannot be opened: {error.strerror}.") from error
    # Downloaders leave the packed file beside the unpacked one.
    found = sorted(names - {f"{name}.gz" for name in names})
    if len(found) > 1:
        raise DataError(f"{folder} holds several sets of {part}: {listing(found)}. Keep one.")
    return folder / found[0] if found else None


def _array(path: Path) -> NDArray[Any]:
    content = file_bytes(path)
    magic = MAGIC.match(content)
    if magic is None or len(content) < (start := 4 + 4 * content[3]):
        raise DataError(f"{path} does not start as an IDX file does. Fetch it again.")
    shape = struct.unpack(f">{content[3]}I", content[4:start])
    dtype = np.dtype(_TYPES[content[2]])
    size = math.prod(shape) * dtype.itemsize
    if size != len(content) - start or not size:
        raise DataError(
            f"{path} has {len(content) - start:,} bytes of data where its shape {shape} needs "
            f"{size:,}, so it is empty, damaged or cut short. Fetch it again."
        )
    return np.frombuffer(content, dtype, offset=start).reshape(shape).copy()
