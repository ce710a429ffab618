"""The assignment of each channel's windows to speakers."""

import sys
from collections.abc import Sequence

import numpy as np

from superfactor.backend.clustering import (
    ClusteringParameters,
    WindowSequence,
    cluster_vectors,
    renumber_labels,
)
from superfactor.data import Floats, Integers
from superfactor.features.windows import measure_gaps
from superfactor.pipeline.analysis import AnalyzedChannel
from superfactor.pipeline.windows import MIN_EMBEDDED_FRAMES, Windows

#: The labels of a window that is not a speaker's, and of one that was not clustered.
NOT_A_SPEAKER, UNLABELED = -1, -2
#: The speaker counts that are allowed by default.
ANY_COUNT = range(1, sys.maxsize)
#: A cluster is not a speaker below this mean of the segmentation network's log odds.
MIN_NETWORK_LOG_ODDS = 2.4
#: The same for the detector, whose log odds also fall in noise. So the cluster must also be below
#: the best one by the margin.
MIN_DETECTOR_LOG_ODDS, DETECTOR_MARGIN = 3, 1.5


def cluster_channels(
    channels: Sequence[AnalyzedChannel], parameters: ClusteringParameters, speaker_counts: range
) -> list[Integers]:
    """Return each channel's window labels, with a total of speakers in `speaker_counts`.

    A channel that has speech keeps at least one speaker, and has at most one for each window.
    """
    estimates = [cluster_windows(channel, parameters) for channel in channels]
    counts = np.array([labels.max(initial=-1) + 1 for labels in estimates]).clip(0)
    window_counts = np.array([np.count_nonzero(labels >= 0) for labels in estimates])
    while counts.sum() > speaker_counts[-1] and counts.max() > 1:
        counts[counts.argmax()] -= 1
    while counts.sum() < min(speaker_counts[0], window_counts.sum()):
        counts[(window_counts / (counts + 1) * (window_counts > counts)).argmax()] += 1
    for channel, labels, count in zip(channels, estimates, counts.tolist(), strict=True):
        if count and count != labels.max() + 1:
            rows = np.flatnonzero(labels >= 0)
            labels[rows] = _cluster_rows(channel, rows, parameters, count)
    tables = (channel.windows for channel in channels)
    return list(map(propagate_labels, tables, estimates, strict=True))


def cluster_windows(channel: AnalyzedChannel, parameters: ClusteringParameters) -> Integers:
    """Return the speaker of each window of `channel`, numbered from 0 in order of appearance.

    Windows that are not sampled are `UNLABELED`, and those of other sounds are `NOT_A_SPEAKER`.
    """
    labels = np.full(len(channel.windows), UNLABELED)
    if len(rows := np.flatnonzero(channel.windows.sampled)):
        clusters, windows = _cluster_rows(channel, rows, parameters), channel.windows[rows]
        totals = np.bincount(clusters, windows.seconds * windows.log_odds)
        log_odds = totals / np.bincount(clusters, windows.seconds)
        threshold = MIN_NETWORK_LOG_ODDS
        if not windows.separated.any():
            threshold = min(MIN_DETECTOR_LOG_ODDS, log_odds.max() - DETECTOR_MARGIN)
        is_speaker = (log_odds >= threshold)[clusters]
        labels[rows] = NOT_A_SPEAKER
        labels[rows[is_speaker]] = renumber_labels(clusters[is_speaker])
    return labels


def propagate_labels(windows: Windows, labels: Integers) -> Integers:
    """Return `labels`, in which each `UNLABELED` window takes that of a near labelled window.

    That is a window of the same local speaker. An overlapped window takes no speaker who is already
    active, and can take that of any window. A solo window without a source stays `UNLABELED`.
    A local speaker who is active only for a moment, next to a labelled window, is an error of
    segmentation, and takes that window's label.
    """
    labels, sources = labels.copy(), np.flatnonzero(labels != UNLABELED)
    starts, ends = windows.bounds.T
    local_ids = np.unique(windows.local_speakers, axis=0, return_inverse=True)[1]
    has_source = np.isin(local_ids, local_ids[sources])
    # The least ambiguous windows are first, so that they constrain the others.
    order = np.lexsort((~has_source, windows.overlapped))
    for row in order[labels[order] == UNLABELED].tolist():
        active = labels[:0]
        if windows.overlapped[row]:
            active = labels[(starts < ends[row]) & (ends > starts[row]) & (labels >= 0)]
        candidates = sources[~np.isin(labels[sources], active)]
        siblings = candidates[local_ids[candidates] == local_ids[row]]
        if not windows.overlapped[row] and ends[row] - starts[row] < MIN_EMBEDDED_FRAMES:
            adjacent = np.flatnonzero((ends == starts[row]) | (starts == ends[row]))
            neighbors = adjacent[np.isin(adjacent, sources)]
            if len(neighbors) and local_ids[row] not in local_ids[adjacent]:
                siblings = neighbors
        if len(siblings) or not windows.overlapped[row]:
            candidates = siblings
        elif len(active):
            candidates = candidates[labels[candidates] != NOT_A_SPEAKER]
        if len(candidates):
            gaps = np.maximum(starts[candidates] - ends[row], starts[row] - ends[candidates])
            labels[row] = labels[candidates[gaps.argmin()]]
    return labels


def measure_distinct_speakers(channel: AnalyzedChannel, parameters: ClusteringParameters) -> Floats:
    """Return the seconds of each speaker of `channel` who is separated on strong evidence."""
    labels = propagate_labels(channel.windows, cluster_windows(channel, parameters.make_strict()))
    return np.bincount(labels[labels >= 0], channel.windows.seconds[labels >= 0])


def _cluster_rows(
    channel: AnalyzedChannel,
    rows: Integers,
    parameters: ClusteringParameters,
    speaker_count: int | None = None,
) -> Integers:
    if not channel.window_vectors.size:
        return np.zeros(len(rows), np.intp)
    windows = channel.windows[rows]
    steps = np.diff(windows.local_speakers, axis=0, prepend=windows.local_speakers[:1])
    sequence = WindowSequence(
        vectors=channel.window_vectors[rows],
        seconds=windows.seconds,
        after_pause=measure_gaps(windows.bounds) > 0,
        after_change=(steps[:, 0] == 0) & (steps[:, 1] != 0),
        narrowband=windows.narrowband,
    )
    return cluster_vectors(sequence, parameters, speaker_count)
