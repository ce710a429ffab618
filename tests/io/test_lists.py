import gzip
import logging
import unicodedata
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from superfactor.data import Manifest, Recording, Scores, Trials
from superfactor.errors import SuperfactorError
from superfactor.io import text
from superfactor.io.alignment import align_scores
from superfactor.io.manifests import read_manifest
from superfactor.io.names import find_recordings
from superfactor.io.scores import read_scores, write_scores
from superfactor.io.trials import read_enrollment, read_trials, write_trials


@pytest.fixture
def list_file(tmp_path):
    def write_list(content, name="list.txt", encoding="utf-8"):
        (tmp_path / name).write_bytes(content.encode(encoding))
        return tmp_path / name

    return write_list


def get_pairs(trials):
    indices = zip(trials.enroll, trials.test, strict=True)
    return [(trials.enroll_ids[enroll], trials.test_ids[test]) for enroll, test in indices]


def get_condition(trials, name):
    values, codes = trials.conditions[name]
    return [values[code] for code in codes]


def make_scores(*rows):
    return Scores(Trials.from_pairs([row[:2] for row in rows]), np.array([row[2] for row in rows]))


@pytest.mark.parametrize(
    "content",
    [
        "007 é target\n7 b nontarget\n",
        "1 007 é\n0 7 b",
        "007 é 1\n7 b 0\n",
        "\ufeff007\té\tTarget\r\n\r\n7\tb\tNON-TARGET\t\r\n",
        "# by hand\n  007   é  tgt \n7\tb\timp\n",
        "007 é\ttarget\n7 b\tnontarget\n",
        "007\té\ttarget\n7 b nontarget\n",
        "007, é, target\n7, b, nontarget\n",
        "007, é ,target\n7,b,nontarget\n",
        "007;é;TRUE;;\n;;;;\n7;b;FALSE;;\n",
        '"007" "é" "target"\n"7" "b" "nontarget"\n',
        'Our trials\n\n"Label","Enroll ID","Test ID"\n"1","007","é"\n"0","7","b"\n',
        "enroll test label\n007 é target\n7 b nontarget\n",
        "modelid\tsegmentid\ttargettype\n007\té\ttarget\n7\tb\tnontarget\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_read_trials_parses_all_layouts(list_file, content, encoding):
    trials = read_trials(list_file(content, encoding=encoding))
    assert get_pairs(trials) == [("007", "é"), ("7", "b")]
    assert trials.target.tolist() == [True, False]
    assert not trials.conditions


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n\n", "is empty"),
        ("enroll,test\n", "is empty"),
        ("a b target\n\nc d\n", "line 3 does not have 3 fields"),
        ("a b target\nc d e target\n", "line 2 .*need tabs"),
        ("a b c d target\n", "5 fields"),
        ("a b target\nc d maybe\n", "'maybe' is not a label"),
        ("1 5 0\n0 6 1\n", "could be the label"),
        ("a target\nb nontarget\n", "one id a line"),
        ("enroll,test\na,\n", "lacks an id"),
    ],
)
def test_read_trials_rejects_malformed_list(list_file, content, message):
    with pytest.raises(SuperfactorError, match=f"list.txt.*{message}"):
        read_trials(list_file(content))


def test_read_trials_handles_multiple_blocks_and_gzip(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 50)
    expected = [(f"é{number % 3}", f"t{number % 7}") for number in range(40)]
    lines = "".join(f"{enroll} {test}\n" for enroll, test in expected)
    (tmp_path / "list.gz").write_bytes(gzip.compress(lines.encode()))
    assert get_pairs(read_trials(tmp_path / "list.gz")) == expected
    (tmp_path / "list").write_text(lines + "odd\n", encoding="utf-8")
    with pytest.raises(SuperfactorError, match="line 41 "):
        read_trials(tmp_path / "list")


names = st.text("ab07 éñ语,;'./:#-", min_size=1, max_size=6).map(str.strip).filter(bool)
values = st.floats(-1e6, 1e6, width=32)


@given(st.lists(st.tuples(names, names, st.booleans(), values), min_size=1, max_size=8))
def test_trials_and_scores_round_trip(tmp_path_factory, rows):
    directory = tmp_path_factory.mktemp("lists")
    trials = Trials.from_pairs([row[:2] for row in rows], [row[2] for row in rows])
    scores = Scores(trials, np.array([row[3] for row in rows], np.float32))
    write_trials(trials, directory / "trials")
    write_scores(scores, directory / "scores")
    reloaded = read_trials(directory / "trials")
    assert (get_pairs(reloaded), reloaded.target.tolist()) == (
        get_pairs(trials),
        trials.target.tolist(),
    )
    result = align_scores(read_scores(directory / "scores"), reloaded)
    np.testing.assert_array_equal(result.astype(np.float32), scores.values)


@given(
    st.text('ab1. \t\n,;"#', max_size=40),
    st.sampled_from([read_trials, read_scores, read_enrollment]),
)
def test_list_readers_parse_or_reject_arbitrary_text(tmp_path_factory, content, reader):
    path = tmp_path_factory.mktemp("any") / "list.txt"
    path.write_text(content)
    try:
        result = reader(path)
        assert len(getattr(result, "trials", result))
    except SuperfactorError as error:
        assert "list.txt" in str(error)


def test_trial_conditions_round_trip(list_file, tmp_path):
    trials = read_trials(list_file("enroll,test,label,Room Size\na,b,target,big\na,c,nontarget,\n"))
    write_trials(trials, tmp_path / "again")
    assert get_condition(read_trials(tmp_path / "again"), "room_size") == ["big", ""]


@pytest.mark.parametrize(
    "content",
    [
        "70001 5 0.83\n70002 6 -2\n",
        "0.83 70001 5\n-2 70002 6\n",
        "70001 5 0,83\n70002 6 -2\n",
        "70001;5;0,83\n70002;6;\u22122\n",
        "70001 5 8.3e-1 target\n70002 6 -2 nontarget\n",
        "modelid\tsegmentid\tLLR\n70001\t5\t0.83\n70002\t6\t-2\n",
    ],
)
def test_read_scores_parses_all_layouts(list_file, content):
    scores = read_scores(list_file(content))
    assert get_pairs(scores.trials) == [("70001", "5"), ("70002", "6")]
    assert scores.values.tolist() == [0.83, -2]


@pytest.mark.parametrize(
    ("content", "message"),
    [("a b target\n", "no column of scores"), ("a b 1.5\nc d n/a\n", r"line 2 \(c d n/a\)")],
)
def test_read_scores_rejects_malformed_file(list_file, content, message):
    with pytest.raises(SuperfactorError, match=message):
        read_scores(list_file(content))


@pytest.mark.parametrize(
    ("format", "expected"),
    [
        ("kaldi", "m s.sph:B 1.5\n"),
        ("voxsrc", "1.5 m s.sph:B\n"),
        ("nist", "modelid\tsegmentid\tside\tLLR\nm\ts.sph\tb\t1.5\n"),
    ],
)
def test_write_scores_writes_each_format(tmp_path, format, expected):
    scores = make_scores(("m", "s.sph:B", 1.5))
    write_scores(scores, tmp_path / "out", format)
    assert (tmp_path / "out").read_text() == expected
    assert align_scores(read_scores(tmp_path / "out"), scores.trials).tolist() == [1.5]


def test_sre08_submission_aligns_with_key(list_file, tmp_path):
    index = read_trials(list_file("70001 f fzzzz.sph:B\n70002 m fzzzz.sph:A\n"))
    write_scores(Scores(index, np.array([4.21, 2.0])), tmp_path / "out", "sre08")
    assert (tmp_path / "out").read_text().splitlines() == [
        "short2 n short3 f 70001 fzzzz b t 4.21",
        "short2 n short3 m 70002 fzzzz a f 2.0",
    ]
    rows = "70002,fzzzz,a,nontarget,N,N,N,N,N,Y,N,N\n70001,fzzzz,b,target,N,N,N,N,N,Y,Y,N\n"
    flags = ",".join(f"Condition{number}" for number in range(1, 9))
    for header in ("", f"model_id,segment_id,channel,trial_status,{flags}\n"):
        key = read_trials(list_file(header + rows))
        assert align_scores(read_scores(tmp_path / "out"), key).tolist() == [2.0, 4.21]
        assert (key.target.tolist(), get_condition(key, "condition7")) == (
            [False, True],
            ["N", "Y"],
        )
    with pytest.raises(SuperfactorError, match="sex and side"):
        write_scores(make_scores(("a", "b", 1.0)), tmp_path / "out", "sre08")


@pytest.mark.parametrize(
    ("name", "tests", "flagged"),
    [
        ("sre10.key", ["tabcd:A", "tabce:B"], ["condition1", "condition6"]),
        ("short2-short3.trials", ["fzzzz_B", "faaaa_A"], ["condition6", "condition7"]),
    ],
)
def test_read_trials_parses_any_number_of_condition_flags(shared_directory, name, tests, flagged):
    key = read_trials(shared_directory / "cases/lists" / name)
    assert ([test for _, test in get_pairs(key)], key.target.tolist()) == (tests, [True, False])
    assert [flag for flag in key.conditions if get_condition(key, flag) == ["Y", "Y"]] == flagged


@pytest.mark.parametrize("reader", [read_trials, read_scores, read_enrollment, read_manifest])
@pytest.mark.parametrize("value", [None, 3, b"list.txt", [("a", "b")], np.zeros(2)], ids=type)
def test_readers_reject_wrong_argument_type(reader, value):
    with pytest.raises(TypeError, match=f"Give the path of .*, not {type(value).__name__}"):
        reader(value)


def test_read_scores_derives_labels_from_bob_subjects(list_file):
    path = list_file("probe_subject_id,bio_ref_subject_id,score\n1,1,2.5\n1,1,3.5\n2,1,-1\n")
    scores = read_scores(path)
    assert scores.trials.target.tolist() == [True, True, False]
    assert align_scores(scores, read_trials(path)).tolist() == [2.5, 3.5, -1]


@pytest.mark.parametrize("id_datasets", [("modelset", "segset"), ("ID/row_ids", "ID/column_ids")])
def test_readers_parse_hdf5_keys_and_scores(tmp_path, id_datasets):
    def write_hdf5(name, **matrices):
        with h5py.File(tmp_path / name, "w") as stream:
            stream[id_datasets[0]], stream[id_datasets[1]] = [b"a", b"b"], [b"unused", b"x", b"y"]
            stream.update(matrices)
        return tmp_path / name

    mask = np.array([[0, 1, -1], [0, 0, 1]])
    key = read_trials(write_hdf5("key.h5", trial_mask=mask))
    scores = read_scores(
        write_hdf5("s.h5", scores=[[0, 1, 2], [3, 4, 5]], score_mask=np.ones((2, 3)))
    )
    assert get_pairs(key) == [("a", "x"), ("a", "y"), ("b", "y")]
    assert (key.test_ids, key.target.tolist()) == (["x", "y"], [True, False, True])
    assert align_scores(scores, key).tolist() == [1, 2, 5]
    assert read_trials(write_hdf5("index.h5", trial_mask=abs(mask))).target is None
    with pytest.raises(SuperfactorError, match="no column of scores"):
        read_scores(tmp_path / "key.h5")


@given(st.permutations(range(12)), st.integers(1, 12))
def test_align_scores_accepts_any_order(order, trial_count):
    all_trials = Trials.from_pairs([(f"m{number % 3}", f"t{number // 3}") for number in range(12)])
    scores = make_scores(*[(*get_pairs(all_trials)[row], row) for row in order])
    assert align_scores(scores, all_trials[np.arange(trial_count)]).tolist() == list(
        range(trial_count)
    )


def test_align_scores_handles_duplicate_trials(caplog):
    caplog.set_level(logging.INFO)
    trials = Trials.from_pairs([("a", "b"), ("a", "c"), ("a", "b")])
    assert align_scores(
        make_scores(("a", "c", 2), ("a", "b", 1), ("z", "b", 9)), trials
    ).tolist() == [1, 2, 1]
    assert "1 scores are not in the trial list" in caplog.text
    assert align_scores(
        make_scores(("a", "c", 2), ("a", "b", 1), ("a", "b", 3)), trials
    ).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "no score: 'a c'"),
        ([("c", "a", 1)], "no score: 'a c'"),
        ([("a", "c", 1), ("a", "c", 1)], "more than one score: 'a c'"),
        ([("a", "c", np.inf)], "NaN or infinite: 'a c'"),
    ],
)
def test_align_scores_rejects_missing_duplicate_or_infinite_scores(rows, message):
    with pytest.raises(SuperfactorError, match=message):
        align_scores(make_scores(("a", "b", 0), *rows), Trials.from_pairs([("a", "b"), ("a", "c")]))


@pytest.mark.parametrize(
    "content",
    [
        "007 a.sph:A b.sph:B\n",
        "007\ta.sph:A\n\n007\tb.sph:B\n",
        "007 a.sph:A,b.sph:B\n",
        "007 f a.sph:A,b.sph:B\n",
        "model,id,id\n007,a.sph:A,b.sph:B,,\n",
        "modelid\tsegment\tside\n007\ta.sph\ta\n007\tb.sph\tb\n",
    ],
)
def test_read_enrollment_parses_all_layouts(list_file, content):
    assert read_enrollment(list_file(content)) == {"007": ["a.sph:A", "b.sph:B"]}


def test_read_enrollment_validates_mapping():
    assert read_enrollment({"ann": "a.wav"}) == {"ann": ["a.wav"]}
    for mapping, message in [({"ann": []}, "no recordings"), ({"ann": ["a", "a"]}, "twice")]:
        with pytest.raises(SuperfactorError, match=f"{message} for 'ann'"):
            read_enrollment(mapping)


MANIFEST = Manifest(
    [
        Recording("id1/a/1.m4a", Path("/vox/aac/id1/a/1.m4a")),
        Recording("id2/a/1.m4a", Path("/vox/aac/id2/a/1.m4a")),
        Recording("test/fzzzz.sph", Path("/sre/test/fzzzz.sph")),
        Recording("tqaaa_B", Path("/sre/tqaaa.sph"), 1),
        Recording("left", Path("/sre/call.sph"), 0),
        Recording("right", Path("/sre/call.sph"), 1),
        Recording(unicodedata.normalize("NFD", "José.wav"), Path("/j.wav")),
    ]
)


@pytest.mark.parametrize(
    ("name", "row", "channel"),
    [
        ("id2/a/1.wav", 1, None),
        (".\\id1\\a\\1.m4a", 0, None),
        ("aac/id1/a/1.m4a", 0, None),
        ("fzzzz:B", 2, 1),
        ("fzzzz.sph:a", 2, 0),
        ("tqaaa.sph:B", 3, 1),
        ("call:B", 5, 1),
        ("José.wav", 6, None),
    ],
)
def test_find_recordings_resolves_name_variants(name, row, channel):
    (result,) = find_recordings(MANIFEST, [name])
    assert (result.id, result.source, result.channel) == (
        name,
        MANIFEST.recordings[row].source,
        channel,
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [("id3/a/1.wav", "no recording"), ("tqaaa:A", "no recording"), ("a/1.wav", "could be any of")],
)
def test_find_recordings_rejects_unknown_and_ambiguous_names(name, message):
    with pytest.raises(SuperfactorError, match=message):
        find_recordings(MANIFEST, [name])


def test_find_recordings_prefers_channel_suffix_to_default_and_similar_id():
    call = Recording("call.sph", Path("/call.sph"), 0, labels={"speaker": "ann"})
    manifest = Manifest([call, Recording("call_b.wav", Path("/call_b.wav"))])
    (result,) = find_recordings(manifest, ["call:B"])
    assert (result.source, result.channel, result.labels) == (call.source, 1, {})
