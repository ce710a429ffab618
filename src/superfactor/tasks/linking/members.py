"""The voiceprints by which speakers are compared."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from superfactor.pipeline.encoding import VoiceprintBatch
from superfactor.storage.database import Transaction
from superfactor.storage.speakers import list_representatives
from superfactor.storage.voiceprints import read_voiceprints


class Cluster(NamedTuple):
    """An existing speaker, or a new appearance. They sort in the order that survives a merge."""

    is_unnamed: bool
    is_new: bool
    #: The id of the appearance if it is new, and otherwise of the speaker.
    id: int


def read_members(
    tables: Transaction, speaker_ids: list[int], new_ids: Sequence[int] = ()
) -> tuple[list[tuple[Cluster, int]], VoiceprintBatch | None]:
    """Return the voiceprints that represent `speaker_ids` and the new appearances `new_ids`.

    First comes the cluster and the recording id of each, which is 0 if it was enrolled, in order.
    """
    rows = tables.execute_query(
        """SELECT id, name IS NULL, EXISTS (SELECT 1 FROM enrollments WHERE speaker_id = s.id)
        FROM speakers s WHERE id IN (SELECT value FROM json_each(?))""",
        speaker_ids,
    )
    clusters = {row[0]: Cluster(bool(row[1]), False, row[0]) for row in rows}
    owners = {
        appearance_id: (clusters[speaker_id], recording_id)
        for appearance_id, speaker_id, recording_id in list_representatives(tables, [*clusters])
    }
    for new_id in new_ids:
        query = "SELECT recording_id FROM appearances WHERE id = ?"
        owners[new_id] = Cluster(True, True, new_id), tables.select_value(query, new_id)
    indexed = read_voiceprints(tables, "appearance_voiceprints", [*owners])
    enrolled = read_voiceprints(tables, "speaker_voiceprints", [r[0] for r in rows if r[2]])
    members = [owners[owner_id] for owner_id in indexed.owner_ids.tolist()]
    members += [(clusters[owner_id], 0) for owner_id in enrolled.owner_ids.tolist()]
    if not members:
        return [], None
    order = sorted(range(len(members)), key=members.__getitem__)
    batches = [stored.batch for stored in (indexed, enrolled) if stored.batch is not None]
    return sorted(members), VoiceprintBatch.from_batches(batches)[np.array(order)]
