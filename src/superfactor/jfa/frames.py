"""Frame-by-frame scoring: the likelihood ratio that the linear score approximates."""

from dataclasses import dataclass

import numpy as np

from superfactor.data import Floats
from superfactor.jfa.aligner import Aligner
from superfactor.parallel import split_range

#: A Gaussian is evaluated for a frame only if its UBM posterior exceeds this.
MIN_POSTERIOR = 1e-3
#: Frames scored at a time.
BLOCK_SIZE = 16384


@dataclass(frozen=True, eq=False)
class Frames:
    """A recording's frames, and the UBM that aligns them."""

    values: Floats
    aligner: Aligner
    #: The model's index of the aligner's first Gaussian: 0 unless classes are tied.
    gaussian_offset: int = 0


def compute_mean_log_ratios(offsets: Floats, frames: list[Frames], sessions: Floats) -> Floats:
    """Return the mean of log p(frame | model) - log p(frame | UBM) (models x recordings).

    Moving Gaussian c by the whitened offset o multiplies its likelihood of the whitened frame z by
    exp(o'z - o'o / 2). So a frame's ratio is the mean of those factors under its posteriors.
    Both hypotheses include the test's offsets, `sessions` (recordings x C x F).
    """
    by_gaussian = np.ascontiguousarray(offsets.transpose(1, 2, 0))
    half_norms = np.square(by_gaussian).sum(axis=1) / 2
    scores = np.zeros((len(frames), len(offsets)))
    for gaussian_offset in {recording.gaussian_offset for recording in frames}:
        selected = [
            row
            for row, recording in enumerate(frames)
            if recording.gaussian_offset == gaussian_offset
        ]
        aligner = frames[selected[0]].aligner
        values = np.concatenate([frames[row].values for row in selected])
        recording_indices = np.repeat(selected, [len(frames[row].values) for row in selected])
        for block in split_range(len(values), BLOCK_SIZE):
            ratios = np.zeros((len(recording_indices[block]), len(offsets)), np.float32)
            totals = np.zeros(len(ratios), np.float32)
            sparse_posteriors = aligner.compute_sparse_posteriors(
                values[block], min(MIN_POSTERIOR, 0.5 / len(aligner.ubm))
            )
            for local_index, (rows, posteriors) in enumerate(sparse_posteriors):
                gaussian = gaussian_offset + local_index
                whitened = aligner.whiten_frames(values[block][rows], local_index)
                session = sessions[recording_indices[block][rows], gaussian]
                whitened -= session
                shift = np.einsum("tf,tf->t", session, whitened + session / 2)
                weights = posteriors * np.exp(np.clip(shift, -20, 20))
                factors = whitened @ by_gaussian[gaussian]
                factors -= half_norms[gaussian]
                np.exp(np.clip(factors, -40, 40, out=factors), out=factors)
                factors *= weights[:, None]
                ratios[rows] += factors
                totals[rows] += weights
            ratios /= totals[:, None]
            membership = np.arange(len(frames))[:, None] == recording_indices[block]
            scores += membership.astype(np.float32) @ np.log(ratios, out=ratios)
    return (scores.T / [len(recording.values) for recording in frames]).astype(np.float32)
