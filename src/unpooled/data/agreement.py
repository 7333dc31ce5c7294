"""Owners of different rows agree on one schema, through a leader, without showing a row.

1. Each says what columns it has, and the leader settles their types and the task.
2. Each lists its common categories and its classes, where the job does not declare them.
3. Means and variances come from one secure sum.

An owner that joins later, or a run that resumes, takes the schema as it stands.
"""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from unpooled.crypto.secure_sum import Contributor, Graph, Sum, WideIntegers, collect
from unpooled.data import merging
from unpooled.data.holding import SUM_BYTES, Holding, Survey, Vocabulary
from unpooled.data.merging import Draft
from unpooled.data.schema import Schema
from unpooled.errors import BadMessage, Cheating, DataError, Disagreement
from unpooled.job import Data
from unpooled.net import Array, Party, lead_and_follow

Value = TypeVar("Value")


@dataclass(frozen=True)
class Terms:
    """What every party knows from the job."""

    leader: str
    parties: Sequence[str]
    owners: Sequence[str]
    counting: Sequence[str]  # the parties that need every owner's row count
    graph: Graph
    settings: Data
    balanced: bool
    scales_array_labels: bool
    seed: int
    one_source: bool = False  # simulated owners, whose spellings cannot disagree
    absent: Collection[str] = ()  # owners that the leader begins without


class Agreed(msgspec.Struct, frozen=True):
    schema: Schema
    draft: Draft
    total_rows: int
    rows: dict[str, int]  # every owner's at a counting party, else its own


def agree(
    party: Party, terms: Terms, holding: Holding | None, earlier: Agreed | None = None
) -> Agreed:
    lead = partial(_lead, terms, earlier) if party.name == terms.leader else None
    rows, agreed = lead_and_follow(party, lead, partial(_follow, terms, holding))
    assert agreed is not None
    return replace(agreed, rows=rows) if rows else agreed


def admit(
    party: Party, listeners: Sequence[str], owners: Sequence[str], agreed: Agreed
) -> dict[str, int]:
    """At the leader: give parties a schema that is already agreed, and learn the owners' rows."""
    if agreed.draft.noisy is not None:
        # The budget is spent, so an owner that was not counted then counts as a typical one.
        typical = agreed.total_rows // len(agreed.rows)
        rows = {owner: agreed.rows.get(owner, typical) for owner in owners}
        for name in listeners:
            own = {name: rows[name]} if name in rows else {}
            party.tell(name, "opening", replace(agreed, rows=own))
        return rows
    for name in listeners:
        party.tell(name, "opening", replace(agreed, rows={}))
    rows = {owner: party.hear(owner, "rows", int) for owner in owners}
    if odd := [owner for owner, count in rows.items() if not 0 < count < 2**40]:
        raise BadMessage(f"Party '{odd[0]}' gave a number of rows that cannot be right.")
    return rows


def digest_of(told: Draft | Schema, total_rows: int = 0) -> bytes:
    """Owners compare it in a signed sum. Different scales would make one of them stand out."""
    # As it arrives, so that a 0 at the leader and a 0.0 elsewhere count as the same.
    arrived = msgspec.msgpack.decode(msgspec.msgpack.encode(told), type=type(told))
    return hashlib.sha256(msgspec.msgpack.encode([arrived, total_rows])).digest()


def schema_alone(holding: Holding, terms: Terms) -> tuple[Schema, Draft]:
    """The schema that one owner reaches by itself."""
    draft = _first_draft({holding.owner: holding.survey()}, terms, holding.labelled)
    vocabularies = {holding.owner: holding.vocabulary(draft.open_columns, draft.open_classes)}
    draft = merging.with_vocabularies(draft, vocabularies, one_source=True)
    sums = holding.sums(draft.schema, draft.measures_label, draft.counts_classes)
    return merging.with_sums(draft, sums), draft


def add_up(
    party: Party,
    terms: Terms,
    task: Sum,
    value: Callable[[], Array] | None,
    conclude: Callable[[Array], Value],
    kind: type[Value],
) -> Value:
    """A secure sum of the owners' values. The leader sees it, and tells all what it concludes."""

    def lead(party: Party) -> None:
        total, _ = collect(party, task, terms.owners)
        announce(party, terms.parties, task.step("result"), lambda: conclude(total))

    def follow(party: Party) -> Value:
        if value:
            Contributor(party, terms.leader).contribute(task, value)
        return verdict(party, terms.leader, task.step("result"), kind)

    _, result = lead_and_follow(party, lead if party.name == terms.leader else None, follow)
    assert result is not None
    return result


def _first_draft(surveys: Mapping[str, Survey], terms: Terms, labelled: bool = True) -> Draft:
    return merging.from_surveys(
        surveys,
        terms.settings,
        balanced=terms.balanced,
        scales_array_labels=terms.scales_array_labels,
        labelled=labelled,
    )


def _lead(terms: Terms, earlier: Agreed | None, party: Party) -> dict[str, int]:
    owners = [owner for owner in terms.owners if owner not in terms.absent]
    if earlier:
        return earlier.rows | admit(party, terms.parties, owners, earlier)
    for name in terms.parties:
        party.tell(name, "opening", None)
    surveys = {owner: party.hear(owner, "survey", Survey) for owner in owners}

    def settle_columns() -> Draft:
        draft = _first_draft(surveys, terms)
        merging.check_names(surveys, terms.settings)
        return draft

    draft = announce(party, terms.parties, "columns", settle_columns)
    vocabularies = {owner: party.hear(owner, "vocabulary", Vocabulary) for owner in owners}
    for owner, vocabulary in vocabularies.items():
        if len(vocabulary.categories) != len(draft.open_columns) or surveys[owner].rows < 1:
            raise BadMessage(f"Party '{owner}' described its data inconsistently.")

    def settle_categories() -> Draft:
        merged = merging.with_vocabularies(draft, vocabularies, one_source=terms.one_source)
        merging.require_features(merged.schema, merged.notes)
        return merged

    draft = announce(party, terms.parties, "categories", settle_categories)
    sums: list[int] = []
    if draft.sum_length:
        task, group = _statistics(terms, draft)
        sums = group.decode(collect(party, task, terms.owners)[0])
    announce(party, terms.parties, "schema", lambda: merging.with_sums(draft, sums))
    rows = {owner: survey.rows for owner, survey in surveys.items()}
    total = sum(rows.values())
    for name in terms.parties:
        own = {name: rows[name]} if name in rows else {}
        party.tell(name, "rows", (total, rows if name in terms.counting else own))
    return rows


def _follow(terms: Terms, holding: Holding | None, party: Party) -> Agreed:
    leader = terms.leader

    def check_offered(schema: Schema, others: Sequence[str] = ()) -> None:
        if holding and not holding.offers([*others, *(each.name for each in schema.features)]):
            raise BadMessage(f"Party '{leader}' asked for a column that the job leaves out.")

    def check_exact(draft: Draft) -> None:
        if draft.noisy is not None:  # owners would drop the rows of classes that it leaves out
            raise BadMessage(f"Party '{leader}' claimed noisy statistics, in a job without any.")

    opening: type[Agreed | None] = Agreed | None  # type: ignore[assignment]
    if earlier := party.hear(leader, "opening", opening):
        if not holding:
            return earlier
        check_offered(earlier.schema)
        check_exact(earlier.draft)
        party.tell(leader, "rows", len(holding.source))
        return replace(earlier, rows={party.name: len(holding.source)})
    if holding:
        party.tell(leader, "survey", holding.survey())
    draft = verdict(party, leader, "columns", Draft)
    check_offered(draft.schema, draft.open_columns)
    if holding:
        party.tell(leader, "vocabulary", holding.vocabulary(draft.open_columns, draft.open_classes))
    draft = verdict(party, leader, "categories", Draft)
    check_offered(draft.schema)
    check_exact(draft)
    if holding and draft.sum_length:
        task, group = _statistics(terms, draft)
        sums = holding.sums(draft.schema, draft.measures_label, draft.counts_classes)
        Contributor(party, leader).contribute(task, lambda: group.encode(sums))
    schema = verdict(party, leader, "schema", Schema)
    check_offered(schema)
    total, rows = party.hear(leader, "rows", tuple[int, dict[str, int]])
    # This count weights the owner's updates. With 0 for all others, a sum would be one update.
    if holding and rows.get(party.name) != len(holding.source):
        raise Cheating(f"Party '{leader}' gave '{party.name}' a row count that is not its own.")
    return Agreed(schema, draft, total, rows)


def _statistics(terms: Terms, draft: Draft) -> tuple[Sum, WideIntegers]:
    group = WideIntegers(draft.sum_length, SUM_BYTES)
    return Sum("column statistics", terms.graph.about(digest_of(draft)), group), group


def announce(
    party: Party, listeners: Sequence[str], step: str, decide: Callable[[], Value]
) -> Value:
    """Tell everyone a decision, or the problem with the data that prevents one."""
    try:
        decision = decide()
    except DataError as error:
        for name in listeners:
            party.tell(name, step, str(error))
        party.links.flush()
        raise Disagreement(str(error)) from None
    for name in listeners:
        party.tell(name, step, decision)
    return decision


def verdict(party: Party, leader: str, step: str, kind: type[Value]) -> Value:
    """The other side of `announce`."""
    either: type[Value | str] = kind | str  # type: ignore[assignment]
    heard = party.hear(leader, step, either)
    if isinstance(heard, str):
        raise Disagreement(heard)
    return heard
