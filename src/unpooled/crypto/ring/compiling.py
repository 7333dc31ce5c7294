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
    """Compile a function that returns nothing for these argument types."""

    def compile_now(function: Function) -> Function:
        signature = numba.void(*arguments)
        try:
            return cast(Function, numba.njit(signature, nogil=True, cache=True)(function))
        except RuntimeError:  # there is no folder in which a cache may be written
            return cast(Function, numba.njit(signature, nogil=True)(function))

    return compile_now
