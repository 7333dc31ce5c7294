import gzip

import numpy as np
import onnxruntime
import polars as pl
import pytest

import unpooled
from unpooled.data import readers, text
from unpooled.data.sources import Arrays, Text
from unpooled.data.text_dealing import deal_text
from unpooled.errors import DataError, JobError
from unpooled.job import Data

from support import report_of

PLAIN = Data(partition="horizontal")
LINE = "aA bB\té.\n"  # each byte decides the next, if case and whitespace are kept
PLAY = "ACT I\n\nANN:\none\ntwo\n\nBob:\nthree three three\n \n\nAnn:\nfour\n\nCy:\n\nDi:\nfive\n"


def spelt(rows):
    labels = [int(name[-2:], 16) for name in rows.y]
    return [bytes([*window, label]) for window, label in zip(rows.x, labels)]


def test_each_byte_is_in_one_training_row():
    assert spelt(text.training_rows(Text("t", "aB c\né"), 3)) == [b"\0aB ", b"c\n\xc3\xa9"]


def test_held_out_rows_share_no_text_with_training_rows():
    settings = Data(partition="horizontal", holdout=0.3, context=2)
    holding = text.TextHolding("o", Text("t", "abcdefgXYZ"), settings, None)
    assert spelt(holding.source) == [b"\0\0a", b"bcd", b"efg"]
    assert spelt(holding.test) == [b"\0\0X", b"\0XY", b"XYZ"]


def test_an_owner_does_not_tell_which_characters_it_uses():
    one, other = (text.TextHolding("o", Text("t", own), PLAIN, None) for own in ("abc", "XY!"))
    assert one.vocabulary([], True) == other.vocabulary([], True)
    assert one.survey() == other.survey()


def test_a_speaker_goes_to_one_owner():
    hands = [own.text for own in deal_text(Text("t", PLAY), 2, "speakers", 0)]
    assert hands == ["three three three\n", "one\ntwo\nfour\nfive\n"]
    with pytest.raises(DataError, match="3 speaker"):
        deal_text(Text("t", PLAY), 4, "speakers", 0)
    with pytest.raises(JobError, match="'iid' or 'speakers'"):
        deal_text(Text("t", PLAY), 2, "shards:2", 0)


def test_dealing_at_random_loses_nothing():
    whole = "".join(map(chr, range(256, 20_257)))
    hands = [own.text for own in deal_text(Text("t", whole), 3, "iid", 0)]
    assert sorted("".join(hands)) == list(whole)
    assert max(map(len, hands)) - min(map(len, hands)) <= 3


@pytest.mark.parametrize(
    "content",
    [
        "é, A\r\nb\r\n".encode("utf-16"),
        "é, A\rb\r".encode("cp1252"),
        "\ufeffe\u0301, A\nb\n".encode(),
        gzip.compress("é, A\nb\n".encode(), mtime=0),
    ],
)
def test_text_reads_alike_however_it_was_saved(content, tmp_path):
    (tmp_path / "notes").write_bytes(content)
    assert readers.read_or_text(tmp_path / "notes", PLAIN).text == "é, A\nb\n"


def test_arrays_and_tables_are_not_taken_for_text(tmp_path):
    np.savez(tmp_path / "rows.npz", x=np.zeros((2, 3, 4)), y=[0, 1])
    assert isinstance(readers.read_or_text(tmp_path / "rows.npz", PLAIN), Arrays)
    (tmp_path / "rows.csv").write_text("a,y\n1,0\n2,1\n")
    with pytest.raises(DataError, match=r"needs data\.label"):
        unpooled.train("lstm", dict.fromkeys("abc", tmp_path / "rows.csv"))


def test_text_is_split_learnt_predicted_and_exported(cli, tmp_path):
    (tmp_path / "all.txt").write_text(LINE * 300, "utf-8")
    (tmp_path / "ask.txt").write_text(LINE, "utf-8")
    cli("split", tmp_path / "all.txt", "--out", tmp_path)
    keys = ["model.hidden=[16]", "data.context=6", "training.rounds=4", "data.holdout=0.1"]
    run = tmp_path / "run"
    cli("run", tmp_path / "job.toml", "--out", run, *(f"--set={key}" for key in keys))
    for metrics in report_of(run)["metrics"], report_of(run)["owners_metrics"]:
        assert metrics["accuracy"] > 0.97
        assert 0 < metrics["cross_entropy"] < 0.5

    cli("predict", run, tmp_path / "ask.txt", "--out", tmp_path / "out.csv")
    found = pl.read_csv(tmp_path / "out.csv")
    characters = ["a", "A", " ", "b", "B", r"\t", r"\xc3", r"\xa9", ".", r"\n"]
    assert found["after"].to_list() == characters
    assert found["prediction"].to_list() == [*characters[1:], "a"]
    assert found["p_A"][0] > 0.5 > found["p_a"][0]
    assert unpooled.load(run).predict(tmp_path / "ask.txt")["prediction"][0] == "A"

    row = np.array([list(b"aA bB\t")], np.float32) / 255
    expected = found.drop("after", "prediction").to_numpy()[5:6]
    cli("export", run, "--format", "onnx", "--out", tmp_path / "model.onnx")
    best, shares = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": row})
    assert best.tolist() == [r"\xc3"]
    np.testing.assert_allclose(shares, expected, atol=1e-5)


def test_a_play_is_simulated_by_speaker(cli, tmp_path):
    (tmp_path / "play.txt").write_text(PLAY)
    (tmp_path / "job.toml").write_text("""
        data = { partition = "horizontal", context = 4 }
        model = { kind = "lstm", hidden = [4] }
        method = { name = "fedavg" }
        training = { rounds = 1 }
        simulate = { data = "play.txt", parties = 3, skew = "speakers" }
    """)
    assert unpooled.run(tmp_path / "job.toml").report["rows"] == 4 + 3 + 1
    assert "is for a play" in cli(
        "split", tmp_path / "play.txt", "--label=y", "--skew=speakers", "--out=x", status=2
    )


def test_text_has_no_rows_for_differential_privacy_to_protect(tmp_path):
    (tmp_path / "own.txt").write_text(LINE * 100)
    owners = dict.fromkeys("abc", tmp_path / "own.txt")
    with pytest.raises(JobError, match='unit = "party"'):
        unpooled.train("lstm", owners, "dp-fedavg", epsilon=1)
