"""Commands that make a job."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from unpooled.cli.console import say, say_note
from unpooled.cli.options import DataKeys

_Label = Annotated[str | None, typer.Option(metavar="COL", help="The column to predict.")]
_Ids = Annotated[list[str] | None, typer.Option("--id", metavar="COL", help="An id column.")]


def init(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Your own data.")],
    out: Annotated[Path, typer.Option(metavar="JOB", help="The job file to write.")],
    label: _Label = None,
    ids: _Ids = None,
    partition: Annotated[
        Literal["horizontal", "vertical"], typer.Option(help="Do owners differ in rows or columns?")
    ] = "horizontal",
    keys: DataKeys = None,
) -> None:
    """Draft a commented job from your own file, for the other owners to agree to."""
    from unpooled.job.loading import data_settings
    from unpooled.runtime.drafting import draft_job

    settings = data_settings({"partition": partition, "label": label, "id": ids or []}, keys or ())
    notes: list[str] = []
    draft_job(file, settings, out, notes)
    for note in dict.fromkeys(notes):
        say_note(note)
    say(f"Wrote {out}. To see what it would disclose, and to try it without the other owners:")
    say("  " + shlex.join(["unpooled", "check", str(out)]))
    say("  " + shlex.join(["unpooled", "run", str(out), "--synthetic", "--out", "runs/trial"]))


def split(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A table, arrays or text.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A folder for the files and the job.")],
    label: _Label = None,
    parties: Annotated[int, typer.Option(metavar="N", help="How many owners.")] = 3,
    by: Annotated[
        Literal["rows", "columns"], typer.Option(help="What the owners differ in.")
    ] = "rows",
    ids: _Ids = None,
    skew: Annotated[
        str, typer.Option(metavar="S", help="iid, dirichlet:A, shards:K, or for a play speakers.")
    ] = "iid",
    seed: Annotated[int, typer.Option(min=0, help="Fixes who gets which rows.")] = 0,
    keys: DataKeys = None,
) -> None:
    """Cut one table into owners' files and a test set, and write a job for them."""
    from unpooled.job.loading import data_settings
    from unpooled.runtime import splitting

    partition = "horizontal" if by == "rows" else "vertical"
    settings = data_settings({"partition": partition, "label": label, "id": ids or []}, keys or ())
    notes: list[str] = []
    job = splitting.split(file, settings, parties, skew, seed, out, notes)
    for note in notes:
        say_note(note)
    say(f"Wrote {parties} owners' files and {job}. To train:")
    say("  " + shlex.join(["unpooled", "run", str(job), "--out", str(out / "run")]))
