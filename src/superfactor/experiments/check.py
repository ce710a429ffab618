"""Single-pass validation of a data set, its trial list and its enrolment map."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from superfactor.backend.calibration import MIN_SECONDS
from superfactor.cancellation import check_cancelled
from superfactor.data import (
    NARROWBAND_HZ,
    Enrollment,
    Features,
    Floats,
    Integers,
    Manifest,
    Recording,
    Trials,
)
from superfactor.diagnostics import collect_warnings
from superfactor.errors import SuperfactorError, format_names
from superfactor.features import FRAME_RATE, detect_speech
from superfactor.io.alignment import encode_pairs, format_trials
from superfactor.io.audio import find_missing_files, read_chunks
from superfactor.io.manifests import find_duplicate_ids, list_recordings
from superfactor.io.names import NameResolver, format_ambiguity_error
from superfactor.io.paths import PathLike
from superfactor.io.trials import read_enrollment, read_trials
from superfactor.parallel import Executor, to_executor

#: An error stops a command or excludes a recording. A warning makes its result less reliable.
type ErrorKind = Literal[
    "bad list", "duplicate id", "unknown id", "ambiguous id", "missing", "unreadable", "no speech"
]
type WarningKind = Literal[
    "incomplete",
    "identical audio",
    "little speech",
    "clipping",
    "mixed bandwidths",
    "no speaker",
    "single recording",
    "repeated trial",
    "self trial",
    "wrong label",
]

#: With fewer seconds of speech, a score is unreliable.
MIN_RELIABLE_SECONDS = 1.0
#: The fraction of samples in flat peaks above which a recording counts as clipped.
MAX_CLIPPED_FRACTION = 0.001


@dataclass(frozen=True)
class Problem:
    """A validation finding. `ids` lists every affected name, and `message` may show only some."""

    kind: ErrorKind | WarningKind
    message: str
    ids: tuple[str, ...] = ()

    @property
    def severity(self) -> Literal["error", "warning"]:
        return "error" if self.kind in get_args(ErrorKind.__value__) else "warning"


@dataclass(frozen=True)
class _AudioSummary:
    """Measurements from one decoding of a recording. `narrowband` is None for features."""

    digest: str
    speech_seconds: float
    clipped_fraction: float
    narrowband: bool | None


def check(
    data: PathLike | Manifest,
    trials: PathLike | Trials | None = None,
    *,
    enroll: PathLike | Enrollment | None = None,
    channel: str | None = None,
    allow_commands: bool = False,
    jobs: int | None = None,
) -> list[Problem]:
    """Decode every recording and read the lists, and return all the problems, errors first.

    Parameters
    ----------
    data, channel, allow_commands
        As for `read_manifest`.
    trials, enroll
        A trial list and an enrolment map to check against the data.

    Examples
    --------
    >>> [problem.kind for problem in check("speakers", "trials.txt") if problem.severity == "error"]
    []
    """
    executor = to_executor(jobs)
    problems: list[Problem] = []
    manifest = trial_list = models = None
    with collect_warnings() as warnings:
        with _capture_errors(problems):
            manifest = list_recordings(data, channel=channel, allow_commands=allow_commands)
        with _capture_errors(problems):
            trial_list = None if trials is None else read_trials(trials)
        with _capture_errors(problems):
            models = None if enroll is None else read_enrollment(enroll)
        if manifest is not None:
            problems += _check_labels(manifest)
            resolved: dict[str, Recording] = {}
            # Without its enrolment map, every model would be reported as an unknown id.
            if enroll is None or models is not None:
                problems += _check_ids(manifest, trial_list, models or {}, resolved)
            if trial_list is not None:
                problems += _check_trials(trial_list, models or {}, resolved)
            problems += _check_audio(_select_used_channels(manifest, resolved), executor)
    problems += (Problem("incomplete", warning) for warning in warnings)
    return sorted(dict.fromkeys(problems), key=lambda problem: (problem.severity, problem.kind))


@contextmanager
def _capture_errors(problems: list[Problem]) -> Iterator[None]:
    try:
        yield
    except SuperfactorError as error:
        check_cancelled()
        problems.append(Problem("bad list", str(error)))


def _check_labels(manifest: Manifest) -> Iterator[Problem]:
    for name in find_duplicate_ids(manifest):
        yield Problem("duplicate id", f"{name!r} names several recordings. Rename them.", (name,))
    speakers = Counter(manifest.get_column("speaker"))
    if "" in speakers and len(speakers) > 1:
        ids = [recording.id for recording in manifest if "speaker" not in recording.labels]
        message = f"No speaker is given for {format_names(ids)}. Training needs one for each."
        yield Problem("no speaker", message, tuple(ids))
    if singletons := [name for name, count in speakers.items() if name and count == 1]:
        message = (
            f"These speakers have one recording, which shows nothing of how a voice varies: "
            f"{format_names(singletons)}. Add another session of each, if you can."
        )
        yield Problem("single recording", message, tuple(singletons))


def _check_ids(
    manifest: Manifest, trials: Trials | None, models: Enrollment, resolved: dict[str, Recording]
) -> Iterator[Problem]:
    """Look up each name in the lists, and add the unambiguous matches to `resolved`."""
    names = [name for ids in models.values() for name in ids]
    if trials is not None:
        names += trials.test_ids
        for model in trials.enroll_ids:
            if not models:
                names.append(model)
            elif model not in models:
                message = f"The enrolment map has no model {model!r}. Add a line for it."
                yield Problem("unknown id", message, (model,))
    resolver = NameResolver(manifest)
    for name in dict.fromkeys(names):
        if not (matches := resolver.find_matches(name)):
            yield Problem("unknown id", manifest.format_unknown_ids([name]), (name,))
        elif len(matches) > 1:
            yield Problem("ambiguous id", format_ambiguity_error(manifest, name, matches), (name,))
        else:
            resolved[name] = matches[0]


def _select_used_channels(manifest: Manifest, resolved: dict[str, Recording]) -> list[Recording]:
    """Return each manifest row once per channel that the lists use, or unchanged if unused."""
    channels_by_id: dict[str, dict[int | None, Recording]] = defaultdict(dict)
    for name, recording in resolved.items():
        channels_by_id[recording.id][recording.channel] = replace(recording, id=name)
    return [
        row if channel == row.channel else variant
        for row in manifest
        for channel, variant in (channels_by_id[row.id] or {row.channel: row}).items()
    ]


def _check_trials(
    trials: Trials, models: Enrollment, resolved: dict[str, Recording]
) -> Iterator[Problem]:
    def report_trials(kind: WarningKind, rows: Integers, description: str) -> Iterator[Problem]:
        if len(rows):
            message = f"{len(rows):,} of the trials {description}: {format_trials(trials, rows)}."
            yield Problem(kind, message)

    pairs = encode_pairs(trials.enroll, trials.test, trials)
    order = np.argsort(pairs, kind="stable")
    yield from report_trials(
        "repeated trial", order[1:][np.diff(pairs[order]) == 0], "are repeated"
    )

    enrolled = [models.get(model, [model]) for model in trials.enroll_ids]
    test_indices = {name: index for index, name in enumerate(trials.test_ids)}
    self_pairs = [
        (model, test_indices[name])
        for model, ids in enumerate(enrolled)
        for name in ids
        if name in test_indices
    ]
    model, test = np.array(self_pairs, np.int64).reshape(-1, 2).T
    rows = np.flatnonzero(np.isin(pairs, encode_pairs(model, test, trials)))
    yield from report_trials("self trial", rows, "test a recording against itself")

    if trials.target is not None:
        codes = {"": 0}

        def encode_speakers(names: Iterable[str]) -> Integers:
            labels = (
                resolved[name].labels.get("speaker", "") if name in resolved else ""
                for name in names
            )
            return np.array([codes.setdefault(label, len(codes)) for label in labels], np.int32)

        enroll_speakers = encode_speakers(ids[0] for ids in enrolled)[trials.enroll]
        test_speakers = encode_speakers(trials.test_ids)[trials.test]
        rows = np.flatnonzero(
            (enroll_speakers > 0)
            & (test_speakers > 0)
            & ((enroll_speakers == test_speakers) != trials.target)
        )
        yield from report_trials("wrong label", rows, "are labelled against the data's speakers")


def _check_audio(recordings: list[Recording], executor: Executor) -> Iterator[Problem]:
    ids_by_digest = defaultdict(list)
    ids_by_band: dict[bool | None, list[str]] = defaultdict(list)
    for recording, summary in zip(
        recordings, executor.map(_summarize_audio, recordings, "Checking"), strict=True
    ):
        name = recording.id
        if isinstance(summary, Problem):
            yield summary
        elif summary.speech_seconds < MIN_SECONDS:
            message = (
                f"{name!r} has {summary.speech_seconds:.2f} s of speech, and needs {MIN_SECONDS}."
            )
            yield Problem("no speech", f"{message} Remove or replace it.", (name,))
        else:
            ids_by_digest[summary.digest].append(name)
            ids_by_band[summary.narrowband].append(name)
            if summary.speech_seconds < MIN_RELIABLE_SECONDS:
                message = (
                    f"{name!r} has only {summary.speech_seconds:.1f} s of speech. Use a longer one."
                )
                yield Problem("little speech", message, (name,))
            if summary.clipped_fraction > MAX_CLIPPED_FRACTION:
                message = f"{name!r} is clipped in {summary.clipped_fraction:.1%} of its samples."
                yield Problem("clipping", f"{message} Record at a lower level.", (name,))
    for names in ids_by_digest.values():
        if len(set(names)) > 1:
            message = f"{format_names(names)} hold the same audio, which biases results. Keep one."
            yield Problem("identical audio", message, tuple(names))
    if ids_by_band[True] and ids_by_band[False]:
        narrow, wide = ids_by_band[True], ids_by_band[False]
        minority = min(narrow, wide, key=len)
        message = (
            f"Narrowband recordings ({len(narrow):,}) are mixed with wideband ones "
            f"({len(wide):,}). The rarer kind is {format_names(minority)}. Evaluate the two apart."
        )
        yield Problem("mixed bandwidths", message, tuple(minority))


def _summarize_audio(recording: Recording) -> _AudioSummary | Problem:
    digest = hashlib.sha256()
    speech_seconds = max_seconds = 0.0
    clipped_count = sample_count = 0
    narrowband = None
    try:
        for chunk in read_chunks(recording):
            if isinstance(chunk, Features):
                digest.update(chunk.frames.tobytes())
                speech_seconds += len(chunk.frames) / FRAME_RATE
                continue
            digest.update(chunk.samples.tobytes())
            clipped_count += _count_clipped_samples(chunk.samples)
            sample_count += len(chunk.samples)
            speech_seconds += (detected := detect_speech(chunk)).seconds
            if detected.seconds > max_seconds:
                max_seconds, narrowband = detected.seconds, detected.bandwidth < NARROWBAND_HZ
    except SuperfactorError as error:
        check_cancelled()
        missing = find_missing_files(Manifest([recording]))
        return Problem("missing" if missing else "unreadable", str(error), (recording.id,))
    return _AudioSummary(
        digest.hexdigest(), speech_seconds, clipped_count / max(sample_count, 1), narrowband
    )


def _count_clipped_samples(samples: Floats) -> int:
    """Return the number of `samples` that stay at the maximum or minimum, at any level."""
    maximum, minimum = samples.max(), samples.min()
    margin = 1e-4 * (maximum - minimum)
    extreme = (samples >= maximum - margin) | (samples <= minimum + margin)
    return int(np.count_nonzero(extreme[1:] & extreme[:-1]))
