"""Two-point reports of weights, split up and shuffled (`ldp-fl`)."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from unpooled.methods.base import Entry, Task
from unpooled.methods.local_dp.shuffling import Shuffling, ShufflingOptions

if TYPE_CHECKING:
    from unpooled.federated.aggregation.sampled import Sampled
    from unpooled.federated.algorithms.bounded import Bounded
    from unpooled.federated.setting import Setting


class LdpFlOptions(ShufflingOptions):
    ranges: Literal["weight", "layer"] = Field(
        "weight",
        description='"weight": within `clip` of the public weight (default); "layer": its span',
    )


class LdpFl(Shuffling):
    entry = Entry(
        name="ldp-fl",
        summary="Owners report weights as one of two values, which a shuffler mixes one by one.",
        route="dp-fl",
        source=(
            "Sun, Qian and Chen, IJCAI 2021, with the bound on shuffling of Feldman, McMillan and "
            "Talwar, FOCS 2021"
        ),
        guarantee=(
            "All that the coordinator sees in the run is (epsilon, delta)-private for each unit "
            "of data, unless it colludes with the shuffler, or more owners collude than the job "
            "allows for. The shuffler reads no value."
        ),
        deviations=(
            "Epsilon is the total over all weights and rounds. The paper's is for one weight in "
            "one round.",
            "A shuffler that holds a round's sealed values and permutes them takes the place of "
            "an anonymous channel with random delays.",
            "By default an owner reports 50 weights drawn at random, and not all.",
            'By default a range is centred on the public weight. ranges = "layer" is the '
            "paper's, taken from the public model alone.",
        ),
        options=LdpFlOptions,
        tier="reference",
        dp=True,
    )

    options: LdpFlOptions

    def _seen_by_shuffler(self) -> list[str]:
        return ["sealed values that it cannot read, one from each fixed group of coordinates"]

    def _form(self, size: int, count: int) -> Sampled:
        from unpooled.federated.aggregation.sampled import Sampled
        from unpooled.privacy.randomisers import two_point

        return Sampled(size, count, two_point(self._settle(count)))

    def _algorithm(self, setting: Setting, task: Task) -> Bounded:
        from unpooled.federated.algorithms.bounded import LayerRanges

        usual = super()._algorithm(setting, task)
        if self.options.ranges == "weight":
            return usual
        layers = [each.numel() for each in task.module.parameters() if each.requires_grad]
        pace = replace(usual.pace, rate=setting.server_rate or 1.0)
        return LayerRanges(setting, usual.clip, pace, layers)
