import pytest

from superfactor.data import Segment
from superfactor.errors import SuperfactorError
from superfactor.io.rttm import read_rttm, rttm_text

LINE = "SPEAKER call7 2 1.250 8.550 <NA> <NA> ann <NA> <NA>\n"
TURNS = {"call7": [Segment(1.25, 9.8, "ann", 1)]}


def parse_rttm_text(directory, text):
    (directory / "turns.rttm").write_text(text, "utf-8")
    return read_rttm(directory / "turns.rttm")


def test_rttm_text_round_trips(tmp_path):
    assert rttm_text(TURNS) == LINE
    turns = [Segment(0.0006, 1.0002, "Łukasz\xa0van\nDam"), Segment(1.0002, 2)]
    assert parse_rttm_text(tmp_path, rttm_text({"my call": turns})) == {
        "my_call": [Segment(0.001, 1, "Łukasz_van_Dam", 0), Segment(1, 2, None, 0)]
    }
    with pytest.raises(SuperfactorError, match="would both be 'a_b'"):
        rttm_text({"a b": turns, "a_b": turns})


@pytest.mark.parametrize(
    "text",
    [
        f";; a comment\nSPKR-INFO call7 1 <NA> <NA> <NA> unknown ann <NA> <NA>\n\n{LINE}",
        LINE.replace(" ", "\t"),
        LINE.replace(".", ","),
        LINE.replace("ann <NA> <NA>", "ann"),
        LINE.replace("\n", " ;; checked twice"),
    ],
)
def test_read_rttm_parses_format_variants(tmp_path, caplog, text):
    assert parse_rttm_text(tmp_path, text) == TURNS
    assert not caplog.text


def test_read_rttm_warns_of_unknown_line_type(tmp_path, caplog):
    assert parse_rttm_text(tmp_path, LINE + LINE.replace("SPEAKER", "SPEEKER")) == TURNS
    assert "line 2 is not RTTM" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LINE.strip() + " " + LINE, "has 20 fields"),
        ("SPEAKER call7 1 1.25 8.55 ann", "has 6 fields"),
        (LINE.replace("8.550", "-1"), "'-1' is not a time"),
        ("ann bob 0.5", "is not RTTM"),
    ],
)
def test_read_rttm_rejects_malformed_line(tmp_path, text, message):
    with pytest.raises(SuperfactorError, match=f"turns.rttm, line 1.*{message}"):
        parse_rttm_text(tmp_path, text)


def test_read_rttm_reads_directory_and_rejects_duplicate_file_ids(tmp_path):
    with pytest.raises(SuperfactorError, match=r"no \.rttm file"):
        read_rttm(tmp_path)
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/call7.RTTM").write_text(LINE)
    (tmp_path / "dev/._call7.rttm").write_bytes(b"\0\5")
    assert read_rttm(tmp_path) == TURNS
    (tmp_path / "all.rttm").write_text(LINE)
    with pytest.raises(SuperfactorError, match=r"'call7' has turns in .*all\.rttm too"):
        read_rttm(tmp_path)


@pytest.mark.parametrize("times", [(2, 1), (-1, 1), (0, float("nan"))])
def test_segment_rejects_invalid_times(times):
    with pytest.raises(SuperfactorError, match="cannot run from"):
        Segment(*times)


@pytest.mark.parametrize(
    ("name", "field"),
    [
        (";;c", "_;;c"),
        (" ;; c", "_;;_c"),
        ("caf\udce9", r"caf\udce9"),
        ("a\x1b[2J\u202e\nb", r"a\x1b[2J\u202e_b"),
    ],
)
def test_rttm_text_escapes_names(tmp_path, name, field):
    text = rttm_text({name: [Segment(1, 2, name, 0)]})
    assert parse_rttm_text(tmp_path, text) == {field: [Segment(1, 2, field, 0)]}


@pytest.mark.parametrize("file", ["call", "call 7", "2024 01 05 at 10.30 staff meeting"])
@pytest.mark.parametrize("ending", ["", "<NA>", "<NA> <NA>", "0.9 <NA>"])
@pytest.mark.parametrize("names", [("Speaker 0", "Speaker 1"), ("Ann Lee", "Ann van Dam")])
def test_read_rttm_keeps_spaces_in_names(tmp_path, file, ending, names):
    text = "".join(f"SPEAKER {file} 1 2 3.5 <NA> <NA> {name} {ending}\n" for name in names)
    assert parse_rttm_text(tmp_path, text) == {file: [Segment(2, 5.5, name, 0) for name in names]}


@pytest.mark.parametrize("confidences", [("1", "1"), ("1", "0.5"), ("0,25", "0")])
def test_read_rttm_separates_confidence_from_name(tmp_path, confidences):
    text = "".join(LINE.replace("ann <NA>", f"ann {value}") for value in confidences)
    assert parse_rttm_text(tmp_path, text) == {"call7": TURNS["call7"] * 2}
