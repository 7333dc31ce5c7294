"""What the leader may ask of the owners' data, and who adds the noise to the answers."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from unpooled.crypto.secure_sum import Graph, Sum, Words
from unpooled.data.private import classes
from unpooled.privacy.preparation import Preparation

# Octave k holds the magnitudes above 2^(k-1), up to 2^k. The first and last take all beyond.
OCTAVES = range(-40, 61)
# The cells of a "magnitudes" histogram that follow the octaves.
ZERO, DATE, TEXT = range(len(OCTAVES), len(OCTAVES) + 3)

Topic = Literal[
    "rows",  # an owner's own number of rows
    "values",  # the common values of a column, by name
    "magnitudes",  # a column's cells, by octave, or as zero, a date or text
    "numbers",  # a column's numbers, each at the nearest point of a grid
    "dates",  # the same for days
    "labels",  # rows, by a public list of labels
    "ballots",  # parties, by a public list of sets of classes
    "classes",  # rows, by the given classes or none of them
]


class Question(msgspec.Struct, frozen=True, omit_defaults=True):
    topic: Topic
    column: str | None = None  # None is the label
    grid: tuple[float, float, int] = (0.0, 0.0, 0)  # the first and last points, and how many
    classes: tuple[str, ...] = ()
    rho: float = 0.0
    delta: float = 0.0

    @property
    def cells(self) -> int:
        """The length of its histogram over all owners, if it has one."""
        return {
            "magnitudes": TEXT + 1,
            "numbers": self.grid[2],
            "dates": self.grid[2],
            "labels": len(classes.LABELS) + 2,
            "ballots": len(classes.BALLOTS) + 2,
            "classes": len(self.classes) + 1,
        }.get(self.topic, 0)


class Reply(msgspec.Struct, frozen=True):
    """The answers that are not histograms."""

    rows: int | None
    # Rows: the values that passed the owner's own threshold, with no weight.
    # Parties: weights, for the trusted leader's eyes.
    values: list[dict[str, int]]


def who_adds_noise(budget: Preparation) -> Literal["central", "distributed", "local"]:
    """To protect rows a few owners' noise is enough, so no leader is shown exact counts."""
    return "distributed" if (budget.unit, budget.noise) == ("row", "central") else budget.noise


def can_name_values(budget: Preparation) -> bool:
    """A party cannot hide behind a threshold of its own, so it needs a trusted leader's."""
    return budget.delta > 0 and (budget.unit == "row" or budget.noise == "central")


def sharing_the_noise(budget: Preparation, graph: Graph) -> int:
    """The fewest owners in a sum whose noise an adversary, who may be an owner, does not know."""
    if who_adds_noise(budget) != "distributed":
        return 1
    return max(1, graph.quorum - max(1, graph.colluding))


def sum_of(questions: Sequence[Question], number: int, graph: Graph) -> Sum:
    return Sum(f"noisy histograms {number}", graph, Words(sum(each.cells for each in questions)))
