"""Works out how a text file is encoded, and turns it into UTF-8."""

import codecs
import re

from unpooled.errors import DataError

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_SAMPLE = 4096
_CONTROLS = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1e]")
_HIGH_RUNS = re.compile(rb"[\x80-\xff]+")
# Bytes that Western text hardly uses, and that other code pages use for their letters.
_NOT_WESTERN = re.compile(rb"[\x81-\x83\x86-\x89\x8d\x8f\x90\x98\x9d\xa4\xa6\xa8\xac\xaf\xb8]")
_FIX = 'Save it as UTF-8, or set data.encoding (such as "cp1251", "shift_jis" or "gb18030").'


def as_utf8(source: str, content: bytes, declared: str | None) -> tuple[bytes, list[str]]:
    """The text in UTF-8 without a byte-order mark, and notes on what was detected."""
    encoding = _shown_encoding(content) or declared
    if encoding is None:
        _refuse_binary(source, content)
        encoding = "utf-8" if content.isascii() else _western(source, content)
    if encoding != "utf-8" or not content.isascii():
        content = _recoded(source, content, encoding)
    # DOS programs end a file with Ctrl-Z.
    content = content.removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a")
    _refuse_binary(source, content)
    if (position := content.find(b"\0")) >= 0:
        raise DataError(
            f"{source}, row {_row(content, position)}: there is a NUL byte, so the file is "
            "damaged or not text. Export it again, or set data.encoding."
        )
    detected = encoding not in ("utf-8", declared)
    return content, [f"Read as {encoding}; data.encoding names another."] if detected else []


def _shown_encoding(content: bytes) -> str | None:
    """One job serves every owner, so what a file proves about itself outranks the job."""
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    even, odd = content[:_SAMPLE:2], content[1:_SAMPLE:2]
    for high, low, encoding in (odd, even, "utf-16-le"), (even, odd, "utf-16-be"):
        if high.count(0) > len(high) / 3 and low.count(0) <= len(low) / 20:
            return encoding
    if content.isascii():
        return None
    try:
        content.decode()
    except UnicodeDecodeError:
        return None
    return "utf-8"


def _western(source: str, content: bytes) -> str:
    """Windows-1252, a superset of Latin-1, if the accents look like those of its languages."""
    first = _HIGH_RUNS.search(content)
    start = first.start() if first else 0
    runs = _HIGH_RUNS.findall(content[start : start + 2**20])
    if sum(_is_utf8(run) for run in runs) > len(runs) / 2:
        return "utf-8"  # and damaged: decoding it says where
    foreign = sum(len(run) for run in runs if len(run) > 3 or _NOT_WESTERN.search(run))
    if foreign > sum(map(len, runs)) / 4:
        raise DataError(
            f"{source}, row {_row(content, start)}: the text is neither UTF-8 nor Western "
            f"European. {_FIX}"
        )
    return "cp1252"


def _is_utf8(run: bytes) -> bool:
    return run.decode(errors="ignore").encode() == run


def _recoded(source: str, content: bytes, encoding: str) -> bytes:
    try:
        return content.decode(encoding).encode()
    except UnicodeDecodeError as error:
        row = content[: error.start].decode(encoding, "replace").count("\n") + 1
        raise DataError(f"{source}, row {row}: the text is not valid {encoding}. {_FIX}") from error
    except (LookupError, ValueError) as error:
        raise DataError(
            f"{source} cannot be read with data.encoding = {encoding!r}, which is not a known "
            "text encoding. Use a name such as 'utf-8', 'cp1252' or 'shift_jis'."
        ) from error


def _refuse_binary(source: str, content: bytes) -> None:
    sample = content[:_SAMPLE]
    if len(_CONTROLS.findall(sample)) > max(1, len(sample) / 50):
        raise DataError(
            f"{source} is not text, nor a Parquet, xlsx or npz file. Export the data in one of "
            "those forms; if it is text, set data.encoding."
        )


def _row(content: bytes, position: int) -> int:
    return content.count(b"\n", 0, position) + 1
