"""Reads text as dates, in each order of day, month and year."""

import numpy as np
import polars as pl

from unpooled.data.cells.parsed import Floats, Parsed
from unpooled.data.cells.spelling import VALUE_MARKS

ORDERS = ("dmy", "mdy", "ymd")

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), start=1)
    for spelling in (name, name[:3])
} | {"sept": 9}
_NAME = "|".join(sorted(_MONTHS, key=len, reverse=True))
_GAP = r"(?:[-/.]|[.,]? )"
_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?P<a>[0-9]{{1,4}}|{_NAME})(?P<gap>{_GAP})(?P<b>[0-9]{{1,4}}|{_NAME})"
    rf"(?:{_GAP}(?P<c>[0-9]{{1,4}}))?"
    r"(?:(?:t|,? )(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})"
    r"(?::(?P<second>[0-9]{2}(?:[.,][0-9]+)?))? ?(?P<half>am|pm)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone_hour>[0-9]{2}):?(?P<zone_minute>[0-9]{2})?)?)?$"
)
_RESPELLINGS = (
    (r"\s+", " "),
    (r"([0-9])(?:st|nd|rd|th)\b", "${1}"),
    (r"^([0-9]{4})年([0-9]{1,2})月([0-9]{1,2})日", "${1}-${2}-${3}"),
    (rf"^([0-9]{{1,2}})({_NAME})([0-9]{{2,4}})", "${1} ${2} ${3}"),
)
_SERIAL_OF_1970 = 25_569
_COMPACT = r"^((?:1[89]|2[01])[0-9]{2})([0-9]{2})([0-9]{2})$"


def native_days(cells: pl.Series) -> Floats:
    if cells.dtype == pl.Date:
        return cells.to_physical().cast(pl.Float64).to_numpy(writable=True)
    microseconds: Floats = cells.dt.epoch("us").cast(pl.Float64).to_numpy()
    return microseconds / 86_400e6


def parse_dates(cells: pl.Series, *, declared: bool, pattern: str | None) -> Parsed:
    """The readings of trimmed text. Only in a declared date column is 20240131 a date."""
    # Dates repeat, so each spelling is read once.
    distinct = cells.drop_nulls().unique()
    text = distinct.str.normalize("NFKC").str.to_lowercase()
    is_present = ~text.is_in(VALUE_MARKS).to_numpy()
    if pattern is not None:
        days = _by_pattern(distinct, pattern)
        # The job's format serves every owner, and ISO dates are right for any of them.
        is_iso = text.str.contains(r"^[0-9]{4}-[0-9]{2}-[0-9]{2}").to_numpy()
        if is_iso.any() and np.isnan(days).all():
            days = np.where(is_iso, _readings(text)["ymd"], np.nan)
        readings = dict.fromkeys(ORDERS, days)
    else:
        readings = _readings(text.str.replace(_COMPACT, "${1}-${2}-${3}") if declared else text)

    blank = len(distinct)
    codes = np.full(len(cells), blank)
    if blank:
        codes = cells.replace_strict(distinct, np.arange(blank), default=blank).to_numpy()
    first = readings[ORDERS[0]]
    if all(np.array_equal(days, first, equal_nan=True) for days in readings.values()):
        by_row = dict.fromkeys(ORDERS, np.append(first, np.nan)[codes])
    else:
        by_row = {order: np.append(days, np.nan)[codes] for order, days in readings.items()}
    return Parsed.best_of(np.append(is_present, False)[codes], by_row)


def _by_pattern(cells: pl.Series, pattern: str) -> Floats:
    if pattern != "excel":
        return native_days(cells.str.to_datetime(pattern, time_unit="us", strict=False))
    serials = _floats(cells.str.replace(",", ".", literal=True))
    # Spreadsheets disagree about the days before March 1900, and end with the year 9999.
    return np.where((serials >= 61) & (serials < 2_958_466), serials - _SERIAL_OF_1970, np.nan)


def could_be_dates(cells: pl.Series) -> bool:
    """A cheap test that spares most columns of words the full pattern."""
    return bool(cells.str.contains(r"\d.*\d.*\d").any())


def _readings(text: pl.Series) -> dict[str, Floats]:
    for pattern, replacement in _RESPELLINGS:
        text = text.str.replace_all(pattern, replacement)
    parts = text.str.extract_groups(_DATE).struct.unnest()
    a, b, c = (_Part(parts[name]) for name in "abc")
    gap = parts["gap"].fill_null("").to_numpy()

    named = a.is_name | b.is_name
    # 1.2.10 is a version, 1 2 2010 three numbers, and 2024.10 or 2024/25 no month.
    is_date = named | np.isin(gap, ["-", "/"])
    is_date |= (gap == ".") & ((a.digits == 4) | (c.digits == 4) | (a.digits + b.digits == 4))
    is_date &= (c.digits > 0) | named | ((gap == "-") & (b.digits == 2))
    one = np.ones(len(text))
    dmy = _days(c.year, b.month, a.day)
    mdy = _days(c.year, a.month, b.day)
    ymd = _days(a.year, b.month, c.day)
    month_alone = np.where(
        a.digits == 4,
        _days(a.year, b.month, one),
        np.where(b.digits == 4, _days(b.year, a.month, one), np.nan),
    )
    # A month's name or a leading full year fixes the order; 05-Jan-24 has its day first.
    fixed = np.select([c.digits == 0, a.digits == 4, a.is_name], [month_alone, ymd, mdy], dmy)
    is_fixed = named | (a.digits == 4) | (c.digits == 0)
    time = np.where(is_date, _time_of_day(parts), np.nan)
    return {
        order: np.where(is_fixed, fixed, days) + time
        for order, days in zip(ORDERS, (dmy, mdy, ymd))
    }


class _Part:
    """One of a date's three parts, as a day, a month and a year: NaN where it can't be one."""

    def __init__(self, text: pl.Series) -> None:
        number = _floats(text)
        by_name = _floats(text.replace_strict(_MONTHS, default=None, return_dtype=pl.Int8))
        self.is_name = ~np.isnan(by_name)
        self.digits = np.where(np.isnan(number), 0, text.str.len_bytes().fill_null(0).to_numpy())
        self.day = np.where(self.digits <= 2, number, np.nan)
        self.month = np.where(self.is_name, by_name, self.day)
        # Two digits are 1969 to 2068, as in POSIX.
        short_year = number + np.where(number < 69, 2000, 1900)
        self.year = np.select([self.digits == 4, self.digits == 2], [number, short_year], np.nan)


def _floats(text: pl.Series) -> Floats:
    return text.cast(pl.Float64, strict=False).to_numpy()


def _days(year: Floats, month: Floats, day: Floats) -> Floats:
    valid = (year >= 1) & (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64)
    start, end = (
        count.astype("datetime64[M]").astype("datetime64[D]").astype(np.float64)
        for count in (months, months + 1)
    )
    return np.where(valid & (day <= end - start), start + day - 1, np.nan)


def _time_of_day(parts: pl.DataFrame) -> Floats:
    """The fraction of a day to add to reach the moment in UTC."""
    hour, minute, second, zone_hour, zone_minute = (
        np.nan_to_num(_floats(parts[name].str.replace(",", ".", literal=True)))
        for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    has_half = parts["half"].is_not_null().to_numpy()
    is_pm, is_west = (
        parts[name].eq_missing(mark).to_numpy() for name, mark in (("half", "pm"), ("sign", "-"))
    )
    valid = (minute < 60) & (second < 61) & (zone_hour < 24) & ~(has_half & (hour > 12))
    seconds = np.where(has_half, hour % 12 + 12 * is_pm, hour) * 3600 + minute * 60 + second
    offset = np.where(is_west, -60, 60) * (zone_hour * 60 + zone_minute)
    return np.where(valid & (seconds <= 86_400), (seconds - offset) / 86_400, np.nan)
