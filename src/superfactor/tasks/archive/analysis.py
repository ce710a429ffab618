"""The part of a recording's analysis that an archive keeps."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from superfactor.data import Integers, Recording
from superfactor.diagnostics import collect_warnings
from superfactor.errors import CancelledError, SuperfactorError
from superfactor.features import FRAME_RATE
from superfactor.storage.recordings import NewAppearance
from superfactor.system import System

#: A speaker's acoustic fingerprint is kept whole for this many frames of speech, in which to
#: detect recurring audio. After that, every SAMPLE_STEP-th frame is kept, to detect copies.
DENSE_FRAME_COUNT, SAMPLE_STEP = 60 * FRAME_RATE, 25


class AnalyzedFile(NamedTuple):
    seconds: float
    warnings: tuple[str, ...]
    appearances: list[NewAppearance]
    #: The whole acoustic fingerprint of the speakers of each channel. It is not stored.
    fingerprints: dict[int | None, Integers]


def analyze_file(system: System, file: tuple[str, Path]) -> AnalyzedFile | SuperfactorError:
    """Return the analysis of a file's name and path, or its error. A cluster can run this."""
    try:
        with collect_warnings() as warnings:
            analysis = system.pipeline.analyze_audio(Recording(*file))
    except CancelledError:
        raise
    except SuperfactorError as error:
        return error.with_traceback(None)  # The traceback would keep the audio in memory.
    appearances, fingerprints = [], dict[int | None, Integers]()
    for speaker in analysis.speakers:
        if turns := speaker.turns:
            codes = speaker.acoustic_fingerprint
            fingerprints[turns[0].channel] = fingerprints.get(turns[0].channel, 0) | codes
            appearances.append(NewAppearance(turns, speaker.voiceprint, thin_fingerprint(codes)))
    return AnalyzedFile(analysis.seconds, tuple(warnings), appearances, fingerprints)


def thin_fingerprint(codes: Integers) -> Integers:
    """Return `codes` with 0 for the frames that are not stored."""
    is_kept = np.cumsum(codes > 0) <= DENSE_FRAME_COUNT
    is_kept[::SAMPLE_STEP] = True
    return np.trim_zeros(codes * is_kept, "b")
