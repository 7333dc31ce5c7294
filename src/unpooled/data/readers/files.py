"""A file's bytes, unpacked, and the translation of libraries' failures into messages."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from unpooled.data.readers import limits
from unpooled.errors import DataError, Error


@contextmanager
def reading_as(source: str, form: str) -> Iterator[None]:
    """Parsers of binary formats raise nearly anything on damaged input, panics included."""
    try:
        yield
    except (Error, KeyboardInterrupt, SystemExit):
        raise
    except MemoryError as error:
        raise DataError(f"{source} does not fit in memory when read as {form}.") from error
    except BaseException as error:
        # Each Rust extension has a panic class of its own, outside the Exception hierarchy.
        panic = type(error).__name__ == pl.exceptions.PanicException.__name__
        if not (panic or isinstance(error, Exception)):
            raise
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:160]
        raise DataError(
            f"{source} cannot be read as {form} ({cause}). "
            "It may be damaged or cut short: export it again."
        ) from error


def file_bytes(path: Path) -> bytes:
    """The content of a file, unpacked if it is compressed, whatever its name says."""
    source = str(path)
    try:
        content = path.read_bytes()
    except FileNotFoundError as error:
        raise DataError(f"{source} does not exist. Check the path.") from error
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"{source} cannot be opened: {cause}.") from error
    with reading_as(source, "a compressed file"):
        content = _unpacked(source, content)
    if not content:
        raise DataError(f"{source} is empty. Export it again.")
    return content


def _unpacked(source: str, content: bytes) -> bytes:
    stream: io.BufferedIOBase
    if content.startswith(b"\x1f\x8b"):
        stream = gzip.GzipFile(fileobj=io.BytesIO(content))
    elif re.match(rb"BZh\d1AY&SY", content):
        stream = bz2.BZ2File(io.BytesIO(content))
    elif content.startswith(b"\xfd7zXZ\0"):
        stream = lzma.LZMAFile(io.BytesIO(content))  # noqa: SIM115
    else:
        return content
    unpacked = io.BytesIO()
    with stream:
        while piece := stream.read(2**24):
            limits.check_unpacked(source, unpacked.tell() + len(piece))
            unpacked.write(piece)
    return unpacked.getvalue()


def zip_members(source: str, content: bytes) -> list[str]:
    """The names in a zip archive, which is what xlsx and npz files are."""
    with reading_as(source, "an xlsx or npz file"), zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = archive.infolist()
    packed = (member for member in members if member.compress_type != zipfile.ZIP_STORED)
    limits.check_unpacked(source, sum(member.file_size for member in packed))
    return [member.filename for member in members]
