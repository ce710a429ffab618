"""Cluster the windows of a recording by speaker.

Clustering starts with too many clusters. It alternates VB-HMM reassignment of windows with merging
of clusters that are too close to be two speakers, until the cluster count is stable.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from superfactor.backend import vbhmm
from superfactor.data import Bools, Floats, Integers
from superfactor.data.arrays import normalize_length
from superfactor.parallel import split_range

#: Windows are first clustered in batches of this size, which keeps the time linear. It also keeps
#: one speaker's variation over hours of speech from being split into several speakers.
BATCH_SIZE = 256
#: Within a batch, clusters merge only below this fraction of their threshold. Others merge later.
BATCH_MERGE_LIMIT = 0.8
#: Two windows are the same audio below this fraction of the typical within-speaker distance.
DUPLICATE_DISTANCE = 0.2
#: The prior on the noise has the weight of this many windows.
NOISE_PRIOR_WINDOWS = 10
#: A cluster is one turn if it exceeds this weight, and this share of the windows in its span.
MIN_TURN_WEIGHT, MIN_TURN_DENSITY = 3, 0.7
#: A cluster's weight counts for `growth` in units of this weight or this share of the recording,
#: whichever is more. So in a crowd no cluster grows by absorbing the others.
GROWTH_WEIGHT, GROWTH_SHARE = 80, 0.08
#: From this cosine, two centred clusters deviate from the recording's mean in the same direction.
ALIGNED_COSINE = 0.4
#: A narrowband and a wideband cluster are one speaker only if their cosine exceeds that of every
#: competing pair by this margin.
BAND_SWITCH_MARGIN = 0.1


class WindowSequence(NamedTuple):
    """The input of clustering, with a row for each window in order of time."""

    vectors: Floats
    seconds: Floats
    after_pause: Bools
    #: Whether segmentation found that the previous window has another speaker.
    after_change: Bools
    narrowband: Bools

    def select_rows(self, rows: slice) -> WindowSequence:
        columns: list[Any] = [*self]
        return WindowSequence(*(column[rows] for column in columns))


@dataclass(frozen=True)
class ClusteringParameters:
    """The settings for one kind of vector. Distances are squared.

    A pair of values is for wideband and for narrowband speech.
    """

    #: The noise is the distance of a one-second vector from its speaker's mean, and is estimated
    #: in each recording. For unit vectors these are its prior and its maximum; otherwise None.
    noise_bounds: tuple[float, float] | None
    #: A window's weight is its duration in seconds to this power.
    duration_power: float
    #: The between-speaker variance, in units of the noise.
    speaker_variance: float
    #: The effective dimensionality of the noise. It sets the paper's Fa.
    acoustic_scale: float
    #: The penalty on a speaker with little speech. It sets the paper's Fb.
    speaker_regularization: float
    #: The probability that the speaker is resampled: within speech, after a pause, after a change.
    switch_probabilities: tuple[float, float, float]
    #: The first clusters grow until Ward's cost is this multiple of the noise.
    initial_cost: float
    #: Two clusters are one speaker unless their distance exceeds
    #: min_distance * scale + variance_weight * noise * (1 / weight_a + 1 / weight_b).
    #: The scale is the product of their means' norms for unit vectors, and otherwise the noise.
    min_distance: tuple[float, float]
    variance_weight: tuple[float, float]
    #: A multiplier of that threshold, for `strict` clustering.
    strictness: tuple[float, float]
    #: `variance_weight` exceeds 1 because clustering also separates noise. Noise is not ordered in
    #: time, so it falls by this fraction between wideband clusters of one turn each.
    single_turn_discount: float = 0
    #: A speaker varies more over long speech: `min_distance` is multiplied by
    #: 1 + growth * ln(1 + the greater weight), with a value for unaligned and for aligned clusters.
    growth: tuple[float, float] = (0, 0)
    #: Above this cosine, a narrowband cluster can be a wideband speaker who moved to a telephone.
    band_switch_cosine: float = 1

    def make_strict(self) -> ClusteringParameters:
        """Return parameters that separate speakers only on strong evidence."""
        return replace(
            self,
            min_distance=tuple(np.multiply(self.min_distance, self.strictness)),
            variance_weight=tuple(np.multiply(self.variance_weight, self.strictness)),
            single_turn_discount=0,
        )


ENCODER = ClusteringParameters(
    noise_bounds=(0.5, 0.6),
    duration_power=0.8,
    speaker_variance=0.6,
    acoustic_scale=33,
    speaker_regularization=3.5,
    switch_probabilities=(0.1, 0.4, 0.7),
    initial_cost=1.6,
    min_distance=(0.48, 0.26),
    variance_weight=(1.9, 1.5),
    strictness=(1.5, 2),
    single_turn_discount=0.55,
    band_switch_cosine=0.35,
)
EIGENVOICES = ClusteringParameters(
    noise_bounds=None,
    duration_power=0.72,
    speaker_variance=0.14,
    acoustic_scale=100,
    speaker_regularization=3.4,
    switch_probabilities=(0.02, 0.4, 0.7),
    initial_cost=1.5,
    min_distance=(0.11, 0.12),
    variance_weight=(2, 1.75),
    strictness=(2, 2.8),
    growth=(0.4, 1.6),
)


class _Pairs(NamedTuple):
    """What decides the merging of each pair of clusters. The arrays broadcast together."""

    distances: Floats
    norm_products: Floats
    cosines: Floats
    weights: tuple[Floats, Floats]
    #: The probability that a window of each cluster is narrowband.
    narrowband: Floats
    #: Whether each cluster is one turn, and one of them ends before the other starts.
    single_turns: Bools


def cluster_vectors(
    windows: WindowSequence, parameters: ClusteringParameters, speaker_count: int | None = None
) -> Integers:
    """Return each window's speaker index, numbered in order of appearance.

    The result has `speaker_count` speakers if that is given and there are that many windows.
    """
    vectors, min_clusters = windows.vectors, speaker_count or 1
    if len(vectors) < 2 or speaker_count == 1:
        return np.zeros(len(vectors), np.intp)
    weights = (windows.seconds**parameters.duration_power).astype(np.float32)
    noise = _estimate_noise(vectors, weights, parameters.noise_bounds)
    # Repeated audio, such as an announcement, counts as evidence only once.
    evidence = weights / _count_duplicates(vectors, weights, noise)
    reassign_windows = _build_vbhmm(windows, weights, noise, parameters)
    growth_unit = max(GROWTH_WEIGHT, GROWTH_SHARE * float(evidence.sum()))
    compute_costs = partial(_compute_merge_costs, parameters, noise, growth_unit)

    def refine_labels(labels: Integers, rows: slice) -> Integers:
        new_labels = reassign_windows(labels, rows)
        return new_labels if new_labels.max() + 1 >= min_clusters else labels

    def merge_until_stable(labels: Integers, rows: slice, limit: float) -> Integers:
        while True:
            inputs = windows.select_rows(rows), evidence[rows]
            merged_labels = _merge_clusters(labels, *inputs, compute_costs, min_clusters, limit)
            if merged_labels.max() == labels.max():
                return merged_labels
            labels = refine_labels(merged_labels, rows)

    labels: Integers = np.zeros(len(vectors), np.intp)
    for rows in split_range(len(vectors), BATCH_SIZE):
        inputs = windows.select_rows(rows), weights[rows]
        limit, singletons = parameters.initial_cost * noise, np.arange(len(vectors[rows]))
        initial = _merge_clusters(singletons, *inputs, _compute_ward_costs, min_clusters, limit)
        batch_labels = merge_until_stable(refine_labels(initial, rows), rows, BATCH_MERGE_LIMIT)
        labels[rows] = batch_labels + (labels.max() + 1 if rows.start else 0)
    if speaker_count:
        return merge_until_stable(labels, slice(None), np.inf)
    labels = merge_until_stable(labels, slice(None), 1)
    return _merge_band_switches(labels, windows, weights, parameters.band_switch_cosine)


def renumber_labels(labels: Integers) -> Integers:
    """Return `labels` numbered from 0 in order of appearance."""
    _, first_indices, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.asarray(first_indices.argsort().argsort()[inverse])


def _to_one_hot(labels: Integers) -> Floats:
    return np.asarray(labels[:, None] == np.arange(labels.max() + 1), np.float32)


def _average_by_label(labels: Integers, weights: Floats, rows: Floats | Bools) -> Floats:
    """Return the weighted mean of the `rows` of each label (labels x columns)."""
    totals = np.bincount(labels, weights)
    sums = np.zeros((len(totals), rows.shape[1]))
    np.add.at(sums, labels, rows * weights[:, None].astype(float))
    return sums / totals[:, None]


def _estimate_noise(vectors: Floats, weights: Floats, bounds: tuple[float, float] | None) -> float:
    """Estimate the noise from adjacent windows, most of which have the same speaker."""
    steps = np.diff(vectors, axis=0)
    distances = np.sort(np.vecdot(steps, steps) / (1 / weights[1:] + 1 / weights[:-1]))
    noise = max(float(distances[len(distances) // 2]), 0.01 * float(distances[-1]), 1e-12)
    if bounds is None:
        return noise
    prior, maximum = bounds
    return min(prior + (noise - prior) / (1 + NOISE_PRIOR_WINDOWS / len(vectors)), maximum)


def _count_duplicates(vectors: Floats, weights: Floats, noise: float) -> Floats:
    """Count, for each window, the windows near enough to be the same audio, itself included."""
    half_bounds = (np.vecdot(vectors, vectors) - DUPLICATE_DISTANCE * noise / weights) / 2
    block_counts = (
        (vectors[rows] @ vectors.T > half_bounds[rows, None] + half_bounds).sum(axis=1)
        for rows in split_range(len(vectors), BATCH_SIZE)
    )
    return np.concatenate(list(block_counts)).clip(1).astype(np.float32)


def _build_vbhmm(
    windows: WindowSequence, weights: Floats, noise: float, parameters: ClusteringParameters
) -> Callable[[Integers, slice], Integers]:
    """Return a function from the labels of some rows of `windows` to the VB-HMM's labels."""
    vectors, dimension = windows.vectors, windows.vectors.shape[1]
    # In the VB-HMM's units, speakers vary by 1 in each dimension.
    unit = parameters.speaker_variance / dimension
    scaled = (vectors - weights @ vectors / weights.sum()) / np.float32(noise * unit) ** 0.5
    precisions = weights * (parameters.acoustic_scale * unit)
    transitions = np.where(windows.after_change, 2, windows.after_pause)
    loop_probabilities = 1 - np.take(parameters.switch_probabilities, transitions)
    regularization = parameters.speaker_regularization * parameters.acoustic_scale / dimension

    def reassign_windows(labels: Integers, rows: slice) -> Integers:
        inputs = scaled[rows], precisions[rows], loop_probabilities[rows], _to_one_hot(labels)
        return renumber_labels(vbhmm.infer_posteriors(*inputs, regularization).argmax(axis=1))

    return reassign_windows


def _compute_ward_costs(pairs: _Pairs) -> Floats:
    return pairs.distances / (1 / pairs.weights[0] + 1 / pairs.weights[1])


def _compute_merge_costs(
    parameters: ClusteringParameters, noise: float, growth_unit: float, pairs: _Pairs
) -> Floats:
    """Return the distance of each of `pairs` as a multiple of its threshold."""
    min_distance = np.interp(pairs.narrowband, (0, 1), parameters.min_distance)
    growth = np.interp(pairs.cosines, (0, ALIGNED_COSINE), parameters.growth)
    min_distance *= 1 + growth * np.log1p(np.maximum(*pairs.weights) / growth_unit)
    variance_weight = np.interp(pairs.narrowband, (0, 1), parameters.variance_weight)
    discount = parameters.single_turn_discount * pairs.single_turns * (1 - pairs.narrowband)
    variance_weight *= 1 - discount
    scale = pairs.norm_products if parameters.noise_bounds else noise
    variance = noise * (1 / pairs.weights[0] + 1 / pairs.weights[1])
    return np.asarray(pairs.distances / (min_distance * scale + variance_weight * variance))


def _merge_clusters(
    labels: Integers,
    windows: WindowSequence,
    window_weights: Floats,
    compute_costs: Callable[[_Pairs], Floats],
    min_clusters: int,
    limit: float,
) -> Integers:
    """Return `labels` after merging the cheapest pair for as long as its cost is below `limit`.

    Only the inner products of the means are stored, so a merge's cost does not depend on dimension.
    """
    means = _average_by_label(labels, window_weights, windows.vectors)
    shares = _average_by_label(labels, window_weights, windows.narrowband[:, None])[:, 0]
    products, weights = means @ means.T, np.bincount(labels, window_weights)
    squares, parents = products.diagonal(), np.arange(len(means))
    _, firsts, sizes = np.unique(labels, return_index=True, return_counts=True)
    lasts = len(labels) - 1 - np.unique(labels[::-1], return_index=True)[1]

    def compute_cost_rows(rows: Integers) -> Floats:
        is_turn = (weights > MIN_TURN_WEIGHT) & (sizes > MIN_TURN_DENSITY * (lasts - firsts + 1))
        is_disjoint = (lasts[rows, None] < firsts) | (firsts[rows, None] > lasts)
        norm_products = np.sqrt(np.abs(squares[rows, None] * squares))
        pairs = _Pairs(
            squares[rows, None] + squares - 2 * products[rows],
            norm_products,
            products[rows] / (norm_products + 1e-30),
            (weights[rows, None], weights),
            shares[rows, None] * shares,
            is_turn[rows, None] & is_turn & is_disjoint,
        )
        costs = compute_costs(pairs)
        costs[:, parents != np.arange(len(parents))] = costs[np.arange(len(rows)), rows] = np.inf
        return costs

    cost_matrix = compute_cost_rows(parents)
    for _ in range(len(cost_matrix) - min_clusters):
        target, source = pair = list(divmod(int(cost_matrix.argmin()), len(cost_matrix)))
        if cost_matrix[target, source] >= limit:
            break
        fractions = weights[pair] / weights[pair].sum()
        products[target] = fractions @ products[pair]
        products[:, target] = products[:, pair] @ fractions
        shares[target], weights[target] = fractions @ shares[pair], weights[pair].sum()
        firsts[target], lasts[target] = firsts[pair].min(), lasts[pair].max()
        sizes[target] += sizes[source]
        parents[parents == source] = target
        cost_matrix[source] = cost_matrix[:, source] = np.inf
        cost_matrix[target] = cost_matrix[:, target] = compute_cost_rows(np.array([target]))[0]
    return renumber_labels(parents[labels])


def _merge_band_switches(
    labels: Integers, windows: WindowSequence, weights: Floats, min_cosine: float
) -> Integers:
    """Return `labels` with each speaker who moves to or from a telephone in one cluster.

    Across bandwidths, one speaker's cosine is as low as that of two similar voices. So the two
    clusters must also be each other's clear best match, and must not take turns.
    """
    shares = _average_by_label(labels, weights, windows.narrowband[:, None])[:, 0]
    narrow, wide = np.flatnonzero(shares > 0.75), np.flatnonzero(shares < 0.25)
    means = normalize_length(_average_by_label(labels, weights, windows.vectors))
    cosines = means[narrow] @ means[wide].T
    for row, column in np.argwhere(cosines > min_cosine):
        competitors = np.append(np.delete(cosines[row], column), np.delete(cosines[:, column], row))
        is_best = (cosines[row, column] > competitors + BAND_SWITCH_MARGIN).all()
        switches = np.diff(labels[np.isin(labels, (narrow[row], wide[column]))])
        if is_best and np.count_nonzero(switches) <= 2:
            labels = np.where(labels == narrow[row], wide[column], labels)
    return renumber_labels(labels)
