"""Identification of a recording's speaker among the people of a gallery."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from superfactor.backend.calibration import MIN_NAME_LLR, soft_clip_llrs
from superfactor.backend.fusion import Fusion
from superfactor.backend.options import DEFAULT_SCORING
from superfactor.data import Bools, Floats, Integers, Voiceprints
from superfactor.diagnostics import warn
from superfactor.errors import CorruptDataError, InsufficientDataError, format_names
from superfactor.parallel import get_executor
from superfactor.report.support import COPIES_SUPPORT
from superfactor.storage.database import Transaction
from superfactor.storage.enrollments import read_entries
from superfactor.storage.recordings import read_fingerprint
from superfactor.storage.schema import has_recordings
from superfactor.storage.speakers import DISPLAY_NAME, fold_name, list_representatives
from superfactor.storage.store import Store
from superfactor.system import System
from superfactor.tasks.gallery.results import Identification, rank_candidates
from superfactor.tasks.trial_sides import AnalyzedSide, TrialSide, embed_side, find_shared_masks

#: A recording is checked for the enrolled audio of this many best-matching speakers.
NEAREST_SPEAKER_COUNT = 3
#: Only this many best-matching speakers are calibrated on the population, which takes longer.
SHORTLIST_SIZE = 256


class GalleryVoiceprints(NamedTuple):
    names: list[str]
    voiceprints: Voiceprints
    damaged: tuple[str, ...]
    #: Calibrated on the enrolled speakers, if there are enough.
    fusion: Fusion
    #: The lowest llr on which anyone is named.
    min_llr: float

    def score_speakers(self, system: System, tests: Voiceprints, top: int = 1) -> Floats:
        """Return the score of every pair (names x `tests`), or -inf far below the `top` best."""
        arguments, size = (tests, get_executor(), system.calibration), max(top, SHORTLIST_SIZE)
        if not self.fusion.population or len(self.names) <= size:
            return self.fusion.score_all_pairs(self.voiceprints, *arguments)
        plain = replace(self.fusion, population=None).score_all_pairs(self.voiceprints, *arguments)
        rows = np.unique(np.argpartition(-plain, size, axis=0)[:size])
        scores = np.full(plain.shape, -np.inf)
        scores[rows] = self.fusion.score_all_pairs(self.voiceprints[rows], *arguments)
        return scores


def read_gallery(store: Store, tables: Transaction) -> GalleryVoiceprints:
    """Return the undamaged speakers of the gallery, and warn of the others."""
    owner_ids, batch, _ = store.speaker_voiceprints.load_voiceprints(tables)
    query = f"SELECT id, {DISPLAY_NAME}, name_key FROM speakers WHERE enrolled_count"
    rows = tables.execute_query(query)
    names = {row_id: name for row_id, name, key in rows if key in (None, fold_name(str(name)))}
    is_usable = np.isin(owner_ids, [*names])
    usable_ids = owner_ids[is_usable].tolist()
    damaged_ids = {row[0] for row in rows}.difference(usable_ids)
    damaged = [str(name) for row_id, name, _ in rows if row_id in damaged_ids]
    message = (
        f"In {store.path}, the voice of {format_names(damaged)} is damaged and is not compared. "
        "Enrol them again."
    )
    if batch is None or not usable_ids:
        if damaged:
            raise CorruptDataError(message)
        if has_recordings(tables):
            raise InsufficientDataError(
                f"Nobody in {store.path} has a name yet. Enrol or rename someone, or search all "
                "its voices with `superfactor find`."
            )
        raise InsufficientDataError(f"{store.path} is empty. Enrol someone first.")
    if damaged:
        warn(message)
    batch, system = batch if is_usable.all() else batch[is_usable], store.system
    fusion = system.get_matcher().fusion.fit_population(
        batch.enroll, batch.test, system.calibration, "gallery"
    )
    usable_names = [names[row_id] for row_id in usable_ids]
    return GalleryVoiceprints(
        usable_names, batch.enroll, (*damaged,), fusion, _compute_min_llr(system, fusion)
    )


def _compute_min_llr(system: System, fusion: Fusion) -> float:
    """Return the llr that a name needs, compressed like the llrs so that it stays reachable."""
    if not (calibration := system.calibration):
        return math.inf
    llr = MIN_NAME_LLR if fusion.population else calibration.min_name_llr
    return float(soft_clip_llrs(np.asarray(llr), calibration.bounds))


def read_speaker_fingerprints(tables: Transaction, speaker_id: int) -> list[Integers]:
    """Return the acoustic fingerprints of the speech in a speaker's voiceprint."""
    if entries := read_entries(tables, speaker_id).values():
        fingerprints = (entry.acoustic_fingerprint for entry in entries if entry)
        return [codes for codes in fingerprints if codes is not None]
    return [read_fingerprint(tables, row[0]) for row in list_representatives(tables, [speaker_id])]


def identify_speaker(
    system: System,
    gallery: GalleryVoiceprints,
    analyzed: AnalyzedSide,
    read_fingerprints: Callable[[Sequence[str]], Mapping[str, list[Integers]]],
    prior: float,
    top: int,
) -> Identification:
    """Return the identification of the best-matching speaker of `analyzed`."""
    names = gallery.names

    def score_speakers(shared_masks: Sequence[Bools] = ()) -> tuple[TrialSide, Floats]:
        trial_side = embed_side(system, analyzed, DEFAULT_SCORING, shared_masks, enrolled=False)
        return trial_side, gallery.score_speakers(system, trial_side.voiceprints, top)

    trial_side, all_scores = score_speakers()
    # A speaker who was enrolled with the same audio is always among the nearest.
    nearest = np.argsort(-all_scores.max(axis=1))[:NEAREST_SPEAKER_COUNT]
    fingerprints = read_fingerprints([names[row] for row in nearest])
    masks, copies = find_shared_masks(analyzed, [*itertools.chain(*fingerprints.values())])
    if not copies and any(map(np.any, masks)):
        trial_side, all_scores = score_speakers(masks)
    sources = tuple(
        name
        for name, recordings in fingerprints.items()
        if any(map(np.any, masks)) and any(map(np.any, find_shared_masks(analyzed, recordings)[0]))
    )
    best, calibrated = int(all_scores.max(axis=0).argmax()), bool(system.calibration)
    # Correct for multiple comparisons: each detected speaker could be a false match.
    scores = all_scores[:, best] - calibrated * math.log(len(trial_side.choices))
    speaker, candidates, unknown_probability = rank_candidates(
        names, scores, prior if calibrated else None, top, gallery.min_llr
    )
    candidates = tuple(
        replace(item, support=COPIES_SUPPORT) if copies and item.name in sources else item
        for item in candidates
    )
    seconds = round(trial_side.voiceprints.seconds.item(best), 2)
    return Identification(
        speaker,
        candidates,
        unknown_probability,
        calibrated,
        seconds,
        system.name,
        gallery.damaged,
        voices=trial_side.speaker_count,
        parts=trial_side.choices[best].parts,
        copies=copies,
        enrolled_audio_of=sources,
        population=gallery.fusion.population_summary,
    )
