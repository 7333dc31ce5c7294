"""Plain text as rows: a window of bytes, labelled with the byte that follows it.

The classes are the 256 values of a byte, so no owner names the characters that it uses.
"""

import numpy as np
from msgspec.structs import replace
from numpy.lib.stride_tricks import sliding_window_view

from unpooled.data.holding import Holding
from unpooled.data.schema import Label, Schema
from unpooled.data.sources import Arrays, Text
from unpooled.errors import DataError, JobError
from unpooled.job import Data
from unpooled.job.tables import BYTE_CLASSES
from unpooled.net import Array

DEFAULT_CONTEXT = 64
PADDING = 0  # stands before the start of a text, which itself has no NUL
MOST_TEST_ROWS = 10_000
MOST_PREDICTED = 250_000

# Owners agree on `BYTE_CLASSES`, since labels match whatever their case and spacing. A trained
# model spells them as these.
CHARACTERS = tuple(chr(value).encode("unicode_escape").decode() for value in range(256))


def is_text(label: Label) -> bool:
    return label.classes in (BYTE_CLASSES, CHARACTERS)


def with_characters(schema: Schema) -> Schema:
    if not is_text(schema.label):
        return schema
    return replace(schema, label=replace(schema.label, classes=CHARACTERS))


def training_rows(text: Text, context: int) -> Arrays:
    """Passages that do not overlap, so that each byte is in one row and no more."""
    values = _values(text)
    padded = np.pad(values, (-len(values) % (context + 1), 0), constant_values=PADDING)
    return _labelled(text.source, padded.reshape(-1, context + 1))


def scoring_rows(text: Text, context: int) -> Arrays:
    """A row for every byte, or for a fixed sample of the bytes of a long text."""
    padded = np.pad(_values(text), (context, 0), constant_values=PADDING)
    windows = sliding_window_view(padded, context + 1)
    count = min(len(windows), MOST_TEST_ROWS)
    # Even steps could fall in time with lines of one length.
    chosen = np.random.default_rng(0).choice(len(windows), count, replace=False)
    return _labelled(text.source, windows[np.sort(chosen)])


def prediction_rows(text: Text, context: int) -> Arrays:
    """Row n ends with the text's nth byte, so the last row predicts what follows the text."""
    values = _values(text)
    if len(values) > MOST_PREDICTED:
        raise DataError(
            f"{text.source} has {len(values):,} bytes, and each gets a row of 256 probabilities, "
            f"so the limit is {MOST_PREDICTED:,}. Cut it into shorter files."
        )
    padded = np.pad(values, (context - 1, 0), constant_values=PADDING)
    return Arrays(text.source, sliding_window_view(padded, context))


def cut_off_end(text: Text, share: float) -> tuple[Text, Text | None]:
    """Text to train on and to test on. Windows held out at random would overlap the others."""
    kept = max(1, round(len(text.text) * (1 - share)))
    end = Text(text.source, text.text[kept:])
    return Text(text.source, text.text[:kept]), end if end.text else None


class TextHolding(Holding):
    """An owner that offers every class, whichever bytes its text has."""

    def __init__(self, owner: str, text: Text, settings: Data, test: Text | None) -> None:
        if settings.task == "regression" or settings.positive or settings.labels:
            raise JobError(
                f"{text.source} is plain text, whose classes are its bytes. Remove data.task, "
                "data.positive and data.labels."
            )
        if test is None and settings.holdout:
            text, test = cut_off_end(text, settings.holdout)
        context = settings.context or DEFAULT_CONTEXT
        tested = None if test is None else scoring_rows(test, context)
        super().__init__(owner, training_rows(text, context), settings, tested)
        self.notes.append(
            f"Plain text is read in rows of {context + 1} bytes, to predict each next byte."
        )

    def invented(self, owner: str, seed: list[int]) -> Text:
        """Random letters for an owner that is not here, about as many as this one has."""
        assert isinstance(self.source, Arrays)
        letters = np.random.default_rng(seed).integers(ord("a"), ord("z") + 1, self.source.x.size)
        return Text(f"the invented text of '{owner}'", letters.astype(np.uint8).tobytes().decode())

    def rarest_open_class(self) -> float:
        return float("inf")

    def _classes(self) -> list[str]:
        return list(BYTE_CLASSES)


def _values(text: Text) -> Array:
    return np.frombuffer(text.text.encode(), np.uint8)


def _labelled(source: str, windows: Array) -> Arrays:
    labels = np.array(BYTE_CLASSES)[windows[:, -1]]
    return Arrays(source, np.ascontiguousarray(windows[:, :-1]), labels)
