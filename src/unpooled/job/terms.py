"""A job as the flat list of terms on which sites must agree, without what is local to each."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from unpooled.job.tables import Job

# Where a site keeps its files, how they are written, and what it computes on.
_LOCAL = {
    "data": {"test", "encoding", "separator", "decimal", "date_order", "skip_rows", "sheet"},
    "model": {"source"},
    "training": {"device"},
    "simulate": {"data"},
    "parties": True,
}


def job_terms(job: Job, source_code: bytes | None = None) -> dict[str, str]:
    terms = dict(_flattened(job.model_dump(mode="json", exclude=_LOCAL, exclude_none=True)))  # type: ignore[arg-type]
    if job.model.source and source_code is not None:
        function = job.model.source.rpartition(":")[2]
        terms["model.source"] = f"{function} in sha256:{hashlib.sha256(source_code).hexdigest()}"
    terms["the order of the parties"] = json.dumps(list(job.parties), ensure_ascii=False)
    for name, entry in job.parties.items():
        shared = {
            "data": "given" if entry.data else None,
            "test": "given" if entry.test else None,
            # A party is known by its certificate, so each site may reach it by another route.
            "address": "given" if entry.address else None,
            "organisation": job.organisation(name),
        }
        terms |= {f"parties.{name}.{key}": value for key, value in shared.items() if value}
    return terms


def digest(terms: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps(terms, sort_keys=True).encode()).hexdigest()


def differences(
    ours: Mapping[str, str], theirs: Mapping[str, str], here: str, there: str
) -> list[str]:
    return [
        f"{key[:100]} is {ours.get(key, 'unset')[:100]} {here} and "
        f"{theirs.get(key, 'unset')[:100]} {there}"
        for key in {**ours, **theirs}
        if ours.get(key) != theirs.get(key)
    ]


def _flattened(tables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in tables.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, json.dumps(value, ensure_ascii=False)
