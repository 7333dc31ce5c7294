"""Write job files. Users' text is always quoted, so that it cannot become a key or a table."""

import json
import re
from collections.abc import Mapping
from typing import Any


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else toml_value(name)


def toml_value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(toml_pair(key, each) for key, each in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(toml_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def toml_pair(key: str, value: Any) -> str:
    return f"{toml_key(key)} = {toml_value(value)}"


def toml_table(place: str | tuple[str, ...], keys: Mapping[str, Any]) -> str:
    """A table and the blank line after it."""
    name = ".".join(map(toml_key, [place] if isinstance(place, str) else place))
    return "\n".join([f"[{name}]", *(toml_pair(key, value) for key, value in keys.items()), "", ""])
