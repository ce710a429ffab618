"""Searches of an archive: by a voice, by an indexed speaker, and by words."""

import heapq
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from superfactor.data import Segment
from superfactor.diagnostics import collect_warnings, warn
from superfactor.errors import format_names
from superfactor.report.text import format_count
from superfactor.storage.database import Transaction
from superfactor.storage.files import PRIMARY_PATH, PathCodec
from superfactor.storage.recordings import read_recording_fingerprints
from superfactor.storage.schema import read_change_token
from superfactor.storage.speakers import DISPLAY_NAME
from superfactor.storage.store import Store
from superfactor.storage.transcripts import find_phrase
from superfactor.storage.voiceprints import read_voiceprints
from superfactor.system import Voiceprint
from superfactor.tasks.archive.recurrence import is_recurring_in
from superfactor.tasks.archive.results import ArchiveHit
from superfactor.tasks.calibration import require_calibration
from superfactor.tasks.linking.members import read_members
from superfactor.tasks.linking.scoring import (
    CollectionScorer,
    find_nearest_rows,
)
from superfactor.tasks.query import SpeakerQuery
from superfactor.tasks.search import Search, compute_hit_threshold, select_hit_turns

#: This many of the nearest appearances get a likelihood ratio, and more if a quarter are hits.
SHORTLIST_SIZE = 1024
#: Known audio is checked for the audio of the recordings of this many nearest appearances.
NEIGHBOR_COUNT = 8


class ArchiveSearcher:
    """Finds hits within a transaction. It caches the list of recordings between searches."""

    def __init__(self, store: Store, paths: PathCodec) -> None:
        self._store, self._paths = store, paths
        self._cached_files: tuple[object, dict[int, str], dict[str, float]] = None, {}, {}

    def add_nearest_fingerprints(self, tables: Transaction, query: SpeakerQuery) -> None:
        """Tell `query` of the audio that may recur in its known recordings."""
        stored = self._store.appearance_voiceprints.load_voiceprints(tables)
        known = query.compute_voiceprint().enroll
        (rows,) = find_nearest_rows(self._store.system, known, stored, NEIGHBOR_COUNT)
        for recording_id in _get_recording_ids(tables, stored.owner_ids[rows].tolist()):
            for fingerprint in read_recording_fingerprints(tables, recording_id).values():
                query.add_candidate_fingerprint(fingerprint)

    def find_voice(self, tables: Transaction, voiceprint: Voiceprint, false_hits: float) -> Search:
        """Return the turns of the appearances that match `voiceprint`."""
        known, system = voiceprint.enroll, self._store.system
        stored = self._store.appearance_voiceprints.load_voiceprints(tables)
        count = len(stored.owner_ids)
        threshold = compute_hit_threshold(require_calibration(system), count, false_hits)
        scorer, llrs, size = CollectionScorer(system, stored), dict[int, float](), 0
        while stored.batch is not None and size < count and 4 * len(llrs) >= size:
            (rows,) = find_nearest_rows(system, known, stored, size := 8 * size or SHORTLIST_SIZE)
            (scores,) = scorer.compute_llrs(known, stored.batch.test[rows])
            is_hit = scores >= threshold
            llrs = dict(
                zip(stored.owner_ids[rows[is_hit]].tolist(), scores[is_hit].tolist(), strict=True)
            )
        best_ids = heapq.nlargest(NEIGHBOR_COUNT, llrs, llrs.__getitem__)
        if any(is_recurring_in(tables, item, voiceprint) for item in best_ids):
            warn("The voiceprint holds audio that recurs in the archive. That audio is no hit.")
            llrs = {
                item: llrs[item] for item in llrs if not is_recurring_in(tables, item, voiceprint)
            }
        names = self._get_files(tables)[0]
        errors = {
            names[recording_id]: f"{names[recording_id]} has a damaged voiceprint, which was not "
            "searched. Run `superfactor index` to compute it again."
            for recording_id in _get_recording_ids(tables, [*stored.damaged_ids])
        }
        if errors:
            warn(f"The voiceprints of {format_names([*errors])} are damaged. Index them again.")
        hits = self._read_hits(tables, llrs, select_hit_turns)
        search = self._build_search(tables, hits, threshold, errors)
        return replace(search, population=scorer.fusion.population_summary)

    def find_speaker(self, tables: Transaction, speaker_id: int) -> Search:
        """Return a speaker's turns, with each appearance's mean llr against their others."""
        query = "SELECT id, recording_id FROM appearances WHERE speaker_id = ?"
        recording_ids = dict(tables.execute_query(query, speaker_id))
        llrs = dict[int, float | None].fromkeys(recording_ids)
        owner_ids, batch, _ = read_voiceprints(tables, "appearance_voiceprints", [*recording_ids])
        members, references = read_members(tables, [speaker_id])
        stored = self._store.appearance_voiceprints.load_voiceprints(tables)
        scorer = CollectionScorer(self._store.system, stored)
        if batch is not None and references is not None:
            scores = scorer.compute_llrs(references.enroll, batch.test)
            sources = np.array([recording_id for _, recording_id in members])
            for appearance_id, column in zip(owner_ids.tolist(), scores.T, strict=True):
                others = column[sources != recording_ids[appearance_id]]
                llrs[appearance_id] = float(others.mean()) if len(others) else None
        search = self._build_search(tables, self._read_hits(tables, llrs))
        return replace(search, population=scorer.fusion.population_summary)

    def find_text(
        self, tables: Transaction, phrase: str, speaker_id: int | None, max_hits: int | None
    ) -> Search:
        """Return up to `max_hits` occurrences of `phrase`, by `speaker_id` or else by anyone."""
        hits = self._iter_text_hits(tables, phrase)
        matching = (hit for hit in hits if speaker_id in (None, hit.speaker_id))
        return self._build_search(tables, [*itertools.islice(matching, max_hits)])

    def _iter_text_hits(self, tables: Transaction, phrase: str) -> Iterator[ArchiveHit]:
        """Yield a hit for each speaker who says some of an occurrence of `phrase`."""
        query = f"""SELECT speaker_id, {DISPLAY_NAME}, channel FROM turns
            JOIN appearances ON appearances.id = appearance_id
            JOIN speakers ON speakers.id = speaker_id WHERE turns.id = ?"""
        names = self._get_files(tables)[0]
        for recording_id, cues in find_phrase(tables, phrase):
            for owner, group in itertools.groupby(
                cues, lambda cue: tables.execute_query(query, cue.turn_id)
            ):
                (speaker_id, speaker, channel), run = owner[0] if owner else (None,) * 3, [*group]
                yield ArchiveHit(
                    *(names[recording_id], run[0].start, run[-1].end, None, channel),
                    speaker=speaker,
                    text=" ".join(cue.text for cue in run),
                    speaker_id=speaker_id,
                    recording_id=recording_id,
                    turn_id=run[0].turn_id,
                )

    def _read_hits(
        self,
        tables: Transaction,
        llrs: Mapping[int, float | None],
        select_turns: Callable[[Sequence[Segment]], Sequence[Segment]] = list,
    ) -> list[ArchiveHit]:
        """Return a hit for the selected turns of each appearance whose id is a key of `llrs`."""
        query = f"""SELECT start, end, {DISPLAY_NAME}, channel, turns.recording_id, speaker_id,
                turns.id, (SELECT group_concat(text, ' ') FROM cues WHERE turn_id = turns.id)
            FROM turns JOIN appearances ON appearances.id = appearance_id
            JOIN speakers ON speakers.id = speaker_id WHERE appearance_id = ?"""
        names, hits = self._get_files(tables)[0], []
        for appearance_id, llr in llrs.items():
            rows = {
                Segment(*row[:4]): row[4:] for row in tables.execute_query(query, appearance_id)
            }
            for turn in select_turns([*rows]):
                recording_id, speaker_id, turn_id, text = rows[turn]
                hit = ArchiveHit(
                    *(names[recording_id], turn.start, turn.end, llr, turn.channel),
                    speaker=turn.speaker,
                    text=text or "",
                    speaker_id=speaker_id,
                    recording_id=recording_id,
                    turn_id=turn_id,
                )
                hits.append(hit)
        return hits

    def _build_search(
        self,
        tables: Transaction,
        hits: list[ArchiveHit],
        threshold: float | None = None,
        errors: Mapping[str, str] = {},
    ) -> Search:
        hits.sort(key=lambda hit: (hit.file, hit.start))
        count = tables.select_value("SELECT count(*) FROM appearance_voiceprints")
        files, model = dict(self._get_files(tables)[1]), self._store.read_model_name(tables)
        with collect_warnings() as warnings:
            failed_count = tables.select_value("SELECT count(*) FROM files WHERE error NOT NULL")
            if failed_count:
                warn(
                    f"{format_count(failed_count, 'file')} could not be indexed, and so not "
                    "searched. `superfactor index` says why."
                )
        return Search(
            (*hits,),
            threshold,
            count,
            files,
            (*errors.values(),),
            model,
            errors=dict(errors),
            warnings=(*warnings,),
        )

    def _get_files(self, tables: Transaction) -> tuple[dict[int, str], dict[str, float]]:
        """Return each recording's file by its id, and its seconds by its file."""
        cached, token = self._cached_files, read_change_token(tables)
        if cached[0] != token:
            rows = tables.execute_query(f"SELECT id, {PRIMARY_PATH}, seconds FROM recordings")
            names = {row[0]: self._paths.format_path(row[1]) for row in rows}
            cached = self._cached_files = token, names, {names[row[0]]: row[2] for row in rows}
        return cached[1:]


def _get_recording_ids(tables: Transaction, appearance_ids: list[int]) -> list[int]:
    query = "SELECT DISTINCT recording_id FROM json_each(?) JOIN appearances a ON a.id = value"
    return tables.select_column(query, appearance_ids)
