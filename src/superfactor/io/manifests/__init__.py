"""Collections of recordings: directories, spreadsheets, Kaldi data, Lhotse and RTTM."""

from superfactor.io.manifests.reader import (
    find_duplicate_ids,
    list_manifest_files,
    list_recordings,
    read_manifest,
)
from superfactor.io.manifests.spreadsheets import write_manifest

__all__ = [
    "find_duplicate_ids",
    "list_manifest_files",
    "list_recordings",
    "read_manifest",
    "write_manifest",
]
