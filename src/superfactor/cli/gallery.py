"""`superfactor enroll` and `superfactor gallery`."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import App

from superfactor.cli.options import (
    Channel,
    CoreCount,
    Flag,
    GalleryPath,
    Json,
    ModelName,
    get_exit_status,
    parse_time_option,
)
from superfactor.cli.terminal import (
    offer_download,
    print_error,
    print_json,
    print_message,
    print_result,
)
from superfactor.errors import InvalidArgumentError
from superfactor.report.text import format_count

if TYPE_CHECKING:
    from superfactor.tasks.gallery import EnrolledRecording, EnrolledSpeaker, Gallery


def enroll_speaker(
    gallery: GalleryPath,
    name: str,
    /,
    *files: str,
    model: ModelName = None,
    channel: Channel = None,
    start: str | None = None,
    end: str | None = None,
    speaker: int | None = None,
    force: Flag = False,
    jobs: CoreCount = None,
) -> int:
    """Add recordings of a person, or of many people, to a gallery, making it if need be.

    Parameters
    ----------
    name
        The person, new or already enrolled. Without files, a directory with a subdirectory for each
        person, or a manifest with speakers.
    files
        Their recordings.
    start
        Where to start in each file, as 61.5 or 1:01.5.
    end
        Where to end.
    speaker
        Of several voices in a file, the one that `superfactor diarize` gives this number.
    force
        Enrol a recording even if it holds several voices, or sounds like somebody else.
    """
    from superfactor.io.names import has_audio_extension
    from superfactor.parallel import use_executor

    if not files and (has_audio_extension(name) or not os.path.exists(name)):  # noqa: PTH110
        raise InvalidArgumentError(
            f"Give a name and its recordings, as in enroll {gallery} NAME FILE..., or a directory "
            "or a manifest of speakers."
        )
    if not files and (start, end, speaker) != (None,) * 3:
        raise InvalidArgumentError(
            "--start, --end and --speaker are for one person. Put the times in the manifest."
        )
    if check_new_path(gallery):
        offer_download(model)
    opened, problems = _open_gallery(gallery, model), {}
    if files:
        times = parse_time_option(start, "--start"), parse_time_option(end, "--end")
        with use_executor(jobs):
            enrolled = opened.enroll(
                name,
                files,
                channel=channel,
                start=times[0],
                end=times[1],
                speaker=speaker,
                force=force,
            )
        print_result(f"{_format_speaker(enrolled)}. Model: {opened.system.name}.")
    else:
        result = opened.enroll_all(name, channel=channel, force=force, jobs=jobs)
        print_result("\n".join([*map(_format_speaker, result.speakers), f"Model: {result.model}."]))
        problems = result.problems
    for failed_name, problem in problems.items():
        print_error(f"{failed_name} was not enrolled. {problem}")
    return get_exit_status(problems)


def check_new_path(path: Path) -> bool:
    """Return whether a gallery at `path` would be new. Raise if it is no path for one."""
    from superfactor.io.names import has_audio_extension
    from superfactor.storage.database import MEMORY_PATH

    if str(path) == MEMORY_PATH:
        raise InvalidArgumentError(
            f"A gallery in {MEMORY_PATH} would be lost when this command exits. Name a file."
        )
    if path.is_dir() or has_audio_extension(path.name):
        raise InvalidArgumentError(
            f"{path} is a directory or a recording. Name the database first, such as voices.db."
        )
    return not path.exists()


def _open_gallery(path: Path, model: str | None = None) -> Gallery:
    from superfactor.tasks.gallery import Gallery

    return Gallery(path, model)


def _format_speaker(speaker: EnrolledSpeaker) -> str:
    recordings = format_count(speaker.recordings, "recording")
    return f"{speaker.name}: {recordings}, {speaker.seconds:.1f} s of speech"


gallery = App(name="gallery", help="List, rename, merge or remove the people in a gallery.")


@gallery.command(name="list")
def list_gallery(gallery: GalleryPath, name: str | None = None, /, *, json: Json = False) -> None:
    """List the people in a gallery or, given a name, that person's recordings."""
    model = (opened_gallery := _open_gallery(gallery)).model_name
    if name is not None:
        recordings = opened_gallery.list_recordings(name)
        lines, rows = [*map(_format_recording, recordings)], [*map(asdict, recordings)]
    else:
        speakers = opened_gallery.list_speakers()
        lines, rows = [*map(_format_speaker, speakers)], [*map(asdict, speakers)]
    if json:
        print_json([row | {"model": model} for row in rows])
    else:
        print_result("\n".join([*(lines or ["Nobody is enrolled."]), f"Model: {model}."]))


def _format_recording(recording: EnrolledRecording) -> str:
    if recording.seconds is None:
        return f"{recording.number}: damaged"
    date_note = f", enrolled {recording.added} UTC" if recording.added else ""
    llr_note = "" if recording.llr is None else f", llr {recording.llr:.2f} against the others"
    return f"{recording.number}: {recording.seconds:.1f} s of speech{date_note}{llr_note}"


@gallery.command(name="remove")
def remove_speaker(gallery: GalleryPath, name: str, /, *, recording: int | None = None) -> None:
    """Erase a person's name and voice from a gallery.

    Parameters
    ----------
    recording
        Erase only the recording of this number, which `gallery list GALLERY NAME` gives.
    """
    _open_gallery(gallery).remove(name, recording)
    print_message(
        f"Removed {'' if recording is None else f'recording {recording} of '}{name} from {gallery}."
    )


@gallery.command(name="rename")
def rename_speaker(database: GalleryPath, name: str, new_name: str, /) -> None:
    """Give a speaker a name, or another name."""
    _open_gallery(database).rename(name, new_name)
    print_message(f"Renamed {name} to {new_name}.")


@gallery.command(name="merge")
def merge_speakers(database: GalleryPath, source: str, target: str, /) -> None:
    """Make SOURCE part of TARGET, which keeps its name unless only SOURCE has one."""
    _open_gallery(database).merge(source, target)
    print_message(f"Merged {source} into {target}.")


@gallery.command(name="undo")
def undo_correction(database: GalleryPath, /) -> None:
    """Reverse the latest correction. Repeat it to go further back."""
    print_message(f"Undone: {_open_gallery(database).undo().description}.")
