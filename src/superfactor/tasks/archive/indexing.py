"""Incremental indexing: which files are new, changed, moved or missing, and what is stored."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from superfactor.cancellation import check_cancelled
from superfactor.data.transcripts import Transcript
from superfactor.diagnostics import warn
from superfactor.errors import InvalidInputError, SuperfactorError, UnreadableAudioError
from superfactor.io.transcripts import read_transcript
from superfactor.parallel import Executor, ThreadExecutor, get_local_executor
from superfactor.storage.database import Transaction
from superfactor.storage.files import FileRow, PathCodec, read_file_rows, update_file
from superfactor.storage.recordings import delete_recording, read_turns, replace_voiceprint
from superfactor.storage.store import Store
from superfactor.storage.transcripts import write_transcript
from superfactor.tasks.analysis import get_audio_pipeline
from superfactor.tasks.archive.analysis import AnalyzedFile, analyze_file
from superfactor.tasks.archive.inputs import InputFile
from superfactor.tasks.archive.insertion import insert_file
from superfactor.tasks.archive.sources import (
    embed_turns,
    hash_file,
    locate_appearance,
    read_sources,
    read_version,
)
from superfactor.tasks.linking.linker import Linker

#: The progress label of the stage that precedes the analysis.
HASHING_LABEL = "Checking files"


class Indexer:
    """One run over `files`, which sets the `outcome` of each. `store_errors` keeps failures."""

    def __init__(
        self, store: Store, paths: PathCodec, files: list[InputFile], *, store_errors: bool
    ) -> None:
        self._store, self._paths, self._store_errors = store, paths, store_errors
        self._files = {file.key: file for file in files}

    def index_files(self, executor: Executor) -> None:
        pending = self._find_changed_files(get_local_executor(executor))
        while pending := self._register_known_files(pending):
            # Of identical files, one is analysed. The next round recognises the others.
            distinct = {file.content_hash: file for file in reversed(pending)}
            self._analyze_files([*reversed(distinct.values())], executor)
            pending = [file for file in pending if not file.outcome]
        self._update_transcripts()
        self._repair_voiceprints()
        with self._store.begin_read() as tables:
            is_linked = not tables.select_value("SELECT needs_linking FROM changes")
        if not is_linked:
            with self._store.begin_write() as tables:
                Linker(self._store, tables).link_all_speakers()
                tables.execute_query("UPDATE changes SET needs_linking = FALSE")

    def find_missing_files(self) -> list[str]:
        """Return the indexed files that no longer exist, and forget the failed ones that do not."""
        with self._store.begin_read() as tables:
            rows = read_file_rows(tables)
        missing = [
            row
            for row in rows
            if row.path not in self._files and not self._paths.decode_path(row.path).is_file()
        ]
        if stale := [(row.path,) for row in missing if row.version or row.error]:
            with self._store.begin_write() as tables:
                tables.execute_many(
                    "DELETE FROM files WHERE path = ? AND recording_id IS NULL", stale
                )
                tables.execute_many(
                    "UPDATE files SET version = NULL, error = NULL WHERE path = ?", stale
                )
        return [self._paths.format_path(row.path) for row in missing if row.recording_id]

    def _read_rows(self, files: Iterable[InputFile]) -> dict[bytes, FileRow]:
        with self._store.begin_read() as tables:
            rows = (row for file in files for row in read_file_rows(tables, "path = ?", file.key))
            return {row.path: row for row in rows}

    def _find_changed_files(self, executor: ThreadExecutor) -> list[InputFile]:
        """Return the files that may differ from their rows, with their content hashes."""
        files = [file for file in self._files.values() if not file.outcome]
        rows = self._read_rows(files)
        for file in files:
            file.version, row = read_version(file.path), rows.get(file.key)
            if row and not row.error and file.version and row.version == file.version:
                file.outcome = "unchanged"
        changed = [file for file in files if not file.outcome]

        def compute_hash(file: InputFile) -> None:
            try:
                file.content_hash = hash_file(file.name, file.path)
            except UnreadableAudioError as error:
                self._record_error(file, error)

        list(executor.map(compute_hash, changed, HASHING_LABEL if len(changed) > 1 else None))
        return [file for file in changed if not file.outcome]

    def _register_known_files(self, files: list[InputFile]) -> list[InputFile]:
        """Record the `files` whose content is indexed or was removed, and return the others."""
        if not files:
            return []
        with self._store.begin_write() as tables:
            # Look all up first, since two files may have exchanged their names.
            recording_ids = [_find_recording_id(tables, file) for file in files]
            previous_ids = []
            for file, recording_id in zip(files, recording_ids, strict=True):
                query = "SELECT 1 FROM removed_hashes WHERE content_hash = ?"
                if recording_id:
                    previous_ids.append(self._register_file(tables, file, recording_id))
                elif not file.is_explicit and tables.select_value(query, file.content_hash):
                    file.outcome = "excluded"
            self._delete_orphans(tables, previous_ids)
        return [file for file in files if not file.outcome]

    def _register_file(self, tables: Transaction, file: InputFile, recording_id: int) -> int | None:
        """Record that `file` holds `recording_id`, and return the recording that it held before."""
        previous_id, file.outcome = _get_recording_id(tables, file), "copies"
        for row in read_sources(tables, recording_id):
            other = self._files.get(row.path)
            is_replaced = other and other.content_hash not in (None, row.content_hash)
            if other is not file and (
                is_replaced or not read_version(self._paths.decode_path(row.path))
            ):
                tables.execute_query("DELETE FROM files WHERE path = ?", row.path)
        if previous_id == recording_id:
            file.outcome = "unchanged"
        elif not read_sources(tables, recording_id):
            file.outcome = "moved"
        state = {"content_hash": file.content_hash, "version": file.version, "error": None}
        if previous_id != recording_id:
            state["transcript_version"] = None
        update_file(tables, file.key, recording_id=recording_id, **state)
        tables.execute_query("DELETE FROM removed_hashes WHERE content_hash = ?", file.content_hash)
        return previous_id

    def _delete_orphans(self, tables: Transaction, recording_ids: Iterable[int | None]) -> None:
        for recording_id in recording_ids:
            if recording_id and not read_sources(tables, recording_id):
                delete_recording(tables, self._store.system, recording_id)

    def _analyze_files(self, files: list[InputFile], executor: Executor) -> None:
        get_audio_pipeline(system := self._store.system)
        analyze, label = partial(analyze_file, system), "Recordings" if len(files) > 1 else None
        if isinstance(executor, ThreadExecutor):
            # Each thread commits its own file, so none waits for a longer one before it.
            def index_file(file: InputFile) -> None:
                self._commit_file(file, analyze((file.name, file.path)))

            list(executor.map(index_file, files, label))
        else:
            results = executor.map(analyze, [(file.name, file.path) for file in files], label)
            for file, result in zip(files, results, strict=True):
                self._commit_file(file, result)

    def _commit_file(self, file: InputFile, result: AnalyzedFile | SuperfactorError) -> None:
        check_cancelled()
        if read_version(file.path) != file.version:
            result = UnreadableAudioError(f"{file.name} changed while it was read. Index it again.")
        if isinstance(result, SuperfactorError):
            self._record_error(file, result)
            return
        for warning in result.warnings:  # A cluster's workers do not report them here.
            warn(warning)
        with self._store.begin_write() as tables:
            # Another process may have indexed it meanwhile.
            recording_id, is_new = _find_recording_id(tables, file), False
            previous_id = _get_recording_id(tables, file)
            if not recording_id:
                recording_id, is_new = insert_file(
                    self._store, tables, self._paths, file.path, result, previous_id
                )
            self._delete_orphans(tables, [self._register_file(tables, file, recording_id)])
            if is_new:
                tables.execute_query("UPDATE changes SET needs_linking = TRUE")
                file.outcome = "updated" if previous_id else "added"
                if transcript_paths := file.list_transcripts():
                    self._write_transcript(tables, file, transcript_paths)

    def _record_error(self, file: InputFile, error: SuperfactorError) -> None:
        file.outcome = error
        if self._store_errors and os.path.lexists(file.path):
            with self._store.begin_write() as tables:
                message = str(error).encode(errors="backslashreplace").decode()
                update_file(tables, file.key, error_code=error.code, error=message)

    def _update_transcripts(self) -> None:
        """Index the transcripts that are new or changed, and drop the text of deleted ones."""
        for row in self._read_rows(self._files.values()).values():
            file = self._files[row.path]
            if row.recording_id and not row.error and file.version == row.version:
                paths = file.list_transcripts()
                if _read_versions(paths) != row.transcript_version:
                    check_cancelled()
                    with self._store.begin_write() as tables:
                        self._write_transcript(tables, file, paths)

    def _write_transcript(self, tables: Transaction, file: InputFile, paths: list[Path]) -> None:
        if not (recording_id := _get_recording_id(tables, file)):
            return
        version = _read_versions(paths)
        try:
            transcript = _read_first_transcript(paths) if paths else Transcript(())
        except InvalidInputError as error:
            warn(f"The transcript of {file.name} is not indexed. {error}")
            return
        update_file(tables, file.key, transcript_version=version)
        # After a deletion, the text stays if a copy of the recording has a transcript.
        if paths or not any(row.transcript_version for row in read_sources(tables, recording_id)):
            write_transcript(tables, recording_id, transcript)

    def _repair_voiceprints(self) -> None:
        """Compute the damaged or erased voiceprints of appearances again, from their files."""
        with self._store.begin_read() as tables:
            damaged_ids = self._store.appearance_voiceprints.load_voiceprints(tables).damaged_ids
        for appearance_id in damaged_ids:
            system = self._store.system
            with self._store.begin_write() as tables:
                if not tables.select_value("SELECT 1 FROM appearances WHERE id = ?", appearance_id):
                    continue
                try:
                    path = locate_appearance(tables, self._paths, appearance_id)
                    voiceprint = embed_turns(system, path, read_turns(tables, appearance_id))
                except UnreadableAudioError as error:
                    warn(f"A damaged voiceprint cannot be computed again. {error}")
                else:
                    replace_voiceprint(tables, system, appearance_id, voiceprint)


def _read_versions(paths: list[Path]) -> str | None:
    return ", ".join(str(read_version(path)) for path in paths) or None


def _read_first_transcript(paths: list[Path]) -> Transcript:
    """Return the first of `paths` that is a transcript, since other tools write JSON too."""
    for path in paths[:-1]:
        with suppress(InvalidInputError):
            return read_transcript(path)
    return read_transcript(paths[-1])


def _find_recording_id(tables: Transaction, file: InputFile) -> int | None:
    """Return the recording that has the content of `file`, if there is one."""
    rows = read_file_rows(tables, "content_hash = ?", file.content_hash)
    return rows[0].recording_id if rows else None


def _get_recording_id(tables: Transaction, file: InputFile) -> int | None:
    """Return the recording that is stored for the path of `file`, if there is one."""
    rows = read_file_rows(tables, "path = ?", file.key)
    return rows[0].recording_id if rows else None
