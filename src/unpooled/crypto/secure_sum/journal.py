"""What a party must still know after a restart, so that it cannot be made to answer twice."""

from unpooled.net import Party
from unpooled.storage.files import read_json, write_json

LAST_MODEL = "the last model"


class Journal:
    """A file beside the party's checkpoints. It holds hashes, names and signatures, and no key."""

    def __init__(self, party: Party) -> None:
        self._path = party.checkpoints and party.checkpoints.folder / "journal.json"
        saved = read_json(self._path) if self._path and self._path.exists() else {}
        self._entries: dict[str, str] = saved.get("entries", {})

    def get(self, key: str) -> str:
        return self._entries.get(key, "")

    def put(self, key: str, value: str) -> None:
        if self._entries.get(key) != value:
            self._entries[key] = value
            if self._path:
                write_json(self._path, {"entries": self._entries}, private=True)
