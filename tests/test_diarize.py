"""`diarize` and `find`, and multi-speaker recordings in the other tasks, on real speech."""

import csv
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from neural_install import neural_home, with_neural  # noqa: F401
from scipy.signal import resample_poly

import superfactor as sf
from superfactor import progress
from superfactor.backend.calibration import soft_clip_llrs
from superfactor.io.audio import read_chunks, to_recording
from superfactor.tasks.search import compute_hit_threshold

RATE = 16000
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def read_samples(path):
    return np.concatenate([chunk.samples for chunk in read_chunks(to_recording(path))])


@pytest.fixture(scope="module")
def speaker_samples(shared_directory):
    """Three recordings each, of one chapter, by two readers and a third."""
    by_speaker = {}
    for recording in sf.read_manifest(shared_directory / "speech/read/recordings.tsv"):
        by_speaker.setdefault(recording.labels["speaker"], {}).setdefault(
            recording.labels["session"], []
        ).append(recording)
    chapters = [max(sessions.values(), key=len) for sessions in list(by_speaker.values())[:3]]
    return [[read_samples(recording) for recording in chapter[:3]] for chapter in chapters]


@pytest.fixture
def turn_ends(speaker_samples, run_cli):
    """talk.wav is Ann, Bob, Ann, Bob. Returns the times at which those four end."""
    ann, bob, cy = speaker_samples
    turns = [ann[0], bob[0], ann[1], bob[1]]
    samples_by_name = {"talk": np.concatenate(turns), "ann": ann[2], "bob": bob[2], "cy": cy[0]}
    for name, samples in (samples_by_name | {"silence": np.zeros(RATE)}).items():
        soundfile.write(f"{name}.wav", samples, RATE)
    return np.cumsum([len(turn) for turn in turns]) / RATE


def compute_overlap_fraction(turns, *time_ranges):
    """Return the fraction of the duration of `turns` that is in `time_ranges`."""
    overlaps = (
        min(turn.end, end) - max(turn.start, start) for turn in turns for start, end in time_ranges
    )
    return sum(max(overlap, 0) for overlap in overlaps) / sum(
        turn.end - turn.start for turn in turns
    )


def test_diarize_json_matches_rttm(turn_ends, run_cli):
    output = json.loads(run_cli("diarize", "talk.wav", "--json", "-o", "turns.rttm").out)
    written = sf.read_rttm("turns.rttm")["talk"]
    assert [(turn["start"], turn["end"]) for turn in output["turns"]] == [
        (turn.start, turn.end) for turn in written
    ]
    first = [turn for turn in written if turn.speaker == "speaker_1"]
    assert compute_overlap_fraction(first, (0, turn_ends[0]), turn_ends[1:3]) > 0.95
    assert sum(speaker["share"] for speaker in output["speakers"]) == pytest.approx(1, abs=1e-3)
    assert "talk.wav: 2 speakers" in run_cli("diarize", "talk.wav").out
    assert "3 speakers" in run_cli("diarize", "talk.wav", "--speakers", 3).out
    assert "no speech" in run_cli("diarize", "silence.wav").out


@pytest.mark.parametrize(
    "bounds, expected",
    [
        ({"min_speakers": 4}, 4),
        ({"max_speakers": 1}, 1),
        ({"min_speakers": 1, "max_speakers": 5}, 2),
    ],
)
def test_diarize_keeps_speaker_count_within_bounds(bounds, expected, turn_ends):
    result = sf.diarize("talk.wav", **bounds)
    assert (len(result.speakers), result.warnings) == (expected, ())


@pytest.mark.parametrize(
    "bounds, message",
    [
        ({"max_speakers": 0}, "Give 1 or more"),
        ({"min_speakers": 3, "max_speakers": 2}, "above `max_speakers=`"),
        ({"speakers": 2, "min_speakers": 1}, "exact number"),
    ],
)
def test_diarize_rejects_invalid_speaker_bounds(bounds, message):
    with pytest.raises(sf.InvalidArgumentError, match=message):
        sf.diarize("absent.wav", **bounds)


@pytest.mark.parametrize("seconds", [0.01, 0.2, 0.8, 10.01])
def test_diarize_accepts_any_duration(seconds, speaker_samples, with_neural):  # noqa: F811
    samples = np.concatenate(speaker_samples[0])[RATE:][: round(seconds * RATE)]
    turns = sf.diarize((samples, RATE)).turns
    assert all(turn.speaker == "speaker 1" and turn.end <= seconds for turn in turns)
    assert turns or seconds < 0.5


def test_diarize_times_range_from_file_start(turn_ends):
    result = sf.diarize("talk.wav", start=turn_ends[0], end=turn_ends[1])
    assert len(result.speakers) == 1
    assert compute_overlap_fraction(result.turns, turn_ends[:2]) > 0.99


def test_diarize_names_only_enrolled_speakers(turn_ends, run_cli):
    for name in "bob", "cy":
        run_cli("enroll", "people.db", name.title(), f"{name}.wav")
    result = sf.diarize("talk.wav", gallery="people.db")
    assert [(speaker.name, speaker.llr is None) for speaker in result.speakers] == [
        ("speaker 1", True),
        ("Bob", False),
    ]


def test_diarize_tracks_speakers_across_chunks(speaker_samples):
    """Use an odd rate, so that times would drift if a chunk's length were rounded."""
    ann, bob = (
        [resample_poly(clip, 441, 320) for clip in recordings] for recordings in speaker_samples[:2]
    )
    pause = np.zeros(290 * 22050)
    samples, reports = np.concatenate([*ann[:2], bob[0], pause, *bob[1:], pause, ann[2]]), []
    token = progress.progress_callback.set(lambda *report: reports.append(report))
    try:
        result = sf.diarize((samples, 22050), model="bundled", jobs=1)
    finally:
        progress.progress_callback.reset(token)
    end = len(samples) / 22050
    first = [turn for turn in result.turns if turn.speaker == "speaker 1"]
    assert len(result.speakers) == 2
    assert compute_overlap_fraction(first, (sum(map(len, ann[:2])) / 22050, end - 290)) < 0.03
    assert first[-1].end == pytest.approx(end, abs=1)
    assert [completed for _, completed, _ in reports] == [*range(round(end / 100))]
    assert sf.diarize((samples, 22050), model="bundled", jobs=2).turns == result.turns
    truncated = samples[: len(samples) - len(ann[2]) + 2 * 22050], 22050
    assert sf.verify((speaker_samples[2][0], RATE), truncated, model="bundled").voices[1] == 2


@pytest.mark.parametrize("leak", [0, 0.1])
def test_diarize_separates_call_channels(leak, speaker_samples):
    ann, bob = speaker_samples[0][0], speaker_samples[1][0]
    channels = np.zeros((len(ann) + len(bob) - RATE, 2))
    channels[: len(ann), 0], channels[-len(bob) :, 1] = ann, bob
    result = sf.diarize((channels @ [[1, leak], [leak, 1]], RATE), model="bundled")
    assert {(turn.speaker, turn.channel) for turn in result.turns} == {
        ("speaker 1", 0),
        ("speaker 2", 1),
    }
    assert {item.reason for item in result.excluded} == ({"crosstalk"} if leak else set())
    assert max(turn.end for turn in result.turns if turn.channel == 0) < len(ann) / RATE + 1.5
    assert len(sf.diarize((channels, RATE), model="bundled", speakers=3).speakers) == 3


def test_diarize_merges_delayed_copy_of_channel(speaker_samples):
    channels = np.column_stack([speaker_samples[0][0][200:], speaker_samples[0][0][:-200]])
    assert len(sf.diarize((channels, RATE), model="bundled").speakers) == 1


@pytest.mark.parametrize("recipe", ["map", "isv", "ivector"])
def test_diarize_supports_every_model_kind(
    recipe, synthetic_manifests, speaker_samples, few_conditions
):
    ranks = {"isv": ["model.eigenchannels=4"], "ivector": ["model.eigenvoices=24"], "map": []}
    subset = sf.Manifest(synthetic_manifests[0].recordings[:64])
    model = sf.train(subset, recipe=recipe, settings=["ubm.gaussians=8", *ranks[recipe]])
    conversation = np.concatenate(
        [synthetic_manifests[1].recordings[row].source.samples for row in (0, 1, 4, 5)]
    )
    result = sf.diarize((conversation, RATE), model=model, speakers=2)
    first = [turn for turn in result.turns if turn.speaker == "speaker 1"]
    assert compute_overlap_fraction(first, (0, len(conversation) / RATE / 2)) > 0.8


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("find silence.wav talk.wav", "No speech"),
        ("find talk.wav ann.wav", "holds several voices"),
        ("enroll people.db Ann talk.wav --speaker 3", "has no speaker 3"),
    ],
)
def test_commands_reject_invalid_input(arguments, message, turn_ends, run_cli):
    assert message in run_cli(*arguments.split(), status=1).err


def test_find_returns_turns_of_target_speaker(turn_ends, speaker_samples, run_cli, with_neural):  # noqa: F811
    search = sf.find("bob.wav", ["talk.wav", "cy.wav", "silence.wav", "trials.txt"])
    assert {hit.file for hit in search.hits} == {"talk.wav"}
    assert compute_overlap_fraction(search.hits, turn_ends[:2], turn_ends[2:]) > 0.97
    speech_seconds = (
        sf.load().embed([(samples, RATE) for samples in speaker_samples[1][:2]]).seconds
    )
    assert sum(hit.end - hit.start for hit in search.hits) > 0.9 * speech_seconds
    assert (search.voices, len(search.problems)) == (3, 1)
    assert json.loads(run_cli("find", "cy.wav", "talk.wav", "--json").out)["hits"] == []
    run_cli("enroll", "people.db", "Bob", "bob.wav")
    shutil.copy("talk.wav", "=talk.wav")
    run_cli("find", "people.db", "Bob", "=talk.wav", "-o", "hits.csv")
    rows = list(csv.DictReader(Path("hits.csv").read_text().splitlines()))
    assert [(row["file"], float(row["start"])) for row in rows] == [
        ("'=talk.wav", hit.start) for hit in search.hits
    ]


def test_hit_threshold_bounds_false_hits_for_any_search_size():
    """Calibrated impostor llrs are Gaussian, with a variance of minus twice their mean."""
    calibration, rng = sf.load("bundled").calibration, np.random.default_rng(0)
    impostor_llrs = soft_clip_llrs(rng.normal(-8, 4, 2_000_000), calibration.bounds)
    for speaker_count in 10, 1000, 100_000:
        threshold = compute_hit_threshold(calibration, speaker_count, 1)
        assert threshold < calibration.bounds[1]
        assert speaker_count * np.mean(impostor_llrs >= threshold) <= 1.3


def test_verify_averages_ratios_over_speakers(turn_ends, run_cli):
    model = sf.load("bundled")
    verdict = sf.verify("bob.wav", "talk.wav", model=model)
    voiceprints = [model.embed("talk.wav", speaker=number) for number in (1, 2)]
    (llrs,) = model.match([model.embed("bob.wav")], voiceprints)
    assert verdict.voices == (1, 2)
    assert verdict.llr == pytest.approx(math.log(np.exp(llrs).mean()), abs=1e-3)
    assert llrs[0] < 0 < verdict.llr
    assert compute_overlap_fraction(verdict.parts[0].turns, turn_ends[:2], turn_ends[2:]) > 0.95
    assert sf.verify("talk.wav", "bob.wav", model=model).llr == pytest.approx(verdict.llr, abs=1e-3)
    assert "talk.wav holds 2 voices" in run_cli("verify", "talk.wav", "bob.wav").out


def test_verify_selects_speaker_matching_other_recordings(turn_ends):
    (part,) = sf.verify("cy.wav", ["bob.wav", "talk.wav"], model="bundled").parts
    assert compute_overlap_fraction(part.turns, turn_ends[:2], turn_ends[2:]) > 0.95


def test_identify_uses_best_matching_speaker(turn_ends, run_cli):
    gallery = sf.Gallery("people.db", "bundled")
    for name in "bob", "cy":
        gallery.enroll(name.title(), f"{name}.wav")
    result = gallery.identify("talk.wav")
    single_speaker = gallery.identify(gallery.system.embed("talk.wav", speaker=2))
    assert (result.speaker, result.voices) == ("Bob", 2)
    assert result.candidates[0].llr == pytest.approx(
        single_speaker.candidates[0].llr - math.log(2), abs=1e-3
    )
    assert "holds 2 voices" in run_cli("identify", "people.db", "talk.wav").out


def test_enroll_rejects_multiple_speakers_unless_selected_or_forced(turn_ends, run_cli):
    stderr = run_cli("enroll", "people.db", "Bob", "talk.wav", status=1).err
    assert all(word in stderr for word in ("--speaker", "--start", "--force", "speaker 2: 0:"))
    assert not Path("people.db").exists()
    run_cli("enroll", "people.db", "Bob", "talk.wav", "--speaker", 2)
    assert sf.Gallery("people.db").identify("bob.wav").speaker == "Bob"
    run_cli("enroll", "people.db", "Both", "talk.wav", "--force")


def test_verify_equals_embed_and_match_for_single_speakers(turn_ends):
    model = sf.load("bundled")
    verdict = sf.verify("ann.wav", "bob.wav", model=model)
    ann, bob = (model.embed(file, force=True) for file in ("ann.wav", "bob.wav"))
    assert (verdict.parts, verdict.copies) == ((), False)
    assert verdict.llr == model.match([ann], [bob])[0, 0]
    np.testing.assert_array_equal(model.embed("ann.wav").vector, ann.vector)


def test_embed_ignores_copies_in_list(turn_ends, speaker_samples, caplog):
    model, ann = sf.load("bundled"), speaker_samples[0]
    soundfile.write("part.mp3", 0.3 * ann[2][: 3 * len(ann[2]) // 4], RATE)
    originals = ["ann.wav", (ann[0], RATE)]
    repeated = ["part.mp3", *originals, "ann.wav"]
    assert bytes(model.embed(repeated)) == bytes(model.embed(originals))
    assert "part.mp3 repeats another recording" in caplog.text
    assert model.embed(repeated).recordings == 2
    assert sf.verify(repeated, "bob.wav", model=model) == sf.verify(
        originals, "bob.wav", model=model
    )


def test_verify_excludes_shared_greeting(shared_directory, run_cli):
    pair = sorted(shared_directory.glob("cases/pairs/greeting-*"))
    verdict = sf.verify(*pair, model="bundled")
    ((greeting,), _) = (part.shared for part in verdict.parts)
    expected = sf.verify(*pair, model="bundled", start=greeting.end)
    assert (greeting.start, greeting.end) == pytest.approx((0, 10.5), abs=0.5)
    assert verdict.llr == pytest.approx(expected.llr, abs=1)
    assert verdict.llr < 0
    assert "which is left out" in run_cli("verify", *pair).out


def write_concatenated(name, *clips):
    soundfile.write(name, np.concatenate(clips), RATE)


def test_verify_excludes_every_repeat_of_announcement(speaker_samples, run_cli):
    (ann, bob, cy), rng = speaker_samples, np.random.default_rng(0)
    for name, recordings in ("ann.wav", ann), ("bob.wav", bob):
        gaps = [np.zeros(rng.integers(2 * RATE, 3 * RATE)) for _ in range(7)]
        write_concatenated(
            name, *(part for gap in gaps for part in (cy[0][: 4 * RATE], gap)), recordings[0]
        )
    verdict = sf.verify("ann.wav", "bob.wav", model="bundled")
    for part in verdict.parts:
        assert sum(segment.end - segment.start > 2 for segment in part.shared) == 7
        assert part.voices == 1
    assert verdict.llr < 0


def test_verify_does_not_flag_short_speech_after_greeting_as_copy(speaker_samples, run_cli):
    (ann, bob, cy), pause = speaker_samples, np.zeros(2 * RATE)
    greeting = np.concatenate([*cy, *ann[1:]])
    write_concatenated("short.wav", greeting, pause, bob[0][: 3 * RATE])
    write_concatenated("long.wav", greeting, pause, ann[0])
    verdict = sf.verify("short.wav", "long.wav", model="bundled")
    assert not verdict.copies
    assert not verdict


def test_identify_excludes_enrolled_greeting(shared_directory, run_cli):
    first, second = sorted(shared_directory.glob("cases/pairs/greeting-*"))
    run_cli("enroll", "people.db", "First", first, "--force")
    result = sf.Gallery("people.db").identify(second)
    assert (result.speaker, result.copies) == (None, False)
    assert result.parts[0].shared[0].end == pytest.approx(10.5, abs=0.5)
    assert "same audio as an enrolled recording" in run_cli("identify", "people.db", first).out


def test_diarize_finds_one_speaker_in_looped_audio(speaker_samples, run_cli):
    for recordings in speaker_samples:
        write_concatenated(
            "loop.wav", *(part for gap in range(8) for part in (recordings[0], np.zeros(777 * gap)))
        )
        assert len(sf.diarize("loop.wav", model="bundled").speakers) == 1


def test_verify_detects_partly_noisy_copy(turn_ends, run_cli):
    samples = read_samples("talk.wav")
    noise = np.random.default_rng(0).normal(0, 0.5 * samples.std(), len(samples))
    write_concatenated("noisy.wav", samples + noise * (np.arange(len(samples)) // (5 * RATE) % 2))
    assert sf.verify("talk.wav", "noisy.wav", model="bundled").copies


def test_verify_detects_copies(turn_ends, speaker_samples, run_cli):
    quieter = resample_poly(speaker_samples[0][2][777:], 1, 2) / 3
    soundfile.write("copy.wav", quieter, 8000, "ULAW")
    assert sf.verify("ann.wav", "copy.wav").copies
    assert sf.verify("talk.wav", (speaker_samples[1][0], RATE)).copies
    assert sf.verify("ann.wav", "ann.wav", start=2, end=2.75).copies
    assert "These are copies" in run_cli("verify", "ann.wav", "ann.wav").out
