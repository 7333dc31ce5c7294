"""What cells mean: numbers, dates, categories and missing values."""

from dataclasses import replace
from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unpooled.data import cells
from unpooled.data.sources import Table, column_key
from unpooled.errors import DataError
from unpooled.job.tables import Data

NAN = float("nan")
QUICK = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def job(declared=None, **keys):
    return Data(partition="horizontal", columns={"X": declared or {}}, **keys)


def table(x, **others):
    return Table.of("bank.csv", pl.DataFrame({"x": x, **others}))


def day(*parts):
    return (datetime(*parts) - datetime(1970, 1, 1)).total_seconds() / 86_400


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["5e+05", " .7", "+3", "1."], [5e5, 0.7, 3, 1]),
        (["1", "", " ", "?", "NA", "n/a", "NaN", "NULL", "None", "-", None], [1] + [NAN] * 10),
        (["1,5", "1.234", "-2.000.000,25"], [1.5, 1234, -2000000.25]),
        (["1,234", "1,234,567", "0.5"], [1234, 1234567, 0.5]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["0,125"], [0.125]),
        (["1\N{NO-BREAK SPACE}234,5", "12 000"], [1234.5, 12000]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["$1,200.50", "-$3", "($4)", "7"], [1200.5, -3, -4, 7]),
        (["12,5 €", "3 €"], [12.5, 3]),
        (["12%", "0.5 %", "?"], [12, 0.5, NAN]),
        (["12.5 kg", "3 kg"], [12.5, 3]),
        (["\N{MINUS SIGN}2", "3-", "\N{FULLWIDTH DIGIT SEVEN}"], [-2, -3, 7]),
    ],
)
def test_numbers(texts, values):
    assert cells.kind_of(table(texts), "x", job()) == "number"
    np.testing.assert_equal(cells.numbers(table(texts), "x", job()), values)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["1", "about 3", "2"], r"'about 3' is not a number.*columns.x.missing.*columns.x.type"),
        (["1", "inf", "2"], "not a finite number"),
        (["1", "1e999"], "not a finite number"),
        (["1", "1,234"], "data.decimal"),
        (["1.5", "1,5"], "another decimal mark"),
        (["$1", "€2"], "lacks the"),
        (["5%", "0.05"], "lacks the '%'"),
    ],
)
def test_numbers_are_never_guessed(texts, message):
    with pytest.raises(DataError, match=f"bank.csv, row 2, column 'x': .*{message}"):
        cells.numbers(table(texts), "x", job())


def test_what_settles_a_decimal_mark():
    assert cells.numbers(table(["1,234"]), "x", job(decimal=",")) == 1.234
    assert cells.numbers(table(["1,234"]), "x", job(decimal=".")) == 1234
    assert cells.numbers(table(["1,234"], y=["0.5"]), "x", job(decimal=",")) == 1234
    assert cells.numbers(table(["1.234"], y=["0,5"]), "x", job()) == 1234
    assert cells.numbers(table(["1.234"], y=["0,5"]), "x", job(ignore="y")) == 1.234
    assert cells.numbers(table(["1,234", "0,5"]).take(np.array([0])), "x", job()) == 1.234
    with pytest.raises(DataError, match=r"data\.decimal"):
        cells.numbers(replace(table(["1.234"]), separator=";"), "x", job())


@pytest.mark.parametrize("x", [["0.0", "5", "-999"], ["0,0", "5", "gone"], [0, 5, -999]])
def test_declared_missing_numbers_match_by_value(x):
    values = cells.numbers(table(x), "x", job({"missing": [0, "-999.0", "Gone"]}))
    np.testing.assert_equal(values, [NAN, 5, NAN])


def test_results_are_the_callers_to_change():
    rows = table(["1", "2"])
    cells.numbers(rows, "x", job())[:] = 0
    assert cells.numbers(rows, "x", job()).tolist() == [1, 2]
    assert np.isnan(cells.numbers(rows, "x", job({"missing": 1}))[0])


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        *(
            (text, (2024, 1, 31))
            for text in (
                *("2024-01-31", "2024/1/31", "31/01/2024", "1/31/2024", "31.01.2024"),
                *("31 Jan 2024", "31-JAN-24", "31JAN2024", "Wednesday, January 31st, 2024"),
            )
        ),
        ("2024-02", (2024, 2, 1)),
        ("Feb 2024", (2024, 2, 1)),
        ("2024-01-31 10:30", (2024, 1, 31, 10, 30)),
        ("2024-01-31T10:30:15.5Z", (2024, 1, 31, 10, 30, 15, 500_000)),
        ("2024-01-31T02:00:00+05:30", (2024, 1, 30, 20, 30)),
        ("2024-01-31 02:00:00 -0500", (2024, 1, 31, 7)),
        ("1/31/2024 12:05 AM", (2024, 1, 31, 0, 5)),
        ("1/31/2024 1:05:00 PM", (2024, 1, 31, 13, 5)),
    ],
)
def test_dates(text, moment):
    rows = table([text, "?", None])
    assert cells.kind_of(rows, "x", job()) == "date"
    expected = [day(*moment), NAN, NAN]
    np.testing.assert_allclose(cells.dates(rows, "x", job()), expected, rtol=0, atol=1e-9)


def test_what_settles_the_order_of_a_date():
    for text in "01/02/2024", "24-01-31":
        with pytest.raises(DataError, match=r"row 1.*data\.date_order"):
            cells.dates(table([text]), "x", job())
    assert cells.dates(table(["01/02/2024"]), "x", job(date_order="mdy")) == day(2024, 1, 2)
    assert cells.dates(table(["24-01-31"]), "x", job(date_order="ymd")) == day(2024, 1, 31)
    rows = table(["01/02/2024"], y=["13/02/2024"], z=["1,5"])
    assert cells.dates(rows, "x", job()) == day(2024, 2, 1)
    assert cells.found_conventions(rows, rows.names, job()) == {"decimal": ",", "date_order": "dmy"}
    assert cells.found_conventions(table(["2024-01-02"], y=["1"]), ["x", "y"], job()) == {}
    with pytest.raises(DataError, match=r"row 2.*another order"):
        cells.dates(table(["13/01/2024", "01/13/2024"]), "x", job())


def test_declared_dates():
    assert cells.dates(table([20240131]), "x", job({"type": "date"})) == day(2024, 1, 31)
    assert cells.dates(table([86_400]), "x", job({"format": "%s"})) == 1
    assert cells.dates(table([45322.5]), "x", job({"format": "excel"})) == day(2024, 1, 31, 12)
    for text in "31|01|2024", "2024-01-31":
        assert cells.dates(table([text]), "x", job({"format": "%d|%m|%Y"})) == day(2024, 1, 31)
    assert np.isnan(cells.dates(table([date(1900, 1, 1)]), "x", job({"missing": "1900-01-01"})))
    for declared in {"type": "date"}, {"format": "%Y %H"}:
        with pytest.raises(DataError, match=r"data\.columns\.x\.format"):
            cells.dates(table(["45000"]), "x", job(declared))


@pytest.mark.parametrize(
    ("x", "kind"),
    [
        ([True, False], "category"),
        (["yes", "no", "?"], "category"),
        (["11th", "9th", "Masters"], "category"),
        (["18-25", "26-35"], "category"),
        (["1.2.10", "1.3.11"], "category"),
        (["?", "", None], "empty"),
        ([None, None], "empty"),
        ([NAN], "empty"),
        ([date(2024, 1, 1)], "date"),
    ],
)
def test_kinds(x, kind):
    assert cells.kind_of(table(x), "x", job()) == kind


@pytest.mark.parametrize("x", [["1", "2", "3+"], ["2024-01-01", "2024-01-02", "2023-02-29"]])
def test_a_stray_cell_never_makes_a_category(x):
    with pytest.raises(DataError, match=r"row 3.*data\.columns\.x\.type"):
        cells.kind_of(table(x), "x", job())
    assert cells.kind_of(table(x), "x", job({"type": "category"})) == "category"


def test_nested_cells_are_refused():
    with pytest.raises(DataError, match=r"data\.ignore"):
        cells.kind_of(table([[1], [2]]), "x", job())


def test_marks_that_may_be_categories():
    rows = table([" None ", "NA", "Na", "?", "-", "=1+1"])
    assert cells.texts(rows, "x", job()).to_list() == ["None", None, "Na", None, "-", "=1+1"]
    assert cells.texts(rows, "x", job({"missing": "none"}))[0] is None
    for keeps_na in job({"categories": ["NA"]}), job(label="x", positive="na"):
        assert cells.texts(rows, "x", keeps_na)[1] == "NA"
    assert cells.raw_texts(rows, "x").null_count() == 0


def test_native_values_as_text():
    assert cells.texts(table([7.0, 0.5, NAN]), "x", job()).to_list() == ["7", "0.5", None]
    assert cells.raw_texts(table([2**63 - 1]), "x").to_list() == [str(2**63 - 1)]


def test_spellings_that_agree():
    groups = [
        ["1", "1.0", "01", "+1", "10e-1", "\N{FULLWIDTH DIGIT ONE}"],
        ["0", "-0.0"],
        ["0.05", ".050", "5E-2"],
        ["Straße  A", " STRASSE a"],
        ["9007199254740993"],
        ["9007199254740992"],
    ]
    keys = [set(map(cells.value_key, group)) for group in groups]
    assert [len(key) for key in keys] == [1] * len(groups)
    assert len(set.union(*keys)) == len(groups)
    assert column_key(" Unit_-Price ") == column_key("unit price")


@QUICK
@given(st.lists(st.none() | st.text(max_size=4) | st.text("01.e-+ ", max_size=5), max_size=6))
def test_keys_agree_between_series_and_single_values(texts):
    keys = cells.value_keys(pl.Series(texts, dtype=pl.String)).to_list()
    assert keys == [text and cells.value_key(text) for text in texts]
    assert keys == [key and cells.value_key(key) for key in keys]


@QUICK
@given(
    st.lists(st.integers(-(10**10), 10**10), min_size=1, max_size=4),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_grouped_numbers_read_the_same_alone_and_together(cents, marks):
    values = [cent / 100 for cent in cents]
    texts = [f"{value:,.2f}".translate(str.maketrans(",.", marks)) for value in values]
    assert cells.numbers(table(texts), "x", job()).tolist() == values
    assert cells.numbers(table(texts[:1]), "x", job()).tolist() == values[:1]


@QUICK
@given(
    st.dates(date(1000, 1, 1)),
    st.sampled_from([("%d.%m.%Y", "dmy"), ("%m/%d/%Y", "mdy"), ("%d %b %Y", None)]),
)
def test_dates_match_the_calendar(when, spelling):
    days = cells.dates(table([when.strftime(spelling[0])]), "x", job(date_order=spelling[1]))
    assert days == (when - date(1970, 1, 1)).days
