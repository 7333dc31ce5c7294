"""Kernels compile, or load from the disk cache, as they are imported and never in mid-protocol."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def reads(dtype: Any, axes: int, layout: Literal["C", "A"] = "C") -> Any:
    return numba.types.Array(dtype, axes, layout, readonly=True)


def writes(dtype: Any, axes: int) -> Any:
    return numba.types.Array(dtype, axes, "C")


def kernel(*arguments: Any) -> Callable[[Function], Function]:
    """Compile a function for these argument types. It runs without Python's lock."""

    def compile_now(function: Function) -> Function:
        options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
        try:
            return cast(Function, numba.njit(arguments, cache=True, **options)(function))
        except RuntimeError:  # there is no folder in which a cache may be written
            return cast(Function, numba.njit(arguments, **options)(function))

    return compile_now


def part_of_kernel(function: Function) -> Function:
    """A function that kernels in the same file call."""
    return cast(Function, numba.njit(error_model="numpy")(function))
