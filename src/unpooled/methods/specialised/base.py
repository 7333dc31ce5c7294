"""What the specialised methods share: each discloses all that `fedavg` does, and says what more."""

from typing import ClassVar

from unpooled.methods.base import Guarantee
from unpooled.methods.federated.plain import InTheClear

LINEAR_MODELS = ("linear", "logistic", "svm")
SEES_UPDATES = (
    "Rows stay with their owners, but the coordinator sees every owner's update, from which rows "
    "can be inferred."
)


class Specialised(InTheClear):
    one_model: ClassVar[bool] = True  # otherwise the two lists below say who sees which model

    def guarantee(self) -> Guarantee:
        guarantee = super().guarantee()
        for owner in self.owners:
            guarantee.reveals[owner] += self._owners_learn()
        guarantee.reveals[self.leader] += self._coordinator_learns()
        return guarantee

    def _owners_learn(self) -> list[str]:
        return []

    def _coordinator_learns(self) -> list[str]:
        return []

    def _seen_by_all(self) -> list[str]:
        seen = super()._seen_by_all()
        return [item for item in seen if self.one_model or not item.startswith("the model")]
