"""The validation's design: samples of the population that mirror the files of the case."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from superfactor.forensics.conditions import BANDWIDTH_TOLERANCE_HZ, Condition, round_bandwidth
from superfactor.forensics.population import Sample, Session, Speaker

#: The number of speakers with a same-speaker trial that a validation needs.
MIN_SPEAKER_COUNT = 10
#: A file contributes at most this many seconds of speech. It is cut further, down to the second
#: value, until this share of the population's speakers can mirror it.
MAX_SECONDS, MIN_CUT_SECONDS, MIN_SPEAKER_SHARE = 60, 2, 0.8
#: A sample may be this fraction of its file's duration.
MIN_DURATION_RATIO = 0.8
#: The most samples of the questioned file, and sets of the known files, from one session.
MAX_QUESTIONED_SAMPLES, MAX_KNOWN_SETS = 3, 2


class Requirement(NamedTuple):
    """The seconds of speech and the condition of a case file, which its samples must have."""

    seconds: float
    condition: Condition


class SpeakerSamples(NamedTuple):
    questioned: tuple[Sample, ...]
    #: Each set has a sample for each known file.
    known: tuple[tuple[Sample, ...], ...]

    @property
    def has_target_trial(self) -> bool:
        return any(is_valid_trial(known, item) for known in self.known for item in self.questioned)


@dataclass(frozen=True, eq=False)
class Design:
    #: For the questioned file, and then for each known file.
    requirements: tuple[Requirement, ...]
    samples: dict[Speaker, SpeakerSamples]

    @property
    def speaker_count(self) -> int:
        """The number of speakers who have a same-speaker trial."""
        return sum(samples.has_target_trial for samples in self.samples.values())

    def list_samples(self, file_index: int) -> list[Sample]:
        """Return the distinct samples that mirror `requirements[file_index]`."""
        if not file_index:
            return [item for samples in self.samples.values() for item in samples.questioned]
        sets = (known for samples in self.samples.values() for known in samples.known)
        return list(dict.fromkeys(known[file_index - 1] for known in sets))


def is_valid_trial(known: Sequence[Sample], questioned: Sample) -> bool:
    """Return whether `questioned` is from another session than every sample in `known`."""
    return all(sample.session.name != questioned.session.name for sample in known)


def compute_session_seconds(file_seconds: Sequence[float]) -> float:
    """Return the most speech that a design can take from a session, for files of `file_seconds`."""
    questioned, *known = (_round_seconds(min(seconds, MAX_SECONDS)) for seconds in file_seconds)
    return max(
        questioned * _count_repetitions(questioned, MAX_QUESTIONED_SAMPLES),
        sum(known) * _count_repetitions(sum(known), MAX_KNOWN_SETS),
    )


def design_validation(speakers: Sequence[Speaker], files: Sequence[Requirement]) -> Design:
    """Return the design closest to `files` that has enough speakers, or else the largest.

    In order of preference, the samples were recorded in each file's band; or their band is reduced
    to it; or the files' band is reduced to a telephone's.
    """
    narrowed = [
        Requirement(item.seconds, item.condition.limit_to_telephone_band()) for item in files
    ]
    designs = []
    for requirements, simulate in (files, False), (files, True), (narrowed, True):
        designs.append(shortest := _plan_design(speakers, requirements, MIN_CUT_SECONDS, simulate))
        if shortest.speaker_count < MIN_SPEAKER_COUNT:
            continue
        min_count = max(MIN_SPEAKER_COUNT, MIN_SPEAKER_SHARE * shortest.speaker_count)
        longest = min(math.ceil(max(item.seconds for item in files)), MAX_SECONDS)
        for max_seconds in range(longest, MIN_CUT_SECONDS, -1):
            design = _plan_design(speakers, requirements, max_seconds, simulate)
            if design.speaker_count >= min_count:
                return design
        return shortest
    return max(designs, key=lambda design: design.speaker_count)


def _round_seconds(seconds: float) -> float:
    return math.ceil(2 * seconds) / 2


def _count_repetitions(seconds: float, max_count: int) -> int:
    return max(min(int(MAX_SECONDS / seconds), max_count), 1)


def _plan_design(
    speakers: Sequence[Speaker], files: Sequence[Requirement], max_seconds: float, simulate: bool
) -> Design:
    questioned, *known = requirements = tuple(
        Requirement(_round_seconds(min(item.seconds, max_seconds)), item.condition.round_values())
        for item in files
    )
    questioned_count = _count_repetitions(questioned.seconds, MAX_QUESTIONED_SAMPLES)
    known_count = _count_repetitions(sum(item.seconds for item in known), MAX_KNOWN_SETS)
    samples = {}
    for speaker in speakers:
        sessions = speaker.sessions
        # Known samples are spread over the sessions, and leave one for the questioned sample.
        size = max(min(len(known), len(sessions) - 1), 1)
        session_groups = [(2 * sessions)[first : first + size] for first in range(len(sessions))]
        samples[speaker] = SpeakerSamples(
            tuple(
                sample
                for session in sessions
                for (sample,) in _iter_sample_sets(
                    [session], [questioned], questioned_count, simulate
                )
            ),
            tuple(
                dict.fromkeys(
                    item
                    for group in session_groups
                    for item in _iter_sample_sets(group, known, known_count, simulate)
                )
            ),
        )
    return Design(requirements, samples)


def _can_mirror(session: Session, condition: Condition, simulate: bool) -> bool:
    """Return whether `session` has the band of `condition` or, with `simulate`, a wider one."""
    excess = round_bandwidth(session.bandwidth) - condition.bandwidth
    return excess >= -BANDWIDTH_TOLERANCE_HZ and (simulate or excess <= BANDWIDTH_TOLERANCE_HZ)


def _iter_sample_sets(
    sessions: Sequence[Session], files: Sequence[Requirement], max_count: int, simulate: bool
) -> Iterator[tuple[Sample, ...]]:
    """Yield up to `max_count` sets with a sample for each of `files`. No two samples overlap."""
    starts = dict.fromkeys(sessions, 0.0)
    for _ in range(max_count):
        samples = list[Sample]()
        for seconds, condition in files:
            candidates = [
                session
                for session in sessions
                if session.seconds - starts[session] >= MIN_DURATION_RATIO * seconds
                and _can_mirror(session, condition, simulate)
            ]
            if not candidates:
                return
            session = min(candidates, key=starts.__getitem__)
            samples.append(Sample(session, starts[session], seconds, condition))
            starts[session] += seconds
        yield tuple(samples)
