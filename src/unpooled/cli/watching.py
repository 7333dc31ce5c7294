"""A run's progress: a bar on a terminal, and plain lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import rich.console
import rich.progress

from unpooled.cli.console import figures, say, say_note, say_warning
from unpooled.net import Progress
from unpooled.runtime.listener import Listener

_SECONDS_BETWEEN_LINES = 5


class _Watcher(Listener):
    def __init__(self, bar: rich.progress.Progress | None, title: str) -> None:
        self._bar, self._title = bar, title
        self._task = bar.add_task(title, total=None) if bar else None
        self._last_line = -float(_SECONDS_BETWEEN_LINES)

    def note(self, text: str) -> None:
        say_note(text)

    def warn(self, text: str) -> None:
        say_warning(text)

    def progress(self, progress: Progress) -> None:
        shown = {k: v for k, v in (progress.figures or {}).items() if isinstance(v, float)}
        if self._bar and self._task is not None:
            title = f"{self._title} {figures(shown)}"
            self._bar.update(
                self._task, completed=progress.done, total=progress.total, description=title
            )
        elif progress.done == progress.total and not progress.figures:
            return
        elif (
            progress.done == progress.total
            or time.monotonic() > self._last_line + _SECONDS_BETWEEN_LINES
        ):
            self._last_line = time.monotonic()
            say(
                f"{self._title}: {progress.done}/{progress.total} {figures(shown)}".rstrip(),
                sys.stderr,
            )


@contextmanager
def watching(title: str) -> Iterator[Listener]:
    if not sys.stderr.isatty():
        yield _Watcher(None, title)
        return
    columns = (
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeRemainingColumn(),
    )
    console = rich.console.Console(stderr=True)
    with rich.progress.Progress(*columns, console=console, transient=True) as bar:
        yield _Watcher(bar, title)
