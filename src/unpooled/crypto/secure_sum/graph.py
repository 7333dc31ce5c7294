"""Who masks with whom: the degree and threshold that give 40-bit statistical security."""

import secrets
from collections.abc import Sequence
from fractions import Fraction
from math import comb

import msgspec

STATISTICAL_BITS = 40
# Up to this size a complete graph costs little, and cannot fail by chance.
_ALWAYS_COMPLETE = 32


class Graph(msgspec.Struct, frozen=True):
    owners: int
    degree: int
    threshold: int  # shares that rebuild a key
    quorum: int  # the fewest inputs that an opened sum may contain
    colluding: int  # owners that may pool their views with the coordinator
    # With a roster the sum is signed. It names owners 1 to n, as each of them knows for itself.
    roster: tuple[str, ...] = ()
    context: bytes = b""  # what else those owners must agree on, such as the job

    def about(self, digest: bytes) -> "Graph":
        """The same graph, for owners who must also have been told the same thing."""
        return msgspec.structs.replace(self, context=self.context + digest)

    def draw(self) -> dict[int, list[int]]:
        """Neighbours for owners 1 to n: those nearest on a randomly ordered circle (Harary)."""
        circle = list(range(1, self.owners + 1))
        if self.degree == self.owners - 1:
            return {owner: [other for other in circle if other != owner] for owner in circle}
        secrets.SystemRandom().shuffle(circle)
        offsets = [step for step in range(-self.degree // 2, self.degree // 2 + 1) if step]
        return {
            owner: sorted(circle[(place + step) % self.owners] for step in offsets)
            for place, owner in enumerate(circle)
        }


def design_graph(owners: int, colluding: int, quorum: int, sums: int) -> Graph:
    """The sparsest graph on which all of `sums` sums are private and recoverable, but for 2^-40.

    All owners beyond the quorum may vanish. Neither they nor the colluders depend on the graph.
    """
    if not colluding < quorum <= owners:
        raise ValueError("the quorum must outnumber the colluders")
    if owners > _ALWAYS_COMPLETE:
        allowed = Fraction(1, sums << STATISTICAL_BITS)
        for degree in range(2, owners - 1, 2):
            risks = failure_chances(owners, colluding, owners - quorum, degree)
            if safe := [threshold for threshold, risk in risks.items() if risk <= allowed]:
                return Graph(owners, degree, max(safe), quorum, colluding)
    return Graph(owners, owners - 1, quorum, quorum, colluding)


def signed_graph(roster: Sequence[str], colluding: int, quorum: int, context: bytes = b"") -> Graph:
    """Against a coordinator that lies.

    The graph is complete: a sparse one is private only if the dropouts do not depend on it, and
    this coordinator would choose both.
    """
    owners = len(roster)
    if not least_signed_quorum(owners, colluding) <= quorum <= owners:
        raise ValueError("any two quorums must share an honest owner")
    return Graph(owners, owners - 1, quorum, quorum, colluding, tuple(roster), context)


def least_signed_quorum(owners: int, colluding: int) -> int:
    """Any two sets of this size share an honest owner, who signs only one list of survivors."""
    return (owners + colluding) // 2 + 1


def failure_chances(
    owners: int, colluding: int, vanishing: int, degree: int
) -> dict[int, Fraction]:
    """For each threshold, an exact union bound on the three ways in which one sum can fail."""
    # The honest survivors fall into separate groups, whose sums would show separately, only if
    # the circle has two gaps, each of degree / 2 colluding or vanished owners in a row.
    cut = Fraction(comb(owners, 2) * comb(colluding + vanishing, degree), comb(owners, degree))
    # An owner's neighbours are a uniform sample of the others.
    samples = comb(owners - 1, degree)
    exposing = _samples_with_at_least(owners - 1, colluding, degree)
    losing = _samples_with_at_least(owners - 1, vanishing, degree)
    return {
        threshold: cut
        + Fraction(owners * (exposing[threshold] + losing[degree - threshold + 1]), samples)
        for threshold in range(1, degree + 1)
    }


def _samples_with_at_least(population: int, marked: int, size: int) -> list[int]:
    """Entry i counts the samples of this size that hold i or more marked members."""
    tails = [0] * (size + 2)
    for hits in range(size, -1, -1):
        tails[hits] = tails[hits + 1] + comb(marked, hits) * comb(population - marked, size - hits)
    return tails
