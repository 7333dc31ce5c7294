"""Workbooks, Parquet, frames and arrays."""

import gzip
import struct
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from unpooled.data import cells
from unpooled.data.readers import read, read_test_split
from unpooled.errors import DataError
from unpooled.job.tables import Data

JOB = Data(partition="horizontal", label="sold")
ROWS = [["id", "price", "day", "sold"], ["007", 1.234, date(1970, 1, 3), True]]
ROWS += [["008", 1e-12, date(1970, 2, 1), False]]


def workbook(folder, **sheets):
    path = folder / "book.xlsx"
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path


def assert_rows(table):
    assert table.names == ROWS[0]
    assert cells.raw_texts(table, "id").to_list()[:2] == ["007", "008"]
    assert cells.numbers(table, "price", JOB).tolist()[:2] == [1.234, 1e-12]
    assert cells.dates(table, "day", JOB).tolist()[:2] == [2, 31]
    assert cells.texts(table, "sold", JOB).to_list()[:2] == ["true", "false"]


def test_a_sheet_keeps_its_types_and_row_numbers(tmp_path):
    rows = [[], [None, "Sales"], [], *([None, *row] for row in ROWS), [], [None, "By the shop"]]
    table = read(workbook(tmp_path, notes=[["Read me"]], sales=rows), JOB)
    assert_rows(table)
    assert len(table) == 2
    assert table.frame["price"].dtype == pl.Float64
    assert table.where(1, "id").endswith("row 6, column 'id'")


def test_marks_among_a_sheets_values_lose_nothing(tmp_path):
    rows = [*ROWS, ["009", "?", "?", "?"]]
    table = read(workbook(tmp_path, sales=rows), JOB)
    assert_rows(table)
    assert np.isnan(cells.numbers(table, "price", JOB)[2])


@pytest.mark.parametrize("top", [[], [["Sales"], []]])
def test_a_sheet_without_a_header(tmp_path, top):
    path = workbook(tmp_path, sales=[*top, *ROWS[1:]])
    assert_rows(read(path, JOB.model_copy(update={"header": ROWS[0]})))
    with pytest.raises(DataError, match=r"data\.header"):
        read(path, JOB)


def test_a_choice_of_sheets_is_the_jobs(tmp_path):
    path = workbook(tmp_path, north=ROWS[:2], south=ROWS)
    with pytest.raises(DataError, match=r"data\.sheet"):
        read(path, JOB)
    assert_rows(read(path, JOB.model_copy(update={"sheet": "South"})))
    with pytest.raises(DataError, match="Did you mean 'south'"):
        read(path, JOB.model_copy(update={"sheet": "soth"}))


def test_sheets_without_rows(tmp_path):
    assert len(read(workbook(tmp_path, sales=ROWS[:1]), JOB)) == 0
    with pytest.raises(DataError, match="is empty"):
        read(workbook(tmp_path, sales=[]), JOB)


def test_parquet_and_frames_agree(tmp_path):
    frame = pl.DataFrame(ROWS[1:], schema=[" id", *ROWS[0][1:]], orient="row")
    frame.write_parquet(tmp_path / "sales.data")
    indexed = pd.DataFrame(ROWS[1:], columns=ROWS[0]).set_index("id")
    for source in tmp_path / "sales.data", frame, frame.lazy(), indexed:
        assert_rows(read(source, JOB))


def test_pandas_types():
    frame = pd.DataFrame(
        {
            "big": pd.array([2**62 + 1, None], dtype="Int64"),
            "mixed": [1.5, "?"],
            "group": pd.Categorical(["a", None]),
            "when": pd.to_datetime(["1970-01-02T06:00+06:00", None]),
            "wait": pd.to_timedelta(["90s", None]),
            "exact": [Decimal("1.50"), None],
            0: np.float32([0.1, np.nan]),
        }
    )
    table = read(frame, JOB, name="bank")
    assert cells.raw_texts(table, "big").to_list() == [str(2**62 + 1), None]
    assert cells.texts(table, "group", JOB).to_list() == ["a", None]
    np.testing.assert_equal(cells.dates(table, "when", JOB), [1, np.nan])
    for name, value in {"mixed": 1.5, "wait": 90, "exact": 1.5, "0": 0.1}.items():
        np.testing.assert_equal(cells.numbers(table, name, JOB), [value, np.nan])
    assert table.where(1, "big") == "bank, row 2, column 'big'"


def test_arrays_keep_their_type(tmp_path):
    x = np.arange(12, dtype=np.uint8).reshape(3, 2, 2)
    np.savez_compressed(tmp_path / "a.npz", x=x, y=[["a"], ["b"], ["a"]])
    for source in tmp_path / "a.npz", (x, pd.Series(["a", "b", "a"])):
        arrays = read(source, JOB).take(np.array([1, 2]))
        assert arrays.x.dtype == np.uint8
        assert arrays.x.tolist() == x[1:].tolist()
        assert arrays.y.tolist() == ["b", "a"]
    assert read(x, JOB).y is None


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ((np.array([[1, 2], [3, np.inf]]), [0, 1]), r"row 2: x\[1, 1\] is inf"),
        ((np.ones((2, 2)), [0, np.nan]), r"y\[1\] is nan"),
        ((np.ones((2, 2)), ["a", None]), r"y\[1\]"),
        ((np.ones((2, 2)), [0]), "2 rows and y has 1"),
        ((np.ones((2, 2)), np.eye(2)), "one-hot"),
        (([[1], [2, 3]], [0, 1]), "one shape"),
        (np.array([["a"]]), "real numbers"),
        ({"a": [1]}, "of type dict"),
    ],
)
def test_bad_arrays(source, message):
    with pytest.raises(DataError, match=f"bank.*{message}"):
        read(source, JOB, name="bank")


def test_an_npz_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([{}], dtype=object))
    with pytest.raises(DataError, match="Python objects"):
        read(tmp_path / "a.npz", JOB)


def test_svmlight_feature_numbers_are_columns(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("# made up\n+1 1:0.5 3:2 # first\n-1\n")
    arrays = read(path, JOB)
    assert arrays.x.toarray().tolist() == [[0, 0.5, 0, 2], [0, 0, 0, 0]]
    assert arrays.y.tolist() == [1, -1]
    for row in "1 2:x", "1 2:nan", "1 3:1 2:1", "1 99999999999:1", "a 1:1":
        path.write_text(f"1 1:1\n\n{row}\n")
        with pytest.raises(DataError, match="row 3"):
            read(path, JOB)


def test_a_folder_of_idx_files(tmp_path):
    with pytest.raises(DataError, match="no IDX files"):
        read(tmp_path, JOB)
    images = struct.pack(">4I", 0x803, 2, 1, 2) + bytes([1, 2, 3, 255])
    labels = struct.pack(">2I", 0x801, 2) + bytes([7, 9])
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    (tmp_path / "train-labels.idx1-ubyte").write_bytes(labels)
    train = read(tmp_path, JOB)
    assert (train.x.tolist(), train.y.tolist()) == ([[[1, 2]], [[3, 255]]], [7, 9])
    assert read_test_split(tmp_path) is None
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(images)
    assert len(read_test_split(tmp_path)) == 2
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(images[:-1])
    with pytest.raises(DataError, match="cut short"):
        read_test_split(tmp_path)


def test_damaged_and_absent_files_are_named(tmp_path):
    pl.DataFrame({"a": [1, 2]}).write_parquet(tmp_path / "a.parquet")
    np.savez(tmp_path / "a.npz", x=np.ones(50))
    for path in tmp_path / "a.parquet", tmp_path / "a.npz", workbook(tmp_path, sales=ROWS):
        whole = path.read_bytes()
        for damaged in whole[: len(whole) // 2], whole[:8] + bytes(len(whole) - 30) + whole[-22:]:
            path.write_bytes(damaged)
            with pytest.raises(DataError, match=path.name):
                read(path, JOB)
    with pytest.raises(DataError, match="does not exist"):
        read(tmp_path / "absent.csv", JOB)
