"""The public archive: indexing, searching, correcting and exporting."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from superfactor.diagnostics import collect_warnings, warn
from superfactor.errors import (
    InvalidArgumentError,
    NoSpeechError,
    NotFoundError,
    SuperfactorError,
    format_names,
)
from superfactor.io import outputs
from superfactor.io.paths import PathLike
from superfactor.parallel import Jobs, to_executor, use_executor
from superfactor.storage.voiceprints import read_voiceprints
from superfactor.system import ModelLike, Voiceprint, load
from superfactor.system.inputs import SpeakerAudio
from superfactor.tasks.archive.catalog import SpeakerKey
from superfactor.tasks.archive.corrections import ArchiveCorrections
from superfactor.tasks.archive.exports import ArchiveExports
from superfactor.tasks.archive.results import IndexedRecording, IndexResult
from superfactor.tasks.archive.search import ArchiveSearcher
from superfactor.tasks.archive.sources import embed_turns
from superfactor.tasks.calibration import require_calibration
from superfactor.tasks.query import SpeakerQuery
from superfactor.tasks.search import DEFAULT_FALSE_HITS, Search, check_false_hits
from superfactor.tasks.trial_sides import unwrap_voiceprint


def is_archive(path: PathLike) -> bool:
    """Return whether `path` is the file of an archive or a gallery."""
    return Path(path).is_file() and outputs.GALLERY.matches_file(Path(path))


class Archive(ArchiveCorrections, ArchiveExports):
    """A gallery that also holds analysed recordings, with their speakers linked across them.

    A speaker is given by name or id, and a recording by path or id. Threads may share an archive,
    and any number of processes may use its file at once.

    Parameters
    ----------
    path
        The file, which appears with the first use that writes; or ":memory:" for none.
    model
        The model of a new archive, by default that of `load()`.

    Examples
    --------
    >>> import superfactor as sf
    >>> archive = sf.Archive("voices.db", "bundled")
    >>> archive.index("archive").added
    ('archive/monday.wav', 'archive/tuesday.wav')
    >>> archive.rename(archive.list_turns(recording="monday.wav")[-1].speaker_id, "Ann")
    >>> {hit.file for hit in archive.find_speaker("Ann").hits}
    {'archive/monday.wav'}
    """

    def __init__(self, path: PathLike, model: ModelLike = None) -> None:
        super().__init__(path, model)
        self._searcher = ArchiveSearcher(self._store, self._paths)

    def create(self) -> None:
        """Make the file if it does not exist, which fixes its model."""
        require_calibration(self.system)
        if not self._store.is_created():
            with self._store.begin_write(create=True):
                pass

    def replace_model(self, model: ModelLike) -> bool:
        """Switch to `model` if nothing is indexed or enrolled yet, and return whether it did."""
        require_calibration(system := load(model))
        return self._store.replace_model(system)

    def index(
        self, inputs: PathLike | Iterable[PathLike], *, jobs: Jobs = None, follow_links: bool = True
    ) -> IndexResult:
        """Analyse the files that are new or changed, and link their speakers.

        Each recording is committed as it finishes. One that cannot be read is in `problems`.

        Parameters
        ----------
        inputs
            Audio files, and directories of them. With a directory, missing files are reported.
        jobs
            How many cores to use, by default all; or a `Cluster` whose workers can read the files.
        follow_links
            False skips, with a warning, whatever a symbolic link leads to outside a directory.
        """
        items = [inputs] if isinstance(inputs, str | bytes | os.PathLike) else list(inputs)
        with collect_warnings() as warnings:
            outcomes, missing = self._index_inputs(items, jobs, follow_links, store_errors=True)
            if missing:
                warn(f"Missing, and kept in the archive: {format_names(missing)}.")
        kinds = "added", "updated", "moved", "copies", "unchanged", "excluded"
        return IndexResult(
            **{kind: (*(name for name in outcomes if outcomes[name] == kind),) for kind in kinds},
            missing=tuple(missing),
            problems={name: str(item) for name, item in outcomes.items() if item not in kinds},
            model=self.system.name,
            warnings=tuple(warnings),
        )

    def add_file(self, path: PathLike) -> IndexedRecording:
        """Index the one file `path` and return its recording, or raise and store nothing."""
        if Path(path).is_dir() or Path(path).absolute() == self.path.absolute():
            raise InvalidArgumentError(f"{path} is a directory or the archive. Give a recording.")
        (outcome,) = self._index_inputs([path], None, True, store_errors=False)[0].values()
        if isinstance(outcome, SuperfactorError):
            raise outcome
        return self.get_recording(path)

    def _index_inputs(
        self, inputs: list[PathLike], jobs: Jobs, follow_links: bool, *, store_errors: bool
    ) -> tuple[dict[str, object], list[str]]:
        """Return the outcome of each file of `inputs` by its name, and the missing files."""
        from superfactor.tasks.archive.indexing import Indexer
        from superfactor.tasks.archive.inputs import list_input_files

        executor, files = to_executor(jobs), list_input_files(inputs, self._paths, follow_links)
        archive_key = self._paths.encode_path(self.path)
        files = [file for file in files if file.key != archive_key]  # As in `index archive.db *`.
        if not inputs:
            raise InvalidArgumentError("There is nothing to index. Give files or directories.")
        if not self._store.is_created() and not any(file.path.is_file() for file in files):
            raise NotFoundError(f"There is no recording at {format_names([*map(str, inputs)])}.")
        self.create()
        indexer = Indexer(self._store, self._paths, files, store_errors=store_errors)
        with use_executor(jobs if isinstance(jobs, int) else None):
            indexer.index_files(executor)
        missing = (
            indexer.find_missing_files() if any(Path(item).is_dir() for item in inputs) else []
        )
        return {file.name: file.outcome for file in files}, missing

    def find(
        self,
        known: SpeakerAudio | Voiceprint,
        *,
        false_hits: float = DEFAULT_FALSE_HITS,
        speaker: int | None = None,
        force: bool = False,
    ) -> Search:
        """Return the indexed turns whose voice matches `known`. The options are `sf.find`'s."""
        check_false_hits(false_hits)
        with collect_warnings() as warnings:
            query = SpeakerQuery(self.system, known := unwrap_voiceprint(known), speaker, force)
            if not isinstance(known, Voiceprint):
                with self._store.begin_read() as tables:
                    self._searcher.add_nearest_fingerprints(tables, query)
            voiceprint = query.compute_voiceprint()
            with self._store.begin_read() as tables:
                search = self._searcher.find_voice(tables, voiceprint, false_hits)
        return replace(search, warnings=tuple(warnings))

    def find_turn(self, turn_id: int, *, false_hits: float = DEFAULT_FALSE_HITS) -> Search:
        """Return the indexed turns whose voice matches that of the appearance of `turn_id`."""
        turn, system = self.get_turn(turn_id), self.system
        with self._store.begin_read() as tables:
            batch = read_voiceprints(tables, "appearance_voiceprints", [turn.appearance_id]).batch
        voiceprint = (
            None if batch is None else Voiceprint(system.name, system.id, batch.enroll, batch.test)
        )
        # A turn that was reassigned has only its audio.
        voiceprint = voiceprint or embed_turns(
            system, self.get_audio_path(turn.recording_id), [turn.to_segment()]
        )
        if not voiceprint:
            raise NoSpeechError(f"Turn {turn_id} has too little speech to search by. Pick another.")
        return self.find(voiceprint, false_hits=false_hits)

    def find_speaker(self, speaker: SpeakerKey) -> Search:
        """Return all the turns of `speaker`, as linked and corrected.

        A hit's `llr` is against the speaker's other recordings, and None if there are none.
        """
        with self._store.begin_read(load_model=True) as tables:
            return self._searcher.find_speaker(tables, self._store.resolve_speaker(tables, speaker))

    def find_text(
        self, text: str, speaker: SpeakerKey | None = None, *, max_hits: int | None = None
    ) -> Search:
        """Return where `speaker`, or anyone, says the words of `text` in a row.

        Case, accents and punctuation are ignored. The hits have no `llr`.
        """
        with self._store.begin_read() as tables:
            speaker_id = None if speaker is None else self._store.resolve_speaker(tables, speaker)
            if not tables.select_value("SELECT 1 FROM cues"):
                raise NotFoundError(
                    f"{self.path} has no transcripts. Put one beside a recording, with the same "
                    "stem and the extension .json, .srt or .vtt, and index it again."
                )
            return self._searcher.find_text(tables, text, speaker_id, max_hits)
