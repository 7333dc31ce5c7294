"""Commands that look at a job and its data, and train nothing."""

from __future__ import annotations

import json
import textwrap
from typing import TYPE_CHECKING, Annotated

import typer

from unpooled.cli.console import say, say_note, say_table, say_warning
from unpooled.cli.options import JobFile, Overrides
from unpooled.errors import DataError, listing

if TYPE_CHECKING:
    from unpooled.data.statistics import Summary
    from unpooled.methods import Guarantee, Method

_OWNERS_SHOWN = 10


def check(job: JobFile, overrides: Overrides = None) -> None:
    """Check the job and the data that is here, and say what would be disclosed to whom."""
    from unpooled.job import load_job
    from unpooled.methods import arrange

    method = arrange(load_job(job, overrides or ()))

    from unpooled.methods.disclosures import whole_guarantee
    from unpooled.runtime.inspecting import understand
    from unpooled.runtime.modelling import initial_model
    from unpooled.runtime.owners import Inputs, read_holdings, shared_test_rows
    from unpooled.runtime.preparing import prepare, read_test
    from unpooled.runtime.rehearsal import Rehearsal

    inputs = Inputs()
    absent = inputs.absent(method.job)
    if len(absent) == len(method.owners):
        paths = (method.job.parties[owner].data for owner in absent)
        raise DataError(f"No owner's data is here: there is no {listing(paths)}.")
    holdings = read_holdings(method.job, [o for o in method.owners if o not in absent], inputs)
    for owner, holding in list(holdings.items())[:_OWNERS_SHOWN]:
        say(f"{owner}: {len(holding.source):,} rows to train on in {holding.source.source}")
        lines = [(u.column, u.meaning, f"{u.missing:,}", u.disclosed) for u in understand(holding)]
        say_table([("Column", "Read as", "Missing", "Disclosed"), *lines], indent=2)
        say()
    notes = method.notes + [note for own in holdings.values() for note in own.notes]
    agreed = None
    if absent:
        notes.append(f"Not here, and so not checked: the data of {listing(absent)}.")
    else:
        prepared = prepare(method, Rehearsal(method.parties), holdings)
        if (test := shared_test_rows(method.job, method.parties, inputs)) is not None:
            read_test(test, prepared, method.job.data, notes)
        initial_model(method.job, prepared, inputs)
        agreed, notes = prepared.agreed, notes + prepared.notes
        rows = f"{prepared.total_rows:,} {'matched rows' if prepared.layout else 'rows'}"
        say(f"The owners agree: {rows} of shape {prepared.input_shape}.\n")
    say_guarantee(method, whole_guarantee(method, agreed))
    for note in dict.fromkeys(notes):
        say_note(note)
    for warning in method.warnings:
        say_warning(warning)


def say_guarantee(method: Method, guarantee: Guarantee) -> None:
    from unpooled.runtime.folder import group_reveals

    say(textwrap.fill(f"{method.entry.name}: {method.entry.guarantee}", 96))
    for role, names in method.roles.items():
        say(f"Role {role}: {listing(names)}")
    for trusted in guarantee.trusts:
        say(f"Trusts: {trusted}")
    for parties, seen in group_reveals(guarantee.reveals):
        say(f"Disclosed to {listing(parties)}:")
        for item in seen:
            say(f"  - {item}")


def stats(
    job: JobFile,
    overrides: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with bin edges.")] = False,
) -> None:
    """Joint counts, means, spreads, missing rates and histograms by secure sum."""
    import msgspec

    from unpooled.job import load_job
    from unpooled.methods import arrange
    from unpooled.runtime.inspecting import summarise
    from unpooled.runtime.owners import Inputs, read_holdings
    from unpooled.runtime.rehearsal import Rehearsal

    method = arrange(load_job(job, [*(overrides or ()), "data.holdout=0"]))
    for warning in method.warnings:
        say_warning(warning)
    notes: list[str] = []
    holdings = read_holdings(method.job, method.parties, Inputs())
    rows, summaries = summarise(method, Rehearsal(method.parties), holdings, notes)
    for note in dict.fromkeys(notes):
        say_note(note)
    if as_json:
        print(json.dumps({"rows": rows, "columns": msgspec.to_builtins(summaries)}, indent=2))
        return
    say(f"{rows:,} rows over {len(method.owners)} owners")
    say_table(
        [("Column", "Count", "Missing", "Mean", "Spread", "Histogram"), *map(_line, summaries)]
    )


def _line(summary: Summary) -> tuple[str, ...]:
    from unpooled.runtime.inspecting import shown_value

    start = summary.name, f"{summary.count:,}", f"{summary.missing_rate:.1%}"
    if summary.mean is None or summary.spread is None:
        counts = zip([*summary.categories, "(other)"], summary.histogram)
        largest = sorted(counts, key=lambda pair: -pair[1])
        return *start, "", "", listing((f"{name} {count:,}" for name, count in largest if count), 6)
    tallest = max(summary.histogram)
    bars = "".join(" ▁▂▃▄▅▆▇█"[-(-8 * count // tallest)] for count in summary.histogram)
    low, high = (shown_value(summary.type, summary.edges[end]) for end in (0, -1))
    mean, spread = shown_value(summary.type, summary.mean), shown_value("number", summary.spread)
    return *start, mean, spread, f"|{bars}| {low} to {high}"
