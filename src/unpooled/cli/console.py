"""What the commands print. Users' text is printed as text, never as markup or escape codes."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, TextIO


def say(text: str = "", file: TextIO | None = None) -> None:
    shown = (each if each.isprintable() or each == "\n" else repr(each)[1:-1] for each in text)
    print("".join(shown) + "\n", end="", file=file, flush=True)  # one write, as threads share it


def say_note(text: str) -> None:
    say(f"Note: {text}", sys.stderr)


def say_warning(text: str) -> None:
    say(f"Warning: {text}", sys.stderr)


def say_error(text: str) -> None:
    say(f"Error: {text}", sys.stderr)


def say_table(rows: Sequence[Sequence[str]], indent: int = 0) -> None:
    """Aligned columns, the first row being the headings."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        say(
            " " * indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip()
        )


def figure(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.4f}" if 1e-3 <= abs(value) < 1e3 else f"{value:.5g}"
    return "undefined" if value is None else str(value)


def figures(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {figure(value)}" for name, value in values.items())
