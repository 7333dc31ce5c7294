"""Read the data of the owners that are here, before any party starts."""

from collections.abc import Mapping, Sequence
from typing import Any

from unpooled.data import readers
from unpooled.data.dealing import deal, strata
from unpooled.data.holding import Holding
from unpooled.data.labels import Labels
from unpooled.data.sources import Arrays, Table
from unpooled.job import Data, Job


def read_holdings(
    job: Job, hosted: Sequence[str], sources: Mapping[str, Any], notes: list[str]
) -> dict[str, Holding]:
    """`sources` stand in for the job's paths: a site's --data, or frames passed in Python."""
    if job.simulate:
        whole = Holding("simulate", _read(job.simulate.data, job.data, "simulate", notes), job.data)
        notes += whole.notes
        hands = deal(
            label_strata(whole.labels), len(job.owners), job.simulate.skew, job.training.seed
        )
        return {
            owner: Holding(owner, whole.source.take(rows), job.data)
            for owner, rows in zip(job.owners, hands)
        }
    holdings = {}
    for owner in job.owners:
        if owner in hosted:
            settings = job.data_of(owner)
            source = _read(sources.get(owner, job.parties[owner].data), settings, owner, notes)
            holdings[owner] = Holding(owner, source, settings)
    return holdings


def shared_test_rows(job: Job, hosted: Sequence[str], sources: Mapping[str, Any]) -> Any:
    """Where the test rows that recipients may see are: data.test, or an IDX folder's own."""
    if job.data.test:
        return job.data.test
    entries = job.parties.items()
    paths = [sources.get(name, entry.data) for name, entry in entries if name in hosted]
    for path in [job.simulate.data] if job.simulate else filter(lambda p: p is not None, paths):
        if found := readers.read_test_split(path):
            return found.x, found.y
    return None


def label_strata(labels: Labels) -> Any:
    return strata(labels.numbers() if labels.are_numbers() else labels.texts.to_numpy().astype(str))


def _read(source: Any, settings: Data, owner: str, notes: list[str]) -> Table | Arrays:
    rows = readers.read(source, settings, name=f"the data of '{owner}'")
    if isinstance(rows, Table):
        notes += rows.notes
    return rows
