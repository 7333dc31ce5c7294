"""One owner's exact answers, before any noise. A row counts at most once in each."""

from collections import Counter

import numpy as np
import polars as pl

from unpooled.data.cells.columns import Columns, Measure
from unpooled.data.cells.spelling import stored
from unpooled.data.holding import E_MAIL, Holding, measurements
from unpooled.data.labels import class_key
from unpooled.data.private import classes
from unpooled.data.private.cells_alone import read_alone, require_read_alone
from unpooled.data.private.questions import DATE, OCTAVES, TEXT, ZERO, Question
from unpooled.data.schema import Feature
from unpooled.data.sources import Table
from unpooled.net import Array


def histogram(holding: Holding, question: Question) -> Array:
    counts = np.zeros(question.cells, np.int64)
    if question.topic == "magnitudes":
        counts += np.bincount(_magnitudes(holding, question), minlength=len(counts))
    elif question.topic in ("numbers", "dates"):
        counts += np.bincount(_nearest_points(holding, question), minlength=len(counts))
    elif question.topic == "ballots":
        if places := {*map(classes.place_of, _class_counts(holding))}:
            counts[classes.ballot_for(places)] = 1
    elif question.topic == "labels":
        for name, count in _class_counts(holding).items():
            counts[classes.place_of(name)] += count
    else:
        numbers = {class_key(name): place for place, name in enumerate(question.classes)}
        for name, count in _class_counts(holding).items():
            counts[numbers.get(class_key(name), -1)] += count
    return counts


def require_own_points(holding: Holding, question: Question) -> None:
    """Raise if one row could move others on the grid. A label may only now prove a quantity."""
    if question.topic in ("numbers", "dates"):
        measure: Measure = "number" if question.topic == "numbers" else "date"
        require_read_alone(*_column(holding, question), measure, holding.settings)


def value_counts(holding: Holding, question: Question) -> dict[str, int]:
    if question.column is None:
        # Each spelling is counted apart, since a single row could otherwise choose a class's.
        return _class_counts(holding)
    counts = holding.category_counts(question.column)
    return dict(counts.filter(~pl.col("value").str.contains(E_MAIL)).iter_rows())


def _class_counts(holding: Holding) -> Counter[str]:
    names, counts = holding.labels.classes(), Counter[str]()
    for spelling, count in Counter(holding.labels.texts.to_list()).items():
        counts[names[spelling]] += count
    return counts


def _column(holding: Holding, question: Question) -> tuple[Table, str]:
    if question.column is None:
        return holding.labels.table, holding.labels.column
    assert isinstance(holding.source, Table)
    return holding.source, holding.source.find(question.column) or question.column


def _magnitudes(holding: Holding, question: Question) -> Array:
    """Each cell is judged by itself: a column's type, which one row can tip, plays no part."""
    table, name = _column(holding, question)
    columns, dtype = Columns.of(table, holding.settings), stored(table, name).dtype
    parsed = columns.parsed("number", name)
    if dtype == pl.Boolean or dtype.is_temporal():
        return np.full(columns.texts(name).count(), TEXT if dtype == pl.Boolean else DATE)
    values = read_alone(table, name, "number", holding.settings)
    fractions, exponents = np.frexp(np.abs(values))
    places = np.clip(exponents - (fractions == 0.5), OCTAVES[0], OCTAVES[-1]) - OCTAVES[0]
    places[values == 0] = ZERO
    if not np.all(parsed.readable[parsed.present]):
        words = np.where(columns.parsed("date", name).readable, DATE, TEXT)
        places = np.where(parsed.readable, places, words)
    counted: Array = places[parsed.present]
    return counted


def _nearest_points(holding: Holding, question: Question) -> Array:
    table, name = _column(holding, question)
    feature = Feature(name, "number" if question.topic == "numbers" else "date")
    values, (low, high, points) = measurements(table, feature, holding.settings), question.grid
    shares = (np.clip(values[~np.isnan(values)], low, high) - low) / (high - low)
    places: Array = np.rint(shares * (points - 1)).astype(np.int64)
    return places
