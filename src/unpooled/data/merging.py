"""One schema from what the owners have said. Nothing here sees a row."""

import difflib
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

import msgspec
from msgspec.structs import replace

from unpooled.data import cells
from unpooled.data.holding import MOST_CATEGORIES, UNIT, SeenKind, Survey, Vocabulary
from unpooled.data.labels import class_key, declaration, declared_classes, merge_classes
from unpooled.data.schema import Feature, Label, Schema
from unpooled.data.sources import column_key, quoted
from unpooled.errors import DataError, listing, suggestion
from unpooled.job import Data


class Draft(msgspec.Struct, frozen=True):
    """The schema so far, and what is still to be learnt from the data."""

    schema: Schema
    open_columns: list[str]
    open_classes: bool
    measures_label: bool
    counts_classes: bool
    notes: list[str]
    thin_columns: list[str]  # measured, and filled at only one or two of three or more owners
    noisy: list[str] | None = None  # under differential privacy, the topics that were paid for

    @property
    def sum_length(self) -> int:
        measured = sum(feature.is_measured for feature in self.schema.features)
        classes = len(self.schema.label.classes) if self.counts_classes else 0
        return 3 * (measured + self.measures_label) + classes


def from_surveys(
    surveys: Mapping[str, Survey],
    settings: Data,
    *,
    balanced: bool,
    scales_array_labels: bool,
    labelled: bool = True,
) -> Draft:
    notes: list[str] = []
    shape = _array_shape(surveys)
    features = () if shape else tuple(_features(surveys, settings, notes))
    task = settings.task
    if task is None:
        task = (
            "regression" if any(s.looks_continuous for s in surveys.values()) else "classification"
        )
        notes += [f"The task is {task}, judging by the label; data.task changes that."] * labelled
    classifies = task == "classification"
    label = Label(task, tuple(declared_classes(settings) or ()) if classifies else ())
    if len({class_key(name) for name in label.classes}) < max(
        len(label.classes), 2 * bool(label.classes)
    ):
        raise DataError("The label column's categories must be two or more different classes.")
    if limits := declaration(settings, settings.label).range:
        label = replace(label, **_scale_for(limits))
    filled = Counter(
        column_key(name)
        for survey in surveys.values()
        for name, kind in survey.columns.items()
        if kind != "empty"
    )
    return Draft(
        Schema(label, features, shape),
        [each.name for each in features if each.kind == "category" and not each.categories],
        open_classes=labelled and classifies and not label.classes,
        measures_label=labelled
        and not classifies
        and not limits
        and (scales_array_labels or not shape),
        counts_classes=labelled and classifies and balanced,
        notes=notes,
        thin_columns=[
            each.name
            for each in features
            if each.is_measured and filled[column_key(each.name)] < 3 <= len(surveys)
        ],
    )


def with_vocabularies(
    draft: Draft, vocabularies: Mapping[str, Vocabulary], *, one_source: bool
) -> Draft:
    label, notes = draft.schema.label, list(draft.notes)
    if draft.open_classes:
        by_owner = {owner: each.classes for owner, each in vocabularies.items()}
        label = replace(label, classes=tuple(merge_classes(by_owner, one_source=one_source)))
        if not one_source and max(map(len, by_owner.values())) < len(label.classes):
            notes.append(
                f"No owner has all of the classes ({listing(label.classes)}). If some mean the "
                "same, map them with data.labels."
            )
    lists = zip(*(each.categories for each in vocabularies.values()))
    found = {name: sorted(set().union(*each)) for name, each in zip(draft.open_columns, lists)}
    features = []
    for feature in draft.schema.features:
        categories = found.get(feature.name)
        if categories is None:
            features.append(feature)
        elif not categories:
            notes.append(f"Column {quoted(feature.name)} is left out: all its values are rare.")
        elif len(categories) > MOST_CATEGORIES:
            raise DataError(
                f"Column {quoted(feature.name)} has {len(categories):,} categories over all "
                f"owners, and the limit is {MOST_CATEGORIES:,}. Add it to data.ignore."
            )
        else:
            features.append(replace(feature, categories=tuple(categories)))
    schema = replace(draft.schema, label=label, features=tuple(features))
    return replace(draft, schema=schema, notes=notes)


def with_sums(draft: Draft, sums: Sequence[int]) -> Schema:
    totals = iter(sums)
    features = tuple(
        replace(feature, **scale_from(totals)) if feature.is_measured else feature
        for feature in draft.schema.features
    )
    label = draft.schema.label
    if draft.measures_label:
        label = replace(label, **scale_from(totals))
        if not label.spread:
            raise DataError("The label has one value in all rows, so there is nothing to learn.")
    return replace(draft.schema, features=features, label=replace(label, class_counts=(*totals,)))


def require_features(schema: Schema, notes: Sequence[str]) -> None:
    if not math.prod(schema.input_shape):
        raise DataError(" ".join(["No column is left to learn from.", *notes]))


def check_names(surveys: Mapping[str, Survey], settings: Data) -> None:
    """A name in the job that no owner has is a slip, which may expose an ignored column."""
    held = [name for each in surveys.values() for name in (*each.columns, *each.ignored)]
    held += [*settings.id, settings.label or "y"]
    keys = set(map(column_key, held))
    for place, names in ("data.ignore", settings.ignore), ("data.columns", settings.columns):
        for name in names:
            if column_key(name) not in keys:
                raise DataError(
                    f"{place} names {quoted(name)}, and no owner has such a column. "
                    + suggestion(name, dict.fromkeys(held))
                )


def _array_shape(surveys: Mapping[str, Survey]) -> tuple[int, ...]:
    if all(each.sparse for each in surveys.values()):
        return max(each.array_shape for each in surveys.values())
    shapes = {each.array_shape: owner for owner, each in surveys.items()}
    if len(shapes) > 1:
        shown = [
            f"'{owner}' has " + (f"rows of shape {shape}" if shape else "a table")
            for shape, owner in shapes.items()
        ]
        raise DataError(f"The owners' data must have one form, but {listing(shown)}.")
    return next(iter(shapes))


def _features(surveys: Mapping[str, Survey], settings: Data, notes: list[str]) -> Iterator[Feature]:
    """The columns in the first owner's order and spelling."""
    names: dict[str, str] = {}
    kinds: dict[str, dict[str, SeenKind]] = {}
    for owner, survey in surveys.items():
        for name, kind in survey.columns.items():
            names.setdefault(column_key(name), name)
            kinds.setdefault(column_key(name), {})[owner] = kind
    _require_same_columns(list(surveys), names, kinds)
    declarations = {column_key(name): column for name, column in settings.columns.items()}
    for key, name in names.items():
        seen = {kind: owner for owner, kind in kinds[key].items() if kind != "empty"}
        declared = declarations.get(key)
        if "identifier" in seen and seen.keys() <= {"identifier", "category"}:
            notes.append(
                f"Column {quoted(name)} is left out, and none of its values is disclosed: it looks "
                'like names or identifiers. To use it, declare its type = "category".'
            )
        elif len(seen) > 1:
            shown = listing(f"{kind} at '{owner}'" for kind, owner in seen.items())
            raise DataError(
                f"Column {quoted(name)} has different types: {shown}. In [data.columns], give its "
                "`type`, or list under `missing` the text that stands for no value."
            )
        elif not seen:
            notes.append(f"Column {quoted(name)} is left out: it has no values, or too few.")
        elif declared and declared.range:
            limits = declared.range[0], declared.range[1]
            yield replace(Feature(name, "number", limits=limits), **_scale_for(limits))
        else:
            listed = map(cells.value_key, (declared and declared.categories) or ())
            [kind] = seen
            assert kind != "identifier"
            yield Feature(name, kind, tuple(dict.fromkeys(listed)))


def _require_same_columns(
    owners: list[str], names: Mapping[str, str], kinds: Mapping[str, Mapping[str, SeenKind]]
) -> None:
    partial = sorted(
        (key for key in kinds if len(kinds[key]) < len(owners)), key=lambda key: -len(kinds[key])
    )
    if not partial:
        return
    problems = []
    for key in partial[:5]:
        lacking = [owner for owner in owners if owner not in kinds[key]]
        theirs = [other for other in partial if lacking[0] in kinds[other]]
        close = difflib.get_close_matches(key, theirs, n=1)
        hint = f" (which has {quoted(names[close[0]])})" if close else ""
        problems.append(f"{quoted(names[key])} is missing at {listing(map(repr, lacking))}{hint}")
    raise DataError(
        f"The owners' columns differ: {'; '.join(problems)}. Correct the names, or list the "
        "columns in data.ignore."
    )


def _scale_for(limits: Sequence[float]) -> dict[str, float]:
    """The mean and spread of values spread evenly over a declared range."""
    return {"mean": (limits[0] + limits[1]) / 2, "spread": (limits[1] - limits[0]) / 12**0.5}


def scale_from(totals: Iterator[int]) -> dict[str, float]:
    count, total, squares = next(totals), next(totals), next(totals)
    if not count:
        return {"mean": 0.0, "spread": 0.0}
    mean = Fraction(total, UNIT * count)
    spread = math.sqrt(max(0.0, float(Fraction(squares, UNIT * count) - mean**2)))
    # A spread within rounding of nothing is a constant column.
    return {
        "mean": float(mean),
        "spread": spread if spread > max(1e-30, 1e-14 * abs(mean)) else 0.0,
    }
