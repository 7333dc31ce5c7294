"""Train one model on data that several owners hold and never pool."""

from unpooled.errors import Error

__all__ = ["Error"]
__version__ = "0.1.0"
