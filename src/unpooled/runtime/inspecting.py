"""Look at a job's data without training: what `check` and `stats` show."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from unpooled.data import cells
from unpooled.data.agreement import schema_alone
from unpooled.data.holding import Holding
from unpooled.data.labels import declaration, declared_classes
from unpooled.data.merging import Draft
from unpooled.data.schema import Feature
from unpooled.data.sources import Arrays, Table
from unpooled.data.statistics import Summary, joint_summaries, own_summaries
from unpooled.errors import listing
from unpooled.methods import Method
from unpooled.methods.disclosures import thin_columns_warning
from unpooled.runtime.host import Host
from unpooled.runtime.preparing import prepare, terms_of


@dataclass(frozen=True)
class Understood:
    column: str
    meaning: str
    missing: int
    disclosed: str


def understand(holding: Holding) -> Iterator[Understood]:
    """One owner's columns as they were read, for that owner's eyes."""
    source, settings = holding.source, holding.settings
    survey = holding.survey()
    if isinstance(source, Arrays):
        yield Understood("x", f"rows of shape {survey.array_shape}", 0, "its shape")
    else:
        ids = {source.find(name) for name in settings.id}
        for name in source.names:
            if name in ids:
                matched = "matched ids, to the other owners"
                yield Understood(
                    name, "id", 0, matched if settings.partition == "vertical" else "nothing"
                )
            elif name in survey.columns:
                yield _understand_feature(holding, source, name, survey.columns[name])
            elif not (holding.labelled and name == holding.labels.column):
                yield Understood(name, "ignored", 0, "nothing")
    if holding.labelled:
        if settings.task == "regression" or survey.looks_continuous:
            meaning = "label: a quantity"
            told = "nothing" if declaration(settings, settings.label).range else "mean and variance"
        else:
            classes = declared_classes(settings) or holding.vocabulary([], True).classes
            meaning = f"label: classes {listing(classes)}"
            told = "nothing" if declared_classes(settings) else "its classes"
        yield Understood(holding.labels.column, meaning, 0, told)


def _understand_feature(holding: Holding, table: Table, name: str, kind: str) -> Understood:
    declared = declaration(holding.settings, name)
    if kind in ("number", "date"):
        values = holding.values(Feature(name, "number" if kind == "number" else "date"))
        known = values[~np.isnan(values)]
        ends = [shown_value(kind, end) for end in (known.min(), known.max())] if len(known) else []
        summed = ", in a secure sum" if holding.settings.partition == "horizontal" else ""
        told = "nothing: its range is declared" if declared.range else f"mean and variance{summed}"
        return Understood(name, f"{kind} {' to '.join(ends)}", len(values) - len(known), told)
    missing = cells.texts(table, name, holding.settings).null_count()
    if kind != "category":
        meaning = "names or identifiers, left out" if kind == "identifier" else "empty, or nearly"
        return Understood(name, meaning, missing, "no values")
    meaning = f"category, {len(holding.category_counts(name)):,} values"
    if declared.categories:
        return Understood(name, meaning, missing, "nothing: its categories are declared")
    common = holding.common_categories(name)
    return Understood(
        name, meaning, missing, f"categories {listing(common, 30)}" if common else "no values"
    )


def shown_value(kind: str, value: float) -> str:
    if kind == "date":
        return str(np.datetime64(int(value // 1), "D"))
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def summarise(
    method: Method, engine: Host, holdings: Mapping[str, Holding], notes: list[str]
) -> tuple[int, list[Summary]]:
    """The joint row count and each column's figures.

    In a vertical job a column is one owner's, so its figures are worked out there. Only what
    matching discloses is sent.
    """
    prepared = prepare(method, engine, holdings)
    notes += prepared.notes
    if prepared.layout:
        own = [
            (each, schema_alone(each, terms_of(method))[0]) for each in prepared.holdings.values()
        ]
        return prepared.total_rows, [line for pair in own for line in own_summaries(*pair)]
    if isinstance(prepared.agreed, Draft) and prepared.agreed.thin_columns:
        notes.append(f"In this job {thin_columns_warning(prepared.agreed)}.")
    terms, rows = terms_of(method), prepared.total_rows
    results = engine.run(
        lambda party: joint_summaries(party, terms, prepared.schema, rows, holdings.get(party.name))
    )
    return rows, results[engine.hosted[0]]
