"""Writing files whole or not at all, and reading back the ones that carry a format number."""

import json
import os
import secrets
from functools import partial
from pathlib import Path
from typing import Any

from unpooled.errors import DataError, JobError

FORMAT = 1


def write_atomically(path: Path, content: bytes | str, *, private: bool = False) -> None:
    draft = path.with_name(f".{secrets.token_hex(6)}.part")
    mode = 0o600 if private else 0o666
    try:
        path.parent.mkdir(0o700 if private else 0o777, parents=True, exist_ok=True)
        try:
            with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise JobError(f"Cannot write {path}: {error.strerror}.") from error


def write_json(path: Path, record: dict[str, Any], *, private: bool = False) -> None:
    text = json.dumps({"format": FORMAT, **record}, indent=2, ensure_ascii=False, allow_nan=False)
    write_atomically(path, text + "\n", private=private)


def read_json(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise DataError(f"{path} is damaged: {error}.") from error
    found = record.get("format") if isinstance(record, dict) else None
    if found != FORMAT:
        raise DataError(
            f"{path} has format {found!r}, and this version reads format {FORMAT}. "
            "If a later version wrote it, upgrade unpooled."
        )
    return dict(record)
