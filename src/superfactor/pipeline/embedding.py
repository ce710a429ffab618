"""The embedding of each window of speech, with whichever of a model's embedders suit it best."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from superfactor.backend import clustering
from superfactor.data import NARROWBAND_HZ, Bools, Floats, Integers
from superfactor.embedders.base import Embedder
from superfactor.embedders.encoder import Encoder
from superfactor.embedders.factors import FactorAnalysis
from superfactor.embedders.windows import (
    EigenvoiceWindowEmbedder,
    EncoderWindowEmbedder,
    WindowEmbeddings,
    center_embeddings,
    concatenate_embeddings,
    whiten_embeddings,
)
from superfactor.features import Speech
from superfactor.features.bandwidth import estimate_bandwidth
from superfactor.pipeline.windows import Windows

#: A window's bandwidth is estimated from one frame in this many.
BANDWIDTH_STRIDE = 3
#: A subsystem's weights for wideband and for narrowband speech.
type BandWeights = tuple[float, float]


@dataclass(frozen=True, eq=False)
class WindowEmbedder:
    """Embeds windows with one encoder, or with the eigenvoices of one or more subsystems."""

    embedders: Sequence[tuple[EncoderWindowEmbedder | EigenvoiceWindowEmbedder, BandWeights]]
    #: How to cluster the embeddings.
    parameters: clustering.ClusteringParameters

    @classmethod
    def from_subsystems(
        cls, subsystems: Sequence[tuple[Embedder, BandWeights]]
    ) -> WindowEmbedder | None:
        """Return the best embedder of one second of speech, or None if no subsystem takes audio.

        An encoder is far better than eigenvoices. Of those, the best align frames by their
        phonetic content, so that the rest of a window's statistics depend on the speaker.
        """
        candidates, aligned = [], []
        for embedder, weights in subsystems:
            if isinstance(encoder := embedder.extractor, Encoder):
                return cls(
                    [(EncoderWindowEmbedder(encoder), (1, 1))], encoder.clustering_parameters
                )
            if isinstance(embedder, FactorAnalysis) and embedder.extractor.front_end:
                candidates.append((EigenvoiceWindowEmbedder(embedder), weights))
                if embedder.extractor.front_end.alignment:
                    aligned.append(candidates[-1])
        if all(any(weights[band] for _, weights in aligned) for band in (0, 1)):
            candidates = aligned
        return cls(candidates, clustering.EIGENVOICES) if candidates else None

    @property
    def is_encoder(self) -> bool:
        return isinstance(self.embedders[0][0], EncoderWindowEmbedder)

    def embed_windows(
        self, speech: Speech, window_bounds: Integers, is_whole: bool
    ) -> dict[int, WindowEmbeddings]:
        """Return the embeddings of one chunk's `window_bounds`, by the index of their embedder.

        An embedder is skipped if it cannot serve the channel: the sample rate is too low for it, or
        the chunk `is_whole` and narrowband.
        """
        is_narrowband = speech.spectra.audio.rate < 2 * NARROWBAND_HZ or (
            is_whole and not self.is_encoder and speech.bandwidth < NARROWBAND_HZ
        )
        return {
            index: embedder.embed_windows(speech, window_bounds)
            for index, (embedder, weights) in enumerate(self.embedders)
            if weights[True] or not is_narrowband
        }

    def find_narrowband(self, speech: Speech, windows: Windows) -> Bools:
        """Return which sampled `windows` of the chunk `speech` are narrowband.

        For eigenvoices, which have one space for each bandwidth, the chunk decides for all.
        """
        if not self.is_encoder or speech.spectra.audio.rate < 2 * NARROWBAND_HZ:
            return windows.sampled & (speech.bandwidth < NARROWBAND_HZ)
        power, narrowband = speech.spectra.get_power(), windows.sampled.copy()
        spectra = (power[start:end:BANDWIDTH_STRIDE] for start, end in windows.bounds[narrowband])
        narrowband[windows.sampled] = [
            estimate_bandwidth(rows, np.ones(len(rows), bool)) < NARROWBAND_HZ for rows in spectra
        ]
        return narrowband

    def join_chunks(
        self, chunks: Sequence[dict[int, WindowEmbeddings]], windows: Windows
    ) -> Floats:
        """Return one vector for each of the `windows` of a channel's `chunks`."""
        is_narrowband = bool(windows.narrowband.mean() > 0.5)
        embeddings = [
            center_embeddings([chunk[index] for chunk in chunks])
            for index, (_, weights) in enumerate(self.embedders)
            if weights[is_narrowband]
        ]
        if self.is_encoder:
            return embeddings[0]
        return whiten_embeddings(concatenate_embeddings(embeddings, windows.seconds))
