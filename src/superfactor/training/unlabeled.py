"""What `adapt` learns from recordings without speaker labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from superfactor.backend.calibration import Calibration
from superfactor.backend.compensation import fit_band_projection
from superfactor.backend.options import DEFAULT_SCORING
from superfactor.backend.population import MIN_SPEAKER_COUNT, Population, sample_rows
from superfactor.data import NARROWBAND_HZ, Bools, Manifest
from superfactor.embedders.embeddings import NeuralEmbedder
from superfactor.embedders.encoder import Encoder
from superfactor.pipeline.extraction import RecordingStatistics
from superfactor.system.matcher import Matcher
from superfactor.system.subsystem import Subsystem
from superfactor.training.cohort import compute_short_vectors
from superfactor.training.corpus import Corpus
from superfactor.training.run import TrainingRun
from superfactor.training.shards import CorpusRows, Variant

#: A band projection needs this many wideband recordings.
MIN_WIDEBAND_COUNT = 30
#: Enough for the population's sample, and for a cohort of half of them.
MAX_UNLABELED_COUNT = 300


def remove_speaker_labels(manifest: Manifest) -> Manifest:
    recordings = [
        replace(item, labels={key: value for key, value in item.labels.items() if key != "speaker"})
        for item in manifest
    ]
    return Manifest(recordings, manifest.name)


def sample_unlabeled_corpus(corpus: Corpus, run: TrainingRun) -> Corpus:
    """Return `corpus`, or a sample of it if it is large and has no speaker labels."""
    if len(corpus) <= MAX_UNLABELED_COUNT or (corpus.speakers >= 0).any():
        return corpus
    run.add_note(
        f"It used a random {MAX_UNLABELED_COUNT} of the {len(corpus):,} recordings, which is "
        "enough without speaker labels."
    )
    rows = run.create_rng("unlabeled").permutation(len(corpus))[:MAX_UNLABELED_COUNT]
    return corpus[np.sort(rows)]


def add_band_projections(
    subsystems: Sequence[Subsystem], rows: Sequence[CorpusRows], corpus: Corpus, run: TrainingRun
) -> tuple[Subsystem, ...]:
    """Return `subsystems`, with a band projection for each that is an encoder's plain cosine."""
    return tuple(
        _add_band_projection(subsystem, subsystem_rows, corpus, run)
        for subsystem, subsystem_rows in zip(subsystems, rows, strict=True)
    )


def _add_band_projection(
    subsystem: Subsystem, rows: CorpusRows, corpus: Corpus, run: TrainingRun
) -> Subsystem:
    embedder, rows = subsystem.embedder, rows[rows.get_column("bandwidth") >= NARROWBAND_HZ]
    if not isinstance(embedder, NeuralEmbedder) or not isinstance(embedder.extractor, Encoder):
        return subsystem
    if embedder.plda or len(rows) < MIN_WIDEBAND_COUNT:
        return subsystem
    rows = rows[_sample_mask(len(rows))]
    extractor = replace(
        rows.selections[0].shard.extractor, extractors=(embedder.extractor,), wideband_indices=()
    )
    variants = [Variant(effects=("telephone",))]
    (copies,) = CorpusRows.extract_statistics(corpus[rows.recordings], extractor, variants, run)
    # The speech detector can find too little in a copy.
    originals = rows[np.isin(np.arange(len(rows)), copies.recordings)]
    if len(originals) < MIN_WIDEBAND_COUNT:
        return subsystem
    run.add_note(
        f"It learned how a telephone changes a voice from {len(originals):,} recordings and their "
        "simulated telephone copies."
    )
    vectors = (compute_short_vectors(embedder, pair_rows, run) for pair_rows in (originals, copies))
    return replace(subsystem, band_projection=fit_band_projection(*vectors))


def fit_population(
    subsystems: Sequence[Subsystem],
    calibration: Calibration | None,
    rows: Sequence[CorpusRows],
    run: TrainingRun,
) -> Population | None:
    """Return the population of the recordings in `rows`, or None with a note of the reason."""
    if not (calibration and calibration.population):
        run.add_note("It stored no population: the model has no calibration that can use one.")
        return None
    mask = _sample_mask(len(rows[0]))
    statistics = RecordingStatistics(
        tuple(map(str, np.flatnonzero(mask))),
        rows[0][mask].get_column("seconds").astype(float),
        rows[0][mask].get_column("bandwidth").astype(float),
        tuple(subsystem_rows[mask].gather_statistics(run) for subsystem_rows in rows),
    )
    matcher = Matcher(subsystems, DEFAULT_SCORING, calibrating=True)
    speakers = [[statistics[np.array([row])]] for row in range(len(statistics))]
    enroll = matcher.embed_speakers(speakers, enrolled=True)
    test = enroll if matcher.symmetric else matcher.embed_speakers(speakers, enrolled=False)
    population = matcher.fusion.fit_population(enroll, test, calibration, "adaptation").population
    run.add_note(
        f"Its likelihood ratios are calibrated on about {len(population.enroll)} speakers of these "
        "recordings."
        if population
        else f"It stored no population: that needs {MIN_SPEAKER_COUNT} different speakers, all "
        "wideband or all narrowband."
    )
    return population


def _sample_mask(count: int) -> Bools:
    return np.isin(np.arange(count), sample_rows(count))
