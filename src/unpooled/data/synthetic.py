"""Invented rows for owners whose files are elsewhere. They are noise of the right form."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from unpooled.data import cells
from unpooled.data.holding import Holding
from unpooled.data.labels import declaration
from unpooled.data.sources import Arrays, Table, column_key
from unpooled.errors import JobError
from unpooled.job import Column, Data

_ROWS_WITHOUT_EXAMPLE, _MOST_ROWS = 500, 20_000


def invent(
    absent: Mapping[str, Data], present: Sequence[Holding], seed: int, *, test: bool = False
) -> dict[str, Table | Arrays]:
    """Rows for each absent owner, from the declared columns and else from a file that is here."""
    draw, settings = np.random.default_rng([seed, 5, test]), next(iter(absent.values()))
    example = present[0] if present else None
    source = ((test and example.test) or example.source) if example else None
    rows = len(source) if source else _ROWS_WITHOUT_EXAMPLE
    vertical = settings.partition == "vertical"
    rows = rows if vertical else min(max(rows, 100), _MOST_ROWS)
    if isinstance(source, Arrays):
        return {owner: _arrays_like(source, owner, rows, draw) for owner in absent}

    apart = {column_key(name) for name in [settings.label or "", *settings.id, *settings.ignore]}
    names = {column_key(name): name for name in settings.columns if column_key(name) not in apart}
    held = {column_key(name): name for own in present for name in own.feature_names()}
    if vertical:
        spare = [name for key, name in names.items() if key not in held]
        columns = {
            owner: spare[place :: len(absent)] or [f"invented for {owner}"]
            for place, owner in enumerate(absent)
        }
    elif not (names or held):
        raise JobError("--synthetic needs columns: declare them in [data.columns], as `init` does.")
    else:
        columns = {owner: list((held or names).values()) for owner in absent}
    needs_label = not vertical or not any(own.labelled for own in present)
    tables: dict[str, Table | Arrays] = {}
    for place, (owner, own_settings) in enumerate(absent.items()):
        frame: dict[str, Any] = dict(
            zip(own_settings.id, _ids(source, example, rows, own_settings))
        )
        like = None if vertical else example
        frame |= {name: _values(name, settings, like, rows, draw) for name in columns[owner]}
        frame |= {name: [None] * rows for name in settings.ignore}
        if needs_label and not (vertical and place) and settings.label:
            frame[settings.label] = _labels(settings, like, rows, draw)
        tables[owner] = Table.of(f"the invented rows of '{owner}'", pl.DataFrame(frame))
    return tables


def _arrays_like(source: Arrays, owner: str, rows: int, draw: np.random.Generator) -> Arrays:
    x = draw.random((rows, *source.x.shape[1:]), np.float32)
    y = None if source.y is None else draw.choice(np.unique(source.y), rows)
    return Arrays(f"the invented rows of '{owner}'", x, y)


def _ids(source: Table | None, example: Holding | None, rows: int, settings: Data) -> list[Any]:
    """In a vertical job the ids are those of a file that is here, so that rows match."""
    if source and example and settings.partition == "vertical":
        names = [source.find(name) for name in example.settings.id]
        return [cells.raw_texts(source, name) for name in names if name]
    return [np.arange(rows)] * len(settings.id)


def _values(
    name: str, settings: Data, like: Holding | None, rows: int, draw: np.random.Generator
) -> Any:
    declared = declaration(settings, name)
    table = like.source if like and isinstance(like.source, Table) else None
    own = table.find(name) if table else None
    kind = declared.type or (cells.kind_of(table, own, settings) if table and own else "number")
    if kind == "category":
        common = declared.categories or (like.common_categories(name) if like and own else [])
        return draw.choice(common, rows) if common else [None] * rows
    known = np.empty(0)
    if table and own and kind != "empty":
        known = (cells.numbers if kind == "number" else cells.dates)(table, own, settings)
    if kind == "date":
        days = _numbers(declared, known, rows, draw, (18_000, 1000))
        return pl.Series(days.astype(np.int32)).cast(pl.Date)
    return [None] * rows if kind == "empty" else _numbers(declared, known, rows, draw, (0, 1))


def _numbers(
    declared: Column, known: Any, rows: int, draw: np.random.Generator, usual: tuple[float, float]
) -> Any:
    if declared.range:
        return draw.uniform(declared.range[0], declared.range[1], rows)
    known = known[~np.isnan(known)]
    mean, spread = (known.mean(), known.std()) if len(known) else usual
    return draw.normal(mean, spread, rows)


def _labels(settings: Data, like: Holding | None, rows: int, draw: np.random.Generator) -> Any:
    declared = declaration(settings, settings.label)
    continuous = declared.range or (like and like.survey().looks_continuous)
    if settings.task == "regression" or (settings.task is None and continuous):
        known = like.labels.numbers() if like else np.empty(0)
        return _numbers(declared, known, rows, draw, (0, 1))
    if settings.positive:
        return draw.choice([settings.positive[0], "invented negative"], rows)
    seen = list(like.labels.classes()) if like else ["0", "1"]
    return draw.choice(declared.categories or seen, rows)
