"""The public gallery: enrolling, identifying, listing and correcting."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from superfactor.backend.options import DEFAULT_SCORING
from superfactor.data import Integers, Manifest
from superfactor.diagnostics import collect_warnings
from superfactor.errors import InvalidArgumentError, NotFoundError, SuperfactorError, require_type
from superfactor.io.paths import PathLike, require_path
from superfactor.parallel import use_executor
from superfactor.storage.database import Transaction
from superfactor.storage.enrollments import embed_entries, read_entries
from superfactor.storage.erasure import delete_speaker
from superfactor.storage.history import (
    Correction,
    read_corrections,
    record_correction,
    undo_correction,
)
from superfactor.storage.schema import read_change_token
from superfactor.storage.speakers import (
    DISPLAY_NAME,
    delete_empty_speaker,
    find_speaker_id,
    get_display_name,
    normalize_name,
    pool_appearances,
    update_speaker,
)
from superfactor.storage.store import Store
from superfactor.system import ModelLike, System, Voiceprint, load
from superfactor.system.inputs import SpeakerAudio
from superfactor.tasks.batch import require_any_result
from superfactor.tasks.gallery.enrollment import (
    EnrollmentOptions,
    SpeakerData,
    enroll_speakers,
    group_by_speaker,
    read_undamaged_entries,
)
from superfactor.tasks.gallery.identification import (
    GalleryVoiceprints,
    identify_speaker,
    read_gallery,
    read_speaker_fingerprints,
)
from superfactor.tasks.gallery.results import (
    BulkEnrollment,
    EnrolledRecording,
    EnrolledSpeaker,
    Identification,
    check_identify_options,
)
from superfactor.tasks.gallery.validation import score_consistency, warn_of_known_voices
from superfactor.tasks.trial_sides import analyze_side


class Gallery:
    """A file of enrolled people. Any number of threads and processes may use it at once.

    Parameters
    ----------
    path
        The file, which appears with the first enrolment; or ":memory:" for none. It may be an
        archive, whose named speakers are then the people.
    model
        The model of a new gallery, by default that of `load()`. A gallery keeps its own, and
        refuses another.

    Examples
    --------
    >>> people = Gallery(":memory:", "bundled")
    >>> people.enroll("Ann", ["ann1.wav", "ann2.wav"]).recordings
    2
    >>> people.identify("unknown.wav").speaker
    'Ann'
    """

    def __init__(self, path: PathLike, model: ModelLike = None) -> None:
        require_path(path, "a gallery's path")
        self._store = Store(path, None if model is None else load(model))
        self.path = self._store.path
        self._cached_voiceprints: tuple[object, GalleryVoiceprints] | None = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {str(self.path)!r}>"

    @property
    def system(self) -> System:
        """The gallery's model."""
        return self._store.system

    @property
    def model_name(self) -> str:
        """The model's name as stored in the file."""
        with self._store.begin_read() as tables:
            return self._store.read_model_name(tables)

    def enroll(
        self,
        name: str,
        files: SpeakerData,
        *,
        channel: str | int | None = None,
        start: float | None = None,
        end: float | None = None,
        speaker: int | None = None,
        force: bool = False,
    ) -> EnrolledSpeaker:
        """Add recordings or voiceprints to a new or existing speaker. Copies count once.

        Parameters
        ----------
        name
            The speaker's name. Case and spacing are ignored.
        files, channel, start, end, speaker
            Their recordings, as `System.embed` takes them, or voiceprints of the gallery's model.
        force
            Enrol a recording even if it clearly holds several voices, or contradicts the others.
        """
        require_type(name, str, "name")
        options = EnrollmentOptions(force, channel, start, end, speaker)
        outcome = enroll_speakers(self._store, {name: files}, options)[name]
        if isinstance(outcome, SuperfactorError):
            raise outcome
        return outcome

    def enroll_all(
        self,
        speakers: PathLike | Manifest | Mapping[str, SpeakerData],
        *,
        channel: str | int | None = None,
        force: bool = False,
        jobs: int | None = None,
    ) -> BulkEnrollment:
        """Enrol many speakers. One who fails is in `problems`, unless all do, which is an error.

        Parameters
        ----------
        speakers
            A directory with a subdirectory for each speaker, a manifest with speakers or its file,
            or what `enroll` takes for each name.
        channel, force
            As in `enroll`.
        jobs
            How many cores to use. By default, all.

        Examples
        --------
        >>> len(Gallery(":memory:", "bundled").enroll_all("speakers", force=True).speakers)
        8
        """
        data, errors = (
            (speakers, {}) if isinstance(speakers, Mapping) else group_by_speaker(speakers)
        )
        with use_executor(jobs), collect_warnings() as warnings:
            outcomes = enroll_speakers(self._store, data, EnrollmentOptions(force, channel))
        errors |= {
            name: item for name, item in outcomes.items() if isinstance(item, SuperfactorError)
        }
        enrolled = [item for item in outcomes.values() if isinstance(item, EnrolledSpeaker)]
        if errors:
            require_any_result([*errors.values()], len(errors) + len(enrolled))
        problems = {name: str(error) for name, error in errors.items()}
        return BulkEnrollment(tuple(enrolled), problems, self.system.name, tuple(warnings))

    def identify(
        self,
        file: SpeakerAudio | Voiceprint,
        *,
        prior: float = 0.5,
        top: int = 5,
        channel: str | int | None = None,
        start: float | None = None,
        end: float | None = None,
    ) -> Identification:
        """Identify the speaker of `file`. Of several speakers, use the best-matching one.

        Audio that was also enrolled, such as a recorded greeting, is left out.

        Parameters
        ----------
        file, channel, start, end
            A voiceprint of the gallery's model, or what `System.embed` takes.
        prior
            The chance that the voice is enrolled at all. It is shared among the people, so a
            larger gallery asks for stronger evidence, and accepts impostors no more often.
        top
            How many candidates to list.
        """
        check_identify_options(prior, top)
        gallery, system = self.load_voiceprints(), self.system
        with collect_warnings() as warnings:
            analyzed = analyze_side(system, file, DEFAULT_SCORING, channel, start, end)
            result = identify_speaker(system, gallery, analyzed, self.read_fingerprints, prior, top)
        return replace(result, warnings=tuple(warnings))

    def list_speakers(self) -> list[EnrolledSpeaker]:
        """Return the enrolled speakers, sorted by name."""
        query = f"""SELECT {DISPLAY_NAME}, enrolled_count, enrolled_seconds FROM speakers
            WHERE enrolled_count ORDER BY 1"""
        with self._store.begin_read() as tables:
            return [EnrolledSpeaker(*row) for row in tables.execute_query(query)]

    def list_recordings(self, name: str) -> list[EnrolledRecording]:
        """Return the recordings and voiceprints that were enrolled for `name`, in that order."""
        with self._store.begin_read() as tables:
            entries = read_entries(tables, self._store.resolve_speaker(tables, name)).values()
        llrs = score_consistency(self.system, [entry for entry in entries if entry])
        return [
            EnrolledRecording(number, entry.seconds, entry.added, llrs.get(entry))
            if entry
            else EnrolledRecording(number, None, None, None)
            for number, entry in enumerate(entries, 1)
        ]

    def get_voiceprint(self, name: int | str) -> Voiceprint:
        """Return the voiceprint of `name`: of what was enrolled, or else of what was indexed."""
        with self._store.begin_read(load_model=True) as tables:
            speaker_id = self._store.resolve_speaker(tables, name)
            if entries := read_undamaged_entries(self._store, tables, speaker_id):
                return embed_entries(self.system, entries)
            if voiceprint := pool_appearances(tables, self.system, speaker_id):
                return voiceprint
        raise NotFoundError(f"{name!r} has too little speech of their own for a voiceprint.")

    def load_voiceprints(self) -> GalleryVoiceprints:
        """Return everyone's voiceprints as one batch, cached until the file changes."""
        with self._store.begin_read() as tables:
            token = read_change_token(tables)
            if not (cached := self._cached_voiceprints) or cached[0] != token:
                cached = self._cached_voiceprints = token, read_gallery(self._store, tables)
        return cached[1]

    def read_fingerprints(self, names: Sequence[str]) -> dict[str, list[Integers]]:
        """Return the acoustic fingerprints of the recordings of each of `names`."""
        with self._store.begin_read() as tables:
            ids = {name: find_speaker_id(tables, name) or 0 for name in names}
            return {name: read_speaker_fingerprints(tables, ids[name]) for name in names}

    def rename(self, speaker: int | str, name: str) -> None:
        """Give `speaker` a new `name`. Warn if their voice is enrolled under another."""
        name = normalize_name(name)
        with self._store.begin_write() as tables:
            speaker_id = self._store.resolve_speaker(tables, speaker)
            if find_speaker_id(tables, name) not in (None, speaker_id):
                raise InvalidArgumentError(
                    f"{self.path} has somebody called {name!r} already. Choose another name or, "
                    "if they are one person, merge the two."
                )
            if (old_name := get_display_name(tables, speaker_id)) == name:
                return
            description = f"Rename {old_name} to {name}"
            with record_correction(tables, self.system, description, speaker_id) as editor:
                editor.set_name(speaker_id, name)
        warn_of_known_voices(self._store, [speaker_id])

    def merge(self, source: int | str, target: int | str) -> None:
        """Make `source` part of `target`, which keeps its name unless only `source` has one."""
        with self._store.begin_write() as tables:
            speaker_ids = (self._store.resolve_speaker(tables, item) for item in (source, target))
            self._merge_speakers(tables, *speaker_ids)

    def _merge_speakers(self, tables: Transaction, source_id: int, target_id: int) -> None:
        source, target = (get_display_name(tables, item) for item in (source_id, target_id))
        if source_id == target_id:
            raise InvalidArgumentError(f"Both are {target} already. Give two speakers to merge.")
        description = f"Merge {source} into {target}"
        with record_correction(tables, self.system, description, source_id, target_id) as editor:
            editor.merge_speakers(source_id, target_id)

    def list_corrections(self) -> list[Correction]:
        """Return the corrections that `undo` can reverse, the latest first."""
        with self._store.begin_read() as tables:
            return read_corrections(tables)

    def undo(self) -> Correction:
        """Reverse the latest correction that is not undone yet, and return it."""
        with self._store.begin_write() as tables:
            if not (corrections := read_corrections(tables)):
                raise NotFoundError(f"{self.path} has no correction to undo.")
            undo_correction(tables, self.system, corrections[0].id)
        return corrections[0]

    def remove(self, name: int | str, recording: int | None = None) -> None:
        """Erase speaker `name`, or only their enrolled recording number `recording`.

        This also erases the history of corrections, and cannot be undone.
        """
        if recording is not None:
            require_type(recording, int, "recording")
        with self._store.begin_erasure() as tables:
            speaker_id = self._store.resolve_speaker(tables, name)
            if recording is None:
                delete_speaker(tables, self.system, speaker_id)
            else:
                query = "SELECT id FROM enrollments WHERE speaker_id = ? ORDER BY id"
                if recording - 1 not in range(len(ids := tables.select_column(query, speaker_id))):
                    remedy = f"Give 1 to {len(ids)}" if ids else "They have no enrolled ones"
                    raise NotFoundError(f"{name!r} has no recording {recording}. {remedy}.")
                tables.execute_query("DELETE FROM enrollments WHERE id = ?", ids[recording - 1])
                update_speaker(tables, self.system, speaker_id)
                delete_empty_speaker(tables, speaker_id)
        self._cached_voiceprints = None
