"""The stages from segmentation to turns, on small arrays."""

import numpy as np
import pytest

from superfactor.data import Recording
from superfactor.features.windows import cut_windows, find_runs, merge_ranges, to_frame_mask
from superfactor.pipeline import AnalyzedChannel, AnalyzedSpeaker
from superfactor.pipeline.clustering import NOT_A_SPEAKER, UNLABELED, propagate_labels
from superfactor.pipeline.segmentation import Section, decode_powerset
from superfactor.pipeline.turns import join_windows, make_exclusive
from superfactor.pipeline.windows import cut_sections

CLASSES = [[], [0], [1], [2], [0, 1], [0, 2], [1, 2]]


def make_section(frame_count, *speaker_ranges):
    masks = [to_frame_mask(np.array(ranges), frame_count) for ranges in speaker_ranges]
    return Section(np.column_stack(masks), np.full(frame_count, 5.0), True)


@pytest.mark.parametrize("seed", range(5))
def test_merge_ranges_equals_runs_of_mask(seed):
    rng = np.random.default_rng(seed)
    starts = np.sort(rng.integers(300, size=5 * seed))
    bounds = np.column_stack([starts, starts + rng.integers(1, 40, len(starts))])
    np.testing.assert_array_equal(merge_ranges(bounds, 1), find_runs(to_frame_mask(bounds, 400)))


def test_cut_windows_covers_mask_and_cuts_at_power_minimum():
    mask, power = to_frame_mask(np.array([[10, 310], [400, 420]]), 500), np.ones(500)
    power[146:155] = 0
    assert cut_windows(mask, power).tolist() == [[10, 150], [150, 310], [400, 420]]


def test_decode_powerset_counts_speakers_before_choosing_them():
    probabilities = [
        [0.9, 0.1, 0, 0, 0, 0, 0],
        [0.4, 0, 0.35, 0.25, 0, 0, 0],  # Speech is likelier than silence, but no speaker is.
        [0, 0.4, 0, 0, 0.25, 0.35, 0],
        [0.1, 0.9, 0, 0, 0, 0, 0],  # The detector overrules the network.
    ]
    section = decode_powerset(np.array(probabilities), CLASSES, np.array([0, 0, 0, -9]))
    assert section.activity.astype(int).tolist() == [[0, 0, 0], [0, 1, 0], [1, 0, 1], [0, 0, 0]]


def test_cut_sections_samples_long_solo_windows():
    section = make_section(1000, [[0, 150], [900, 910]], [[100, 280]])
    windows = cut_sections([section, section], np.ones(2000))
    assert windows.bounds[:5].tolist() == [[0, 100], [100, 150], [100, 150], [150, 280], [900, 910]]
    assert windows.overlapped[:5].tolist() == [False, True, True, False, False]
    assert windows.sampled[:5].tolist() == [True, False, False, True, False]
    assert windows.local_speakers[[3, 8]].tolist() == [[0, 1], [1000, 1]]
    np.testing.assert_array_equal(windows.bounds[5:], windows.bounds[:5] + 1000)


def test_cut_sections_samples_three_windows_of_long_chunk():
    ranges = [[0, 60], [100, 280], [300, 350], [400, 500], [600, 750]]
    windows = cut_sections([make_section(1000, ranges)] * 10, np.ones(10_000))
    assert windows.sampled.tolist() == [False, True, False, True, True] * 10


@pytest.mark.parametrize(
    "other_label, expected",
    [(1, [0, 0, 1, 0, 1]), (NOT_A_SPEAKER, [0, 0, UNLABELED, 0, NOT_A_SPEAKER])],
)
def test_propagate_labels_gives_interjection_to_another_speaker(other_label, expected):
    sections = [make_section(400, [[0, 300]], [[100, 150]]), make_section(100, [[0, 100]])]
    windows = cut_sections(sections, np.ones(500))
    labels = np.array([0, UNLABELED, UNLABELED, UNLABELED, other_label])
    assert propagate_labels(windows, labels).tolist() == expected


@pytest.mark.parametrize(("start", "expected"), [(100, [0, 0, 1]), (130, [0, 1, 1])])
def test_propagate_labels_joins_fragment_to_adjacent_window(start, expected):
    section = make_section(400, [[0, 100]], [[start, start + 6], [200, 300]])
    windows = cut_sections([section], np.ones(400))
    assert propagate_labels(windows, np.array([0, UNLABELED, 1])).tolist() == expected


@pytest.mark.parametrize("phrase_count, turn_count", [(3, 1), (20, 20)])
def test_join_windows_divides_only_monologue_at_short_pauses(phrase_count, turn_count):
    bounds = 200 * np.arange(phrase_count)[:, None] + np.array([0, 160])
    assert len(join_windows(bounds)) == turn_count


def test_make_exclusive_prefers_solo_speech_and_then_earlier_turn():
    channel = AnalyzedChannel(Recording("talk"), np.ones(100, bool))
    speakers = [
        AnalyzedSpeaker(1, channel, np.array([[0, 60]]), np.array([[0, 20], [30, 40]])),
        AnalyzedSpeaker(2, channel, np.array([[22, 28], [40, 90]]), np.array([[22, 28], [60, 90]])),
    ]
    first, second = (speaker.turn_bounds.tolist() for speaker in make_exclusive(speakers))
    assert (first, second) == ([[0, 22], [28, 60]], [[22, 28], [60, 90]])
