"""The pages of `diarize` and `find` in Chromium. Each turn is a tone, so playback is measurable."""

import math
import stat
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
import soundfile
from browser import capture_audio, has_horizontal_overflow, measure_tones
from playwright.sync_api import expect
from synthetic_speech import synthesize_speech

from superfactor.data import Recording, Segment
from superfactor.errors import OutputError
from superfactor.io.audio import to_recording
from superfactor.report.speaker_pages import (
    SpeakerPage,
    Timeline,
    write_diarization_page,
    write_page,
    write_search_page,
)
from superfactor.report.timeline_data import distribute_text
from superfactor.tasks.search import Hit

RATE = 16000
TURN_SECONDS = 0.6
FREQUENCIES = list(range(300, 1701, 200))
UNSAFE_TEXT = "</script><img src=x> \"&' <!--"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def synthesize_tones(frequencies=FREQUENCIES, rate=RATE):
    times = np.arange(round(TURN_SECONDS * rate)) / rate
    tones = [0.4 * np.sin(2 * np.pi * frequency * times) for frequency in frequencies]
    return np.concatenate(tones).astype(np.float32)


def make_turns(start=0.0, count=8, channel=None):
    bounds = start + TURN_SECONDS * np.arange(count + 1)
    return [
        Segment(*bounds[index : index + 2].tolist(), f"speaker {index % 2 + 1}", channel)
        for index in range(count)
    ]


def encode_audio(path, codec, *tracks, rate=RATE, options=None, delay_seconds=0):
    with av.open(path, "w") as container:
        streams = [container.add_stream(codec, rate, options, layout="mono") for _ in tracks]
        for stream, samples in zip(streams, tracks, strict=True):
            stream.cctx.bit_rate = 0 if options else 32000
            frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
            frame.sample_rate, frame.pts = rate, delay_seconds * rate
            container.mux([*stream.encode(frame), *stream.encode(None)])


def write_report(audio, turns, *, start=None, seconds=None, llr=None, cues=()):
    recording = to_recording(audio)
    result = SimpleNamespace(
        seconds=seconds or turns[-1].end - (start or 0),
        turns=turns,
        speakers=[SimpleNamespace(name=turns[0].speaker, llr=llr)],
        warnings=(),
    )
    return write_diarization_page(
        Path("page.html"),
        {recording: result},
        model="m",
        start=start,
        transcripts={recording: cues},
    )


def open_report(page):
    page.goto(Path("page.html").absolute().as_uri())


def assert_plays_only(page, start_playback, *expected_frequencies):
    tones = measure_tones(capture_audio(page, start_playback), FREQUENCIES)
    for frequency in expected_frequencies:
        assert tones.pop(frequency, 0) == pytest.approx(TURN_SECONDS, abs=0.15), tones
    assert sum(tones.values()) <= 0.15, tones


def assert_turn_plays_only(page, index, frequency):
    assert_plays_only(page, page.locator(".turn button").nth(index).click, frequency)


@pytest.mark.parametrize(
    ("file", "codec", "needs_copy"),
    [
        ("a.wav", "pcm_s16le", False),
        ("a.flac", "flac", False),
        ("a.mp3", "libmp3lame", False),
        ("a.m4a", "aac", False),
        ("a.opus", "libopus", False),
        ("a.m4a", "alac", True),
        ("a.aiff", "pcm_s16be", True),
        ("a.wma", "wmav2", True),
    ],
)
def test_turn_plays_exactly_in_each_format(page, file, codec, needs_copy):
    encode_audio(file, codec, np.concatenate([np.zeros(12 * RATE, "f"), synthesize_tones()]))
    message = write_report(file, make_turns(12))
    assert Path("page.html.audio").exists() == ("copy" in message) == needs_copy
    open_report(page)
    assert page.get_by_text("compressed copy in page.html.audio").count() == needs_copy
    assert_turn_plays_only(page, 5, FREQUENCIES[5])


def test_turn_plays_exactly_in_variable_rate_mp3(page):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 30 * RATE).astype("f")
    samples = np.concatenate([noise, synthesize_tones(), np.zeros(200 * RATE, "f")])
    encode_audio("a.mp3", "libmp3lame", samples, options={"flags": "+qscale"})
    assert "variable bit rate" in write_report("a.mp3", make_turns(30), seconds=len(samples) / RATE)
    open_report(page)
    assert_turn_plays_only(page, 3, FREQUENCIES[3])


@pytest.mark.parametrize("kind", ["gsm", "pipe", "delayed", "concatenated"])
def test_turn_plays_from_copy_of_irregular_source(page, kind):
    audio = "a.m4a" if kind == "delayed" else "a.wav"
    if kind == "gsm":
        soundfile.write(audio, synthesize_tones(rate=8000), 8000, "GSM610")
    elif kind == "delayed":
        encode_audio(audio, "aac", synthesize_tones(), delay_seconds=3)
    else:
        soundfile.write(audio, synthesize_tones(FREQUENCIES[:4]), RATE)
        soundfile.write("b.wav", synthesize_tones(FREQUENCIES[4:]), RATE)
        Path(audio).write_bytes(content := Path(audio).read_bytes() + Path("b.wav").read_bytes())
        audio = content if kind == "pipe" else audio
    assert "copy" in write_report(audio, make_turns())
    open_report(page)
    assert_turn_plays_only(page, 6, FREQUENCIES[6])


@pytest.mark.parametrize("file", ["call.wav", "tracks.mkv"])
def test_turn_of_call_plays_one_channel_and_axis_plays_both(page, file):
    # Speech follows the tones, because only channels with speech are mixed.
    channels = [
        np.concatenate([synthesize_tones(FREQUENCIES[index : index + 2]), synthesize_speech(index)])
        for index in (0, 2)
    ]
    if file == "call.wav":
        soundfile.write(file, np.transpose(channels), RATE)
    else:
        encode_audio(file, "flac", *channels)
    turns = [Segment(0, 0.6, "ann", 0), Segment(0, 0.6, "bob", 1), Segment(0.6, 1.2, "ann", 0)]
    write_report(file, turns)
    open_report(page)
    assert_turn_plays_only(page, 1, FREQUENCIES[2])
    assert_turn_plays_only(page, 2, FREQUENCIES[1])
    page.locator(".axis").wait_for()
    assert_plays_only(page, page.locator(".axis").click, FREQUENCIES[1], FREQUENCIES[3])


@pytest.mark.parametrize("file", ["a.wav", "a.aiff"])
def test_page_with_start_shows_and_plays_that_range(page, file):
    soundfile.write(file, np.concatenate([np.zeros(70 * RATE), synthesize_tones()]), RATE)
    write_report(file, make_turns(70), start=70.0)
    open_report(page)
    expect(page.locator("h2")).to_have_text(f"{file} 1:10.0 to 1:14.8")
    expect(page.locator(".axis span").first).to_have_text("1:10")
    lanes = page.locator(".lanes")
    size = lanes.bounding_box()
    position = {"x": size["width"] * 3.5 / 8, "y": size["height"] * 0.75}
    assert_plays_only(page, lambda: lanes.click(position=position), FREQUENCIES[3])


def test_arrow_keys_play_adjacent_turns(page):
    soundfile.write("a.wav", synthesize_tones(), RATE)
    write_report("a.wav", make_turns())
    open_report(page)
    assert_turn_plays_only(page, 0, FREQUENCIES[0])
    for key, index in ("ArrowRight", 1), ("Shift+ArrowRight", 3), ("ArrowLeft", 2):
        assert_plays_only(page, lambda key=key: page.keyboard.press(key), FREQUENCIES[index])
        expect(page.locator(".turn button").nth(index)).to_be_focused()


def test_zoomed_view_and_list_follow_playback(page):
    soundfile.write("a.wav", np.zeros(60 * RATE), RATE)
    write_report("a.wav", make_turns(count=100))
    page.set_viewport_size({"width": 400, "height": 800})
    open_report(page)
    for _ in range(6):
        page.get_by_label("Zoom in").click()
    page.get_by_label("Playback speed").select_option("2")
    page.evaluate("document.querySelector('speaker-timeline').playFrom(40)")
    expect(page.locator(".clock")).to_contain_text("0:43")
    page.get_by_role("button", name="Pause").click()
    expect(page.locator(".cursor")).to_be_in_viewport()
    expect(page.locator("[aria-current]")).to_be_in_viewport()
    expect(page.locator("[aria-current]")).to_contain_text("0:4")
    page.get_by_role("button", name="Fit").click()
    expect(page.locator(".axis span").first).to_have_text("0:00")
    assert not has_horizontal_overflow(page)


def test_page_renders_only_nearby_timelines_and_reaches_last_turn(page):
    soundfile.write("a.wav", np.zeros(RATE), RATE)
    turns = [Segment(2 * index, 2 * index + 3, f"s{index % 60}") for index in range(5000)]
    short = Timeline(to_recording("a.wav"), 0, 1, [Segment(0, 1, "ann")], {})
    timelines = [replace(short, end=10_800, turns=turns), *[short] * 100]
    write_page(Path("page.html"), SpeakerPage("", "", timelines, []))
    open_report(page)
    page.locator(".chart").first.press("End")
    expect(page.locator("[aria-current]")).to_have_text("2:46:38.0 – 2:46:41.0 s19")  # noqa: RUF001
    expect(page.locator("[aria-current]")).to_be_in_viewport()
    assert page.locator(".chart").count() < 30
    page.locator("footer").scroll_into_view_if_needed()
    expect(page.locator("speaker-timeline").last.locator(".turn")).to_have_count(1)


def test_page_shows_names_and_transcript_as_text(page):
    soundfile.write(file := '<img src=x> #1 "50%".wav', synthesize_tones(), RATE)
    turns = [replace(turn, speaker=UNSAFE_TEXT) for turn in make_turns()]
    cues = [SimpleNamespace(start=0.7, end=1.1, speaker=UNSAFE_TEXT, text=f"{UNSAFE_TEXT}!")]
    write_report(file, turns, llr=math.log(250), cues=cues)
    open_report(page)
    expect(page.locator(".turn").nth(1).locator("p")).to_have_text(f"{UNSAFE_TEXT}!")
    expect(page.locator(".support")).to_have_text(
        f"{UNSAFE_TEXT}: moderately strong support for the same speaker "
        "(likelihood ratio 250; llr 5.5)."
    )
    assert not page.locator("img").count()
    assert_turn_plays_only(page, 1, FREQUENCIES[1])


def test_page_reports_missing_audio(page):
    soundfile.write("a.wav", synthesize_tones(), RATE)
    write_report("a.wav", make_turns())
    Path("a.wav").unlink()
    open_report(page)
    page.locator(".turn").first.click()
    expect(page.get_by_role("alert")).to_contain_text("moved or deleted")


def test_search_page_lists_hits_by_strength_and_other_files(page, tmp_path):
    files = ["weak.wav", "strong.wav", "none.wav"]
    for file in files:
        soundfile.write(file, synthesize_tones(), RATE)
    search = SimpleNamespace(
        hits=[Hit("weak.wav", 0, 0.6, math.log(8)), Hit("strong.wav", 1.2, 1.8, math.log(2000))],
        files=dict.fromkeys(files, 4.8),
        problems=[f"{tmp_path / 'calls' / 'bad.wav'} is empty."],
    )
    recordings = [Recording(file, tmp_path / file) for file in files]
    write_search_page(Path("page.html"), search, recordings, target="Ann", summary="")
    assert tmp_path.name not in Path("page.html").read_text("utf-8")
    open_report(page)
    expect(page.locator("h1")).to_have_text("Where Ann speaks")
    expect(page.locator(".turn small")).to_contain_text(["strong support", "weak support"])
    expect(page.locator("#explanation")).to_contain_text("llr is its natural logarithm")
    expect(page.locator("#no-hit li")).to_have_text(["none.wav"])
    expect(page.locator("#failed li")).to_have_text([f"{Path('calls/bad.wav')} is empty."])
    assert_turn_plays_only(page, 0, FREQUENCIES[2])


def test_search_page_shows_speakers_and_text_of_archive_hits(page):
    soundfile.write("a.wav", synthesize_tones(), RATE)
    hit = SimpleNamespace(
        file="a.wav", start=1, end=2, llr=None, channel=None, speaker="Bob", text="the ledger"
    )
    search = SimpleNamespace(hits=[hit], files={"a.wav": 4.8}, problems=[])
    write_search_page(
        Path("page.html"), search, [to_recording("a.wav")], target="", summary="", title="Ledger"
    )
    open_report(page)
    expect(page.locator("h1")).to_have_text("Ledger")
    expect(page.locator(".turn")).to_contain_text("Bobthe ledger")
    assert not page.locator("#explanation").count()


def test_copies_are_private_and_replace_only_earlier_copies():
    soundfile.write("a.aiff", synthesize_tones(), RATE)
    write_report("a.aiff", make_turns())
    (first_copy,) = Path("page.html.audio").glob("*.weba")
    assert stat.S_IMODE(first_copy.stat().st_mode) == 0o600
    (users_file := first_copy.with_stem("mine")).write_text("not a copy")
    for _ in range(2):
        write_report("a.aiff", make_turns(1.2, 6), start=1.2)
    assert len(list(Path("page.html.audio").glob("*.weba"))) == 2
    assert (first_copy.exists(), users_file.exists()) == (False, True)


def test_page_refuses_file_in_place_of_audio_directory():
    Path("page.html.audio").write_text("notes")
    with pytest.raises(OutputError, match="another name"):
        write_report((synthesize_tones(), RATE), make_turns())


def test_distribute_text_prefers_speaker_then_overlap_then_distance():
    turns = [Segment(0, 4, "ann"), Segment(3, 5, "bob"), Segment(6, 9, "ann")]
    rows = [(0, 1, "ann", "a"), (3, 4, "bob", "b"), (3.5, 8, "ann", "c"), (20, 21, None, "d")]
    cues = [
        SimpleNamespace(start=start, end=end, speaker=speaker, text=text)
        for start, end, speaker, text in rows
    ]
    assert distribute_text(turns, cues) == ["a", "b", "c d"]
