"""Train one model on data that several owners hold and never pool."""

from typing import TYPE_CHECKING, Any

from unpooled.errors import Error

if TYPE_CHECKING:
    from unpooled.api import Run, load, run, train

__all__ = ["Error", "Run", "load", "run", "train"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # The interface needs torch, which `unpooled --help` and the computing processes do without.
    if name in __all__:
        from unpooled import api

        return getattr(api, name)
    raise AttributeError(f"module 'unpooled' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
