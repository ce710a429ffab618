"""The corpus as shards of statistics, which are stored in the cache and read once per pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from superfactor.augmentation.effects import EffectName, augment_audio
from superfactor.augmentation.filters import change_speed
from superfactor.augmentation.sounds import Sounds
from superfactor.data import Audio, Bools, Floats, Integers
from superfactor.data.arrays import label_runs
from superfactor.data.subsystem_statistics import SubsystemStatistics
from superfactor.errors import InvalidInputError
from superfactor.io import trees
from superfactor.io.audio.sources import describe_recording
from superfactor.io.cache import Cache, make_key
from superfactor.parallel import split_by_group
from superfactor.pipeline.extraction import RecordingStatistics, StatisticsExtractor
from superfactor.training.corpus import Corpus
from superfactor.training.run import TrainingRun

#: Recordings in a shard, before augmentation, and rows in one step of EM.
SHARD_SIZE, BATCH_SIZE = 256, 1024


@dataclass(frozen=True)
class Variant:
    """A version of every recording. At another speed it counts as another speaker's."""

    speed: float = 1.0
    effects: tuple[EffectName, ...] = ()

    def transform_audio(self, audio: Audio, seed: Sequence[int], sounds: Sounds) -> Audio:
        audio = audio if self.speed == 1 else change_speed(audio, self.speed)
        return augment_audio(audio, self.effects, seed, seed, sounds)


@dataclass(frozen=True, eq=False)
class ShardIndex:
    """The metadata of a shard's rows, sorted by speaker. Each speed counts as a new speaker."""

    #: Each row's recording index within the shard, and its variant index.
    recordings: Integers
    variant_indices: Integers
    speaker_ids: Integers
    groups: Integers
    seconds: Floats
    bandwidth: Floats
    errors: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Shard:
    """All the recordings of some speakers. Its statistics can always be recomputed."""

    corpus: Corpus
    #: The index of its first recording in the whole corpus.
    start: int
    extractor: StatisticsExtractor
    variants: tuple[Variant, ...]
    sounds: Sounds
    seed: int
    cache: Cache
    key: str

    def load_index(self) -> ShardIndex:
        # Errors name recordings, so the index is cached apart from the statistics, by id and path.
        names = tuple(map(describe_recording, self.corpus.manifest))
        return self.cache.get_or_compute(
            ShardIndex, make_key(self.key, names), lambda: self._extract_statistics()[0]
        )

    def load_statistics(self, extractor_index: int, row_count: int) -> SubsystemStatistics:
        """Return the statistics of one extractor, which must have `row_count` rows."""
        if (
            cached := self.cache.get_entry(SubsystemStatistics, f"{self.key}-{extractor_index}")
        ) and len(cached) == row_count:
            return cached
        index, statistics = self._extract_statistics()
        if len(statistics) != row_count:
            raise InvalidInputError(
                f"Recordings of {self.corpus.manifest.name} have changed or gone since they were "
                "first read. Keep them readable, by every worker too, and train again. "
                + " ".join(index.errors[:1])
            )
        return statistics.subsystems[extractor_index]

    def _extract_statistics(self) -> tuple[ShardIndex, RecordingStatistics]:
        entries = []
        errors: list[str] = []
        for row, recording in enumerate(self.corpus.manifest):
            hash_seed = int(self.corpus.content_hashes[row][:12], 16)
            speaker = self.corpus.speakers[row]
            transforms = [
                partial(
                    variant.transform_audio,
                    seed=(self.seed, hash_seed, variant_index),
                    sounds=self.sounds,
                )
                for variant_index, variant in enumerate(self.variants)
            ]
            versions = self.extractor.extract_variants(recording, transforms)
            errors += versions[0].errors
            for variant_index, statistics in enumerate(versions if versions[0] else ()):
                if statistics:
                    speed = self.variants[variant_index].speed
                    entries.append((speed, speaker, row, variant_index, statistics))
        entries.sort(key=lambda entry: entry[:4])
        table = np.array([entry[:4] for entry in entries]).reshape(-1, 4)
        statistics = RecordingStatistics.from_batches([entry[4] for entry in entries])
        for extractor_index, subsystem_statistics in enumerate(statistics.subsystems):
            self.cache.put_entry(f"{self.key}-{extractor_index}", subsystem_statistics)
        speaker_ids = label_runs(label_runs(table[:, 0]) + label_runs(table[:, 1]))
        groups = statistics.subsystems[0].groups if statistics else speaker_ids
        rows, variant_indices = table[:, 2:].T.astype(np.int64)
        columns = rows, variant_indices, speaker_ids, groups, statistics.seconds
        return ShardIndex(*columns, statistics.bandwidth, tuple(errors)), statistics


@dataclass(frozen=True, eq=False)
class Selection:
    """Some rows of one shard, under one extractor."""

    shard: Shard
    index: ShardIndex
    extractor_index: int
    rows: Integers

    @property
    def speaker_indices(self) -> Integers:
        return label_runs(self.index.speaker_ids[self.rows])

    @property
    def key(self) -> str:
        return make_key(self.shard.key, self.extractor_index, self.rows)

    def load_statistics(self) -> SubsystemStatistics:
        statistics = self.shard.load_statistics(self.extractor_index, len(self.index.speaker_ids))
        return statistics if len(self.rows) == len(statistics) else statistics[self.rows]


@dataclass(frozen=True, eq=False)
class CorpusRows:
    """A subset of the corpus's rows. Statistics stay on disk until a selection is loaded."""

    selections: tuple[Selection, ...]

    @classmethod
    def extract_statistics(
        cls,
        corpus: Corpus,
        extractor: StatisticsExtractor,
        variants: Sequence[Variant],
        run: TrainingRun,
    ) -> list[CorpusRows]:
        """Decode `corpus` once, and return all its rows for each extractor."""
        arguments = (extractor, tuple(variants), run.sounds, run.recipe.seed)
        settings, shards = trees.hash_value(arguments), []
        for part in split_by_group(corpus.speaker_indices, min(SHARD_SIZE, len(corpus) // 8 + 1)):
            subset = corpus[part]
            labels = tuple(map(extractor.get_cache_key, subset.manifest))
            key = make_key(
                settings, tuple(subset.content_hashes), label_runs(subset.speakers), labels
            )
            shards.append(Shard(subset, part.start, *arguments, run.cache, key))
        indexed = list(
            zip(shards, run.executor.map(Shard.load_index, shards, "Statistics"), strict=True)
        )
        return [
            cls(
                tuple(
                    Selection(*pair, part, np.arange(len(pair[1].speaker_ids))) for pair in indexed
                )
            )
            for part in range(len(extractor.extractors))
        ]

    def __len__(self) -> int:
        return sum(len(selection.rows) for selection in self.selections)

    @property
    def key(self) -> str:
        return make_key(*(selection.key for selection in self.selections))

    @property
    def errors(self) -> list[str]:
        return [error for selection in self.selections for error in selection.index.errors]

    def get_column(self, name: str) -> Integers:
        """Return the `ShardIndex` field `name` for each row."""
        return self._concatenate_values(lambda item: getattr(item.index, name)[item.rows])

    def _concatenate_values(self, get_values: Callable[[Selection], Integers]) -> Integers:
        return np.concatenate(
            [get_values(selection) for selection in self.selections] or [np.zeros(0, int)]
        )

    @property
    def recordings(self) -> Integers:
        """Each row's recording index in the corpus."""
        return self._concatenate_values(
            lambda selection: selection.shard.start + selection.index.recordings[selection.rows]
        )

    @property
    def speaker_indices(self) -> Integers:
        """Each row's speaker index, from 0."""
        steps = self._concatenate_values(lambda item: np.diff(item.speaker_indices, prepend=-1))
        return np.cumsum(steps) - 1

    @property
    def speaker_count(self) -> int:
        return int(self.speaker_indices.max(initial=-1)) + 1

    def __getitem__(self, mask: Bools) -> CorpusRows:
        bounds = np.cumsum([len(selection.rows) for selection in self.selections], dtype=int)
        parts = zip(self.selections, np.split(mask, bounds), strict=False)
        return CorpusRows(
            tuple(
                replace(selection, rows=selection.rows[selection_mask])
                for selection, selection_mask in parts
                if selection_mask.any()
            )
        )

    def sample_speakers(self, size: int, rng: np.random.Generator) -> CorpusRows:
        """Return about `size` rows, as whole speakers."""
        return self[(rng.random(self.speaker_count) < size / len(self))[self.speaker_indices]]

    def make_batches(self, *, pooled: bool) -> list[tuple[Selection, ...]]:
        """Return the selections in batches large enough to amortise adding an accumulator."""
        sizes = np.array(
            [
                selection.speaker_indices[-1] + 1 if pooled else len(selection.rows)
                for selection in self.selections
            ]
        )
        # An even number of similar batches keeps two cores equally busy.
        batch_count = 2 * -(-sizes.sum() // (2 * BATCH_SIZE))
        batch_indices = (sizes.cumsum() - sizes / 2) * batch_count // sizes.sum()
        return [
            tuple(self.selections[row] for row in np.flatnonzero(batch_indices == batch_index))
            for batch_index in np.unique(batch_indices)
        ]

    def gather_statistics(self, run: TrainingRun) -> SubsystemStatistics:
        """Load the statistics of these rows into memory."""
        return SubsystemStatistics.from_batches(
            list(run.executor.map(Selection.load_statistics, self.selections))
        )
