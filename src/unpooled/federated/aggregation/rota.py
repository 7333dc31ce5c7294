"""Who reports when under local privacy, and the charge for it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from unpooled.crypto.secure_sum import require_quorum
from unpooled.federated.aggregation.base import Collector
from unpooled.federated.setting import Gathered, Round
from unpooled.net import Array, Party
from unpooled.privacy.accounting import Release
from unpooled.privacy.ledger import Account, Side
from unpooled.storage.checkpoints import Checkpoints


@dataclass(frozen=True)
class Rota:
    """Disjoint, public cohorts report in turn, so a pass over them costs an owner one report."""

    cohorts: Sequence[Sequence[str]]
    quorum: int
    report: Release
    account: Callable[[str, Side], Account]

    def charge(self, owner: Party) -> None:
        """An owner does not rely on the rota: this raises if its own budget is spent."""
        self.account(owner.name, "owner").charge(self.report)


@dataclass
class RotaCollector(Collector):
    rota: Rota

    def __post_init__(self) -> None:
        # Kept apart from the model, so that a cohort which may have reported is not called again.
        own = self.party.checkpoints
        self._saved = Checkpoints(own.folder / "calls") if own else None
        self._calls = max(self._saved.steps(), default=0) if self._saved else 0

    def call(self, number: int, drawn: Sequence[str]) -> Sequence[str] | None:
        turn = self._calls % len(self.rota.cohorts)
        account = self.rota.account(self.party.name, "coordinator")
        if turn == 0:
            if not account.affords(self.rota.report):
                return None
            account.charge(self.rota.report)
        self._calls += 1
        if self._saved:
            self._saved.save(self._calls, {}, {})
        return self.rota.cohorts[turn]

    def require_quorum(self, round: Round, rows: Mapping[str, int], arrived: Sequence[str]) -> None:
        require_quorum(round.label, rows, set(arrived), self.rota.quorum)


def without_loss(mean: Array, rows: Mapping[str, int], arrived: Sequence[str]) -> Gathered:
    present = {owner: rows[owner] for owner in arrived}
    return Gathered(mean, None, arrived, [owner for owner in rows if owner not in present], present)
