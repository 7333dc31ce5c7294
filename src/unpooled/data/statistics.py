"""Joint counts, means, spreads, missing rates and histograms, from one more secure sum."""

from collections.abc import Iterator, Sequence
from itertools import islice

import msgspec
import numpy as np
from msgspec.structs import replace

from unpooled.crypto.secure_sum import Sum, WideIntegers
from unpooled.data.agreement import Terms, add_up, digest_of
from unpooled.data.holding import SUM_BYTES, Holding
from unpooled.data.merging import scale_from
from unpooled.data.schema import Feature, Schema
from unpooled.net import Array, Party

BINS = 12


class Summary(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    type: str
    count: int
    missing_rate: float
    # Counts by bin or by category. The first and last bins take everything beyond the edges.
    histogram: list[int]
    mean: float | None = None  # days since 1970 for a date
    spread: float | None = None
    edges: list[float] = []
    categories: list[str] = []  # the histogram has one more entry, for all other values


def joint_summaries(
    party: Party, terms: Terms, schema: Schema, rows: int, holding: Holding | None
) -> list[Summary]:
    columns = _columns(schema, terms.settings.label or "y")
    group = WideIntegers(sum(map(_length, columns)), SUM_BYTES)
    # Without an owner who was in the schema's sum, the difference of the two sums would be that
    # owner's own figures, and its rows would pass for missing values.
    graph = replace(terms.graph, quorum=len(terms.owners)).about(digest_of(schema))
    return add_up(
        party,
        terms,
        Sum("histograms", graph, group),
        (lambda: group.encode(_tallies(holding, schema))) if holding else None,
        lambda total: _summaries(columns, group.decode(total), rows),
        list[Summary],
    )


def own_summaries(holding: Holding, schema: Schema) -> list[Summary]:
    """The same figures for one owner's rows, with nothing sent."""
    columns = _columns(schema, holding.settings.label or "y")[
        : len(schema.features) + holding.labelled
    ]
    return _summaries(columns, _tallies(holding, schema), len(holding.source))


def _columns(schema: Schema, label_name: str) -> list[Feature]:
    label = schema.label
    if label.task == "classification":
        return [*schema.features, Feature(label_name, "category", label.classes)]
    return [*schema.features, Feature(label_name, "number", mean=label.mean, spread=label.spread)]


def _length(column: Feature) -> int:
    return column.width + 1 if column.kind == "category" else 3 + BINS


def _edges(column: Feature) -> Array:
    """Edges follow from what is already known, so no owner's least or greatest value shows."""
    reach = 3 * (column.spread or 1)
    return np.linspace(*(column.limits or (column.mean - reach, column.mean + reach)), BINS + 1)


def _tallies(holding: Holding, schema: Schema) -> list[int]:
    def of_numbers(column: Feature, values: Array) -> list[int]:
        moments = holding.moments(column.name, values)
        known = values[~np.isnan(values)][: moments[0]]  # none, if too few to disclose
        bins = np.searchsorted(_edges(column)[1:-1], known, side="right")
        return moments + np.bincount(bins, minlength=BINS).tolist()  # type: ignore[no-any-return]

    tallies: list[int] = []
    for feature in schema.features:
        if feature.kind == "category":
            counts = dict(holding.category_counts(feature.name).iter_rows())
            tallies += [*(counts.pop(name, 0) for name in feature.categories), sum(counts.values())]
        else:
            tallies += of_numbers(feature, holding.values(feature))
    label = _columns(schema, "")[-1]
    if holding.labelled and label.kind == "category":
        tallies += np.bincount(holding.labels.encode(schema.label), None, label.width + 1).tolist()
    elif holding.labelled:
        tallies += of_numbers(label, holding.labels.numbers())
    return tallies


def _summaries(columns: Sequence[Feature], tallies: Sequence[int], rows: int) -> list[Summary]:
    totals = iter(tallies)
    return [_summary(column, totals, rows) for column in columns]


def _summary(column: Feature, totals: Iterator[int], rows: int) -> Summary:
    if column.kind == "category":
        counts = list(islice(totals, column.width + 1))
        names = list(column.categories)
        return Summary(
            column.name, "category", sum(counts), 1 - sum(counts) / rows, counts, categories=names
        )
    scale, counts = scale_from(totals), list(islice(totals, BINS))
    mean, spread = (scale["mean"], scale["spread"]) if sum(counts) else (None, None)
    edges = _edges(column).tolist()
    return Summary(
        column.name, column.kind, sum(counts), 1 - sum(counts) / rows, counts, mean, spread, edges
    )
