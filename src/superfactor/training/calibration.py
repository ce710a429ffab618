"""Calibration trials among held-out speakers, under simulated recording conditions.

Training corpora give optimistic scores: each speaker has a distinct microphone and one speaking
style. So the speakers are partitioned into groups, and in each condition a group shares one room,
noise, codec or speaking style. Non-target trials stay within a group.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from superfactor.augmentation.effects import EffectName, augment_audio
from superfactor.augmentation.sounds import Sounds
from superfactor.backend.calibration import Calibration, Evidence, compute_quality
from superfactor.backend.options import DEFAULT_SCORING
from superfactor.data import Audio, Bools, Floats, Integers, Manifest, Recording, Voiceprints
from superfactor.data.arrays import encode_labels, find_group_starts, label_runs, normalize_length
from superfactor.data.batch import Batch
from superfactor.errors import SuperfactorError
from superfactor.parallel import single_threaded_blas, split_range
from superfactor.pipeline.extraction import RecordingStatistics, StatisticsExtractor
from superfactor.system.matcher import Matcher
from superfactor.system.subsystem import Subsystem
from superfactor.training.corpus import MAX_HELD_OUT, Corpus
from superfactor.training.protocol import make_trials
from superfactor.training.run import TrainingRun


class Condition(NamedTuple):
    effects: tuple[EffectName, ...]
    #: The weight of its trials.
    weight: float = 1
    #: Whether it is also applied to one side only, against clean speech and the previous condition.
    mixed: bool = True
    #: The weight of extra trials with a shared offset, which models effects that are not simulated.
    offset_weight: float = 0


CLEAN, TELEPHONE = Condition((), 6, False, 0.07), Condition(("telephone",), offset_weight=0.07)
BASIC_CONDITIONS = (CLEAN, Condition(("any",)), TELEPHONE, Condition(("any",)))
CONDITIONS = (
    *BASIC_CONDITIONS,
    Condition(("reverb",)),
    Condition(("noise", "filter")),
    Condition(("any",)),
    Condition(("microphone",), offset_weight=0.07),
    Condition(("shout", "microphone"), offset_weight=0.07),
    Condition(("effort", "filter", "filter", "filter")),
    Condition(("any", "telephone"), mixed=False),
    Condition(("song", "filter", "filter"), mixed=False),
    Condition(("song", "microphone"), mixed=False),
    Condition(("size",), mixed=False),
    Condition(("size", "microphone"), mixed=False),
    Condition(("hum",), mixed=False),
)
#: The norm of a shared offset, as a fraction of the vector's norm.
OFFSET_RANGE = (0.5, 1.0)
#: The multiplier of `offset_weight` for subsystems that have no audio or no acoustic profile.
BLIND_OFFSET_WEIGHT = 24
#: Speakers per group; maximum recordings per speaker, in total, and per enrolment.
GROUP_SIZE, MAX_SPEAKER_RECORDINGS, MAX_RECORDINGS, MAX_ENROLLMENT_SIZE = 10, 12, 1000, 5
#: Fewer trials of either kind cannot support a fit.
MIN_TRIALS = 20
#: The weight of a same-session target, and the duration at which a trial has full weight.
SAME_SESSION_WEIGHT, FULL_WEIGHT_SECONDS = 0.1, 8


@dataclass(frozen=True, eq=False, repr=False)
class LabeledTrials(Batch):
    evidence: Evidence
    target: Bools
    weights: Floats
    #: Each trial's index, and the conditions of its two sides (trials x 2).
    trial_indices: Integers
    conditions: Integers


class ConditionVoiceprints(NamedTuple):
    """The voiceprints in one condition. `rows` has each set's index, or -1 if it has no speech."""

    enroll: Voiceprints
    test: Voiceprints
    rows: Integers
    condition: int = 0


@dataclass(frozen=True, eq=False)
class HeldOutSet:
    """Held-out recordings, and trials between sets of them.

    The sets are each recording alone, and then the recordings of each session together.
    """

    corpus: Corpus
    extractor: StatisticsExtractor
    clean_statistics: RecordingStatistics
    groups: Integers
    #: The recordings of all sets, concatenated, and the set index of each.
    members: Integers
    set_indices: Integers
    #: Each trial's two sets (2 x trials).
    pairs: Integers
    target: Bools
    weights: Floats

    @classmethod
    def from_corpus(
        cls, corpus: Corpus, extractor: StatisticsExtractor, run: TrainingRun
    ) -> HeldOutSet | None:
        """Build the trials of `corpus`, or return None if there are too few."""
        corpus = _sample_corpus(corpus, run)
        clean = extractor.extract_statistics(corpus.manifest, run.executor)
        run.skip_recordings(clean.errors)
        if len((corpus := corpus[np.isin(corpus.manifest.ids, clean.ids)]).speaker_names) < 2:
            return None
        groups, manifest = _assign_groups(corpus, run), corpus.manifest
        sessions = encode_labels(
            [
                f"{recording.labels['speaker']} {recording.labels.get('session', recording.id)}"
                for recording in manifest
            ]
        )
        session_sets = [
            np.flatnonzero(sessions == code)[:MAX_ENROLLMENT_SIZE] for code in np.unique(sessions)
        ]
        recording_sets = [
            *np.arange(len(corpus))[:, None],
            *(rows for rows in session_sets if len(rows) > 1),
        ]
        first, sizes = np.array([(rows[0], len(rows)) for rows in recording_sets]).T
        labels = (
            {"speaker": str(corpus.speakers[row]), "group": str(groups[row])} for row in first
        )
        try:
            protocol = make_trials(
                Manifest([Recording("", labels=label) for label in labels]), (), within="group"
            )
        except SuperfactorError:
            return None
        pairs = np.array([protocol.trials.enroll, protocol.trials.test])
        # Swap at random, so that either side can be the multi-recording or the augmented one.
        swapped = run.create_rng("sides").random(pairs.shape[1]) < 0.5
        pairs[:, swapped] = pairs[::-1, swapped]
        same_session = np.equal(*sessions[first[pairs]])
        mask = ~same_session | (sizes[pairs] == 1).all(axis=0)
        if min(protocol.target[mask].sum(), (~protocol.target).sum()) < MIN_TRIALS:
            return None
        # Weight by duration, or short clips would dominate the recordings that users compare.
        seconds = np.clip(clean.seconds[first[pairs]].min(axis=0), 1, FULL_WEIGHT_SECONDS)
        weights = (seconds * np.where(same_session, SAME_SESSION_WEIGHT, 1))[mask]
        members = np.concatenate(recording_sets)
        set_indices = np.repeat(np.arange(len(recording_sets)), sizes)
        return cls(
            corpus,
            extractor,
            clean,
            groups,
            members,
            set_indices,
            pairs[:, mask],
            protocol.target[mask],
            weights,
        )

    def get_trial_speakers(self, trial_indices: Integers) -> Integers:
        """Return the speakers on both sides of `trial_indices` (2 x trials)."""
        return self.corpus.speaker_indices[self.members[find_group_starts(self.set_indices)]][
            self.pairs[:, trial_indices]
        ]

    def extract_statistics(
        self, condition: Condition, condition_index: int, run: TrainingRun
    ) -> RecordingStatistics:
        """Return the statistics under `condition`, with effects seeded by `condition_index`."""
        if not condition.effects or not self.extractor.takes_audio:
            return self.clean_statistics
        step = partial(
            _extract_augmented_statistics,
            self.extractor,
            condition,
            (run.recipe.seed, condition_index),
            run.sounds,
        )
        batches = [
            (self.corpus[part], self.groups[part]) for part in split_range(len(self.corpus), 32)
        ]
        return RecordingStatistics.from_batches(
            list(run.executor.map(step, batches, "Calibration"))
        )

    def compute_voiceprints(
        self,
        matcher: Matcher,
        statistics: RecordingStatistics,
        run: TrainingRun,
        offset_seed: str | None = None,
    ) -> ConditionVoiceprints:
        """Return the voiceprints. With `offset_seed`, each group shares a random offset."""
        rows_by_id = {name: row for row, name in enumerate(statistics.ids)}
        rows = np.array([rows_by_id.get(name, -1) for name in self.corpus.manifest.ids])[
            self.members
        ]
        set_indices, selected = self.set_indices[rows >= 0], statistics[rows[rows >= 0]]
        set_rows = np.full(self.set_indices[-1] + 1, -1)
        set_rows[set_indices] = label_runs(set_indices)
        groups = self.groups[self.members[rows >= 0]][find_group_starts(set_indices)]

        def compute_side(enrolled: bool) -> Voiceprints:
            voiceprints = matcher.compute_unnormalized(
                selected, label_runs(set_indices), run.executor, enrolled=enrolled
            )
            voiceprints = (
                _add_group_offsets(voiceprints, groups, run.create_rng(offset_seed))
                if offset_seed
                else voiceprints
            )
            return matcher.normalize_voiceprints(voiceprints, run.executor, enrolled=enrolled)

        return ConditionVoiceprints(
            enroll := compute_side(True),
            enroll if matcher.symmetric else compute_side(False),
            set_rows,
        )

    def score_trials(
        self,
        matcher: Matcher,
        enroll: ConditionVoiceprints,
        test: ConditionVoiceprints,
        weight: float = 1,
    ) -> LabeledTrials:
        """Score the trials, with `enroll` from one condition and `test` from another."""
        rows, columns = enroll.rows[self.pairs[0]], test.rows[self.pairs[1]]
        trial_indices = np.flatnonzero((rows >= 0) & (columns >= 0))
        trials = enroll.enroll, test.test, rows[trial_indices], columns[trial_indices]
        with single_threaded_blas:
            evidence = Evidence(
                matcher.fusion.compute_raw_scores(*trials), compute_quality(*trials)
            )
        conditions = np.tile([enroll.condition, test.condition], (len(trial_indices), 1))
        return LabeledTrials(
            evidence,
            self.target[trial_indices],
            weight * self.weights[trial_indices],
            trial_indices,
            conditions,
        )

    def score_conditions(
        self, subsystems: Sequence[Subsystem], conditions: Sequence[Condition], run: TrainingRun
    ) -> Iterator[LabeledTrials]:
        """Yield the trials of each condition and each mixed pair, the clean ones first."""
        matcher = Matcher(subsystems, DEFAULT_SCORING, calibrating=True)
        has_audio = self.extractor.takes_audio
        blind_fraction = np.mean(
            [not has_audio or subsystem.embedder.kind == "embeddings" for subsystem in subsystems]
        )
        previous: list[ConditionVoiceprints] = []
        for condition_index, condition in enumerate(conditions):
            # Precomputed features and embeddings cannot be augmented, so only offsets apply.
            if not (has_audio or condition.offset_weight or not condition_index):
                continue
            if not (statistics := self.extract_statistics(condition, condition_index, run)):
                continue
            if has_audio or not condition_index:
                voiceprints = self.compute_voiceprints(matcher, statistics, run)._replace(
                    condition=condition_index
                )
                yield self.score_trials(matcher, voiceprints, voiceprints, condition.weight)
                for other in previous if condition.mixed else ():
                    yield self.score_trials(matcher, other, voiceprints, condition.weight)
                previous[1:] = [voiceprints]
            if condition.offset_weight:
                shifted = self.compute_voiceprints(
                    matcher, statistics, run, f"offsets {condition_index}"
                )
                shifted = shifted._replace(condition=condition_index)
                if blind_fraction:
                    # Otherwise the fit would detect these offsets by their spread, unlike real
                    # ones.
                    sides = zip(shifted[:2], voiceprints[:2], strict=True)
                    enroll, test = (
                        replace(shifted_side, spread=original_side.spread)
                        for shifted_side, original_side in sides
                    )
                    shifted = shifted._replace(enroll=enroll, test=test)
                weight = condition.offset_weight * (
                    1 + (BLIND_OFFSET_WEIGHT - 1) * float(blind_fraction)
                )
                yield self.score_trials(matcher, shifted, shifted, weight)


def fit_calibration(
    conditions: Sequence[LabeledTrials],
    held_out_sets: Sequence[HeldOutSet],
    previous: Calibration | None = None,
) -> Calibration:
    """Fit one calibration to the trials of all `conditions` among `held_out_sets`.

    The trial counts of a `previous` calibration are added to those that set its bounds.
    """
    all_trials = LabeledTrials.from_batches(conditions)
    target = np.concatenate([held_out.target for held_out in held_out_sets])
    counts = int(target.sum()), int((~target).sum())
    calibration = Calibration.fit(
        all_trials.evidence, all_trials.target, all_trials.weights, counts
    )
    if previous:
        totals = previous.targets + counts[0], previous.nontargets + counts[1]
        calibration = calibration.model_copy(update={"targets": totals[0], "nontargets": totals[1]})
    impostors = [trials.evidence[~trials.target] for trials in conditions]
    impostors = [evidence for evidence in impostors if len(evidence) >= MIN_TRIALS]
    return calibration.fit_thresholds(impostors).fit_population_term(impostors)


def _sample_corpus(corpus: Corpus, run: TrainingRun) -> Corpus:
    """Return a bounded sample of `corpus`, preferring speakers with several recordings."""
    corpus, rng = corpus[corpus.speakers >= 0], run.create_rng("held out")
    speaker_indices = corpus.speaker_indices
    sizes = np.bincount(speaker_indices)
    order = np.lexsort((rng.random(len(corpus)), speaker_indices))
    rank = np.arange(len(corpus)) - find_group_starts(speaker_indices)[speaker_indices]
    speakers = np.lexsort((rng.random(len(sizes)), sizes < 2))[:MAX_HELD_OUT]
    candidates = np.flatnonzero(
        np.isin(speaker_indices, speakers) & (rank < MAX_SPEAKER_RECORDINGS)
    )
    earliest = np.argsort(rank[candidates], kind="stable")[:MAX_RECORDINGS]
    rows = order[candidates[earliest]]
    return corpus[np.sort(rows)]


def _assign_groups(corpus: Corpus, run: TrainingRun) -> Integers:
    """Return each recording's group: speakers of one gender, with similar labels if possible."""
    manifest, speaker_indices = corpus.manifest, corpus.speaker_indices
    first = find_group_starts(speaker_indices)
    columns = [encode_labels(manifest.get_column(name)) for name in sorted(manifest.columns)]
    # A label that describes speakers, such as their corpus, has few values and one for each.
    traits = [
        codes[first]
        for codes in columns
        if (codes == codes[first][speaker_indices]).all() and codes.max() < 8
    ]
    genders, groups = encode_labels(manifest.get_column("gender"))[first], np.zeros(len(first), int)
    order = np.lexsort([run.create_rng("groups").random(len(first)), *traits])
    for gender in np.unique(genders):
        for part in split_range(len(speakers := order[genders[order] == gender]), GROUP_SIZE):
            groups[speakers[part]] = groups.max() + 1
    return groups[speaker_indices]


def _extract_augmented_statistics(
    extractor: StatisticsExtractor,
    condition: Condition,
    seed: tuple[int, int],
    sounds: Sounds,
    batch: tuple[Corpus, Integers],
) -> RecordingStatistics:
    def augment_recording(group: int, recording_seed: Sequence[int], audio: Audio) -> Audio:
        if (rng := np.random.default_rng(recording_seed)).random() < 0.15:
            # Truncate some, so that the calibration learns the effect of short durations.
            length = int(rng.uniform(1.5, 4) * audio.rate)
            start = rng.integers(max(len(audio.samples) - length, 0) + 1)
            audio = Audio(audio.samples[start : start + length], audio.rate)
        return augment_audio(audio, condition.effects, (*seed, group), recording_seed, sounds)

    corpus, groups = batch
    statistics = [
        extractor.extract_variants(
            recording, [partial(augment_recording, group, (*seed, int(content_hash[:12], 16)))]
        )[0]
        for recording, content_hash, group in zip(
            corpus.manifest, corpus.content_hashes, groups, strict=True
        )
    ]
    return RecordingStatistics.from_batches(statistics)


def _add_group_offsets(
    voiceprints: Voiceprints, groups: Integers, rng: np.random.Generator
) -> Voiceprints:
    sizes = rng.uniform(*OFFSET_RANGE, (groups.max() + 1, 1)).astype(np.float32)
    shifted = []
    for vectors in voiceprints.vectors:
        noise = rng.standard_normal((len(sizes), vectors.values.shape[1]), np.float32)
        norms = np.linalg.norm(vectors.values, axis=1, keepdims=True)
        directions = normalize_length(
            vectors.values + norms * (sizes * normalize_length(noise))[groups]
        )
        shifted.append(replace(vectors, values=directions * norms))
    return replace(voiceprints, vectors=tuple(shifted))
