"""Diarisation of real and of difficult conversations, against their reference turns."""

import numpy as np
import pytest
from neural_install import neural_home, with_encoder_only, with_neural  # noqa: F401
from test_diarize import RATE, compute_overlap_fraction, read_samples, speaker_samples  # noqa: F401

import superfactor as sf
from superfactor.embedders.encoder import Encoder
from superfactor.features.windows import to_frame_mask
from superfactor.io.runtime import Network
from superfactor.networks import store
from superfactor.networks.registry import SEGMENTATION, get_entry
from superfactor.tasks.download.lstm import quantize_lstms

# ruff: noqa: F811
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def case_directory(shared_directory):
    return shared_directory / "cases/conversations"


def evaluate_files(paths, **options):
    """Return the error rates without a collar, and each file's surplus of speakers."""
    hypothesis = {path.stem: sf.diarize(path, **options).turns for path in paths}
    reference = {path.stem: sf.read_rttm(path.with_suffix(".rttm"))[path.stem] for path in paths}
    found, expected = (
        np.array([len({turn.speaker for turn in turns}) for turns in labeling.values()])
        for labeling in (hypothesis, reference)
    )
    return sf.evaluate_diarization(hypothesis, reference, collar=0), (found - expected).tolist()


@pytest.mark.parametrize(
    "name, max_der, max_confusion",
    [
        ("babble-lead-in", 0.04, 0.01),
        ("baby-cry-lead-in", 0.07, 0.01),
        ("boundary-no-pause", 0.02, 0.015),
        ("cross-file-labels-a", 0.02, 0.01),
        ("cross-file-labels-b", 0.02, 0.01),
        ("interjections-no-pause", 0.03, 0.025),
        ("overlap", 0.11, 0.01),
        ("quiet-speaker", 0.1, 0.01),
        ("similar-voices", 0.38, 0.01),  # Its reference includes the pauses.
        ("telephone-switch", 0.02, 0.01),
    ],
)
def test_diarize_solves_case(name, max_der, max_confusion, case_directory, with_neural):
    rates, surplus = evaluate_files([case_directory / f"{name}.opus"])
    assert surplus == [0]
    assert rates.der < max_der
    assert rates.confusion < max_confusion


@pytest.mark.parametrize(
    "model, pattern, stride, max_der",
    [
        ("neural", "wild/hindi/*", 7, 0.1),
        ("neural", "wild/bank-calls/*", 6, 0.085),
        ("neural", "conversations/real/*", 3, 0.22),
        ("bundled", "wild/hindi/*", 7, 0.125),
        ("bundled", "wild/bank-calls/*", 3, 0.27),
    ],
)
def test_diarize_error_rate_is_below_limit(
    model, pattern, stride, max_der, shared_directory, with_neural
):
    paths = sorted(shared_directory.glob(f"speech/{pattern}.opus"))[stride - 1 :: stride]
    assert evaluate_files(paths, model=model)[0].der < max_der


@pytest.mark.parametrize("model, max_der", [("neural", 0.045), ("bundled", 0.1)])
def test_diarize_does_not_split_speakers_of_long_call(
    model, max_der, shared_directory, with_neural
):
    path = shared_directory / "speech/wild/earnings/4387332.opus"
    rates, surplus = evaluate_files([path], model=model)
    assert surplus in ([0], [-1])
    assert rates.der < max_der


@pytest.mark.parametrize("name", ["babble-lead-in", "baby-cry-lead-in"])
@pytest.mark.parametrize("count", [1, 3])
def test_diarize_reports_background_and_gives_it_no_speaker(
    name, count, case_directory, with_neural
):
    result = sf.diarize(case_directory / f"{name}.opus", speakers=count)
    assert len(result.speakers) == count
    assert compute_overlap_fraction(result.turns, (30, 57)) > 0.97
    assert {item.reason for item in result.excluded} == {"not a speaker"}
    assert compute_overlap_fraction(result.excluded, (0, 30.5)) > 0.97


def test_diarize_finds_speaker_30_db_down(speaker_samples, with_neural):
    ann, bob = (
        [clip[: 4 * RATE] / clip.std() / 20 for clip in clips] for clips in speaker_samples[:2]
    )
    samples = np.concatenate([ann[0], bob[0] * 10**-1.5, ann[1], bob[1] * 10**-1.5, ann[2]])
    result = sf.diarize((samples, RATE))
    quiet = [turn for turn in result.turns if turn.speaker == "speaker 2"]
    assert len(result.speakers) == 2
    assert compute_overlap_fraction(quiet, (4, 8), (12, 16)) > 0.95
    alone = [sf.diarize((clip, RATE)).speakers[0].seconds for clip in bob[:2]]
    assert result.speakers[1].seconds > 0.8 * sum(alone)


def test_overlap_is_in_turns_but_not_in_voiceprints_or_exclusive_turns(case_directory, with_neural):
    def count_speakers(analysis, field):
        frame_count = len(analysis.channels[0].speech_mask)
        return sum(
            to_frame_mask(getattr(item, field), frame_count) * 1 for item in analysis.speakers
        )

    overlapping, exclusive = (
        sf.analyze_recording(case_directory / "overlap.opus", end=30, exclusive=is_exclusive)
        for is_exclusive in (False, True)
    )
    counts = count_speakers(overlapping, "turn_bounds")
    # The reference has both speakers from 8.34 to 10.3 s, and 8.6 s of overlap in all.
    assert counts[860:1000].mean() > 1.8
    assert not count_speakers(overlapping, "speech_bounds")[860:1000].any()
    np.testing.assert_array_equal(count_speakers(exclusive, "turn_bounds"), counts > 0)


def test_quantized_lstms_keep_classes_of_real_speech(case_directory, with_neural):
    original = store.load_graphs(get_entry(SEGMENTATION).origin).original
    networks = Network(original, "original"), store.open_prepared(quantize_lstms(original, 160000))
    windows = read_samples(case_directory / "overlap.opus")[:480000].reshape(3, 1, 1, -1)
    expected, actual = (
        np.array([network.run_batch(window).argmax(axis=2) for window in windows])
        for network in networks
    )
    assert len(np.unique(expected)) > 3
    assert np.mean(actual == expected) > 0.97


def test_diarize_works_with_encoder_only(case_directory, with_encoder_only):
    paths = [case_directory / f"{name}.opus" for name in ("babble-lead-in", "telephone-switch")]
    rates, surplus = evaluate_files(paths)
    assert surplus == [0, 0]
    assert rates.der < 0.03


def test_encoder_input_is_bounded_by_speech(case_directory, with_neural, monkeypatch):
    sample_counts, compute_input = [], Encoder.compute_input

    def count_samples(encoder, network, samples):
        sample_counts.append(len(samples))
        return compute_input(encoder, network, samples)

    monkeypatch.setattr(Encoder, "compute_input", count_samples)
    samples = read_samples(case_directory / "interjections-no-pause.opus")
    for repeats, max_ratio in (1, 1.4), (2, 0.9):  # A long file is sampled.
        sample_counts.clear()
        analysis = sf.analyze_recording((np.tile(samples, repeats), RATE))
        assert all(speaker.voiceprint for speaker in analysis.speakers)
        assert sum(sample_counts) / RATE < max_ratio * sum(turn.seconds for turn in analysis.turns)


def test_verify_runs_segmentation_network_only_if_needed(
    speaker_samples, shared_directory, with_neural, monkeypatch
):
    ann, bob, _ = speaker_samples
    for path in shared_directory.glob("cases/no-speech/*"):
        with pytest.raises(sf.NoSpeechError):
            sf.verify(path, (ann[0], RATE))
    monkeypatch.setattr("superfactor.pipeline.segmentation.open_segmentation_network", pytest.fail)
    assert sf.verify((ann[0], RATE), (bob[0], RATE)).llr < 0


def test_verify_accepts_speech_that_only_segmentation_network_finds(
    speaker_samples, with_neural, monkeypatch
):
    def reject_frames(power):
        return np.full(len(power), -1, np.float32)

    monkeypatch.setattr("superfactor.features.detector.compute_log_odds", reject_frames)
    first, second = ((samples, RATE) for samples in speaker_samples[0][:2])
    assert sf.verify(first, second).llr > 5


@pytest.mark.parametrize("corpus", ["read", "emotion"])
def test_diarize_rarely_splits_single_speaker(corpus, shared_directory):
    manifest = sf.read_manifest(shared_directory / f"speech/{corpus}/recordings.tsv")
    counts = [len(sf.diarize(item, model="bundled").speakers) for item in manifest.recordings[::16]]
    assert counts.count(1) >= len(counts) - 1
