"""The assignment of appearances to speakers, and the suggestions for doubtful links."""

import math
from collections.abc import Sequence

import numpy as np

from superfactor.backend.speaker_linkage import Linkage, merge_clusters
from superfactor.data import Bools, Voiceprints
from superfactor.pipeline.encoding import VoiceprintBatch
from superfactor.storage.database import Transaction
from superfactor.storage.history import Editor
from superfactor.storage.speakers import create_speaker, list_representatives, update_speaker
from superfactor.storage.store import Store
from superfactor.storage.voiceprints import read_voiceprints
from superfactor.tasks.calibration import require_calibration
from superfactor.tasks.linking.members import Cluster, read_members
from superfactor.tasks.linking.scoring import (
    CollectionScorer,
    compute_link_threshold,
    find_nearest_rows,
)

#: A new voice is compared with the speakers of this many nearest voiceprints.
NEIGHBOR_COUNT = 24
#: All speakers are compared with each other only while they have at most this many voiceprints.
MAX_MEMBER_COUNT = 1200
#: A link that is not made is suggested above this llr.
MIN_SUGGESTION_LLR = math.log(10)


class Linker:
    """Links within the write transaction `tables`. Create it before changing any voiceprint."""

    def __init__(self, store: Store, tables: Transaction) -> None:
        self._tables, self._system = tables, store.system
        self._appearances = store.appearance_voiceprints.load_voiceprints(tables)
        self._named = store.speaker_voiceprints.load_voiceprints(tables)
        self._scorer = CollectionScorer(self._system, self._appearances)

    def find_nearest_appearances(self, voiceprints: Voiceprints, count: int) -> list[list[int]]:
        """Return the ids of the `count` appearances that are nearest to each of `voiceprints`."""
        rows = find_nearest_rows(self._system, voiceprints, self._appearances, count)
        ids: list[list[int]] = self._appearances.owner_ids[rows].tolist()
        return ids

    def link_appearances(self, appearance_ids: Sequence[int]) -> None:
        """Give each of `appearance_ids` an existing speaker, or else a new one."""
        stored = read_voiceprints(self._tables, "appearance_voiceprints", appearance_ids)
        if stored.batch is not None:
            self._link_clusters(self._find_neighbors(stored.batch), stored.owner_ids.tolist())
        for appearance_id in sorted({*appearance_ids} - {*stored.owner_ids.tolist()}):
            self._assign_appearances([appearance_id], create_speaker(self._tables))

    def link_speakers(self, speaker_ids: Sequence[int]) -> None:
        """Merge the unnamed speakers that match the voiceprints of `speaker_ids` into them."""
        for speaker_id in speaker_ids:
            batch = read_voiceprints(self._tables, "speaker_voiceprints", [speaker_id]).batch
            if batch is not None:
                self._link_clusters([speaker_id, *self._find_neighbors(batch)])

    def link_all_speakers(self) -> None:
        """Compare all the speakers of a small archive, whose calibration is still changing."""
        query = "SELECT id FROM speakers WHERE recording_count OR enrolled_count LIMIT ?"
        speaker_ids = self._tables.select_column(query, MAX_MEMBER_COUNT + 1)
        member_count = max(len(speaker_ids), len(list_representatives(self._tables, speaker_ids)))
        if member_count <= MAX_MEMBER_COUNT:
            self._link_clusters(speaker_ids)

    def _find_neighbors(self, batch: VoiceprintBatch) -> list[int]:
        nearest = self.find_nearest_appearances(batch.enroll, NEIGHBOR_COUNT)
        query = "SELECT speaker_id FROM appearances WHERE id IN (SELECT value FROM json_each(?))"
        speaker_ids = self._tables.select_column(query, [item for ids in nearest for item in ids])
        rows = find_nearest_rows(self._system, batch.enroll, self._named, NEIGHBOR_COUNT)
        return [*speaker_ids, *self._named.owner_ids[rows].ravel().tolist()]

    def _link_clusters(self, speaker_ids: list[int], new_ids: Sequence[int] = ()) -> None:
        members, batch = read_members(self._tables, speaker_ids, new_ids)
        if batch is None:
            return
        indices = {cluster: index for index, cluster in enumerate(dict(members))}
        clusters = list(indices)
        llrs = self._scorer.compute_llrs(batch.enroll, batch.test)
        # Speakers of one recording share its channel, which is no evidence that they are one.
        recording_ids = np.array([recording_id for _, recording_id in members])
        is_counted = (recording_ids != recording_ids[:, None]) | (recording_ids == 0)
        speaker_count = self._tables.select_value("SELECT count(*) FROM speakers")
        linkage = merge_clusters(
            (llrs + llrs.T) / 2,
            is_counted,
            np.array([indices[cluster] for cluster, _ in members]),
            self._find_separated(clusters),
            compute_link_threshold(require_calibration(self._system), speaker_count),
        )
        root_ids = {
            root: self._merge_clusters([clusters[i] for i in np.flatnonzero(linkage.roots == root)])
            for root in np.unique(linkage.roots).tolist()
        }
        self._update_suggestions(linkage, root_ids)

    def _find_separated(self, clusters: list[Cluster]) -> Bools:
        """Return which clusters never merge: two with names, and those that a person kept apart."""
        is_named = ~np.array([cluster.is_unnamed for cluster in clusters])
        is_separated: Bools = is_named & is_named[:, None]
        indices = {
            cluster.id: index for index, cluster in enumerate(clusters) if not cluster.is_new
        }
        for _, first_id, second_id, is_rejected in self._read_suggestions([*indices]):
            if is_rejected:
                pair = [indices[first_id], indices[second_id]]
                is_separated[pair, pair[::-1]] = True
        return is_separated

    def _read_suggestions(self, speaker_ids: list[int]) -> list[tuple[int, int, int, int]]:
        """Return the id, speaker ids and `is_rejected` of each suggestion within `speaker_ids`."""
        query = """SELECT id, min(first_id, second_id), max(first_id, second_id), is_rejected
            FROM suggestions WHERE first_id IN (SELECT value FROM json_each(?))
            AND +second_id IN (SELECT value FROM json_each(?)) AND first_id != second_id"""
        return self._tables.execute_query(query, speaker_ids, speaker_ids)

    def _merge_clusters(self, clusters: list[Cluster]) -> int:
        """Return the id of the one speaker that `clusters` become."""
        speaker_id = create_speaker(self._tables) if clusters[0].is_new else clusters[0].id
        for cluster in clusters[1:]:
            if not cluster.is_new:
                Editor(self._tables).merge_speakers(cluster.id, speaker_id)
                update_speaker(self._tables, self._system, cluster.id)
        if len(clusters) > 1 or clusters[0].is_new:
            self._assign_appearances([item.id for item in clusters if item.is_new], speaker_id)
        return speaker_id

    def _assign_appearances(self, appearance_ids: list[int], speaker_id: int) -> None:
        query = "UPDATE appearances SET speaker_id = ? WHERE id = ?"
        self._tables.execute_many(query, ((speaker_id, item) for item in appearance_ids))
        update_speaker(self._tables, self._system, speaker_id, enrollments_changed=False)

    def _update_suggestions(self, linkage: Linkage, root_ids: dict[int, int]) -> None:
        """Suggest each speaker's best remaining link, and drop those that have become unlikely."""
        roots = {speaker_id: root for root, speaker_id in root_ids.items()}
        llrs, existing = linkage.mean_llrs.copy(), set[frozenset[int]]()
        for row_id, first_id, second_id, is_rejected in self._read_suggestions([*roots]):
            pair = [roots[first_id], roots[second_id]]
            existing.add(frozenset(pair))
            if is_rejected:
                llrs[pair, pair[::-1]] = -np.inf
            elif (llr := linkage.mean_llrs.item(*pair)) > MIN_SUGGESTION_LLR:
                query = "UPDATE suggestions SET llr = ? WHERE id = ?"
                self._tables.execute_query(query, llr, row_id)
            else:
                self._tables.execute_query("DELETE FROM suggestions WHERE id = ?", row_id)
        for root, speaker_id in root_ids.items():
            llr = llrs.item(root, best := int(llrs[root].argmax()))
            if llr > MIN_SUGGESTION_LLR and (key := frozenset((root, best))) not in existing:
                existing.add(key)
                self._tables.insert_row(
                    "suggestions", first_id=speaker_id, second_id=root_ids[best], llr=llr
                )
