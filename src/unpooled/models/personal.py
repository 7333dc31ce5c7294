"""A model for each owner. Called as a whole, it averages their predictions."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from unpooled.models.objective import Objective


class Personal(nn.Module):
    def __init__(self, members: Mapping[str, nn.Module], objective: Objective) -> None:
        super().__init__()
        self.owners, self.members = list(members), nn.ModuleList(members.values())
        self._objective = objective

    def of(self, owner: str) -> nn.Module:
        return self.members[self.owners.index(owner)]

    def forward(self, rows: Tensor) -> Tensor:
        """Outputs that stand for the mean of the members' probabilities, or of their values."""
        width = self._objective.outputs
        outputs = torch.stack([member(rows).reshape(-1, width) for member in self.members])
        if self._objective.loss == "squared":
            return outputs.mean(0)
        if width > 1:
            return outputs.log_softmax(-1).logsumexp(0)
        logsigmoid = nn.functional.logsigmoid
        return logsigmoid(outputs).logsumexp(0) - logsigmoid(-outputs).logsumexp(0)


def own_model(module: nn.Module, owner: str) -> nn.Module:
    """The owner's model, whether or not each has its own."""
    return module.of(owner) if isinstance(module, Personal) else module
