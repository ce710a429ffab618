"""Enrolment: from audio or voiceprints to entries, their checks, and their insertion."""

import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from superfactor.data import Manifest, Recording
from superfactor.errors import (
    CancelledError,
    CorruptDataError,
    InvalidArgumentError,
    InvalidInputError,
    MultipleSpeakersError,
    SuperfactorError,
)
from superfactor.io.audio.channels import split_channel_suffix
from superfactor.io.names import has_audio_extension
from superfactor.io.outputs import is_audio
from superfactor.io.paths import PathLike
from superfactor.parallel import get_executor
from superfactor.pipeline.selection import analyze_known_recordings, select_speaker
from superfactor.storage.database import Transaction
from superfactor.storage.enrollments import Entry, embed_entries, read_entries
from superfactor.storage.history import Editor, release_name
from superfactor.storage.schema import has_recordings
from superfactor.storage.speakers import (
    create_speaker,
    find_speaker_id,
    get_name,
    normalize_name,
    set_voiceprint,
)
from superfactor.storage.store import Store
from superfactor.system import System, Voiceprint
from superfactor.system.inputs import SpeakerAudio, to_recordings
from superfactor.tasks.gallery.results import EnrolledSpeaker
from superfactor.tasks.gallery.validation import validate_entries, warn_of_known_voices
from superfactor.tasks.linking.linker import Linker

#: One speaker's recordings or voiceprints.
type SpeakerData = SpeakerAudio | Voiceprint | Sequence[Voiceprint]

#: Speakers are committed this many at a time.
BATCH_SIZE = 64


class EnrollmentOptions(NamedTuple):
    force: bool = False
    channel: str | int | None = None
    start: float | None = None
    end: float | None = None
    speaker: int | None = None


def group_by_speaker(
    data: PathLike | Manifest,
) -> tuple[dict[str, list[Recording]], dict[str, SuperfactorError]]:
    """Return each speaker's recordings in `data`, and an error for each that has no speaker."""
    from superfactor.io.manifests import read_manifest

    speakers, errors = dict[str, list[Recording]](), dict[str, SuperfactorError]()
    for recording in (manifest := read_manifest(data)):
        if name := recording.labels.get("speaker"):
            speakers.setdefault(name, []).append(recording)
        else:
            errors[recording.id] = InvalidInputError(
                f"{recording.id} has no speaker in {manifest.name}. Give a manifest with a "
                "`speaker` column, or a directory with a subdirectory for each speaker."
            )
    return speakers, errors


def enroll_speakers(
    store: Store, speakers: Mapping[str, SpeakerData], options: EnrollmentOptions
) -> dict[str, EnrolledSpeaker | SuperfactorError]:
    """Enrol `speakers`, and return the result or else the error of each."""
    system, is_new_file = store.system, not store.is_created()

    def prepare_entries(name: str) -> list[Entry] | SuperfactorError:
        try:
            _check_name(name, options.force)
            entries = _create_entries(system, speakers[name], options)
            # A new file is made only once a speaker has passed the checks.
            return (
                validate_entries(system, name, [], entries, options.force)
                if is_new_file
                else entries
            )
        except CancelledError:
            raise
        except SuperfactorError as error:
            return error.with_traceback(None)

    outcomes: dict[str, EnrolledSpeaker | SuperfactorError] = {}
    results = get_executor().map(
        prepare_entries, [*speakers], "Speakers" if len(speakers) > 1 else None
    )
    for batch in itertools.batched(zip(speakers, results, strict=True), BATCH_SIZE, strict=False):
        outcomes |= {name: item for name, item in batch if isinstance(item, SuperfactorError)}
        if prepared := {name: item for name, item in batch if isinstance(item, list)}:
            outcomes |= _commit_speakers(store, prepared, options.force, is_validated=is_new_file)
    return {name: outcomes[name] for name in speakers}


def _check_name(name: str, force: bool) -> None:
    file = split_channel_suffix(normalize_name(name))[0]
    exists = os.path.isfile(file)  # noqa: PTH113 (never raises)
    if not force and (has_audio_extension(file) or (exists and is_audio(Path(file)))):
        raise InvalidArgumentError(
            f"{name!r} looks like a recording, not a name. Give the person's name first, as in: "
            f"superfactor enroll GALLERY Ann {name}"
        )


def _create_entries(system: System, data: SpeakerData, options: EnrollmentOptions) -> list[Entry]:
    force, channel, start, end, speaker = options
    items = data if isinstance(data, list | tuple) else [data]
    if any(isinstance(item, Voiceprint) for item in items):
        if (channel, start, end, speaker) != (None,) * 4:
            raise InvalidArgumentError(
                "A voiceprint has no channels, times or speakers to select. Give those to `embed`."
            )
        if not all(isinstance(item, Voiceprint) for item in items):
            raise TypeError("Enrol voiceprints and recordings in separate calls.")
        return [Entry.from_voiceprint(item) for item in system.check_voiceprints(items)]  # type: ignore[arg-type]
    recordings = to_recordings(data, channel, start, end)  # type: ignore[arg-type]
    analyses = analyze_known_recordings(system.pipeline, recordings, speaker, force)
    return [Entry.from_speaker(select_speaker(analysis, speaker)) for analysis in analyses]


def _commit_speakers(
    store: Store, speakers: Mapping[str, list[Entry]], force: bool, *, is_validated: bool
) -> dict[str, EnrolledSpeaker | SuperfactorError]:
    outcomes: dict[str, EnrolledSpeaker | SuperfactorError] = {}
    speaker_ids, new_ids = list[int](), list[int]()
    with store.begin_write(create=True) as tables:
        linker = Linker(store, tables) if has_recordings(tables) else None
        for given_name, entries in speakers.items():
            speaker_id = find_speaker_id(tables, name := normalize_name(given_name))
            try:
                existing = read_undamaged_entries(store, tables, speaker_id) if speaker_id else []
                if existing or not is_validated:
                    entries = validate_entries(store.system, name, existing, entries, force)
            except (CorruptDataError, MultipleSpeakersError) as error:
                outcomes[given_name] = error
                continue
            if not (stored_name := get_name(tables, speaker_id)):
                release_name(tables, name)
                speaker_id = speaker_id or create_speaker(tables, name)
                Editor(tables).set_name(speaker_id, name)
                new_ids.append(speaker_id)
            assert speaker_id is not None
            for entry in entries:
                tables.insert_row("enrollments", speaker_id=speaker_id, content=bytes(entry))
            voiceprint = embed_entries(store.system, existing + entries)
            set_voiceprint(tables, speaker_id, voiceprint)
            outcomes[given_name] = EnrolledSpeaker(
                stored_name or name, voiceprint.recordings, voiceprint.seconds
            )
            speaker_ids.append(speaker_id)
        if linker:
            linker.link_speakers(speaker_ids)
    warn_of_known_voices(store, new_ids)
    return outcomes


def read_undamaged_entries(store: Store, tables: Transaction, speaker_id: int) -> list[Entry]:
    """Return the entries of a speaker, or raise if one is damaged."""
    if None in (entries := [*read_entries(tables, speaker_id).values()]):
        name = get_name(tables, speaker_id)
        raise CorruptDataError(
            f"Recording {entries.index(None) + 1} of {name!r} is damaged in {store.path}. "
            "Remove it, or them, with `superfactor gallery remove`, and enrol it again."
        )
    return [entry for entry in entries if entry]
