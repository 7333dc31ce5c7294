"""One owner's data, and the little about it that may leave the site."""

import copy
import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Literal

import msgspec
import numpy as np
import polars as pl

from unpooled.data import cells
from unpooled.data.labels import (
    MOST_CLASSES,
    Labels,
    class_key,
    declaration,
    declared_classes,
    is_numeral,
)
from unpooled.data.schema import Feature, Label, Schema
from unpooled.data.sources import Arrays, Table, column_key, notes_on, quoted
from unpooled.errors import DataError, listing
from unpooled.job import Data
from unpooled.net import Array

MOST_CATEGORIES = 5000
# Sums travel as integers in units of 2^-256, with room for the squares of values up to 1e30.
UNIT = 1 << 256
SUM_BYTES = 64
_LARGEST = 1e30
_MOST_INTEGER_CLASSES = 20

E_MAIL = r"\S@\S+\.\S"
_PERSONAL_COLUMNS = {
    *("name", "surname", "email", "emailaddress", "phone", "telephone", "phonenumber"),
    *("address", "ssn", "iban", "passport", "firstname", "lastname", "fullname", "givenname"),
    *("familyname", "username", "patientname", "customername", "clientname"),
}

# "identifier" is text that looks as if it names people; "empty" has next to no values here.
SeenKind = Literal["number", "category", "date", "identifier", "empty"]


class Survey(msgspec.Struct, frozen=True):
    """An owner's first message: the form of its data, and no value from it."""

    rows: int
    columns: dict[str, SeenKind] = {}
    ignored: list[str] = []
    array_shape: tuple[int, ...] = ()
    sparse: bool = False
    looks_continuous: bool = False  # the label; said only if the job leaves the task open
    plain_text: bool = False  # said only in a private job, which then need not find the classes


class Vocabulary(msgspec.Struct, frozen=True):
    """An owner's second message: its common categories, and its classes, where undeclared."""

    categories: list[list[str]]
    classes: list[str]


class Holding:
    """`notes` are for the owner alone, and may quote its data."""

    def __init__(
        self,
        owner: str,
        source: Table | Arrays,
        settings: Data,
        test: Table | Arrays | None = None,
        *,
        labelled: bool = True,
    ) -> None:
        self.owner, self.settings, self.labelled = owner, settings, labelled
        self.notes = notes_on(source) + notes_on(test)
        if labelled:
            source = drop_unlabelled(source, settings, self.notes)
            test = None if test is None else drop_unlabelled(test, settings, self.notes)
        self.source, self.test = source, test
        if not len(source):
            raise DataError(f"Owner '{owner}' has no rows to train on in {source.source}.")

    def with_rows(self, source: Table | Arrays, test: Table | Arrays) -> "Holding":
        """The same owner with some of its rows."""
        fewer = copy.copy(self)
        fewer.source, fewer.test = source, test
        vars(fewer).pop("labels", None)
        return fewer

    def with_notes(self, notes: list[str]) -> "Holding":
        twin = copy.copy(self)
        twin.notes = notes
        return twin

    def feature_names(self) -> list[str]:
        source, settings = self.source, self.settings
        if isinstance(source, Arrays):
            return []
        apart = set(map(source.find, [*settings.ignore, *settings.id, settings.label or ""]))
        return [name for name in source.names if name not in apart]

    def used_columns(self) -> list[str]:
        """The columns that can affect anything that leaves this owner."""
        if isinstance(self.source, Arrays):
            return ["x", "y"]
        ids = self.settings.id if self.settings.partition == "vertical" else []
        return [*ids, *self.feature_names(), *([self.labels.column] if self.labelled else [])]

    def offers(self, names: Iterable[str]) -> bool:
        """Whether none of these is a column that the owner keeps out of the features."""
        source = self.source
        if isinstance(source, Arrays):
            return not list(names)
        return {source.find(name) for name in names} <= {None, *self.feature_names()}

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.source, self.settings)

    def survey(self) -> Survey:
        source, settings = self.source, self.settings
        continuous = self.labelled and settings.task is None and self._label_looks_continuous()
        if isinstance(source, Arrays):
            return Survey(len(source), {}, [], *form_of(source), continuous)
        ignored = [name for name in settings.ignore if source.find(name)]
        columns = {name: self._kind(source, name) for name in self.feature_names()}
        return Survey(len(source), columns, ignored, looks_continuous=continuous)

    def vocabulary(self, columns: Sequence[str], with_classes: bool) -> Vocabulary:
        return Vocabulary(
            [self.common_categories(name) for name in columns],
            self._classes() if with_classes else [],
        )

    def sums(self, schema: Schema, with_label: bool, with_class_counts: bool) -> list[int]:
        """For a secure sum: the count, sum and sum of squares of each measured column."""
        measured = [feature for feature in schema.features if feature.is_measured]
        totals = [
            total
            for feature in measured
            for total in self.moments(feature.name, self.values(feature))
        ]
        if with_label:
            totals += self.moments(self.labels.column, self.labels.numbers())
        if with_class_counts:
            counts = np.bincount(self.labels.encode(schema.label), None, len(schema.label.classes))
            totals += counts.tolist()
        return totals

    def rarest_open_class(self) -> float:
        """The rows in the smallest class that this owner would name to the leader."""
        task = self.settings.task
        if not self.labelled or task == "regression" or declared_classes(self.settings):
            return math.inf
        if task is None and self._label_looks_continuous():
            return math.inf
        return float(self.labels.texts.unique_counts().to_numpy().min())

    def values(self, feature: Feature) -> Array:
        assert isinstance(self.source, Table)
        return measurements(self.source, feature, self.settings)

    def category_counts(self, name: str) -> pl.DataFrame:
        """The columns `value` and `count`."""
        assert isinstance(self.source, Table)
        texts = cells.texts(self.source, self.source.find(name) or name, self.settings)
        return cells.value_keys(texts).drop_nulls().rename("value").value_counts()

    def common_categories(self, name: str) -> list[str]:
        counts = self.category_counts(name)
        safe = (pl.col("count") >= self.settings.rare) & ~pl.col("value").str.contains(E_MAIL)
        common = counts.filter(safe)["value"].sort()
        if len(common) > MOST_CATEGORIES:
            raise DataError(
                f"{self.source.source}: column {quoted(name)} has {len(common):,} categories, and "
                f"the limit is {MOST_CATEGORIES:,}. Add it to data.ignore, or raise data.rare."
            )
        if rare := len(counts) - len(common):
            self.notes.append(
                f"{self.source.source}: {rare:,} rare or personal value(s) of column "
                f"{quoted(name)} are not disclosed, and are left out unless another owner has "
                f"{self.settings.rare} or more rows of them."
            )
        return common.to_list()

    def common_spellings(self, name: str) -> list[str]:
        """The common categories as the file spells them."""
        assert isinstance(self.source, Table)
        spellings = cells.texts(self.source, name, self.settings).drop_nulls().unique().sort()
        by_key = dict(zip(cells.value_keys(spellings), spellings))
        return [by_key[key] for key in self.common_categories(name)]

    def _kind(self, table: Table, name: str) -> SeenKind:
        kind = cells.kind_of(table, name, self.settings)
        declared = declaration(self.settings, name)
        if kind in ("number", "date") and not declared.range:
            return "empty" if self._too_few(self.values(Feature(name, kind))) else kind
        if kind != "category" or declared.type:
            return kind
        counts = self.category_counts(name)
        personal = (
            is_personal(name)
            or 2 * counts["value"].str.contains(E_MAIL).sum() > len(counts)
            or len(counts) > max(20, counts["count"].sum() / 2)
        )
        return "identifier" if personal else kind

    def _label_looks_continuous(self) -> bool:
        keys = {class_key(name) for name in self.labels.texts.unique().head(200)}
        if not all(map(is_numeral, keys)) and not self.labels.are_numbers():
            return False
        values = np.unique(self.labels.numbers())
        return len(values) > _MOST_INTEGER_CLASSES or bool(np.any(values % 1))

    def _classes(self) -> list[str]:
        distinct = self.labels.texts.n_unique()
        if distinct > min(MOST_CLASSES, max(_MOST_INTEGER_CLASSES, len(self.source) // 2)):
            raise DataError(
                f"{self.source.source}: the label {quoted(self.labels.column)} has {distinct:,} "
                f"different values in {len(self.source):,} rows, too many to be classes. For a "
                'quantity use model.kind = "linear", or "mlp" with data.task = "regression"; '
                "otherwise list its categories in [data.columns]."
            )
        return sorted(set(self.labels.classes().values()))

    def _too_few(self, values: Array) -> bool:
        """The statistics of a nearly empty column would be its cells."""
        return bool(np.sum(~np.isnan(values)) < min(self.settings.rare, len(values)))

    def moments(self, name: str, values: Array) -> list[int]:
        """The count, and the sum and the sum of squares in UNITs."""
        known = values[~np.isnan(values)]
        if self._too_few(values):
            return [0, 0, 0]
        if np.abs(known).max() > _LARGEST:
            raise DataError(
                f"{self.source.source}: column {quoted(name)} has a number beyond {_LARGEST:g}. "
                "If it marks a missing value, list it under that column's `missing`."
            )
        # Deviations are summed in floating point and the rest exactly, so a column with a large
        # mean and a small spread loses nothing when the square of the joint mean is taken away.
        centre = float(np.median(known[:1000]))
        deviations = known - centre
        first, second = Fraction(deviations.sum()), Fraction(np.square(deviations).sum())
        count, exact = len(known), Fraction(centre)
        total, squares = first + count * exact, second + 2 * exact * first + count * exact**2
        return [count, math.floor(total * UNIT), math.floor(squares * UNIT)]


def form_of(source: Arrays) -> tuple[tuple[int, ...], bool]:
    """The shape of a row, and whether the rows are sparse."""
    return tuple(source.x.shape[1:] or (1,)), not isinstance(source.x, np.ndarray)


def is_personal(column: str) -> bool:
    return column_key(column).replace(" ", "") in _PERSONAL_COLUMNS


def measurements(table: Table, feature: Feature, settings: Data) -> Array:
    """A number or date column as reals, with NaN for what is missing."""
    read = cells.numbers if feature.kind == "number" else cells.dates
    return read(table, table.find(feature.name) or feature.name, settings)


def drop_other_classes(
    source: Table | Arrays, label: Label, settings: Data, notes: list[str]
) -> Table | Arrays:
    """Under differential privacy an error, which others would see, would give a rare class away."""
    if label.task == "regression" or (known := Labels(source, settings).among(label.classes)).all():
        return source
    notes.append(
        f"{source.source}: {np.sum(~known):,} row(s) are left out, since their label is not one of "
        f"the classes ({listing(label.classes)}). Declare it, or map it in data.labels."
    )
    return source.take(np.flatnonzero(known))


def drop_unlabelled(source: Table | Arrays, settings: Data, notes: list[str]) -> Table | Arrays:
    present = Labels(source, settings).present()
    if present.all():
        return source
    notes.append(f"{source.source}: {np.sum(~present):,} row(s) with no label are left out.")
    return source.take(np.flatnonzero(present))
