"""Segmentation: which local speakers are active in each frame of a chunk."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from superfactor.cancellation import check_cancelled
from superfactor.data import Bools, Floats
from superfactor.features import FRAME_RATE, Speech
from superfactor.networks.segmentation import SegmentationNetwork, open_segmentation_network

#: A frame is speech if the network's log odds, plus this multiple of the detector's, are positive.
#: The detector places boundaries better, and the network is better in noise.
DETECTOR_WEIGHT = 0.5
#: A frame has two speakers above this probability.
OVERLAP_PROBABILITY = 0.45
#: Added to both probabilities of the network's odds, which bounds them.
PROBABILITY_FLOOR = 1e-3
#: The network ignores speech that is far quieter than its neighbours. So speech with more than
#: these detector log odds is raised to within the first level of the loudest, by up to the second.
CONFIDENT_LOG_ODDS = 5
MAX_LEVEL_RANGE_DB, MAX_GAIN_DB = 16, 30


class Section(NamedTuple):
    """Consecutive frames within which a local speaker is one person."""

    #: Whether each local speaker is active in each frame (frames x local speakers).
    activity: Bools
    #: The log odds that each frame is a speaker's, and not noise, babble or a cry.
    log_odds: Floats
    #: Whether speakers were separated. If not, the one local speaker stands for everybody.
    separates_speakers: bool


#: Returns the sections that cover the frames of a chunk, in order.
type Segmenter = Callable[[Speech], list[Section]]


def segment_with_detector(speech: Speech) -> list[Section]:
    """Return the detected `speech` as one section with one local speaker."""
    return [Section(speech.frames[:, None], _get_detector_log_odds(speech), False)]


def segment_with_network(speech: Speech) -> list[Section]:
    """Return a section for each input window of the segmentation network, if it is installed."""
    if not len(speech.frames) or (network := open_segmentation_network()) is None:
        return segment_with_detector(speech)
    detector_odds, hop = _get_detector_log_odds(speech), network.rate // FRAME_RATE
    frame_count, length = len(speech.frames), network.window_length // hop
    samples = speech.spectra.get_resampled(network.rate).samples[: frame_count * hop]
    frames = _amplify_quiet_speech(samples.reshape(frame_count, hop), detector_odds)
    # Windows overlap only as much as it takes to fit them. Each frame is taken from the nearest.
    starts = np.linspace(0, max(frame_count - length, 0), -(-frame_count // length), dtype=int)
    bounds = [0, *(starts[:-1] + starts[1:] + length) // 2, frame_count]
    sections = []
    for start, first, last in zip(starts, bounds, bounds[1:], strict=False):
        check_cancelled()
        probabilities = _run_network(network, frames[start : start + length].ravel())
        rows = probabilities[first - start : last - start]
        sections.append(decode_powerset(rows, network.classes, detector_odds[first:last]))
    return sections


def decode_powerset(
    probabilities: Floats, classes: list[list[int]], detector_odds: Floats
) -> Section:
    """Return the section for `probabilities` (frames x classes) of the speaker sets `classes`.

    The speakers in each frame are counted first, and then that many of the likeliest are active.
    """
    speakers = sorted(set().union(*classes))
    members = np.array([np.isin(speakers, speaker_set) for speaker_set in classes])
    sizes = members.sum(axis=1)
    voiced, silent = (probabilities @ mask + PROBABILITY_FLOOR for mask in (sizes > 0, sizes == 0))
    log_odds = np.log(voiced / silent)
    fused_odds = log_odds + DETECTOR_WEIGHT * detector_odds
    counts = (fused_odds > 0) * (1 + (probabilities @ (sizes > 1) > OVERLAP_PROBABILITY))
    ranks = (-probabilities @ members).argsort(axis=1).argsort(axis=1)
    # The detector takes babble for speech, and the network a busy tone, so either can veto.
    return Section(ranks < counts[:, None], np.minimum(log_odds, fused_odds), True)


def _get_detector_log_odds(speech: Speech) -> Floats:
    """Return the log odds of each frame. The energy rule has none, and is taken as confident."""
    if speech.log_odds is None:
        return np.where(speech.frames, 1.0, -1.0) * CONFIDENT_LOG_ODDS
    return speech.log_odds


def _run_network(network: SegmentationNetwork, samples: Floats) -> Floats:
    """Return the class probabilities of each 10 ms frame of one window of `samples`."""
    log_probabilities = network.compute_log_probabilities(samples)
    hop = network.rate // FRAME_RATE
    centers = np.arange(hop // 2, network.window_length, hop)
    rows = np.rint((centers - network.frame_length / 2) / network.frame_step).astype(np.intp)
    return np.exp(log_probabilities.take(rows, axis=0, mode="clip"))


def _amplify_quiet_speech(frames: Floats, log_odds: Floats) -> Floats:
    """Return `frames` (frames x samples) with a gain on confident speech that is quiet."""

    def slide(values: Floats, radius: int) -> Floats:
        return sliding_window_view(np.pad(values, radius, "edge"), 2 * radius + 1)

    power = slide(np.vecdot(frames, frames), 5).mean(axis=1)
    levels = 10 * np.log10(slide(power, FRAME_RATE // 2).max(axis=1) + 1e-10)
    loudest = slide(levels[::FRAME_RATE], 10).max(axis=1).repeat(FRAME_RATE)[: len(levels)]
    confidence = slide(slide(log_odds, 15).mean(axis=1), FRAME_RATE // 2).max(axis=1)
    is_speech = (confidence > CONFIDENT_LOG_ODDS) & (slide(log_odds, 10).max(axis=1) > 0)
    gains = (loudest - MAX_LEVEL_RANGE_DB - levels).clip(0, MAX_GAIN_DB) * is_speech
    return np.asarray(frames * 10 ** (slide(gains, 5).mean(axis=1, keepdims=True) / 20), np.float32)
