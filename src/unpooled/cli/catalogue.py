"""The command that lists the methods."""

import json
import textwrap
from typing import Annotated

import typer

from unpooled.cli.console import say, say_table


def methods(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="One method.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a list in JSON.")] = False,
) -> None:
    """List the methods, or show one with its options and guarantee."""
    from unpooled.methods import CATALOGUE, find

    entries = [each.entry for each in ([find(name)] if name else CATALOGUE.values())]
    if as_json:
        print(json.dumps([entry.as_json() for entry in entries], indent=2))
    elif not name:
        rows = [(e.name, e.route, ", ".join(e.partitions), e.summary) for e in entries]
        say_table([("Name", "Route", "Partitions", "What it does"), *rows])
    else:
        [entry] = entries
        sections = {
            f"{entry.name} ({entry.route}, {entry.tier})": [entry.summary, f"From {entry.source}."],
            "Trains": [", ".join(entry.models), "on data that is " + " or ".join(entry.partitions)],
            "Guarantee": [entry.guarantee],
            "Options": [f"{key}: {text}" for key, text in entry.as_json()["options"].items()],
            "Deviations from the paper": list(entry.deviations),
        }
        for title, paragraphs in sections.items():
            say(title)
            for text in paragraphs:
                say(textwrap.fill(text, 96, initial_indent="  ", subsequent_indent="    "))
