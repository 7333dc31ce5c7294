"""From owners' raw data to encoded examples under one schema."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from unpooled.data import cells
from unpooled.data.agreement import Terms, agree
from unpooled.data.encoding import encode_examples
from unpooled.data.examples import Examples
from unpooled.data.holding import Holding, drop_unlabelled
from unpooled.data.merging import Draft
from unpooled.data.reading import read_for
from unpooled.data.schema import Schema
from unpooled.data.sources import Arrays, Table
from unpooled.errors import DataError
from unpooled.job import Data
from unpooled.methods import Engine, Method


@dataclass(frozen=True)
class Prepared:
    schema: Schema
    draft: Draft
    total_rows: int
    rows: Mapping[str, int]
    examples: Mapping[str, Examples]
    conventions: dict[str, str]


def prepare(
    method: Method, engine: Engine, holdings: Mapping[str, Holding], notes: list[str]
) -> Prepared:
    job = method.job
    terms = Terms(
        method.leader,
        method.parties,
        method.owners,
        method.serving,
        method.graph_for_all(),
        job.data,
        balanced=job.training.class_weights == "balanced",
        one_source=job.simulate is not None,
    )
    results = engine.run(lambda party: agree(party, terms, holdings.get(party.name)))
    examples = {
        owner: encode_examples(own.source, results[owner].schema, own.settings, own.notes)
        for owner, own in holdings.items()
    }
    agreed = results[engine.hosted[0]]
    notes += agreed.draft.notes
    notes += [note for own in list(holdings.values())[:20] for note in own.notes]
    return Prepared(
        agreed.schema,
        agreed.draft,
        agreed.total_rows,
        agreed.rows,
        examples,
        _conventions(holdings),
    )


def read_test(source: Any, prepared: Prepared, settings: Data, notes: list[str]) -> Examples:
    def encode(rows: Table | Arrays, settings: Data) -> Examples:
        found = list(rows.notes) if isinstance(rows, Table) else []
        labelled = drop_unlabelled(rows, settings, found)
        if not len(labelled):
            raise DataError(f"{rows.source} has no labelled rows to test on.")
        examples = encode_examples(labelled, prepared.schema, settings, found)
        notes.extend(found)
        return examples

    return read_for(prepared.schema, source, settings, prepared.conventions, encode)


def _conventions(holdings: Mapping[str, Holding]) -> dict[str, str]:
    """The decimal mark and date order, where all the tables here that show one agree."""
    shown: dict[str, set[str]] = {}
    for own in list(holdings.values())[:20]:
        if isinstance(own.source, Table):
            for key, value in cells.found_conventions(
                own.source, own.source.names, own.settings
            ).items():
                shown.setdefault(key, set()).add(value)
    return {key: values.pop() for key, values in shown.items() if len(values) == 1}
