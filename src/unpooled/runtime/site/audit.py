"""A site's audit log: a line of JSON for each event, only ever added to."""

import datetime
import json
import os
import threading
from functools import partial
from pathlib import Path
from typing import Any

from unpooled.errors import JobError
from unpooled.storage.files import FORMAT


class Audit:
    """Lines wait in memory until `begin`, so a job that reaches nobody leaves no file."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._begun = path, False
        self._waiting: list[str] = []
        self._lock = threading.Lock()
        if path:
            nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
            if not os.access(nearest, os.W_OK) or nearest.is_dir() == (nearest == path):
                raise JobError(f"Cannot write the audit log {path}.")

    def log(self, event: str, **details: Any) -> None:
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")
        line = json.dumps({"format": FORMAT, "time": now, "event": event, **details})
        with self._lock:
            self._waiting.append(line + "\n")
            self._write()

    def begin(self) -> None:
        with self._lock:
            self._begun = True
            self._write()

    def _write(self) -> None:
        if self._begun and self._path and self._waiting:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with open(self._path, "ab", buffering=0, opener=partial(os.open, mode=0o600)) as file:
                file.write("".join(self._waiting).encode())
            self._waiting.clear()
