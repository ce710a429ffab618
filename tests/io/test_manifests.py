import csv
import gzip
import io
import json
import pickle
import sys
import unicodedata

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from muxing import write_container
from signals import RATE, read_samples

from superfactor.data import Manifest, Recording
from superfactor.errors import SuperfactorError
from superfactor.io.audio import read_chunks
from superfactor.io.audio.channels import MIX
from superfactor.io.escaping import escape_formula
from superfactor.io.manifests import read_manifest, write_manifest
from superfactor.io.vectors import write_vectors


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content, encoding="utf-8")
    return directory


def to_rows(manifest):
    return [
        (
            recording.id,
            recording.source.name,
            recording.channel,
            recording.start,
            recording.end,
            dict(recording.labels),
        )
        for recording in manifest
    ]


def test_read_manifest_derives_labels_from_directories(tmp_path):
    names = ["ann/day1/a.WAV", "ann/b.flac", "bob/day1/c.m4a", "loose.wav", "ann/._b.flac"]
    write_files(tmp_path, dict.fromkeys([*names, "ann/notes.txt", "recordings.tsv"], ""))
    (tmp_path / "bob/loop").symlink_to(tmp_path)
    assert {recording.id: recording.labels for recording in read_manifest(tmp_path)} == {
        "ann/b.flac": {"speaker": "ann"},
        "ann/day1/a.WAV": {"speaker": "ann", "session": "ann/day1"},
        "bob/day1/c.m4a": {"speaker": "bob", "session": "bob/day1"},
        "loose.wav": {},
    }


def test_manifest_sources_are_absolute_and_picklable(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {"data/a.wav": "", "data/list.csv": "path\na.wav"}))
    for data in ("data", "data/list.csv"):
        (recording,) = pickle.loads(pickle.dumps(read_manifest(data)))
        assert (recording.id, recording.source) == ("a.wav", tmp_path / "data/a.wav")


cells = st.text("ab07 éñ,;\"'-_", min_size=1, max_size=8).map(str.strip).filter(bool)


@given(
    table=st.dictionaries(cells, st.tuples(cells, st.integers(0, 10**5)), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_ending=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    title=st.sampled_from([[], [["Audio file list, by speaker"], []], [["Path", "", ""]]]),
    decimal_separator=st.sampled_from(".,"),
)
def test_read_manifest_parses_all_csv_dialects(
    tmp_path_factory,
    table,
    separator,
    encoding,
    line_ending,
    quoting,
    case,
    title,
    decimal_separator,
):
    sheet = io.StringIO()
    writer = csv.writer(sheet, delimiter=separator, lineterminator=line_ending, quoting=quoting)
    writer.writerows([*title, map(case, ["id", "path", "speaker", "start"])])
    for name, (speaker, start) in table.items():
        writer.writerows(
            [
                [
                    *map(escape_formula, [name, f"{name}.wav", speaker]),
                    f"{start}{decimal_separator}25",
                ],
                [""] * 4,
            ]
        )
    path = tmp_path_factory.mktemp("sheet") / "list.csv"
    path.write_bytes(sheet.getvalue().encode(encoding))
    assert to_rows(read_manifest(path)) == [
        (name, f"{name}.wav", None, start + 0.25, None, {"speaker": " ".join(speaker.split())})
        for name, (speaker, start) in table.items()
    ]


@given(st.text('idpath,;\t" \n1.:B', max_size=60))
def test_read_manifest_parses_or_rejects_arbitrary_text(tmp_path_factory, body):
    directory = write_files(tmp_path_factory.mktemp("any"), {"list.csv": f"id,path,end\n{body}"})
    try:
        assert all(recording.id for recording in read_manifest(directory / "list.csv"))
    except SuperfactorError as error:
        assert "list.csv" in str(error)


def test_read_manifest_normalizes_headings_channels_and_genders(tmp_path):
    sheet = "Speaker ID,File,Sex,Side,End,Room Size\n007,a.sph:B,Female,,1:01.5,big\n7,b.wav,x,a\n"
    assert to_rows(
        read_manifest(write_files(tmp_path, {"m.csv": sheet}) / "m.csv", channel="C")
    ) == [
        ("a.sph:B", "a.sph", 1, None, 61.5, {"speaker": "007", "gender": "f", "room_size": "big"}),
        ("b.wav", "b.wav", 0, None, None, {"speaker": "7", "gender": "x"}),
    ]


def test_read_manifest_resolves_backslashes_and_unicode_forms(tmp_path):
    write_files(
        tmp_path, {unicodedata.normalize("NFD", "José/a.wav"): "", "m.csv": "path\nJosé\\a.wav"}
    )
    assert read_manifest(tmp_path / "m.csv").recordings[0].source.is_file()


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        ("a.wav,ann\n", "no header"),
        ("id,path\n", "no recordings"),
        ("id,path\na,a.wav\na,b.wav\n", "more than one recording with the id 'a'"),
        ("id,path\na,a.wav\nTotal,\n", "no audio for 'Total'"),
        ("id,path,Path\na,b,c\n", "two columns"),
        ("path,start\na.wav,1,5\n", "line 2 has more cells"),
        ('id,path\na,"a.wav\nb,b.wav\n', "unclosed quote"),
        ("path,start\na.wav,soon\n", "line 2: 'soon' is not a time"),
        ("path,start,end\na.wav,5,2\n", "not a duration"),
        ('path,start,end\na.wav,0.5,"1,234"\n', "decimals or thousands"),
        ("path,channel\na.wav,1\nb.wav,2\n", "count from 0"),
        ("path,channel\na.wav,phone\n", "'phone' is not a channel"),
        ("path,channel\na.wav:A,B\n", "different channels"),
        ("PK\3\4\0\0\0", "not a text file"),
    ],
)
def test_read_manifest_rejects_malformed_spreadsheet(tmp_path, sheet, message):
    with pytest.raises(SuperfactorError, match=f"m.csv.*{message}"):
        read_manifest(write_files(tmp_path, {"m.csv": sheet}) / "m.csv")


def test_write_manifest_round_trips(tmp_path):
    file = write_files(tmp_path, {"audio/a b.wav": ""}) / "audio/a b.wav"
    manifest = Manifest(
        [
            Recording("007", file, 1, 0.1, 1 / 3, {"speaker": 'Ann "A"', "note": "a\tb"}),
            Recording("é", file, labels={"gender": "f", "note": "'=1"}),
        ]
    )
    (tmp_path / "out").mkdir()
    write_manifest(manifest, tmp_path / "out/m.tsv")
    reloaded = read_manifest(tmp_path / "out/m.tsv")
    assert "\t../audio/a b.wav\t" in (tmp_path / "out/m.tsv").read_text(encoding="utf-8")
    assert to_rows(reloaded) == to_rows(manifest)
    assert reloaded.recordings[0].source.samefile(file)
    assert read_manifest(reloaded) is reloaded


def test_read_manifest_parses_kaldi_segments(tmp_path):
    files = {
        "audio/call7.sph": "",
        "data/train/wav.scp": "call7_B sph2pipe -f wav -p -c 2 audio/call7.sph |\nmic m 1.wav\n",
        "data/train/segments": "ann-01 call7_B 1.25 9.80\nbob-01 mic 0 -1 1\n",
        "data/train/spk2utt": "ann ann-01\nbob bob-01\n",
        "data/train/spk2gender": "ann f\n",
    }
    manifest = read_manifest(write_files(tmp_path, files) / "data/train")
    ann = {"speaker": "ann", "gender": "f", "session": "call7_B"}
    assert to_rows(manifest) == [
        ("ann-01", "call7.sph", 1, 1.25, 9.8, ann),
        ("bob-01", "m 1.wav", 1, 0, None, {"speaker": "bob", "session": "mic"}),
    ]
    assert manifest.recordings[0].source == tmp_path / "audio/call7.sph"


@pytest.mark.parametrize(
    ("command", "channel"),
    [
        ("/opt/sph2pipe_v2.5/sph2pipe -f wav -p -c 1 'a b.x'", 0),
        ("flac -c -d -s 'a b.x'", None),
        ('sox "a b.x" -t wav -r 8000 -b 16 - remix 2', 1),
        ("ffmpeg -v 8 -i 'a b.x' -f wav -acodec pcm_s16le -", None),
        ("ffmpeg -i 'a b.x' -ar 16000 -map_channel 0.0.1 -f wav pipe:1", 1),
        ("sph2pipe -f wav -c 2 a\\ b.x | sox -t wav - -r 16k -t wav -", 1),
        ("sph2pipe 'a b.x' -f wav -c 1 -p | ffmpeg -i pipe:0 -ar 8000 -f wav pipe:1", 0),
        ("sox -c 1 -t wavpcm -e signed-integer 'a b.x' -t wavpcm -", None),
        ("ffmpeg -i 'a b.x' -ac 1 -f wav -", MIX),
        ("sox 'a b.x' -c 1 -t wav -", MIX),
        ("sox 'a b.x' -t wav - channels 1 rate 8k", MIX),
        ("sox 'a b.x' -c 1 -t wav - remix 2", 1),
        ("sph2pipe -f wav -c 2 'a b.x' | ffmpeg -i - -ac 1 -f wav -", 1),
    ],
)
def test_read_manifest_parses_decode_commands_without_shell(tmp_path, command, channel):
    manifest = read_manifest(write_files(tmp_path, {"wav.scp": f"a {command} |\n"}))
    assert to_rows(manifest) == [("a", "a b.x", channel, None, None, {})]


@pytest.mark.parametrize(
    "command",
    [
        "sox a.wav -t wav - speed 0.9",
        "sox a.wav b.wav -t wav -",
        "sph2pipe -f wav -t 1:2 a.sph",
        "ffmpeg -ss 5 -i a.m4a -f wav -",
        "flac -cds a.flac | wav-reverberate - -",
        "sox a.wav -c 1 -t wav - | sox - -t wav - remix 2",
        "cat a.wav; touch ran",
        "cat $DATA/a.wav",
    ],
)
def test_read_manifest_requires_allow_commands_for_other_commands(tmp_path, command):
    with pytest.raises(SuperfactorError, match=r"wav\.scp, line 1.*`allow_commands=True`"):
        read_manifest(write_files(tmp_path, {"wav.scp": f"a {command} |\n"}))


@pytest.mark.parametrize(
    "value", [r"C:\data\x.sph", r"C:\tools\sph2pipe.exe -f wav C:\data\x.sph |"]
)
def test_read_manifest_preserves_windows_backslashes(tmp_path, value):
    (recording,) = read_manifest(write_files(tmp_path, {"wav.scp": f"a {value}\n"}))
    assert str(recording.source).endswith(r"C:\data\x.sph")


def test_write_manifest_preserves_downmix(tmp_path):
    call = np.random.default_rng(0).uniform(-0.5, 0.5, (800, 2))
    soundfile.write(tmp_path / "a.wav", call, 8000, "FLOAT")
    manifest = read_manifest(
        write_files(tmp_path, {"wav.scp": "a ffmpeg -i a.wav -ac 1 -f wav - |\n"})
    )
    write_manifest(manifest, tmp_path / "m.tsv")
    for (recording,) in (manifest, read_manifest(tmp_path / "m.tsv")):
        np.testing.assert_allclose(next(read_chunks(recording)).samples, call.mean(1), atol=1e-7)


def test_allowed_commands_run_and_report_failures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("a.wav", np.full(80, 0.5), 8000)
    show = "import sys; sys.stdout.buffer.write(open('a.wav', 'rb').read())"
    script = f'good "{sys.executable}" -c "{show}" |\nbad echo oops >&2 && exit 3 |\n'
    good, bad = read_manifest(write_files(tmp_path, {"wav.scp": script}), allow_commands=True)
    assert next(read_chunks(pickle.loads(pickle.dumps(good)))).samples.tolist() == [0.5] * 80
    with pytest.raises(SuperfactorError, match="status 3: oops"):
        next(read_chunks(bad))


def test_read_manifest_reads_wav_in_kaldi_archive(tmp_path):
    soundfile.write(wav := io.BytesIO(), np.full(80, 0.5), 8000, format="WAV")
    (tmp_path / "wav.ark").write_bytes(b"a " + wav.getvalue() + b"b " + wav.getvalue())
    (recording,) = read_manifest(write_files(tmp_path, {"wav.scp": "a wav.ark:2\n"}))
    assert next(read_chunks(recording)).samples.tolist() == [0.5] * 80


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"segments": "u other 0 1\n"}, "no recording 'other'"),
        ({"segments": "u a 0\n"}, "not a segment"),
        ({"utt2spk": "a ann\na bob\n"}, "line 2 gives 'a' a second value"),
        ({"utt2spk": "a\n"}, "nothing follows 'a'"),
    ],
)
def test_read_manifest_rejects_malformed_kaldi_directory(tmp_path, files, message):
    with pytest.raises(SuperfactorError, match=message):
        read_manifest(write_files(tmp_path, {"wav.scp": "a a.wav\n", **files}))


def test_read_manifest_converts_rttm_channels_and_scopes_speakers(tmp_path):
    lines = (
        ";; a comment\nSPKR-INFO call7 1 <NA> <NA> <NA> unknown ann <NA> <NA>\n"
        "SPEAKER call7 2 1.25 8.55 <NA> <NA> ann <NA> <NA>\n"
    )
    write_files(tmp_path, {"audio/call7.flac": "", "rttm/all.rttm": lines})
    labels = {"speaker": "call7/ann", "session": "call7"}
    assert to_rows(read_manifest(tmp_path / "rttm/all.rttm")) == [
        ("call7-ann-0001250-0009800", "call7.flac", 1, 1.25, 9.8, labels)
    ]


@pytest.mark.parametrize(
    ("layout", "expected"), [("mono", 0), ("call", 0), ("right", 1), ("5.1", 2), ("track2", 2)]
)
def test_read_manifest_resolves_rttm_channel_1_to_speech(speech, tmp_path, layout, expected):
    voice, silence = speech[0][: 4 * RATE], np.zeros(4 * RATE)
    tracks = {
        "mono": [[voice]],
        "call": [[voice, 2 * speech[1][: 4 * RATE]]],
        "right": [[silence, voice]],
        "5.1": [[silence, silence, voice, silence, silence, silence]],
        "track2": [[silence, silence], [voice]],
    }[layout]
    encoded = [("flac", np.column_stack(channels)) for channels in tracks]
    write_container(tmp_path / "film.mkv", encoded, RATE, default=len(tracks) - 1)
    write_files(tmp_path, {"film.rttm": "SPEAKER film 1 1 2 <NA> <NA> ann <NA> <NA>"})
    (recording,) = read_manifest(tmp_path / "film.rttm")
    assert recording.channel == expected
    np.testing.assert_allclose(read_samples(recording), voice[RATE : 3 * RATE], atol=1e-4)


CALL = {"id": "call", "sources": [{"type": "file", "channels": [0, 1], "source": "call.sph"}]}
TURN = {
    "id": "u",
    "recording_id": "call",
    "start": 1,
    "duration": 2,
    "channel": 1,
    "speaker": "ann",
}


def write_lhotse(path, item):
    path.write_bytes(gzip.compress(json.dumps(item).encode()))
    return path


def test_read_manifest_finds_lhotse_pair_from_file_or_directory(tmp_path):
    files = [
        write_lhotse(tmp_path / "x_recordings_dev.jsonl.gz", CALL),
        write_lhotse(tmp_path / "x_supervisions_dev.jsonl.gz", TURN),
    ]
    for data in (*files, tmp_path):
        assert to_rows(read_manifest(data)) == [
            ("u", "call.sph", 1, 1, 3, {"speaker": "ann", "session": "call"})
        ]


def test_read_manifest_offsets_lhotse_supervisions_by_cut_start(tmp_path):
    cut = {"id": "c", "start": 10, "duration": 5, "recording": CALL, "supervisions": [TURN]}
    (recording,) = read_manifest(write_lhotse(tmp_path / "cuts.jsonl.gz", cut))
    assert (recording.start, recording.end) == (11, 13)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("overhang.jsonl", [("s1", 4, 8)]),
        ("windows.jsonl", [("c0-s1", 0, 4), ("c1-s1", 4, 8)]),
        ("cuts.json", [("s1", 0, 16)]),
    ],
)
def test_read_manifest_clips_lhotse_supervisions_to_cuts(shared_directory, name, expected):
    manifest = read_manifest(shared_directory / "cases/lists" / name)
    assert [(recording.id, recording.start, recording.end) for recording in manifest] == expected
    assert all(
        recording.source.is_file() and recording.labels["speaker"] == "a" for recording in manifest
    )


def test_read_manifest_detects_lhotse_json_only_with_supervisions(tmp_path):
    write_files(tmp_path, {"call.sph": "", "recordings.json": json.dumps([CALL])})
    assert read_manifest(tmp_path).ids == ["call.sph"]
    assert read_manifest(write_files(tmp_path, {"supervisions.json": json.dumps([TURN])})).ids == [
        "u"
    ]


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ({**CALL, "transforms": [{"name": "Speed"}]}, "transforms Speed"),
        ({"id": "a", "sources": [{"type": "url", "channels": [0], "source": ""}]}, "type 'url'"),
        (TURN, "no recording 'call'"),
        ([1], "not a Lhotse"),
    ],
)
def test_read_manifest_rejects_unsupported_lhotse_items(tmp_path, item, message):
    with pytest.raises(SuperfactorError, match=message):
        read_manifest(write_lhotse(tmp_path / "list.jsonl.gz", item))


def test_read_manifest_accepts_embeddings_without_paths(tmp_path, caplog):
    sheet = write_files(tmp_path, {"m.csv": "id,speaker\na,ann\nb.wav,bob\nc,cy\n"}) / "m.csv"
    write_vectors(["b", "a"], np.array([[1, 2], [3, 4]]), tmp_path / "v.npz")
    a, b, c = read_manifest(sheet, embeddings=tmp_path / "v.npz")
    assert (a.embedding.tolist(), b.embedding.tolist(), c.embedding) == ([3, 4], [1, 2], None)
    assert "no vector for 'c'" in caplog.text
    write_vectors(["z"], np.ones((1, 2)), tmp_path / "v.npz")
    with pytest.raises(SuperfactorError, match="no vector for any"):
        read_manifest(sheet, embeddings=tmp_path / "v.npz")
