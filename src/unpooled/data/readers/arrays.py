"""Arrays from memory and from NumPy's files, checked and otherwise left as they are."""

import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unpooled.data.readers.files import reading_as
from unpooled.data.sources import Arrays, quoted
from unpooled.errors import DataError, listing


def checked_arrays(source: str, x: Any, y: Any = None) -> Arrays:
    examples = _sparse_examples(source, x) if hasattr(x, "tocsr") else _dense_examples(source, x)
    labels = None if y is None else _labels(source, y)
    if labels is not None and len(labels) != examples.shape[0]:
        raise DataError(
            f"{source}: x has {examples.shape[0]:,} rows and y has {len(labels):,}. "
            "Give one label for each row."
        )
    return Arrays(source, examples, labels)


def read_npz(source: str, content: bytes) -> Arrays:
    with reading_as(source, "an npz file"), np.load(io.BytesIO(content)) as stored:
        names = {name.lower(): name for name in stored.files}
        if "x" not in names:
            raise DataError(
                f"{source} has no array named x, only {listing(map(quoted, stored.files))}. "
                "Save it with numpy.savez(path, x=..., y=...)."
            )
        try:
            x, y = stored[names["x"]], stored[names["y"]] if "y" in names else None
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise DataError(
                f"{source} holds Python objects, which are never loaded because that can run "
                "code. Save x as numbers, and y as numbers or as y.astype(str)."
            ) from error
    return checked_arrays(source, x, y)


def read_npy(source: str, content: bytes) -> Arrays:
    with reading_as(source, "an npy file"):
        x = np.load(io.BytesIO(content))
    return checked_arrays(source, x)


def _as_numpy(source: str, name: str, values: Any) -> NDArray[Any]:
    try:
        if hasattr(values, "detach"):
            values = values.detach().cpu()
            # NumPy has no bfloat16.
            values = (values.float() if "bfloat" in str(values.dtype) else values).numpy()
        if np.ma.is_masked(values):
            raise DataError(f"{source}: {name} has masked values. Fill them in first.")
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise DataError(
            f"{source}: {name} is not a dense array whose rows all have one shape."
        ) from error
    if array.ndim == 0:
        raise DataError(f"{source}: {name} must have a row for each example, and is one value.")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _dense_examples(source: str, values: Any) -> NDArray[Any]:
    x = _as_numpy(source, "x", values)
    if x.dtype.kind == "O" and all(isinstance(cell, int | float | np.number) for cell in x.flat):
        x = x.astype(np.float64)
    _check_examples(source, x)
    _refuse_non_finite(source, "x", x)
    return x[:, None] if x.ndim == 1 else x


def _sparse_examples(source: str, values: Any) -> Any:
    x = values.tocsr()
    _check_examples(source, x)
    if len(bad := np.flatnonzero(~np.isfinite(x.data))):
        row = np.searchsorted(x.indptr, bad[0], side="right") - 1
        raise _not_finite(source, "x", (row, x.indices[bad[0]]), x.data[bad[0]])
    return x


def _check_examples(source: str, x: Any) -> None:
    if x.dtype.kind not in "biuf":
        raise DataError(
            f"{source}: x must hold real numbers, not {x.dtype.name}. "
            "Give data with text or dates as a table."
        )
    if math.prod(x.shape[1:]) == 0:
        raise DataError(f"{source}: x has the shape {x.shape}, so its rows hold nothing.")


def _labels(source: str, values: Any) -> NDArray[Any]:
    y = _as_numpy(source, "y", values)
    if y.shape[1:] not in ((), (1,)):
        raise DataError(
            f"{source}: y has the shape {y.shape}, and must have one label for each row. "
            "For one-hot labels, give y.argmax(1)."
        )
    y = y.reshape(len(y))
    if y.dtype.kind in "OT":
        labels = y.tolist()
        for row, label in enumerate(labels):
            if not isinstance(label, str | int | float | np.generic) or label != label:
                raise DataError(f"{source}: y[{row}] is {quoted(label)}, which is not a label.")
        y = np.array(labels)
    if y.dtype.kind == "S":
        y = np.char.decode(y, errors="backslashreplace")
    if y.dtype.kind not in "biufU":
        raise DataError(f"{source}: y must hold numbers or text, not {y.dtype.name}.")
    _refuse_non_finite(source, "y", y)
    return y


def _refuse_non_finite(source: str, name: str, array: NDArray[Any]) -> None:
    if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
        place = np.unravel_index(finite.argmin(), array.shape)
        raise _not_finite(source, name, place, array.item(*place))


def _not_finite(source: str, name: str, place: tuple[Any, ...], value: float) -> DataError:
    return DataError(
        f"{source}, row {place[0] + 1}: {name}[{', '.join(map(str, place))}] is {value}. Arrays "
        "are used as they are, so fill it in or remove the row; a table may have missing cells."
    )
