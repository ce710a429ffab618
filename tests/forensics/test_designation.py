import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
from praatio import textgrid

import superfactor as sf
from superfactor.forensics.designation import Designation
from superfactor.io.annotations.audacity import format_labels
from superfactor.io.annotations.eaf import format_eaf
from superfactor.io.annotations.textgrid import format_textgrid
from superfactor.io.rttm import rttm_text

TURNS = [sf.Segment(0.5, 2, "Zoë"), sf.Segment(2, 3, 'Bob"2"'), sf.Segment(3.25, 4, "Zoë")]
ANNOTATIONS = {
    "turns.TextGrid": format_textgrid(TURNS),
    "turns.eaf": format_eaf(TURNS),
    "turns.txt": format_labels(TURNS),
    "turns.rttm": rttm_text({"other": [sf.Segment(0, 9, "Zoë")], "call": TURNS}),
    "turns.vtt": "WEBVTT\n\n00:00.500 --> 00:02.000\n<v Zoë>a\n\n00:02.000 --> 00:03.000\n"
    '<v Bob"2">b\n\n00:03.250 --> 00:04.000\n<v Zoë>c\n',
}


@pytest.fixture(autouse=True)
def call_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "call.wav", "ann@home.wav":
        Path(name).touch()


def read_ranges(argument):
    return [(item.start, item.end) for item in Designation.from_argument(argument).segments]


def test_designation_parses_channel_speaker_and_ranges():
    ranges = Designation.from_argument("ann@home.wav:B@0:10-0:42.5, 1:05\u2013")
    assert (ranges.file, ranges.recording.channel) == ("ann@home.wav", 1)
    assert ranges.time_ranges == ((10, 42.5), (65, None))
    assert Designation.from_argument("call.wav@Speaker 2").speaker_number == 2
    assert Designation.from_argument("ann@home.wav").file == "ann@home.wav"


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("call.wav@2", "FILE@speaker2"),
        ("call.wav@", "designates no speech"),
        ("call.wav@9-3", "not a time range"),
        ("call.wav@1,5-3,5", "decimal points"),
        ("missing.wav@1-2", "missing.wav does not exist"),
        ("call.wav@missing.rttm", "missing.rttm does not exist"),
    ],
)
def test_designation_rejects_invalid_argument(argument, message):
    with pytest.raises(sf.SuperfactorError, match=message):
        Designation.from_argument(argument)


@pytest.mark.parametrize("name", ANNOTATIONS)
def test_designation_reads_named_speaker_from_annotations(name):
    Path(name).write_text(ANNOTATIONS[name], "utf-8")
    assert read_ranges(f"call.wav@{name}=Zoë") == [(0.5, 2), (3.25, 4)]
    assert read_ranges(f'call.wav@{name}=Bob"2"') == [(2, 3)]
    with pytest.raises(sf.MultipleSpeakersError, match=f"call.wav@{name}=Zoë"):
        read_ranges(f"call.wav@{name}")
    with pytest.raises(sf.NotFoundError, match="Choose from 'Zoë'"):
        read_ranges(f"call.wav@{name}=Ann")


@pytest.mark.parametrize("layout", ["short_textgrid", "long_textgrid"])
def test_designation_reads_praat_formats(layout):
    grid = textgrid.Textgrid(0, 9)
    grid.addTier(textgrid.PointTier("clicks", [(1, "x")], 0, 9))
    grid.addTier(textgrid.IntervalTier("voice", [(1, 2.5, "room 12\nplease"), (4, 5, "Q")], 0, 9))
    grid.save("a.TextGrid", layout, includeBlankSpaces=True)
    Path("a.TextGrid").write_text(text := Path("a.TextGrid").read_text(), "utf-16")
    assert read_ranges("call.wav@a.TextGrid=voice") == [(1, 2.5), (4, 5)]
    assert read_ranges("call.wav@a.TextGrid=Q") == [(4, 5)]
    Path("a.TextGrid").write_text(text[:-20])
    with pytest.raises(sf.InvalidInputError, match="not a whole TextGrid"):
        read_ranges("call.wav@a.TextGrid=Q")


def test_select_speech_stays_within_ranges(bundled, case_directory):
    path = case_directory / "others/s12/day0/0.wav"
    track = Designation.from_argument(f"{path}@0.5-1.25,2-2.5").select_speech(bundled)
    samples, rate = soundfile.read(path, dtype="float32")
    assert [(item.start, item.end) for item in track.segments] == [(0.5, 1.25), (2, 2.5)]
    expected = np.append(samples[rate // 2 : rate * 5 // 4], samples[2 * rate : rate * 5 // 2])
    assert np.array_equal(track.read_audio().samples, expected)
    with pytest.raises(sf.InvalidArgumentError, match="audio ends at 0:03"):
        Designation.from_argument(f"{path}@1-9").select_speech(bundled)


def test_select_speech_requires_choice_among_speakers(bundled, workspace):
    with pytest.raises(sf.MultipleSpeakersError, match=r"interview\.wav@speaker1") as raised:
        Designation.from_argument("interview.wav").select_speech(bundled)
    assert re.search(r"speaker2: \d+\.\d s, at 0:0", str(raised.value))
    track = Designation.from_argument("interview.wav@speaker2").select_speech(bundled)
    # The second speaker has every other turn of six seconds.
    assert track.seconds > 10
    assert np.mean(np.flatnonzero(track.speech_mask) // 600 % 2) > 0.95


def test_select_speech_requires_choice_among_channels(bundled, workspace):
    first, second = (soundfile.read(name, 48000)[0] for name in ("ann1.wav", "bob.wav"))
    soundfile.write("call.wav", np.c_[np.r_[first, 0 * second], np.r_[0 * first, second]], 16000)
    with pytest.raises(sf.MultipleSpeakersError, match="channel B"):
        Designation.from_argument("call.wav").select_speech(bundled)
    with pytest.raises(sf.MultipleChannelsError, match=r"call\.wav:B"):
        Designation.from_argument("call.wav@1-5").select_speech(bundled)
    for argument in "call.wav:B", "call.wav@speaker2", "call.wav:B@all":
        track = Designation.from_argument(argument).select_speech(bundled)
        assert track.recording.channel == 1
        assert track.segments[0].start > 2.7
