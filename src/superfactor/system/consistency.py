"""The check that recordings which are given as one person's are of one speaker."""

import math
from collections.abc import Sequence

import numpy as np

from superfactor.backend.calibration import Calibration
from superfactor.data import Floats
from superfactor.diagnostics import warn
from superfactor.errors import MultipleSpeakersError, format_names
from superfactor.parallel import get_executor
from superfactor.pipeline.voiceprint import Voiceprint
from superfactor.system.matcher import Matcher
from superfactor.system.pooling import SpeechSample, embed_samples

#: A recording is rejected below this llr against at most this many of the speaker's others.
MIN_LLR, MAX_REFERENCE_COUNT = -math.log(10), 8


def describe_sample(sample: SpeechSample) -> str:
    """Return the name of `sample` in a message."""
    if isinstance(sample, Voiceprint):
        return f"The voiceprint of {sample.seconds:.1f} s"
    return sample.ids[0]


def check_same_speaker(
    matcher: Matcher,
    calibration: Calibration | None,
    new: Sequence[SpeechSample],
    existing: Sequence[SpeechSample] = (),
    name: str = "the known speaker",
) -> None:
    """Raise if a recording of `new` contradicts `existing` or, without those, the earlier ones."""
    # Compare only with earlier files, since two files of an impostor would match each other.
    if not (tests := new if existing else new[1:]):
        return
    if not calibration:
        warn(
            f"The recordings of {name} were not checked for being of one voice: the model has no "
            "calibration."
        )
        return
    references = [existing or new[: index + 1] for index in range(len(tests))]
    llrs = score_against_references(matcher, calibration, references, tests)
    if llrs[worst := int(llrs.argmin())] < MIN_LLR:
        ids = [*map(describe_sample, references[worst][:MAX_REFERENCE_COUNT])]
        description = f"the other recordings of {name}" if existing else format_names(ids)
        raise MultipleSpeakersError(
            f"{describe_sample(tests[worst])} does not sound like {description}: the evidence "
            f"is {math.exp(-llrs[worst]):,.0f} times more likely with another speaker. Check the "
            "files, or give `force=True`."
        )


def score_against_references(
    matcher: Matcher,
    calibration: Calibration,
    references: Sequence[Sequence[SpeechSample]],
    tests: Sequence[SpeechSample],
) -> Floats:
    """Return the llr of each of `tests` against its own `references`."""
    enrollments = [recordings[:MAX_REFERENCE_COUNT] for recordings in references]
    rows = np.arange(len(tests))
    return matcher.fusion.score_trials(
        embed_samples(matcher, enrollments, enrolled=True),
        embed_samples(matcher, [[test] for test in tests], enrolled=False),
        (rows, rows),
        get_executor(),
        calibration,
    )
