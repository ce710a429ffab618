"""Fast embeddings of short windows of speech, from either kind of embedder."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from superfactor.cancellation import check_cancelled
from superfactor.data import Audio, Floats, Integers, Recording
from superfactor.data.arrays import normalize_length
from superfactor.embedders.embeddings import EmbeddingExtractor
from superfactor.embedders.factors import FactorAnalysis
from superfactor.features import FRAME_RATE, Speech
from superfactor.features.spectrum import Spectra

#: One second of speech determines only the leading eigenvoices, so the rest are dropped.
MAX_RANK = 96
#: Each axis is divided by this power of its eigenvalue: 0.5 would equalise their noise.
WHITENING_POWER = 0.4
#: Eigenchannels are removed only in part, since a microphone also distinguishes speakers. This is
#: their ridge, as a fraction of their mean energy.
CHANNEL_RIDGE = 0.4
#: The axes are computed from at most this many Gaussians, so that a large model starts quickly.
MAX_GAUSSIANS = 128
#: Beyond this many frames of one Gaussian, a window only repeats the same sound.
SATURATION_COUNT = 1.25
#: Without eigenvoices, the supervector is projected on this many random directions.
RANDOM_RANK = 256
#: A recording's own noise covariance has up to this weight, and half of it at this many windows.
MAX_COVARIANCE_WEIGHT, COVARIANCE_WINDOWS = 0.5, 1000


class WindowEmbeddings(NamedTuple):
    """One embedder's vectors for the windows of a chunk, and the statistics that centre them."""

    vectors: Floats  #: windows x R
    #: The weight of each Gaussian's mean in each vector (windows x C).
    occupancy: Floats
    #: The whole chunk's count (C) and sum (C x R) for each Gaussian. An encoder has C = 0.
    counts: Floats
    sums: Floats


def center_embeddings(chunks: Sequence[WindowEmbeddings]) -> Floats:
    """Return the vectors of all `chunks`, with each Gaussian centred on the whole recording."""
    vectors, occupancy, counts, sums = zip(*chunks, strict=True)
    means = np.sum(sums, axis=0) / (np.sum(counts, axis=0)[:, None] + np.float32(1e-6))
    return np.asarray(np.concatenate(vectors) - np.concatenate(occupancy) @ means)


def concatenate_embeddings(embeddings: Sequence[Floats], seconds: Floats) -> Floats:
    """Concatenate several embedders' vectors with equal weights, and damp outliers."""
    scaled = []
    for vectors in embeddings:
        means = vectors / seconds[:, None]
        norms = np.linalg.norm(means, axis=1) * seconds**0.35
        damped = means / np.sqrt(norms + 1e-12)[:, None]
        scaled.append(damped / np.sqrt(np.average(np.vecdot(damped, damped), 0, seconds) + 1e-20))
    return np.hstack(scaled, dtype=np.float32)


def whiten_embeddings(vectors: Floats) -> Floats:
    """Return consecutive `vectors` (windows x dimensions), whitened by their own noise covariance.

    Adjacent windows differ mostly in what is said. Over a long recording that variation is
    systematic, and would divide a speaker into clusters. A short one hardly changes.
    """
    count, dimension = vectors.shape
    steps = normalize_length(np.diff(vectors, axis=0))
    weight = MAX_COVARIANCE_WEIGHT / (1 + (COVARIANCE_WINDOWS / count) ** 2)
    # The covariance differs from the identity only in the span of the steps, which is often small.
    _, singular_values, axes = np.linalg.svd(steps, full_matrices=False)
    variances = 1 + singular_values**2 * (weight / (1 - weight) * dimension / count)
    whitened = vectors + (vectors @ axes.T * (variances**-0.5 - 1)) @ axes
    return np.asarray(whitened / (1 - weight) ** 0.5, np.float32)


@dataclass(frozen=True, eq=False)
class EncoderWindowEmbedder:
    """Embeds each window with the encoder, at unit length."""

    encoder: EmbeddingExtractor

    def embed_windows(self, speech: Speech, window_bounds: Integers) -> WindowEmbeddings:
        audio, vectors = speech.spectra.get_resampled(16000), []
        hop = audio.rate // FRAME_RATE
        for start, end in window_bounds.tolist():
            check_cancelled()
            window = Spectra(Audio(audio.samples[start * hop : (end + 2) * hop], audio.rate))
            window_speech = Speech(window, np.ones(end - start, bool))
            statistics = self.encoder.accumulate_chunk(Recording("a window"), window_speech, None)
            assert statistics is not None
            vectors.append(statistics.stats.flat[0])
        unit_vectors = normalize_length(np.array(vectors))
        return WindowEmbeddings(
            unit_vectors, unit_vectors[:, :0], unit_vectors[0, :0], unit_vectors[:0]
        )


@dataclass(frozen=True, eq=False)
class EigenvoiceWindowEmbedder:
    """sum_c V_c' f_c / sqrt(1 + n_c / SATURATION_COUNT), for a window's counts n and sums f."""

    embedder: FactorAnalysis

    @cached_property
    def _projection(self) -> Floats:
        """The map from each Gaussian's centred sum to its term of a vector (C x F x R)."""
        aligner, jfa = self.embedder.extractor.aligner, self.embedder.jfa
        if rank := jfa.eigenvoices.rank:
            gaussian_count = len(aligner.ubm)
            subset = np.arange(0, gaussian_count, -(-gaussian_count // MAX_GAUSSIANS))
            stacked = (
                jfa.eigenvoices.select_gaussians(subset)
                .stack_loadings(jfa.eigenchannels.select_gaussians(subset))
                .loadings
            )
            weighted = (
                stacked * np.sqrt(aligner.ubm.weights[subset], dtype=np.float32)[:, None, None]
            )
            weighted = weighted.reshape(-1, stacked.shape[2])
            speaker_axes, channel_axes = np.split(
                _compute_principal_axes(weighted.T @ weighted, rank), [rank]
            )
            loadings: Floats = jfa.eigenvoices.loadings[:gaussian_count] @ speaker_axes
            loadings += jfa.eigenchannels.loadings[:gaussian_count] @ channel_axes
        else:
            shape = (*aligner.shape, RANDOM_RANK)
            loadings = np.random.default_rng(0).standard_normal(shape, np.float32)
        if aligner.whitening:
            return np.asarray(aligner.whitening.inverse_roots @ loadings, np.float32)
        return np.asarray(loadings / np.sqrt(aligner.ubm.variances)[:, :, None], np.float32)

    def embed_windows(self, speech: Speech, window_bounds: Integers) -> WindowEmbeddings:
        front_end, aligner = self.embedder.extractor.front_end, self.embedder.extractor.aligner
        assert front_end is not None
        if front_end.alignment and front_end.normalisation == "mean":
            # Each chunk would subtract a different mean, so a speaker would vary between chunks.
            front_end = front_end.model_copy(update={"normalisation": "gain"})
        frames, times = front_end.extract_indexed_frames(speech)
        gaussian_count, width = aligner.shape
        counts = np.zeros((len(window_bounds), gaussian_count), np.float32)
        sums = np.zeros((len(window_bounds), gaussian_count, width), np.float32)
        if len(frames):
            posteriors = aligner.ubm.compute_posteriors(aligner.get_alignment_features(frames)).T
            for row, (first, last) in enumerate(np.searchsorted(times, window_bounds).tolist()):
                counts[row] = posteriors[:, first:last].sum(axis=1)
                np.matmul(posteriors[:, first:last], frames[first:last, -width:], out=sums[row])
        sums -= counts[:, :, None] * (aligner.whitening or aligner.ubm).means
        damping, projection = (1 + counts / SATURATION_COUNT) ** -0.5, self._projection
        damped = (sums * damping[:, :, None]).reshape(len(window_bounds), -1)
        return WindowEmbeddings(
            damped @ projection.reshape(gaussian_count * width, -1),
            counts * damping,
            counts.sum(axis=0),
            (sums.sum(axis=0)[:, None] @ projection)[:, 0],
        )


def _compute_principal_axes(gram: Floats, rank: int) -> Floats:
    """Return the projection axes as combinations of [V U], given [V U]' W [V U] and V's `rank`."""
    channels, combinations = gram[rank:, rank:], np.eye(len(gram), rank, dtype=np.float32)
    if len(channels):
        ridge = CHANNEL_RIDGE * channels.diagonal().mean() * np.eye(len(channels))
        combinations[rank:] = -np.linalg.solve(channels + ridge, gram[rank:, :rank])
    eigenvalues, axes = (
        array[..., -MAX_RANK:] for array in np.linalg.eigh(gram[:rank] @ combinations)
    )
    return np.asarray(
        combinations @ (axes / np.maximum(eigenvalues, 1e-4 * eigenvalues[-1]) ** WHITENING_POWER)
    )
