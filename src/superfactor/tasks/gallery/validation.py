"""Checks that one name has one voice, and that one voice has one name."""

import numpy as np

from superfactor.data.arrays import normalize_length
from superfactor.diagnostics import warn
from superfactor.features.acoustic_fingerprint import is_copy
from superfactor.parallel import get_executor
from superfactor.storage.enrollments import Entry
from superfactor.storage.speakers import get_display_name
from superfactor.storage.store import Store
from superfactor.system import System, Voiceprint
from superfactor.system.consistency import (
    check_same_speaker,
    describe_sample,
    score_against_references,
)
from superfactor.system.pooling import embed_samples
from superfactor.tasks.linking.scoring import (
    CollectionScorer,
    compute_link_threshold,
    find_nearest_rows,
)

#: Several new names are compared with the enrolled voices only within this many pairs.
MAX_PAIR_COUNT = 1 << 20


def validate_entries(
    system: System, name: str, existing: list[Entry], new: list[Entry], force: bool
) -> list[Entry]:
    """Return the entries of `new` that are not copies. Raise if one is of another speaker."""
    accepted: list[Entry] = []
    for entry in new:
        if any(_is_copy(system, entry, other) for other in existing + accepted):
            description = describe_sample(entry.sample)
            warn(f"{description} is already enrolled for {name!r}, and counts once.")
        else:
            accepted.append(entry)
    if not force:
        samples, references = ([item.sample for item in items] for items in (accepted, existing))
        check_same_speaker(
            system.get_matcher(), system.calibration, samples, references, repr(name)
        )
    return accepted


def _is_copy(system: System, entry: Entry, other: Entry) -> bool:
    if entry.acoustic_fingerprint is not None and other.acoustic_fingerprint is not None:
        return is_copy(entry.acoustic_fingerprint, other.acoustic_fingerprint)
    if isinstance(entry.sample, Voiceprint) or isinstance(other.sample, Voiceprint):
        both = embed_samples(system.get_matcher(), [[entry.sample], [other.sample]], enrolled=True)
        first, second = normalize_length(np.hstack([vectors.values for vectors in both.vectors]))
        return bool(first @ second > 0.999)
    pairs = zip(entry.sample.subsystems, other.sample.subsystems, strict=True)
    populated = max(pairs, key=lambda pair: all(item.stats.counts.any() for item in pair))
    first, second = (normalize_length(subsystem.stats.flat[0]) for subsystem in populated)
    # Format 1 has no fingerprints, and its statistics came from another speech detector.
    is_same_format = entry.acoustic_fingerprint is other.acoustic_fingerprint
    return bool(first @ second > (0.999 if is_same_format else 0.95))


def score_consistency(system: System, entries: list[Entry]) -> dict[Entry, float]:
    """Return each entry's llr against the others; empty without calibration or others."""
    if len(entries) < 2 or not system.calibration:
        return {}
    tests = [entry.sample for entry in entries]
    references = [[other for other in tests if other is not test] for test in tests]
    llrs = score_against_references(system.get_matcher(), system.calibration, references, tests)
    return dict(zip(entries, llrs.tolist(), strict=True))


def warn_of_known_voices(store: Store, speaker_ids: list[int]) -> None:
    """Warn of each of the newly named `speaker_ids` whose voice is enrolled under another name."""
    if not speaker_ids or not (calibration := (system := store.system).calibration):
        return
    with store.begin_read() as tables:
        count = tables.select_value("SELECT count(*) FROM speaker_voiceprints")
        if count < 2 or (len(speaker_ids) - 1) * count > MAX_PAIR_COUNT:
            return
        stored = store.speaker_voiceprints.load_voiceprints(tables)
        new_rows = np.flatnonzero(np.isin(stored.owner_ids, speaker_ids))
        if stored.batch is None or not len(new_rows):
            return
        nearest = find_nearest_rows(system, stored.batch.enroll[new_rows], stored, 4)
        trials = np.array([new_rows.repeat(nearest.shape[1]), nearest.ravel()])
        rows, columns = np.unique(np.sort(trials[:, trials[0] != trials[1]], axis=0), axis=1)
        appearances = store.appearance_voiceprints.load_voiceprints(tables)
        scorer = CollectionScorer(system, stored if appearances.batch is None else appearances)
        llrs = scorer.fusion.score_trials(
            stored.batch.enroll, stored.batch.test, (rows, columns), get_executor(), calibration
        )
        for index in np.flatnonzero(llrs > compute_link_threshold(calibration, count)):
            ids = stored.owner_ids[[rows[index], columns[index]]].tolist()
            old, new = (
                get_display_name(tables, i) for i in sorted(ids, key=speaker_ids.__contains__)
            )
            warn(
                f"The voice of {new!r} is already enrolled as {old!r} (llr {llrs[index]:.1f}). "
                "If they are one person, merge them with `superfactor gallery merge`."
            )
