"""The public interface of a trained model: embedding, matching and scoring."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np

from superfactor.backend.options import DEFAULT_SCORING, ScorerName, Scoring
from superfactor.data import Enrollment, Floats, Manifest, Scores, Trials, Voiceprints
from superfactor.diagnostics import collect_warnings
from superfactor.errors import ModelMismatchError, SuperfactorError
from superfactor.io import outputs
from superfactor.io.paths import PathLike, filter_paths
from superfactor.parallel import Jobs, get_executor, to_executor
from superfactor.pipeline import AnalyzedSpeaker, Pipeline
from superfactor.pipeline.embedding import WindowEmbedder
from superfactor.pipeline.extraction import RecordingStatistics, StatisticsExtractor
from superfactor.pipeline.recurrence import extract_voiceprint_fingerprint, limit_recurring_scores
from superfactor.pipeline.selection import analyze_known_recordings, drop_copies, select_speaker
from superfactor.pipeline.voiceprint import Voiceprint
from superfactor.system import schema
from superfactor.system.consistency import check_same_speaker
from superfactor.system.inputs import SpeakerAudio, to_recordings
from superfactor.system.manifests import (
    NO_EVIDENCE,
    extract_manifest,
    insert_zero_vectors,
    warn_of_failures,
)
from superfactor.system.matcher import Matcher
from superfactor.system.model import Model
from superfactor.system.trials import EmbeddedTrials, list_enrollment_ids

#: The models loaded in this process. One model can be loaded several times.
loaded_systems: WeakValueDictionary[int, System] = WeakValueDictionary()


@dataclass(frozen=True, eq=False, repr=False)
class System(Model):
    """A model, from `load`, `train`, `adapt` or `fuse`. It never changes, and threads may share it.

    Examples
    --------
    >>> import superfactor as sf
    >>> model = sf.load("bundled")
    >>> ann, bob = model.embed(["ann1.wav", "ann2.wav"]), model.embed("bob.wav")
    >>> model.match([ann, bob], [model.embed("unknown.wav")]).shape
    (2, 1)
    """

    #: The name in results: `bundled`, `neural`, its file's name, or a prefix of its id.
    name: str = ""
    #: The file that it was loaded from, and the files of the models that it was derived from.
    path: Path | None = None
    sources: tuple[Path, ...] = ()

    @classmethod
    def from_model(
        cls, model: Model, name: str = "", path: Path | None = None, sources: Iterable[Path] = ()
    ) -> System:
        if not model.id:
            # Round-trip a new model through its stored form, so that saving does not change scores.
            model = schema.decode_model(schema.encode_model(model), "The new model")
        fields = model.detector, model.subsystems, model.calibration, model.history, model.id
        system = cls(*fields, model.population, name or model.id[:12], path, tuple(sources))
        loaded_systems[id(system)] = system
        return system

    def __repr__(self) -> str:
        kinds = ", ".join(dict.fromkeys(subsystem.embedder.kind for subsystem in self.subsystems))
        return f"<System {self.name!r}: {kinds}, {'calibrated' if self.calibration else 'raw'}>"

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickle_system, (schema.encode_model(self), self.name)

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write the model file, which only its owner can read if it is new.

        Parameters
        ----------
        path
            A new file, or an unmodified earlier model that this one was not made of.
        force
            Replace any other file too, though never audio or a gallery.
        """
        with outputs.write_output(path, outputs.MODEL, self.sources, force=force) as temporary_path:
            temporary_path.write_bytes(schema.encode_model(self))

    def embed(
        self,
        audio: SpeakerAudio,
        *,
        channel: str | int | None = None,
        start: float | None = None,
        end: float | None = None,
        speaker: int | None = None,
        force: bool = False,
    ) -> Voiceprint:
        """Return one speaker's voiceprint.

        A recording that clearly has several speakers is an error, and so are recordings that
        contradict each other. Where a second speaker is doubtful, the main one alone is used.

        Parameters
        ----------
        audio
            A path, the bytes of an audio file, an open binary file, `(samples, rate)` with samples
            shaped (time,) or (time, channels), or a list of such recordings of the person,
            among which copies count once.
        channel
            The channel of two-channel calls: "A", "B", or a number from 0.
        start, end
            The time range of each recording to use, in seconds.
        speaker
            Use only the voice that `diarize` gives this number, from 1.
        force
            Use all of each recording, without those checks or a search for copies. It is quicker.

        Examples
        --------
        >>> import superfactor as sf
        >>> sf.load("bundled").embed(["ann1.wav", "ann2.wav"], end=3).recordings
        2
        """
        recordings = to_recordings(audio, channel, start, end)
        if force and speaker is None:
            return self.compute_voiceprint(
                self.statistics_extractor.extract_statistics(
                    Manifest(recordings), get_executor()
                ).require_complete()
            )
        analyses = drop_copies(analyze_known_recordings(self.pipeline, recordings, speaker, force))
        speakers = [select_speaker(analysis, speaker) for analysis in analyses]
        return self.pool_speakers(speakers, force=force)

    def pool_speakers(
        self, speakers: Sequence[AnalyzedSpeaker], *, force: bool = False
    ) -> Voiceprint:
        """Return one voiceprint for `speakers`, who must agree unless `force` is true."""
        statistics = [speaker.statistics for speaker in speakers]
        if not force:
            check_same_speaker(self.get_matcher(), self.calibration, statistics)
        voiceprint = self.compute_voiceprint(RecordingStatistics.from_batches(statistics))
        return replace(voiceprint, acoustic_fingerprint=extract_voiceprint_fingerprint(speakers))

    def compute_voiceprint(
        self, statistics: RecordingStatistics, scoring: Scoring = DEFAULT_SCORING
    ) -> Voiceprint:
        """Return one voiceprint for `statistics`. Store it only if `scoring` is the default."""
        if not isinstance(statistics, RecordingStatistics):
            raise TypeError(
                "compute_voiceprint takes what `observe` returns. For audio, use `embed`."
            )
        matcher = self.get_matcher(scoring)
        enroll = test = matcher.embed_speakers([[statistics]], enrolled=True)
        if not matcher.symmetric:
            test = matcher.embed_speakers([[statistics]], enrolled=False)
        return Voiceprint(self.name, self.id, enroll, test)

    def match(
        self, enroll: Iterable[Voiceprint], test: Iterable[Voiceprint], *, jobs: Jobs = None
    ) -> Floats:
        """Compare every voiceprint of one list with every one of another.

        Parameters
        ----------
        enroll, test
            Voiceprints that this model made.
        jobs
            How many cores to use. By default, all.

        Returns
        -------
        The natural-log likelihood ratios that `verify` and `score` give, shaped
        (len(enroll), len(test)). They are raw scores if the model has no calibration. A pair that
        rests on recurring audio, such as a recorded greeting, gets at most 0.

        Examples
        --------
        >>> import superfactor as sf
        >>> model = sf.load("bundled")
        >>> voiceprints = [model.embed(file) for file in ("ann1.wav", "ann2.wav", "bob.wav")]
        >>> model.match(voiceprints[:1], voiceprints[1:]) > 0
        array([[ True, False]])
        """
        enroll_list, test_list = self.check_voiceprints(enroll), self.check_voiceprints(test)
        if not enroll_list or not test_list:
            return np.zeros((len(enroll_list), len(test_list)))
        models = Voiceprints.from_batches([voiceprint.enroll for voiceprint in enroll_list])
        tests = Voiceprints.from_batches([voiceprint.test for voiceprint in test_list])
        fusion, calibration = self.get_matcher().fusion, self.calibration
        scores = fusion.score_all_pairs(models, tests, to_executor(jobs), calibration)
        return limit_recurring_scores(scores, enroll_list, test_list) if calibration else scores

    def check_voiceprints(self, voiceprints: Iterable[Voiceprint]) -> list[Voiceprint]:
        """Return `voiceprints` as a list, after checking that this model made them."""
        items = list(voiceprints) if isinstance(voiceprints, Iterable) else [None]
        if not all(isinstance(item, Voiceprint) for item in items):
            raise TypeError("match takes two lists of voiceprints, which `embed` makes of audio.")
        checked = [item for item in items if item is not None]
        if mismatch := next((item for item in checked if item.model_id != self.id), None):
            raise ModelMismatchError(
                f"The voiceprint was made by model {mismatch.model!r} "
                f"(id {mismatch.model_id[:12]}), "
                f"and this is {self.name!r} (id {self.id[:12]}). Use that model, or embed the "
                "recordings again with this one."
            )
        return checked

    @cached_property
    def statistics_extractor(self) -> StatisticsExtractor:
        wideband = (
            index for index, subsystem in enumerate(self.subsystems) if not subsystem.weights[1]
        )
        extractors = tuple(subsystem.embedder.extractor for subsystem in self.subsystems)
        return StatisticsExtractor(self.detector, extractors, tuple(wideband))

    @cached_property
    def pipeline(self) -> Pipeline:
        """The stages with which this model analyses a recording."""
        embedder = WindowEmbedder.from_subsystems(
            [(subsystem.embedder, subsystem.weights) for subsystem in self.subsystems]
        )
        return Pipeline(self.statistics_extractor, embedder, self.pool_speakers)

    @property
    def scorers(self) -> list[ScorerName]:
        """The scorers that every subsystem supports."""
        first, *others = (subsystem.scorers for subsystem in self.subsystems)
        return [name for name in first if all(name in supported for supported in others)]

    @property
    def defaults(self) -> Scoring:
        return self.subsystems[0].resolve_scoring(DEFAULT_SCORING)

    def get_matcher(self, scoring: Scoring = DEFAULT_SCORING) -> Matcher:
        """Return a matcher for `scoring`. The default is cached: it prepares the cohort."""
        if scoring == DEFAULT_SCORING:
            return self._default_matcher
        return Matcher(self.subsystems, scoring, not self.get_raw_reason(scoring), self.population)

    @cached_property
    def _default_matcher(self) -> Matcher:
        return Matcher(self.subsystems, DEFAULT_SCORING, bool(self.calibration), self.population)

    def equalize_cohorts(self) -> System:
        """Return the model with the same cohort for every scorer, so that they compare fairly.

        If only part of a cohort has statistics, the default scorer would otherwise use more.
        """
        if all(
            len(subsystem.cohort.counts) == len(subsystem.cohort) for subsystem in self.subsystems
        ):
            return self
        equalized = (
            replace(subsystem, cohort=replace(subsystem.cohort, vectors=None))
            for subsystem in self.subsystems
        )
        return replace(self, subsystems=tuple(equalized), calibration=None)

    def get_raw_reason(self, scoring: Scoring = DEFAULT_SCORING) -> str | None:
        """Return why `scoring` gives raw scores, or None if it gives likelihood ratios."""
        resolved = (
            replace(subsystem.resolve_scoring(scoring), raw=False) for subsystem in self.subsystems
        )
        if [*resolved] != [
            subsystem.resolve_scoring(DEFAULT_SCORING) for subsystem in self.subsystems
        ]:
            return "the model is not calibrated for these scoring options"
        if not self.calibration:
            return "the model has no calibration"
        return "that was asked for" if scoring.raw else None

    def observe(
        self,
        data: PathLike | Manifest,
        *,
        frames: bool = False,
        skip_bad: bool = False,
        cache: bool | None = None,
        jobs: Jobs = None,
    ) -> RecordingStatistics:
        """Decode some recordings once, to `score` or `extract` them in any number of ways.

        Parameters
        ----------
        data
            A directory, a manifest or its file.
        frames
            Keep what scorer `frames` needs.
        skip_bad
            Skip a recording that cannot be used, and list it in `errors` instead of raising.
        cache
            Keep the statistics on disk for another run. They can identify the speakers, so by
            default only SUPERFACTOR_CACHE=1 does so.

        Examples
        --------
        >>> import superfactor as sf
        >>> sf.load("bundled").observe("speakers").seconds.shape
        (24,)
        """
        from superfactor.io.manifests import read_manifest

        return extract_manifest(
            self.statistics_extractor,
            self.history,
            read_manifest(data),
            to_executor(jobs),
            (SuperfactorError,) if skip_bad else (),
            frames=frames,
            cache=cache,
        )

    def observe_list(
        self, manifest: Manifest, *, frames: bool = False, jobs: Jobs = None
    ) -> RecordingStatistics:
        """Return the statistics of `manifest`, less recordings with no speech or late damage."""
        extractor, executor = self.statistics_extractor, to_executor(jobs)
        return extract_manifest(extractor, self.history, manifest, executor, frames=frames)

    def extract(
        self,
        data: PathLike | Manifest | RecordingStatistics,
        *,
        scoring: Scoring = DEFAULT_SCORING,
        jobs: Jobs = None,
    ) -> tuple[list[str], Floats]:
        """Return each recording's id and unnormalised enrolment vector (recordings x size).

        These are for other tools; `match` takes the result of `embed`. The subsystems' vectors are
        concatenated, and scaled so that dot products weight them as scoring does. For a narrowband
        recording, those that need the upper band are zero. With no speech, the whole vector is.

        Examples
        --------
        >>> import superfactor as sf
        >>> ids, vectors = sf.load("bundled").extract("speakers")
        >>> len(ids) == len(vectors)
        True
        """
        from superfactor.io.manifests import read_manifest

        matcher = Matcher(self.subsystems, scoring, calibrating=False)
        if not isinstance(data, RecordingStatistics):
            statistics = self.observe_list(manifest := read_manifest(data), jobs=jobs)
            _, vectors = self.extract(statistics, scoring=scoring, jobs=jobs)
            return manifest.ids, insert_zero_vectors(statistics, vectors, manifest.ids)
        statistics = data if data.ids else data.require_complete()
        voiceprints = matcher.compute_unnormalized(
            statistics, np.arange(len(statistics)), to_executor(jobs), enrolled=True
        )
        pairs = zip(self.subsystems, voiceprints.vectors, strict=True)
        return list(statistics.ids), np.hstack(
            [subsystem.weights[0] ** 0.5 * vectors.values for subsystem, vectors in pairs]
        )

    def score(
        self,
        data: PathLike | Manifest | RecordingStatistics,
        trials: PathLike | Trials,
        *,
        enroll: PathLike | Enrollment | None = None,
        scoring: Scoring = DEFAULT_SCORING,
        jobs: Jobs = None,
    ) -> Scores:
        """Score every trial of a list, in order. Each recording is taken whole, as one voice.

        A recording with no speech is named in `warnings`, and its trials get a log ratio of 0.

        Parameters
        ----------
        data
            A directory, a manifest or its file, or what `observe` made of one.
        trials
            A list of `enroll test` pairs, or its file.
        enroll
            Maps each enrolment's name to its recordings, where there are several.
        scoring
            Other choices than the model's own, which give raw scores.

        Examples
        --------
        >>> import superfactor as sf
        >>> sf.load("bundled").score("speakers", "trials.txt").calibrated
        True
        """
        from superfactor.io.manifests import list_manifest_files, read_manifest
        from superfactor.io.trials import find_recordings, read_enrollment, read_trials

        matcher, trial_list = self.get_matcher(scoring), read_trials(trials)
        enrollment = None if enroll is None else read_enrollment(enroll)
        list_enrollment_ids(trial_list, enrollment)  # Validate before extracting statistics.
        ids, sources = trial_list.list_recording_ids(enrollment), filter_paths(enroll, self.path)
        if not isinstance(data, RecordingStatistics):
            sources += filter_paths(*list_manifest_files(manifest := read_manifest(data)))
            recordings = find_recordings(manifest, ids)
            data = self.observe_list(recordings, frames=matcher.needs_frames, jobs=jobs)
        with collect_warnings() as failure_warnings:
            warn_of_failures(data, NO_EVIDENCE, ids)
        calibration = None if self.get_raw_reason(scoring) else self.calibration
        embedded = EmbeddedTrials(matcher, data, trial_list, enrollment, to_executor(jobs))
        values, warnings = embedded.compute_scores(calibration), (*data.warnings, *failure_warnings)
        return Scores(
            trial_list, values, bool(calibration), self.name, sources, warnings, data.read_errors
        )


def _unpickle_system(content: bytes, name: str) -> System:
    return System.from_model(schema.decode_model(content, name), name)
