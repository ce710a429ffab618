"""One voiceprint from several, for speech whose statistics are no longer available."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from superfactor.data import Voiceprints
from superfactor.pipeline.encoding import from_columns, to_columns
from superfactor.pipeline.extraction import RecordingStatistics
from superfactor.pipeline.voiceprint import Voiceprint
from superfactor.system.matcher import Matcher

#: What is kept of some of a speaker's speech.
type SpeechSample = RecordingStatistics | Voiceprint


def pool_voiceprints(matcher: Matcher, voiceprints: Voiceprints) -> Voiceprints:
    """Return one voiceprint for all the rows of `voiceprints`, weighted by their recordings.

    Scores are linear in each vector, so its score is about the mean of theirs. Unit vectors are
    then scaled back to length 1, which for the cosine is how statistics are pooled too.
    """
    if len(voiceprints) == 1:
        return voiceprints
    weights = voiceprints.recordings / voiceprints.recordings.sum()
    means = {
        name: np.tensordot(weights, array, 1)[None].astype(array.dtype)
        if array.dtype.kind == "f"
        else array[:1]
        for name, array in to_columns(voiceprints).items()
    }
    pooled, vectors = from_columns(means), []
    for scorer, mean in zip(matcher.scorers, pooled.vectors, strict=True):
        length = (np.linalg.norm(mean.values) if scorer.spherical else 0) or np.float32(1)
        moments = mean.moments / np.array([length, 1], np.float32)
        vectors.append(replace(mean, values=mean.values / length, moments=moments))
    return replace(
        pooled,
        seconds=voiceprints.seconds.sum(keepdims=True),
        recordings=voiceprints.recordings.sum(keepdims=True),
        vectors=tuple(vectors),
    )


def embed_samples(
    matcher: Matcher, speakers: Sequence[Sequence[SpeechSample]], *, enrolled: bool
) -> Voiceprints:
    """Return one voiceprint for each of `speakers`, from all their statistics and voiceprints."""
    statistics = [
        [sample for sample in samples if isinstance(sample, RecordingStatistics)]
        for samples in speakers
    ]
    if sum(map(len, statistics)) == sum(map(len, speakers)):
        return matcher.embed_speakers(statistics, enrolled=enrolled)
    pooled = []
    for samples, recordings in zip(speakers, statistics, strict=True):
        parts = [
            sample.enroll if enrolled else sample.test
            for sample in samples
            if isinstance(sample, Voiceprint)
        ]
        if recordings:
            parts.append(matcher.embed_speakers([recordings], enrolled=enrolled))
        pooled.append(pool_voiceprints(matcher, Voiceprints.from_batches(parts)))
    return Voiceprints.from_batches(pooled)
