"""One run's place in its site's privacy ledger."""

import secrets
import time
from dataclasses import dataclass
from pathlib import Path

from unpooled.errors import DataError
from unpooled.methods.private import Private
from unpooled.privacy.ledger import Account
from unpooled.runtime.site.post import Post
from unpooled.storage.files import read_json, write_json

# The folder holds only the run's name. What it has spent is in the ledger, so an old copy of the
# folder gives nothing back.
_NAME_FILE = "ledger-entry.json"


@dataclass(frozen=True)
class Spending:
    post: Post
    method: Private
    folder: Path
    name: str

    def describe(self) -> str:
        budget, (epsilon, delta) = self.method.budget, self.post.ledger.total(but=self.name)
        return (
            f"This run may spend epsilon {budget.epsilon:g} and delta {budget.delta:g} for each "
            f"{budget.unit}. Other runs in {self.post.ledger.path} have taken epsilon {epsilon:g} "
            f"and delta {delta:g}."
        )

    def begin(self) -> None:
        """All are here, and nothing about the data has been sent."""
        method, name = self.method, self.post.name
        write_json(self.folder / _NAME_FILE, {"run": self.name}, private=True)
        # Owners pay as they answer. A leader without data counts each time that it asks.
        agreed = (self.folder / "checkpoints" / "run.json").exists()
        if name == method.leader and name not in method.owners and not agreed:
            account = Account(self.post.ledger, self.name, method.budget)
            account.charge_preparation(method.preparing, again=True)


def spending_of(post: Post, folder: Path) -> Spending | None:
    """It refuses a run for which the site's totals leave no room."""
    if not isinstance(post.method, Private):
        return None
    name = f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {secrets.token_hex(8)}"
    if (path := folder / _NAME_FILE).exists():
        name = str(read_json(path).get("run"))
    post.ledger.check_room(name, post.method.budget)
    if (folder / "metrics.jsonl").exists() and name not in post.ledger.runs():
        raise DataError(
            f"The ledger {post.ledger.path} has no record of the run in {folder}, so what that run "
            "has spent is unknown. Use the key and policy that it began with, or restore the "
            f"ledger and {path}."
        )
    return Spending(post, post.method, folder, name)
