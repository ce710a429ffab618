"""Training the universal background models, on a sample of the frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from superfactor.data import Features, Floats, Integers
from superfactor.embedders.cepstral import CepstralExtractor, ClassModels, extract_frames
from superfactor.errors import (
    InsufficientDataError,
    InvalidInputError,
    SuperfactorError,
    format_names,
)
from superfactor.features import FRAME_RATE, FrontEnd
from superfactor.features.speech import Detector
from superfactor.io.audio import read_chunks
from superfactor.io.cache import Cache, make_key
from superfactor.jfa.aligner import Aligner, Scatter, Whitening
from superfactor.jfa.gmm import Gmm, Moments
from superfactor.parallel import split_range
from superfactor.pipeline.extraction import StatisticsExtractor
from superfactor.training.corpus import Corpus
from superfactor.training.run import TrainingRun

#: The minimum frames per Gaussian, and the count beyond which more do not help.
MIN_GAUSSIAN_FRAMES, TARGET_GAUSSIAN_FRAMES = 300, 1500
#: The minimum target size of the sample, in recordings and frames, for any Gaussian count.
SAMPLE_RECORDINGS, SAMPLE_FRAMES = 1200, 400_000
MAX_CLASSES = 16


@dataclass(frozen=True, eq=False)
class SampledFrames:
    """Shuffled frames, the recording index of each, and the frame count before sampling."""

    frames: Floats
    recordings: Integers
    available_count: int


@dataclass(frozen=True, eq=False)
class FrameSample:
    """Up to `max_frames` frames from each of some recordings, under every front end."""

    corpus: Corpus
    front_ends: tuple[FrontEnd | None, ...]
    detector: Detector
    max_frames: int
    seed: int
    cache: Cache
    key: str

    def load_frames(self, view: int) -> SampledFrames:
        return (
            self.cache.get_entry(SampledFrames, f"{self.key}-{view}")
            or self._extract_frames()[view]
        )

    def _extract_frames(self) -> list[SampledFrames]:
        rng = np.random.default_rng(self.seed)
        parts_by_view: list[list[SampledFrames]] = [[] for _ in self.front_ends]
        for row, recording in enumerate(self.corpus.manifest):
            samples = [
                SampledFrames(np.zeros((0, 0), np.float32), np.zeros(0, int), 0)
                for _ in self.front_ends
            ]
            try:
                for chunk in StatisticsExtractor(self.detector, ()).read_speech_chunks(recording):
                    for view, front_end in enumerate(self.front_ends):
                        samples[view] = self._add_frames(
                            samples[view], extract_frames(chunk, front_end), row, rng
                        )
            except SuperfactorError:
                continue  # The statistics pass reports every unusable recording.
            for parts, sampled in zip(parts_by_view, samples, strict=True):
                parts += [sampled] * bool(sampled.available_count)
        results = [_shuffle_frames(parts, rng) for parts in parts_by_view]
        for view, result in enumerate(results):
            self.cache.put_entry(f"{self.key}-{view}", result)
        return results

    def _add_frames(
        self, sampled: SampledFrames, new_frames: Floats, row: int, rng: np.random.Generator
    ) -> SampledFrames:
        """Update a uniform sample of the recording's frames so far, in bounded memory."""
        available = sampled.available_count + len(new_frames)
        if not len(new_frames):
            return sampled
        fraction = min(self.max_frames / available, 1)
        frames = rng.permutation(new_frames)[: max(round(fraction * len(new_frames)), 1)]
        if sampled.available_count:
            previous = rng.permutation(sampled.frames)[: round(fraction * sampled.available_count)]
            frames = np.concatenate([previous, frames])
        return SampledFrames(frames, np.full(len(frames), row, np.int32), available)


def _shuffle_frames(parts: Sequence[SampledFrames], rng: np.random.Generator) -> SampledFrames:
    if not parts:
        return SampledFrames(np.zeros((0, 0), np.float32), np.zeros(0, int), 0)
    _require_equal_dimensions({part.frames.shape[1] for part in parts})
    recordings = np.concatenate([part.recordings for part in parts])
    order = rng.permutation(len(recordings))
    frames = np.concatenate([part.frames for part in parts])[order]
    return SampledFrames(frames, recordings[order], sum(part.available_count for part in parts))


def _require_equal_dimensions(widths: set[int]) -> None:
    if len(widths) > 1:
        raise InvalidInputError(
            f"The features have different sizes: {sorted(widths)}. "
            "Extract them all with the same settings."
        )


def _get_sample_size(sample: FrameSample, view: int) -> tuple[int, int, int]:
    sampled = sample.load_frames(view)
    return len(sampled.frames), sampled.frames.shape[1], sampled.available_count


def _select_frames(sample: FrameSample, view: int, label: tuple[str, str] | None) -> Floats:
    sampled = sample.load_frames(view)
    if label is None:
        return sampled.frames
    mask = np.array(sample.corpus.manifest.get_column(label[0])) == label[1]
    return sampled.frames.compress(mask[sampled.recordings], axis=0)


def _compute_moments(
    ubm: Gmm, view: int, fraction: float, label: tuple[str, str] | None, sample: FrameSample
) -> Moments:
    frames = _select_frames(sample, view, label)
    return ubm.compute_moments(
        Aligner(ubm).get_alignment_features(frames[: int(np.ceil(fraction * len(frames)))])
    )


def _compute_scatter(ubm: Gmm, view: int, width: int, sample: FrameSample) -> Scatter:
    return Aligner(ubm).compute_scatter(_select_frames(sample, view, None), width)


def has_features(corpus: Corpus) -> bool:
    """Return whether `corpus` holds precomputed features, from its first readable recording."""
    for recording in corpus.manifest:
        try:
            return isinstance(next(read_chunks(recording, seconds=1)), Features)
        except SuperfactorError:
            continue
    return False


def train_extractors(
    corpus: Corpus, front_ends: Sequence[FrontEnd | None], run: TrainingRun
) -> list[CepstralExtractor]:
    """Train a UBM for each front end, and one for each class if the recipe has a split."""
    gaussian_count = run.recipe.ubm.gaussians
    order = run.create_rng("sample").permutation(len(corpus))
    subset = corpus[order[: max(SAMPLE_RECORDINGS, 3 * gaussian_count)]]
    max_frames = 2 * max(SAMPLE_FRAMES, TARGET_GAUSSIAN_FRAMES * gaussian_count) // len(subset)
    samples = []
    for part in split_range(len(subset), min(128, len(subset) // 4 + 1)):
        arguments = (tuple(front_ends), run.recipe.speech_detector, max_frames, run.recipe.seed)
        key = make_key(arguments, tuple(subset[part].content_hashes))
        samples.append(FrameSample(subset[part], *arguments, run.cache, key))
    return [_train_extractor(samples, view, run) for view in range(len(front_ends))]


def _train_extractor(samples: list[FrameSample], view: int, run: TrainingRun) -> CepstralExtractor:
    settings, front_end = run.recipe.ubm, samples[0].front_ends[view]
    sizes = np.array(
        list(run.executor.map(partial(_get_sample_size, view=view), samples, "Features"))
    )
    frame_count, name = int(sizes[:, 0].sum()), samples[0].corpus.manifest.name
    if frame_count < 2 * MIN_GAUSSIAN_FRAMES:
        raise InsufficientDataError(
            f"{name} has only {frame_count / FRAME_RATE:.1f} seconds of usable speech, too little "
            "to train on. `superfactor check` says what is wrong with its recordings."
        )
    samples = [sample for sample, size in zip(samples, sizes, strict=True) if size[0]]
    _require_equal_dimensions(set(sizes[sizes[:, 0] > 0, 1].tolist()))
    width = front_end.width if front_end else int(sizes[:, 1].max())
    supported = 1 << (frame_count // MIN_GAUSSIAN_FRAMES).bit_length() - 1
    reason = f"each needs {MIN_GAUSSIAN_FRAMES / FRAME_RATE:g} seconds of speech"
    gaussian_count = run.limit_size("the Gaussians", settings.gaussians, supported, reason)
    # The size at each iteration: one step fits a single Gaussian, then each split gets several.
    doublings = [1 << power for power in range(1, gaussian_count.bit_length())]
    schedule = [1, *np.repeat(doublings, -(-settings.iterations // 2)).tolist()]
    schedule += [gaussian_count] * (settings.iterations // 2)

    def update_ubm(ubm: Gmm, size: int, label: tuple[str, str] | None = None) -> tuple[Gmm, float]:
        fraction = (
            1.0
            if size == gaussian_count
            else min(max(TARGET_GAUSSIAN_FRAMES * size, 50_000) / frame_count, 1)
        )
        moments = run.executor.sum(partial(_compute_moments, ubm, view, fraction, label), samples)
        if not moments.sums[:, 0].any():
            raise InsufficientDataError(f"{name} has no usable speech with the label {label}.")
        return ubm.run_m_step(moments), moments.objective

    def run_iteration(ubm: Gmm, iteration: int) -> tuple[Gmm, float]:
        if len(ubm) < schedule[iteration]:
            ubm = ubm.split_gaussians(run.create_rng(f"split {len(ubm)}"))
        return update_ubm(ubm, len(ubm))

    def build_aligner(ubm: Gmm) -> Aligner:
        if not settings.full_covariance:
            return Aligner(ubm)
        scatter = run.executor.sum(partial(_compute_scatter, ubm, view, width), samples)
        whitening = Whitening.fit(scatter)
        return Aligner(ubm, Whitening(whitening.means, run.round_array(whitening.inverse_roots)))

    inputs = (view, *(sample.key for sample in samples))
    initialize = partial(
        Gmm.create_standard, (front_end.alignment_width if front_end else 0) or width
    )
    shared_ubm = run.run_iterations("UBM", inputs, Gmm, initialize, run_iteration, len(schedule))
    if (column := run.recipe.split.column) is None:
        return CepstralExtractor(front_end, build_aligner(shared_ubm))
    names = sorted(
        {
            label
            for sample_shard in samples
            for label in sample_shard.corpus.manifest.get_column(column)
        }
        - {""}
    )
    if not 2 <= len(names) <= MAX_CLASSES:
        raise InvalidInputError(
            f"Splitting by {column!r} needs 2 to {MAX_CLASSES} classes, but {name} has "
            f"{format_names(names) or 'none'}. Choose another column."
        )
    aligners = []
    for label in names:
        # Starting from the shared UBM keeps Gaussian c aligned across the classes.
        ubm = shared_ubm
        for _ in range(3):
            ubm, _ = update_ubm(ubm, gaussian_count, (column, label))
        aligners.append(build_aligner(ubm))
    classes = ClassModels(column, tuple(names), tuple(aligners), run.recipe.split.mode == "tied")
    return CepstralExtractor(front_end, build_aligner(shared_ubm), classes)
