"""Which questions to ask, and the schema that follows. Nothing here sees an exact figure.

1. What kind of cells each column has, how large its numbers are, and which usual labels occur.
2. Where the numbers lie, and the names of common categories and of other classes.
3. Finer grids for columns with little spread, and the rows in each class.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from unpooled.data import merging
from unpooled.data.holding import MOST_CATEGORIES, is_personal
from unpooled.data.labels import class_key, declaration, merge_classes
from unpooled.data.merging import Draft
from unpooled.data.private import classes
from unpooled.data.private.asking import Answers, Poll
from unpooled.data.private.questions import DATE, TEXT, ZERO, Question, can_name_values
from unpooled.data.private.scales import (
    CERTAIN,
    CLIPPED_AT,
    EVIDENT,
    Grid,
    Histogram,
    Scale,
    first_grid,
    scale_on,
)
from unpooled.data.schema import Feature, Kind
from unpooled.data.sources import quoted
from unpooled.errors import DataError, listing

# Shares of the budget, beside 1 for a column's histogram. A name must pass a threshold, and
# without its classes a job cannot run at all.
_LABELS, _CATEGORIES, _CLASSES, _FINER = 4.0, 4.0, 8.0, 0.3
_FINER_GRIDS = 3
_CALENDAR: Grid = (-25_567.0, 47_482.0, 41)  # the years 1900 to 2100, in days from 1970
_HOW = (
    "Declare in [data.columns] each number's `range` and each other column's `categories`, the "
    "label's too (`unpooled init` drafts the categories), or list a column in data.ignore. More "
    "rows, more owners or a larger privacy.epsilon would also help."
)


class Settling:
    """`draft` holds what the job declares, and calls a column a number where it is silent."""

    def __init__(self, poll: Poll, draft: Draft, task_is_open: bool) -> None:
        self.poll, self.settings, self.draft = poll, poll.terms.settings, draft
        self.label, self.task_is_open = draft.schema.label, task_is_open
        self.label_name = self.settings.label or "y"
        self.notes = list(draft.notes)
        self.can_name = can_name_values(poll.budget)
        self.measures_label = draft.measures_label
        self.may_measure_label = task_is_open and (
            poll.terms.scales_array_labels or not draft.schema.array_shape
        )
        self.names_classes = False
        # The columns that the job leaves open, and what is known of each so far.
        self.open = [f.name for f in draft.schema.features if not (f.limits or f.categories)]
        self.personal = [n for n in self.open if is_personal(n) and not self._declared(n)]
        self.kinds = {n: self._declared(n) for n in self.open if n not in self.personal}
        self.grids: dict[str | None, Grid] = {}
        self.scales: dict[str | None, Scale] = {}
        self.categories: dict[str | None, list[str]] = {}

    def settle(self) -> Draft:
        self._survey()
        self._measure_and_name()
        for left in reversed(range(_FINER_GRIDS)):
            self._refine(left)
        return self._conclude()

    def _declared(self, name: str) -> Kind | None:
        return declaration(self.settings, name).type

    def _of_kind(self, *kinds: Kind | None) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind in kinds]

    def _survey(self) -> None:
        columns: list[str | None] = [*self._of_kind("number", None), *[None] * self.measures_label]
        weights = {Question("magnitudes", name): 1.0 for name in columns}
        kept = 1.6 * (len(columns) + len(self._of_kind("date"))) + self.draft.counts_classes
        kept += _CATEGORIES * len(self._of_kind("category"))
        if self.poll.budget.unit == "row":
            weights[Question("rows")] = 0.5
        labels = Question("labels")
        if self.draft.open_classes:
            kept += _LABELS * self.can_name + self.may_measure_label
            weights[labels] = _LABELS
            # Each of a party's classes gets a fraction of its weight, and its ballot all of it.
            if self._crowd(self.poll.priced(weights, kept)[-1]) < 10 * CERTAIN:
                weights[labels := Question("ballots")] = weights.pop(Question("labels"))
        self._require_a_chance(self.poll.priced(weights, kept) if weights else [])
        answers = self.poll.ask(weights, kept)
        for name in columns:
            self._read_magnitudes(name, answers.histograms[Question("magnitudes", name)])
        self.grids |= dict.fromkeys(self._of_kind("date"), _CALENDAR)
        if self.draft.open_classes:
            self._read_labels(labels, answers.histograms[labels])
        if self.measures_label and None not in columns:
            question = Question("magnitudes")
            later = len(self.grids) + _CATEGORIES * len(self._of_kind("category")) + 1
            self._read_magnitudes(None, self.poll.ask({question: 1}, later).histograms[question])

    def _crowd(self, question: Question) -> float:
        """The most that a cell could hold, in standard deviations of its noise."""
        by_rows = self.poll.budget.unit == "row"
        return np.inf if by_rows else len(self.poll.owners) / self.poll.sigma(question)

    def _require_a_chance(self, questions: Sequence[Question]) -> None:
        """Refuse on public grounds alone, before anything is spent."""
        hopeless = [q.column or self.label_name for q in questions if self._crowd(q) < CERTAIN]
        if hopeless := hopeless + ([] if self.can_name else self._of_kind("category")):
            raise self._refusal(hopeless)

    def _read_magnitudes(self, name: str | None, histogram: Histogram) -> None:
        counts, sigma = histogram.counts, histogram.sigma
        if name is not None and self.kinds[name] is None:
            numbers = Histogram(counts[: ZERO + 1], sigma).occupied().sum()
            if max(counts[TEXT], counts[DATE]) > max(CERTAIN * sigma, numbers / 10):
                self.kinds[name] = "date" if counts[DATE] > counts[TEXT] else "category"
                return
            self.kinds[name] = "number"
        if grid := first_grid(histogram):
            self.grids[name] = grid

    def _read_labels(self, question: Question, histogram: Histogram) -> None:
        evidence = histogram.counts / histogram.sigma
        least = CERTAIN
        if question.topic == "ballots":  # one of them must be right, so the winner needs less
            least = float(np.clip(evidence.max(), EVIDENT, CERTAIN))
        *usual, other_numbers, other_text = evidence >= least
        if question.topic == "ballots":
            found = [name for n in np.flatnonzero(usual) for name in classes.BALLOTS[n]]
        else:
            found = [classes.LABELS[n] for n in np.flatnonzero(usual)]
            if len(found) == 1 and not (other_numbers or other_text):
                found += classes.partner_of(found[0], histogram.counts, 2 * histogram.sigma)
        if self.task_is_open:
            if other_numbers and not other_text:
                self.label = replace(self.label, task="regression")
                self.measures_label = self.may_measure_label
            self.notes.append(
                f"The task is {self.label.task}, judging by noisy counts of the labels; data.task "
                "changes that."
            )
        if self.label.task == "classification":
            self.categories[None] = found
            self.names_classes = bool(other_numbers or other_text or len(found) < 2)
            if self.names_classes and not self.can_name:
                raise self._refusal([self.label_name])

    def _measure_and_name(self) -> None:
        weights = self._on_grids()
        named = self._of_kind("category") if self.can_name else []
        weights |= {Question("values", name): _CATEGORIES for name in named}
        if self.names_classes:
            weights[Question("values")] = _CLASSES
        answers = self.poll.ask(weights, _FINER * len(self.grids) + self._counts_classes)
        self._read_grids(answers)
        for question, values in answers.values.items():
            self.categories.setdefault(question.column, []).extend(values)
        if None in self.categories:
            found = self.categories[None]
            if len(set(map(class_key, found))) < 2:
                raise self._refusal([self.label_name])
            merged = merge_classes({"all": found}, one_source=True)
            self.label = replace(self.label, classes=tuple(merged))
            self.notes.append(
                f"By noisy counts the classes are {listing(merged, 21)}, and rows of any rarer "
                "class are left out. To keep them, declare the label's categories."
            )

    @property
    def _counts_classes(self) -> bool:
        wanted = self.draft.counts_classes or self.names_classes
        return wanted and self.label.task == "classification" and not self.label.class_counts

    def _refine(self, rounds_left: int) -> None:
        weights, counting = self._on_grids(), Question("classes", classes=self.label.classes)
        kept = len(weights) * min(1, rounds_left) / 2
        if rounds_left == _FINER_GRIDS - 1 and self._counts_classes:
            weights[counting] = 1 / _FINER
        answers = self.poll.ask(weights, kept)
        self._read_grids(answers)
        if counted := answers.histograms.get(counting):
            *counts, other = counted.counts.tolist()
            if self.names_classes and other > max(CERTAIN * counted.sigma, sum(counts) / 5):
                raise self._refusal([self.label_name])
            if self.draft.counts_classes:
                # A count that is lost in the noise would give its class an enormous weight.
                floored = (round(max(1, counted.sigma, count)) for count in counts)
                self.label = replace(self.label, class_counts=tuple(floored))

    def _on_grids(self) -> dict[Question, float]:
        dates = self._of_kind("date")
        return {
            Question("dates" if name in dates else "numbers", name, grid): 1.0
            for name, grid in self.grids.items()
        }

    def _read_grids(self, answers: Answers) -> None:
        for question in self._on_grids():
            name = question.column
            if scale := scale_on(self.grids.pop(name), answers.histograms[question]):
                self.scales[name] = scale
                if scale.finer:
                    self.grids[name] = scale.finer

    def _learnt(self, feature: Feature) -> Feature | None:
        name = feature.name
        if name not in self.open:
            return feature
        if scale := self.scales.get(name):
            kind = self.kinds[name] or "number"
            return Feature(name, kind, (), scale.mean, scale.spread, scale.limits)
        found = tuple(self.categories.get(name, ()))
        return Feature(name, "category", found) if 0 < len(found) <= MOST_CATEGORIES else None

    def _conclude(self) -> Draft:
        label, schema = self.label, self.draft.schema
        features = tuple(filter(None, map(self._learnt, schema.features)))
        used = {feature.name for feature in features}
        lost = [name for name in self.kinds if name not in used]
        if self.measures_label and None not in self.scales:
            raise self._refusal([self.label_name, *lost])
        if len(lost) > len(features):
            raise self._refusal(lost)
        if scale := self.scales.get(None):
            label = replace(label, mean=scale.mean, spread=scale.spread)
        self.notes += [
            f"Column {quoted(name)} is left out, since its name suggests personal details. To use "
            "it, declare its type."
            for name in self.personal
        ]
        if used & self.scales.keys():
            self.notes.append(
                "Columns with no declared `range` are scaled by noisy estimates, and clipped at "
                f"{CLIPPED_AT} spreads from their mean."
            )
        if lost:
            self.notes.append(
                f"Left out, since only noise was seen: {listing(map(quoted, lost), 30)}. "
                "To use a column, declare its `range` or its `categories`."
            )
        schema = replace(schema, label=label, features=features)
        merging.require_features(schema, self.notes)
        topics = dict.fromkeys(
            each.topic if each.column or each.topic != "values" else "class names"
            for each in self.poll.asked
        )
        return replace(self.draft, schema=schema, notes=self.notes, noisy=list(topics))

    def _refusal(self, names: Iterable[str]) -> DataError:
        spent = " Finding that out spent part of the budget." if self.poll.asked else ""
        return DataError(
            "Within this job's privacy budget too little can be learnt of "
            f"{listing(map(quoted, names), 30)}.{spent} {_HOW}"
        )
