"""The id rule, blank ids and duplicates."""

from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from unpooled.crypto.psi import intersect
from unpooled.data import cells
from unpooled.data.ids import NO_MATCH_HINT, keyed_rows, row_keys
from unpooled.data.readers import read
from unpooled.data.sources import Table
from unpooled.errors import DataError
from unpooled.job import Data

from support import play


def settings(**keys):
    return Data(**{"partition": "vertical", "id": ["id"], "label": "y", **keys})


def table(**columns):
    return Table.of("bank", pl.DataFrame(columns))


def keys_of(values, **keys):
    return row_keys(table(id=values), settings(**keys))


def from_csv(folder, text, chosen):
    (folder / "bank.csv").write_text(text)
    return read(folder / "bank.csv", chosen)


def matched_rows(tables, chosen):
    def program(party):
        rows, keys = keyed_rows(tables[party.name], chosen, [])
        return rows.frame[intersect(party, "a", list(tables), keys)].rows()

    return play(tables, program)


def test_i1_a_repeated_id_is_refused_with_its_rows_and_the_fix(tmp_path):
    rows = from_csv(tmp_path, "id,x\n1,5\n1,6\n2,7\n", settings())
    with pytest.raises(DataError, match=r"bank.csv: the id '1' is in rows 2, 3\..*data.duplicates"):
        keyed_rows(rows, settings(), [])


def test_i1_keeping_the_first_goes_on():
    tables = {"a": table(id=[1, 1, 2], x=[5, 6, 7]), "b": table(id=[1, 3])}
    assert matched_rows(tables, settings(duplicates="first")) == {"a": [(1, 5)], "b": [(1,)]}


def test_spellings_that_collide_are_both_shown():
    with pytest.raises(DataError, match=r"'007' \(also written '7'.* rows 2, 4\. 1 other id"):
        keyed_rows(table(id=[None, "007", "a", "7", "A"]), settings(), [])


SAME = [
    ["007", "7", "7.0", " 7", "+7", "7.", "7.00\t", "\N{FULLWIDTH DIGIT SEVEN}"],
    ["-7", "-007.0"],
    ["0", "000", "-0", "0.0"],
    ["70", "070.0"],
    ["AB-1", "ab-1"],
    ["ab-01"],
    ["Ann  Lee", "ann\N{NO-BREAK SPACE}lee"],
    ["annlee"],
    ["Straße", "STRASSE"],
    ["É", "e\N{COMBINING ACUTE ACCENT}"],
    ["e"],
    ["1e5", "1E5"],
    ["10e4"],
    ["100000"],
    ["1.1"],
    ["1.10"],
    ["9007199254740992"],
    ["9007199254740993", "09007199254740993.0"],
    ["1" * 60],
    ["1" * 59 + "2"],
    ["NA", "na"],
    ["2024-01-31", "2024-01-31 00:00:00", "2024-01-31T00:00:00.000Z"],
    ["2024-01-31 10:20:30.5", "2024-01-31T10:20:30.500+00:00"],
    ["2024-01-31 10:20:30"],
    ["31/01/2024"],
]


def test_i2_spellings_agree_within_each_group_and_never_across():
    groups = [set(keys_of(spellings)) for spellings in SAME]
    assert [spellings for spellings, keys in zip(SAME, groups) if len(keys) != 1] == []
    assert len(set.union(*groups) - {None}) == len(SAME)


MOMENT = pl.Series([datetime(2024, 1, 31, 10, 20, 30, tzinfo=UTC)])


@pytest.mark.parametrize(
    ("native", "text"),
    [
        (pl.Series([7, -7, None]), ["007", "-7", ""]),
        (pl.Series([2**64 - 1], dtype=pl.UInt64), ["18446744073709551615"]),
        (pl.Series([7.0, -0.0, 1.5, float("nan")]), ["7", "0", "1.5", ""]),
        (pl.Series([1e15, 2.0**53 - 1]), ["1000000000000000", "9007199254740991"]),
        (pl.Series([2.0**24 - 1, 0.1], dtype=pl.Float32), ["16777215", "0.1"]),
        (pl.Series([Decimal("12345678901234567890.00")]), ["12345678901234567890"]),
        (pl.Series(["A7"], dtype=pl.Categorical), ["a7"]),
        (pl.Series([date(2024, 1, 31)]), ["2024-01-31"]),
        (pl.Series([datetime(2024, 1, 31)]), ["2024-01-31"]),
        (MOMENT.dt.replace_time_zone(None), ["2024-01-31T10:20:30"]),
        (MOMENT.dt.convert_time_zone("Asia/Tokyo"), ["2024-01-31T10:20:30Z"]),
        (pl.Series([None]), [""]),
    ],
)
def test_i2_typed_columns_agree_with_their_text(native, text):
    assert keys_of(native) == keys_of(text)


@pytest.mark.parametrize(
    "ids", [pl.Series([1, 2.0**53], dtype=pl.Float64), pl.Series([1, 2.0**24], dtype=pl.Float32)]
)
def test_floats_that_may_have_lost_digits_are_refused(ids):
    with pytest.raises(DataError, match=r"row 2, column 'id'.*digits may be lost"):
        keys_of(ids)


def test_long_numerals_in_a_file_stay_exact(tmp_path):
    ids = [str(10**25 + step) for step in range(3)]
    rows = from_csv(tmp_path, "id,x\n" + "".join(f"{each},1\n" for each in ids), settings())
    assert keyed_rows(rows, settings(), [])[1] == keys_of(ids)


def test_i2_blank_ids_are_left_out_with_a_note_and_never_match():
    rows, notes = table(id=["", " ", None, "7", "\N{IDEOGRAPHIC SPACE}"], x=range(5)), []
    kept, keys = keyed_rows(rows, settings(), notes)
    assert (kept.lines.tolist(), keys) == ([4], keys_of([7]))
    assert notes == ["Left out 4 row(s) with a blank id, which can match nothing."]
    assert matched_rows({"a": rows, "b": rows}, settings())["b"] == [("7", 3)]


def test_values_declared_missing_are_blank():
    keys = keys_of(["NULL", "-1.0", "1"], columns={"ID": {"missing": ["null", "-1"]}})
    assert keys == [None, None, *keys_of([1])]


def test_i2_a_two_column_key_is_unambiguous_and_needs_both_parts():
    chosen = settings(id=["branch", "number"])
    rows = table(
        branch=["ab", "a", "a1:b", "a", "a", None], number=["c", "bc", "c", "b1:c", None, "c"]
    )
    keys = row_keys(rows, chosen)
    assert len(set(keys[:4])) == 4
    assert keys[4:] == [None, None]
    assert row_keys(table(Number=["C"], BRANCH=[" AB"]), chosen) == keys[:1]
    with pytest.raises(DataError, match=r"the id 'a' \+ '1' is in rows 1, 2"):
        keyed_rows(table(branch=["a", "a"], number=[1, 1]), chosen, [])


def test_i4_ids_in_different_formats_match_nothing_and_the_hint_says_why():
    tables = {"a": table(id=["C-007", "C-008"]), "b": table(id=[7, 8])}
    assert matched_rows(tables, settings()) == {"a": [], "b": []}
    assert "data.id" in NO_MATCH_HINT
    assert "prefixes" in NO_MATCH_HINT


def test_a_missing_column_gets_a_suggestion():
    with pytest.raises(DataError, match=r"no column 'custmer'.*Did you mean 'customer'"):
        row_keys(table(customer=[1]), settings(id=["custmer"]))


@pytest.mark.parametrize("ids", [[], [None, None]])
def test_a_table_without_ids_gives_no_rows(ids):
    rows, keys = keyed_rows(table(id=pl.Series(ids, dtype=pl.String)), settings(), [])
    assert (len(rows), keys) == (0, [])


def test_the_mean_averages_numbers_and_keeps_the_first_of_the_rest(tmp_path):
    chosen = settings(duplicates="mean", ignore=["memo"], columns={"zip": {"type": "category"}})
    text = (
        "id;spend;town;zip;memo;y\n"
        "2;1,5;Oslo;100;1;\n1;?;Bern;200;2;no\n02;2,5;Rome;300;x;Yes\n2;;Rome;300;4;yes\n"
    )
    notes = []
    rows, keys = keyed_rows(from_csv(tmp_path, text, chosen), chosen, notes)
    assert rows.frame.rows() == [
        ("2", 2.0, "Oslo", "100", "1", "Yes"),
        ("1", None, "Bern", "200", "2", "no"),
    ]
    assert cells.numbers(rows, "spend", chosen)[0] == 2
    assert (keys, rows.lines.tolist()) == (keys_of([2, 1]), [2, 3])
    assert notes == ["Merged 3 rows that share an id into 1, averaging their numbers."]


def test_the_mean_refuses_different_labels_unless_the_task_is_regression():
    rows = table(id=[4, 5, 5], y=[1, 0, 1])
    with pytest.raises(DataError, match=r"id '5' is in rows 2, 3, with different labels \('0', '1"):
        keyed_rows(rows, settings(duplicates="mean"), [])
    merged, _ = keyed_rows(rows, settings(duplicates="mean", task="regression"), [])
    assert merged.frame["y"].to_list() == [1, 0.5]


@pytest.mark.parametrize("labels", [{}, {"y": [None, None]}, {"y": ["Y", "yes"]}])
def test_the_mean_takes_absent_labels_and_mapped_ones(labels):
    chosen = settings(duplicates="mean", labels={"Y": "yes"})
    merged, _ = keyed_rows(table(id=[1, 1], **{"^x$": [1, 2]}, **labels), chosen, [])
    assert merged.frame.get_column("^x$").to_list() == [1.5]


def test_row_keys_keep_every_row():
    first, blank, again = keys_of(["7", None, "07"])
    assert (first, blank) == (again, None)
