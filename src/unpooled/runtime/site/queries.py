"""The count of rows that a site has helped to score with one run's model."""

from dataclasses import dataclass
from pathlib import Path

from unpooled.runtime.site.policy import Policy
from unpooled.storage.files import read_json, write_json


@dataclass(frozen=True)
class Queries:
    run: Path
    policy: Policy | None

    def charge(self, rows: int) -> None:
        """Rows are counted before they are answered, so a crash never gives any back."""
        path = self.run / "queries.json"
        answered = read_json(path)["rows"] if path.exists() else 0
        if self.policy:
            self.policy.check_queries(answered, rows)
        write_json(path, {"rows": answered + rows}, private=True)
