"""The stages of training, in order."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from superfactor.augmentation.sounds import Sounds
from superfactor.backend.options import Scoring
from superfactor.backend.plda import Plda
from superfactor.data import NARROWBAND_HZ, Bools, Manifest
from superfactor.embedders.base import Embedder
from superfactor.embedders.cepstral import CepstralExtractor
from superfactor.embedders.embeddings import (
    EmbeddingExtractor,
    NeuralEmbedder,
    PrecomputedExtractor,
)
from superfactor.embedders.encoder import Encoder
from superfactor.embedders.factors import FactorAnalysis
from superfactor.errors import InsufficientDataError, InvalidArgumentError
from superfactor.features import FrontEnd
from superfactor.io.manifests import read_manifest
from superfactor.io.paths import PathLike
from superfactor.parallel import Jobs
from superfactor.pipeline.extraction import StatisticsExtractor
from superfactor.system import System
from superfactor.system.model import Model
from superfactor.system.subsystem import Subsystem
from superfactor.training.calibration import CONDITIONS, HeldOutSet, fit_calibration
from superfactor.training.cohort import (
    build_cohort,
    compute_short_vectors,
    finalize_cohort,
    sample_cohort,
)
from superfactor.training.corpus import Corpus
from superfactor.training.embeddings import select_backend
from superfactor.training.matrices import train_jfa
from superfactor.training.recipe import Overrides, RecipeLike, Stage, read_recipe
from superfactor.training.run import TrainingRun
from superfactor.training.shards import CorpusRows, Variant
from superfactor.training.ubm import has_features, train_extractors

#: A front end limited to this frequency is unaffected by the telephone band.
TELEPHONE_MAX_FREQUENCY = 4000
#: More rows than this do not improve PLDA on speaker factors.
MAX_PLDA_ROWS = 5000


def train(
    data: PathLike | Manifest,
    *,
    recipe: RecipeLike | None = None,
    settings: Overrides = (),
    encoder: PathLike | Encoder | None = None,
    sounds: PathLike | Sounds | None = None,
    jobs: Jobs = None,
    left_out: list[str] | None = None,
) -> System:
    """Train a model on recordings with speaker labels.

    Parameters
    ----------
    data
        A directory with a subdirectory for each speaker, a manifest or its file.
    recipe
        A name or a TOML file: by default `default`, or `embeddings` for data that has them or
        with an `encoder`.
    settings
        Changes to the recipe, such as "ubm.gaussians=64".
    encoder
        An ONNX file, or a Hugging Face repository that holds one, in place of a front end.
    sounds
        A directory of `music`, `noise` and `rooms` to augment with, in place of the recipe's.
    left_out
        Receives the error of each recording that could not be used. They are logged too.

    Examples
    --------
    >>> model = train("corpus", recipe="superfactors", settings=["ubm.gaussians=16"])
    >>> model.defaults.scorer
    'superfactors'
    """
    manifest = read_manifest(data)
    is_neural = encoder is not None or any(
        recording.embedding is not None for recording in manifest
    )
    parsed_recipe = read_recipe(recipe or ("embeddings" if is_neural else "default"), settings)
    if is_neural != (parsed_recipe.model.kind == "embeddings"):
        raise InvalidArgumentError(
            "Recipe `embeddings` needs `embeddings=` or `encoder=`, "
            "and no other recipe can use them."
        )
    if parsed_recipe.model.kind != "map":
        manifest.require_column("speaker", "training (or a directory for each speaker)")
    if parsed_recipe.split.column:
        manifest.require_column(parsed_recipe.split.column, "the recipe's split")
    if sounds and not (parsed_recipe.augment.sessions or parsed_recipe.calibration.share):
        raise InvalidArgumentError(
            "`sounds=` has no effect, since the recipe sets neither augment.sessions nor "
            "calibration.share. Set one of them, or leave it out."
        )
    if not isinstance(sounds, Sounds):
        sounds = Sounds.from_directory(sounds or parsed_recipe.augment.sounds)
    with TrainingRun.open_run(parsed_recipe, manifest, jobs, sounds) as run:
        model = _train_model(manifest, encoder, run)
    if left_out is not None:
        left_out += run.recording_errors
    return System.from_model(model)


def _train_model(manifest: Manifest, encoder: PathLike | Encoder | None, run: TrainingRun) -> Model:
    full_corpus = Corpus.from_manifest(manifest, run)
    if len(full_corpus.speaker_names) < 2 and run.recipe.model.kind != "map":
        raise InsufficientDataError(
            f"{manifest.name} has only one speaker, and training needs at least two. Give a "
            "directory with a subdirectory for each speaker, or a manifest with a 'speaker' column."
        )
    held_out_mask = full_corpus.select_held_out(run)
    corpus = full_corpus[~held_out_mask]
    stages: tuple[Stage, ...] = ("ubm", "eigenvoices", "eigenchannels", "cohort")
    stage_masks = {
        name: full_corpus.select_stage_rows(name, run)[~held_out_mask] for name in stages
    }
    views = _build_views(corpus[stage_masks["ubm"]], encoder, run)
    extractor = StatisticsExtractor(
        run.recipe.speech_detector, tuple(view.extractor for view in views)
    )
    rows_by_view = CorpusRows.extract_statistics(
        corpus, extractor, _list_variants(extractor, corpus, run), run
    )
    run.skip_recordings(rows_by_view[0].errors)
    held_out = (
        HeldOutSet.from_corpus(full_corpus[held_out_mask], extractor, run)
        if held_out_mask.any()
        else None
    )
    if unlabeled_count := int((corpus.speakers < 0).sum()):
        run.add_note(
            f"{unlabeled_count:,} recordings have no speaker, so they trained only UBM and cohort."
        )
    subsystems = tuple(
        _train_subsystem(view, rows, corpus, stage_masks, held_out, run)
        for view, rows in zip(views, rows_by_view, strict=True)
    )
    calibration = None
    if held_out:
        calibration = fit_calibration(
            list(held_out.score_conditions(subsystems, CONDITIONS, run)), [held_out]
        )
    elif held_out_mask.any():
        run.add_note("Scores will be raw: the held-out speakers give too few trials to calibrate.")
    seconds = (
        rows_by_view[0]
        .get_column("seconds")[rows_by_view[0].get_column("variant_indices") == 0]
        .sum()
    )
    step = corpus.build_provenance("train", full_corpus[held_out_mask], float(seconds), run)
    return Model(extractor.detector, subsystems, calibration, (step,))


class View(NamedTuple):
    """The parts of a `Subsystem` that are fixed before its matrices are trained."""

    extractor: CepstralExtractor | EmbeddingExtractor
    weights: tuple[float, float] = (1.0, 1.0)
    class_index: int | None = None


def _build_views(
    corpus: Corpus, encoder: PathLike | Encoder | None, run: TrainingRun
) -> list[View]:
    if encoder is not None:
        return [View(encoder if isinstance(encoder, Encoder) else Encoder.from_source(encoder))]
    if run.recipe.model.kind == "embeddings":
        sizes = [
            recording.embedding.size
            for recording in corpus.manifest
            if recording.embedding is not None
        ]
        return [View(PrecomputedExtractor(sizes[0]))]
    front_ends: Sequence[tuple[FrontEnd | None, float]] = run.recipe.build_front_ends()
    if has_features(corpus):
        run.add_note(
            "The data are features, so the recipe's front end and augmentation were not used."
        )
        front_ends = [(None, 1.0)]
    wideband_weights = np.array([weight for _, weight in front_ends])
    narrowband_weights = wideband_weights * [
        front_end is not None and front_end.max_frequency <= TELEPHONE_MAX_FREQUENCY
        for front_end, _ in front_ends
    ]
    narrowband_weights = narrowband_weights if narrowband_weights.any() else wideband_weights
    views = []
    for index, extractor in enumerate(
        train_extractors(corpus, [front_end for front_end, _ in front_ends], run)
    ):
        weights = (
            float(wideband_weights[index] / wideband_weights.sum()),
            float(narrowband_weights[index] / narrowband_weights.sum()),
        )
        if extractor.classes and run.recipe.split.mode == "models":
            for class_index, aligner in enumerate(extractor.classes.aligners):
                views.append(View(replace(extractor, aligner=aligner), weights, class_index))
        else:
            views.append(View(extractor, weights))
    return views


def _list_variants(
    extractor: StatisticsExtractor, corpus: Corpus, run: TrainingRun
) -> list[Variant]:
    """Return the original variant, and the recipe's augmentations if the input is audio."""
    if not extractor.takes_audio:
        return [Variant()]
    augment = run.recipe.augment
    speeds = [Variant(speed) for speed in augment.speeds]
    if speeds and len(corpus.speaker_names) >= (augment.ample_speakers or np.inf):
        run.add_note(
            f"With {len(corpus.speaker_names):,} speakers, no more were made by changes of speed."
        )
        speeds = []
    return [Variant(), *speeds, *(Variant(effects=effects) for effects in augment.sessions)]


def _train_subsystem(
    view: View,
    rows: CorpusRows,
    corpus: Corpus,
    stage_masks: dict[Stage, Bools],
    held_out: HeldOutSet | None,
    run: TrainingRun,
) -> Subsystem:
    recipe, (extractor, weights, class_index) = run.recipe, view
    mask = (
        np.full(len(rows), True)
        if class_index is None
        else rows.get_column("groups") == class_index
    )
    is_narrowband = rows.get_column("bandwidth") < NARROWBAND_HZ
    is_original = rows.get_column("variant_indices") == 0
    if not weights[1] and is_narrowband[is_original].mean() < 0.5:
        mask &= ~is_narrowband  # It never scores narrowband speech, so do not train on it.
    rows = rows[mask]

    def select_rows(stage: Stage) -> CorpusRows:
        allow_unlabeled = stage == "cohort" or recipe.model.kind == "map"
        selected = rows[
            (stage_masks[stage] & (allow_unlabeled | (corpus.speakers >= 0)))[rows.recordings]
        ]
        if len(selected) < 3:
            raise InsufficientDataError(
                f"{corpus.manifest.name} has {len(selected)} usable recordings for stage {stage!r}"
                f"{'' if class_index is None else ' in one class'}, too few to train on. "
                "Add recordings."
            )
        return selected

    speaker_rows = select_rows("eigenvoices")
    session_rows = select_rows("eigenchannels")
    cohort_rows = select_rows("cohort")
    scoring_options = recipe.scoring.model_dump(exclude={"balance"})
    embedder: Embedder
    if isinstance(extractor, CepstralExtractor):
        embedder = _train_factors(extractor, speaker_rows, session_rows, run)
        if embedder.kind == "jfa":
            sizes = scoring_options["clusters"], embedder.gaussian_count
            scoring_options["clusters"] = run.limit_size(
                "the clusters", *sizes, "there are no more Gaussians"
            )
    else:
        embedder = NeuralEmbedder(extractor)
    impostors = sample_cohort(
        cohort_rows, corpus.speakers[cohort_rows.recordings], recipe.cohort, run
    )
    cohort = build_cohort(impostors, recipe.cohort)
    subsystem = Subsystem(embedder, cohort, Scoring(**scoring_options), weights, class_index)
    if isinstance(embedder, NeuralEmbedder):
        subsystem = select_backend(subsystem, speaker_rows, held_out, run)
    return finalize_cohort(subsystem, impostors, run)


def _train_factors(
    extractor: CepstralExtractor,
    speaker_rows: CorpusRows,
    session_rows: CorpusRows,
    run: TrainingRun,
) -> FactorAnalysis:
    settings, shape = run.recipe.model, (len(extractor.weights), extractor.aligner.shape[1])
    jfa = train_jfa(speaker_rows, session_rows, shape, run)
    embedder = FactorAnalysis(extractor, settings.kind, jfa, balance=run.recipe.scoring.balance)
    if settings.kind in ("isv", "map"):
        return embedder
    rows = (
        speaker_rows.sample_speakers(MAX_PLDA_ROWS, run.create_rng("backend"))
        if settings.kind == "jfa"
        else speaker_rows
    )
    plda = Plda.fit(
        compute_short_vectors(embedder, rows, run), rows.speaker_indices, settings.shrinkage
    )
    return replace(embedder, plda=plda)
