"""Delimited text as people, Windows and spreadsheets save it."""

import bz2
import csv
import gzip
import io
import lzma
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from unpooled.data import cells
from unpooled.data.readers import limits, read, read_text, records
from unpooled.data.sources import Table, column_key
from unpooled.errors import DataError
from unpooled.job.tables import Data

CLEAN = "town,price,sold\nZürich,1.5,yes\nOslo,2000.25,no\nBern,3,no\n"
GERMAN = "town;price;sold\nZürich;1,5;yes\nOslo;2.000,25;no\nBern;3;no\n"
BODY = CLEAN.partition("\n")[2]
NAMES = ["town", "price", "sold"]
QUICK = settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def job(**keys):
    return Data(partition="horizontal", **keys)


@pytest.fixture
def load(tmp_path):
    def load(content, expect=(), **keys):
        path = tmp_path / "bank.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read(path, job(**keys), expect=expect)

    return load


def assert_clean(table):
    assert sorted(map(column_key, table.names)) == sorted(NAMES)
    assert cells.texts(table, table.find("town"), job()).to_list() == ["Zürich", "Oslo", "Bern"]
    assert cells.numbers(table, table.find("price"), job()).tolist() == [1.5, 2000.25, 3]
    assert cells.texts(table, table.find("sold"), job()).to_list() == ["yes", "no", "no"]


SAME = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode(), preset=0),
    "padding": CLEAN.replace(",", " , "),
    "padded quotes": CLEAN.replace("2000.25", ' "2,000.25" '),
    "header case": " TOWN ,Price,Sold\n" + BODY,
    "numpy header": "# " + CLEAN,
    "trailing separator": CLEAN.replace("\n", ",\n"),
}
NOTED = {
    "latin-1": CLEAN.encode("latin-1"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "decimal commas": GERMAN,
    "excel hint": "sep=;\n" + GERMAN,
    "title": "Sales report\n\n" + CLEAN,
    "title with a comma": "Sales, by town\n" + CLEAN,
    "title with a comma, over semicolons": "Sales, by town\n" + GERMAN,
    "padded title": "Sales report,,\n,,\n" + CLEAN,
    "export details": "Exported,2024-01-31\nBy,Ann\n\n" + CLEAN,
    "comments": "# From: the shop\n" + CLEAN + "# end\n",
    "group names": "Place,,Outcome\n" + CLEAN,
    "units": "town,price,sold\n,[EUR],\n" + BODY,
    "blank lines": CLEAN.replace("\n", "\n \n") + ",,\n",
    "footer": CLEAN + "(3 rows)\n",
    "padded footer": CLEAN + ",,\nSource: the shop,,\n",
    "totals": CLEAN + "Total,2004.75,\n",
    "joined files": CLEAN.replace("Bern", "town,price,sold\nBern"),
    "row numbers": ",town,price,sold\n0,Zürich,1.5,yes\n1,Oslo,2000.25,no\n2,Bern,3,no\n",
}


@pytest.mark.parametrize("label", ["sold", None])
@pytest.mark.parametrize("form", [*SAME, *NOTED])
def test_untidy_files_read_as_the_clean_one(load, form, label):
    table = load((SAME | NOTED)[form], label=label)
    assert_clean(table)
    assert table.notes or form in SAME


@pytest.mark.parametrize(
    "content",
    [BODY, "|1x3 Cross validator\n" + BODY + "\n", CLEAN, "Report\n" + CLEAN.upper()[:16] + BODY],
)
def test_the_job_can_give_the_header(load, content):
    assert_clean(load(content, header=NAMES, label="sold"))


def test_a_decimal_comma_is_noted(load):
    assert "Numbers have a decimal comma." in load(GERMAN).notes
    assert load(CLEAN).notes == ()


def test_a_list_in_one_column_does_not_rescale_another(load):
    with pytest.raises(DataError, match=r"data\.decimal"):
        cells.numbers(load('codes,x\n"1,2",1.234\n'), "x", job())


@pytest.mark.parametrize("name", ["*", "^a.*$"])
def test_names_are_never_patterns(load, name):
    table = load(f"{name};a\n1,5;x\n?;y\n", label="a").take(np.array([0]))
    assert cells.numbers(table, name, job()) == 1.5
    assert cells.texts(table, name, job(columns={name: {"missing": "-"}})).to_list() == ["1,5"]


def test_rows_to_score_may_lack_the_label(load):
    table = load("1.5,Oslo\n", header=["sold", "price", "town"], label="sold")
    assert table.frame.to_dicts() == [{"price": "1.5", "town": "Oslo"}]


def test_the_job_settles_what_a_file_does_not_show(load):
    assert_clean(load("a,b,c\n1,2,3\n" + CLEAN, skip_rows=2))
    assert_clean(load(CLEAN.replace(",", "~"), separator="~"))
    russian = "город,цена\n1,2\n"
    assert load(russian.encode("cp1251"), encoding="cp1251").names == ["город", "цена"]
    assert load(russian, encoding="cp1251").names == ["город", "цена"]


@pytest.mark.parametrize(
    ("content", "keys", "rows"),
    [
        ("a,b\n", {}, []),
        ("name\nAnn Lee\nBo Dunn\n", {}, [("Ann Lee",), ("Bo Dunn",)]),
        ("x\n1,5\n2,5\n", {"expect": ["x"]}, [("1,5",), ("2,5",)]),
        ("0,1,2\n5,6,7\n", {}, [("5", "6", "7")]),
        ("1,2,y\n5,6,7\n", {"label": "y"}, [("5", "6", "7")]),
        ("text,spam\nhi,spam\nho,ham\n", {"label": "spam"}, [("hi", "spam"), ("ho", "ham")]),
        ('id,size\n#1,5" disk\n#2,\n', {}, [("#1", '5" disk'), ("#2", None)]),
        ("firm,n\nA,1\nB,2\nTotal,9\n", {}, [("A", "1"), ("B", "2"), ("Total", "9")]),
        ("who,n\nBo,1\nAnn Lee,\n", {}, [("Bo", "1"), ("Ann Lee", None)]),
        ('a,b\n"x\n\n""y""",1\n', {}, [('x\n\n"y"', "1")]),
    ],
)
def test_data_is_not_mistaken_for_clutter(load, content, keys, rows):
    assert load(content, **keys).frame.rows() == rows


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        ("", {}, "is empty"),
        ("\n \n", {}, "is empty"),
        (CLEAN, {"skip_rows": 9}, "data.skip_rows"),
        (BODY, {"label": "sold"}, "row 1.*data.header"),
        ("red,spam\nred,ham\nblue,spam\n", {}, "data.header"),
        (BODY, {"header": ["a", "b"]}, "row 1.*3 fields.*data.header has 2"),
        (CLEAN + "Rome,1\n", {}, "row 5.*2 fields"),
        (CLEAN + "Rom", {}, "row 5.*1 field"),
        (CLEAN + "Rome,1,5,no\n", {}, "row 5.*4 fields.*data.separator"),
        ('a,b\n"x,1\ny,2\n', {}, "row 2.*quote"),
        ('a,b\n"x,1\n"y",2\n', {}, "row 2.*quote"),
        ('"Sales report\n' + CLEAN, {}, "row 1.*quote.*data.skip_rows"),
        ("Unit price,unit_price\n1,2\n", {}, "two columns"),
        ("город,цена\n1,2\n".encode("cp1251"), {}, "row 1.*data.encoding"),
        ("名前,値\n東京,1\n".encode("shift_jis"), {}, "data.encoding"),
        ("a,b\né,1\nü,2\n".encode() + b"\xff,3\n", {}, "row 4.*utf-8"),
        (CLEAN.encode("latin-1"), {"encoding": "klingon"}, "data.encoding"),
        ("a,b\n1,\0\n", {}, "row 2.*NUL"),
        (bytes(range(256)) * 4, {}, "not text"),
        (gzip.compress(CLEAN.encode())[:-12], {}, "cut short"),
        ('[{"a": 1}]', {}, "JSON"),
    ],
)
def test_faults_name_the_file_the_place_and_the_fix(load, content, keys, message):
    with pytest.raises(DataError, match=f"bank.csv.*{message}"):
        load(content, **keys)


def test_limits(load, monkeypatch):
    with pytest.raises(DataError, match="20,001 columns"):
        load("a," * limits.MAX_COLUMNS + "b\n")
    for field in "x" * (limits.MAX_FIELD + 1), '"' + "x," * limits.MAX_FIELD + '"':
        with pytest.raises(DataError, match=r"row 2.*longer than"):
            load(f"a,b\n1,{field}\n")
    monkeypatch.setattr(limits, "MAX_UNPACKED", 1000)
    with pytest.raises(DataError, match="unpacks to more"):
        load(gzip.compress(b"a,b\n" * 1000))


def test_rows_keep_their_line_numbers_across_blocks(load, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_LINES", 3)
    table = load('a,b\n\n"x\ny",1\nz,2\nw,3\nv,4\nu,5\n')
    assert table.frame["a"].to_list() == ["x\ny", "z", "w", "v", "u"]
    assert table.lines.tolist() == [3, 5, 6, 7, 8]
    assert table.take(np.array([4, 1])).where(0, "b").endswith("bank.csv, row 8, column 'b'")


def test_plain_text(tmp_path):
    path = tmp_path / "play.txt.gz"
    path.write_bytes(gzip.compress("Zoë:\r\nSpeak.\r\n".encode("utf-16")))
    assert read_text(path, job()).text == "Zoë:\nSpeak.\n"


@QUICK
@given(
    st.lists(st.tuples(*[st.text('ab1 ,;\t"\né', max_size=5)] * 2), max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_a_csv_writer_writes_reads_back(load, pairs, separator, quoting):
    rows = [(str(number), *pair) for number, pair in enumerate(pairs)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([NAMES, *rows])
    expected = [tuple(cell.strip() or None for cell in row) for row in rows]
    assert load(text.getvalue(), label="sold").frame.rows() == expected


@QUICK
@given(st.text('ab12 ,;"\n\r#.-:/', max_size=40).map(str.encode) | st.binary(max_size=20))
def test_any_content_reads_or_is_refused_plainly(load, content):
    with suppress(DataError):
        table = load(content, label="a")
        for name in table.names if isinstance(table, Table) else ():
            cells.kind_of(table, name, job())
