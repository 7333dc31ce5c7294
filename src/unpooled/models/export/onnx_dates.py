"""ISO 8601 text to days since 1970, in ONNX operators."""

import math
from collections.abc import Sequence

from onnx import TensorProto

from unpooled.data.cells.spelling import VALUE_MARKS, value_key
from unpooled.data.sources import quoted
from unpooled.models.export.onnx_graph import Graph
from unpooled.models.export.patterns import spellings_pattern

_FOURTH = "(?:0[48]|[2468][048]|[13579][26])"
_LEAP_DAY = rf"(?:\d\d{_FOURTH}|{_FOURTH}00)-02-29"
_OTHER_DAY = (
    r"\d{4}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])"
    r"|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
)
_HOUR = r"(?:[01]\d|2[0-3])"
_TIME = rf"{_HOUR}:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?(?:Z|[-+]{_HOUR}(?::?[0-5]\d)?)?"
_ISO = rf" *(?:{_LEAP_DAY}|{_OTHER_DAY})(?:[T ]{_TIME})? *"
_DAYS_FROM_MARCH_OF_YEAR_0_TO_1970 = 719_468


def iso_days(graph: Graph, text: str, missing: Sequence[str]) -> str:
    """NaN for a missing date. Any other text that is not a date stops the run."""
    marks = ["", *VALUE_MARKS, *map(value_key, missing)]
    is_missing = graph.matches(text, spellings_pattern(marks))
    is_date = graph.matches(text, _ISO)
    # ONNX has no assertion, but a failed cast is an error that gives the node's name.
    is_readable = graph.add("Or", is_date, is_missing)
    verdict = graph.add("Where", is_readable, graph.text("0"), graph.text("unreadable"))
    complaint = f"Input {quoted(text)} needs dates like 2024-01-31 ({len(graph.proto.node)})"
    zero = graph.add("Cast", verdict, to=TensorProto.DOUBLE, name=complaint)

    text = graph.add("Where", is_date, text, graph.text("1970-01-01"))
    # With 'Z' as a last word, there is a second one whether or not a space comes before a time.
    first, second = _fields(graph, _joined(graph, text, graph.text(" Z")), "", 2)
    date, time = _fields(graph, _joined(graph, first, graph.text("T"), second), "T", 2)
    days = graph.add("Add", _day_count(graph, date), _fraction_of_day(graph, time))
    return graph.add("Where", is_missing, math.nan, graph.add("Add", days, zero))


def _day_count(graph: Graph, date: str) -> str:
    def quotient(value: str, divisor: float) -> str:
        return graph.add("Floor", graph.add("Div", value, divisor))

    year, month, day = (_number(graph, each) for each in _fields(graph, date, "-", 3))
    # In years that start in March, the leap day comes last and the months follow a pattern.
    months = graph.add("Sub", _weighted_sum(graph, (year, 12), (month, 1)), 3.0)
    year = quotient(months, 12.0)
    month = _weighted_sum(graph, (months, 1), (year, -12))
    before_month = quotient(graph.add("Add", graph.add("Mul", month, 153.0), 2.0), 5.0)
    leap_days = [
        (quotient(year, every), sign) for every, sign in ((4.0, 1), (100.0, -1), (400.0, 1))
    ]
    days = _weighted_sum(graph, (year, 365), *leap_days, (before_month, 1), (day, 1))
    return graph.add("Sub", days, _DAYS_FROM_MARCH_OF_YEAR_0_TO_1970 + 1.0)


def _fraction_of_day(graph: Graph, time: str) -> str:
    (time,) = _fields(graph, time, "Z", 1)
    time, east = _fields(graph, time, "+", 2)
    time, west = _fields(graph, time, "-", 2)
    terms = (time, 1), (east, -1), (west, 1)
    seconds = _weighted_sum(graph, *((_seconds(graph, clock), sign) for clock, sign in terms))
    return graph.add("Div", seconds, 86_400.0)


def _seconds(graph: Graph, clock: str) -> str:
    """Of hh:mm:ss or any start of it, or of hhmm."""
    hour, minute, second = (_number(graph, each) for each in _fields(graph, clock, ":", 3))
    hundreds = graph.add("Floor", graph.add("Div", hour, 100.0))
    compact = _weighted_sum(graph, (hundreds, 3600 - 100 * 60), (hour, 60))
    with_colons = _weighted_sum(graph, (hour, 3600), (minute, 60), (second, 1))
    return graph.add("Where", graph.matches(clock, r"\d{4}"), compact, with_colons)


def _fields(graph: Graph, text: str, delimiter: str, count: int) -> list[str]:
    """The first fields of each cell, empty where it has too few. No delimiter splits words."""
    padded = _joined(graph, text, graph.text(delimiter * count))
    fields = graph.add("StringSplit", padded, delimiter=delimiter or None)
    columns = (graph.add("Slice", fields, [n], [n + 1], [2]) for n in range(count))
    return [graph.add("Reshape", column, [-1, 1]) for column in columns]


def _joined(graph: Graph, text: str, *others: str) -> str:
    for other in others:
        text = graph.add("StringConcat", text, other)
    return text


def _number(graph: Graph, digits: str) -> str:
    """Zero for an empty field."""
    return graph.add("Cast", _joined(graph, graph.text("0"), digits), to=TensorProto.DOUBLE)


def _weighted_sum(graph: Graph, *terms: tuple[str, float]) -> str:
    return graph.add("Sum", *(graph.add("Mul", value, float(weight)) for value, weight in terms))
