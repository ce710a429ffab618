"""The insertion of one analysed file into an archive, within one transaction."""

from pathlib import Path

from superfactor.data import Voiceprints
from superfactor.storage.database import Transaction
from superfactor.storage.files import PathCodec
from superfactor.storage.recordings import insert_recording
from superfactor.storage.store import Store
from superfactor.tasks.archive.analysis import AnalyzedFile
from superfactor.tasks.archive.recurrence import exclude_recurrences
from superfactor.tasks.archive.revisions import inherit_speakers, is_copy_of
from superfactor.tasks.linking.linker import Linker

#: A speaker is checked for the audio of this many nearest appearances, as shared audio is near.
NEIGHBOR_COUNT = 3


def insert_file(
    store: Store,
    tables: Transaction,
    paths: PathCodec,
    path: Path,
    file: AnalyzedFile,
    previous_id: int | None,
) -> tuple[int, bool]:
    """Return the id of the recording of `file`, and whether it is new and not a copy.

    `previous_id` is the recording that `path` held before it changed.
    """
    linker, appearances = Linker(store, tables), list(file.appearances)
    voiceprints = {
        index: item.voiceprint.enroll for index, item in enumerate(appearances) if item.voiceprint
    }
    neighbors: list[list[int]] = []
    if voiceprints:
        batch = Voiceprints.from_batches([*voiceprints.values()])
        neighbors = linker.find_nearest_appearances(batch, NEIGHBOR_COUNT)
    query = "SELECT id, recording_id FROM appearances WHERE id IN (SELECT value FROM json_each(?))"
    recording_ids = dict(tables.execute_query(query, [item for ids in neighbors for item in ids]))
    for recording_id in dict.fromkeys([previous_id, *recording_ids.values()]):
        if recording_id and is_copy_of(tables, file, recording_id):
            return recording_id, False

    for index, ids in zip(voiceprints, neighbors, strict=True):
        others = [item for item in ids if recording_ids.get(item, previous_id) != previous_id]
        appearances[index] = exclude_recurrences(
            tables, store.system, paths, path, appearances[index], others
        )
    new_id, appearance_ids = insert_recording(tables, file.seconds, file.warnings, appearances)
    if previous_id:
        inherited_ids = inherit_speakers(tables, store.system, file, previous_id, new_id)
        appearance_ids = [item for item in appearance_ids if item not in inherited_ids]
    linker.link_appearances(appearance_ids)
    return new_id, True
