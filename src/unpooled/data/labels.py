"""The label column: its values at one owner, and the classes of all owners together."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from unpooled.data import cells
from unpooled.data.schema import Label
from unpooled.data.sources import Arrays, Table, column_key, quoted
from unpooled.errors import DataError, listing, suggestion
from unpooled.job import Column, Data
from unpooled.net import Array

MOST_CLASSES = 1000
_TRUTHS = ({"1", "yes", "y", "true", "t"}, {"0", "-1", "no", "n", "false", "f"})


def declaration(settings: Data, name: str | None) -> Column:
    wanted = column_key(name or "y")  # only a label goes unnamed, and in arrays that is y
    found = (column for key, column in settings.columns.items() if column_key(key) == wanted)
    return next(found, Column())


def class_key(spelling: str) -> str:
    """The form in which labels are compared. A final full stop does not make another class."""
    return cells.value_key(spelling.strip().removesuffix(".") or spelling)


def declared_classes(settings: Data) -> list[str] | None:
    if settings.positive:
        return ["0", "1"]
    return declaration(settings, settings.label).categories


class Labels:
    """One source's labels. An array's are read as a table with a single column."""

    def __init__(self, source: Table | Arrays, settings: Data) -> None:
        self.settings = settings
        if isinstance(source, Arrays):
            if source.y is None:
                raise DataError(f"{source.source} has no labels: it needs an array named y.")
            self.column = settings.label or "y"
            self.table = Table.of(source.source, pl.DataFrame({self.column: source.y}))
        elif settings.label is None:
            raise DataError(f"{source.source} is a table, so the job needs data.label.")
        elif found := source.find(settings.label):
            self.table, self.column = source, found
        else:
            lack = f"has no column {quoted(settings.label)}, which is data.label."
            error = DataError(f"{source.source} {lack} {suggestion(settings.label, source.names)}")
            error.shareable = f"its data {lack}"
            raise error
        self.texts = cells.texts(self.table, self.column, settings)

    def present(self) -> Array:
        return self.texts.is_not_null().to_numpy()

    def numbers(self) -> Array:
        return cells.numbers(self.table, self.column, self.settings)

    def are_numbers(self) -> bool:
        return cells.kind_of(self.table, self.column, self.settings) == "number"

    def classes(self) -> dict[str, str]:
        """For each spelling in the column, its class, after `labels` and `positive`."""
        renamed = {class_key(old): new for old, new in self.settings.labels.items()}
        positive = {class_key(value) for value in self.settings.positive}
        found = {}
        for spelling in self.texts.drop_nulls().unique(maintain_order=True):
            name = renamed.get(class_key(spelling), spelling)
            found[spelling] = (
                str(int(bool({class_key(name), class_key(spelling)} & positive)))
                if positive
                else name
            )
        return found

    def among(self, classes: Sequence[str]) -> Array:
        """For each row, whether its class is one of these."""
        keys = set(map(class_key, classes))
        spellings = [each for each, name in self.classes().items() if class_key(name) in keys]
        return self.texts.is_in(spellings).to_numpy()

    def encode(self, label: Label) -> Array:
        if label.task == "regression":
            return ((self.numbers() - label.mean) / label.spread).astype(np.float32)
        places = {class_key(name): place for place, name in enumerate(label.classes)}
        numbers = {}
        for spelling, name in self.classes().items():
            if class_key(name) not in places:
                row = (self.texts == spelling).arg_true()[0]
                raise DataError(
                    f"{self.table.where(row, self.column)}: {quoted(spelling)} is not one of the "
                    f"classes ({listing(label.classes)}). Map it to one in data.labels."
                )
            numbers[spelling] = places[class_key(name)]
        return self.texts.replace_strict(numbers, return_dtype=pl.Int64).to_numpy()


def merge_classes(by_owner: Mapping[str, Sequence[str]], *, one_source: bool) -> list[str]:
    """All owners' classes in order, or an error where they may be spellings of the same ones."""
    spellings: dict[str, str] = {}
    for names in by_owner.values():
        for name in names:
            key = class_key(name)
            spellings[key] = min(spellings.get(key, name), name, key=len)
    sets = {frozenset(map(class_key, names)) for names in by_owner.values()}
    if _look_like_synonyms(set(spellings), [] if one_source else list(sets)):
        # Everyone hears this, so it does not say whose they are.
        shown = listing(sorted(spellings.values()))
        raise DataError(
            f"The labels may be different spellings of the same classes: {shown}. Map them with "
            'data.labels, such as { Yes = "1", No = "0" }, or confirm that all are different by '
            "listing them as the label column's categories in [data.columns]."
        )
    if not 2 <= len(spellings) <= MOST_CLASSES:
        raise DataError(
            f"The owners' labels have {len(spellings)} class(es), and classification takes 2 to "
            f"{MOST_CLASSES:,}. Check data.label."
        )
    numeric = all(map(is_numeral, spellings))
    return [spellings[key] for key in sorted(spellings, key=float if numeric else str)]


def _look_like_synonyms(keys: set[str], owners_keys: Sequence[frozenset[str]]) -> bool:
    words = {key for key in keys if not is_numeral(key)}
    if not words:
        return False
    if len(keys) > 2 and keys <= _TRUTHS[0] | _TRUTHS[1]:
        return True
    several = [each for each in owners_keys if len(each) > 1]
    numerals_against_words = any(each <= words for each in several) and any(
        each.isdisjoint(words) for each in several
    )
    two_separate_pairs = len(keys) == 4 and [len(each) for each in several] == [2, 2]
    return numerals_against_words or two_separate_pairs


def is_numeral(key: str) -> bool:
    try:
        return bool(np.isfinite(float(key)))
    except ValueError:
        return False
