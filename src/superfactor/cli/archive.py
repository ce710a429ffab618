"""The commands of an archive: `index`, `speakers`, `export`, `clips` and the corrections."""

from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import App, Parameter

from superfactor.cli.gallery import check_new_path, merge_speakers, rename_speaker, undo_correction
from superfactor.cli.options import (
    ArchivePath,
    CoreCount,
    Flag,
    Force,
    Json,
    ModelName,
    OptionalOutput,
    Output,
    get_exit_status,
)
from superfactor.cli.terminal import offer_download, print_json, print_message, print_result
from superfactor.errors import InvalidArgumentError, NotFoundError
from superfactor.report.text import format_count, format_time

if TYPE_CHECKING:
    from superfactor.parallel import Jobs
    from superfactor.tasks.archive import Archive
    from superfactor.tasks.archive.results import IndexedSpeaker

APPEARANCE_COLUMNS = ("speaker", "is_named", "file", "seconds")


def _open_archive(path: Path, model: str | None = None) -> Archive:
    from superfactor.tasks.archive import Archive

    return Archive(path, model)


def index_recordings(
    archive: ArchivePath,
    /,
    *files: str,
    model: ModelName = None,
    jobs: CoreCount = None,
    scheduler: str | None = None,
    json: Json = False,
) -> int:
    """Analyse recordings once, and link their speakers in an archive, making it if need be.

    Parameters
    ----------
    files
        Recordings, or directories of them. Only what is new or changed is analysed.
    scheduler
        Use the Dask cluster at this address, such as tcp://HOST:8786.
    """
    if not files:
        raise InvalidArgumentError("Give an archive and recordings: index archive.db DIRECTORY")
    if scheduler and jobs is not None:
        raise InvalidArgumentError("A cluster sets its own threads. Leave out --jobs.")
    if check_new_path(archive):
        offer_download(model, json=json)
    opened = _open_archive(archive, model)
    with ExitStack() as stack:
        executor: Jobs = jobs
        if scheduler:
            from superfactor.cluster import Cluster

            executor = stack.enter_context(Cluster(scheduler))
        result = opened.index(files, jobs=executor)
    for problem in result.problems.values():
        print_message(f"Not indexed: {problem}")
    if json:
        print_json(vars(result))
    else:
        counts = {
            "added": result.added,
            "updated": result.updated,
            "moved": result.moved,
            "copied": result.copies,
            "unchanged": result.unchanged,
            "removed earlier (name a file to add it again)": result.excluded,
            "missing": result.missing,
            "failed": result.problems,
        }
        summary = opened.get_summary()
        files_line = ", ".join(f"{len(items):,} {kind}" for kind, items in counts.items() if items)
        print_result(
            f"Files: {files_line or 'none'}."
            f"\n{archive} holds {format_count(summary.recording_count, 'recording')}, "
            f"{format_count(summary.speaker_count, 'speaker')} and "
            f"{format_count(summary.suggestion_count, 'suggested link')}. Model: {result.model}."
        )
    return get_exit_status(result.problems)


def list_speakers(
    archive: ArchivePath,
    name: str | None = None,
    /,
    *,
    json: Json = False,
    output: OptionalOutput = None,
    force: Force = False,
) -> None:
    """List everyone in an archive, by speech duration, or the recordings of one speaker.

    Parameters
    ----------
    name
        A speaker, such as Ann or "unknown 17".
    output
        Write a .csv file, with a row for each speaker in each recording.
    """
    from superfactor.io import outputs

    file_format = outputs.FileFormat("a list of appearances")
    if output and output.suffix.lower() != ".csv":
        raise InvalidArgumentError(f"{output} must end in .csv. For JSON, give --json.")
    outputs.check_outputs([(output, file_format)], [archive], force=force)
    opened = _open_archive(archive)
    speakers = opened.list_indexed_speakers() if name is None else [opened.get_speaker(name)]
    if name is None and not json and not output:
        print_result("\n".join(map(_format_speaker, speakers)) or "Nobody is indexed.")
        return
    seconds = defaultdict[int, Counter[str]](Counter)
    for appearance in opened.list_appearances(speaker=name):
        seconds[appearance.speaker_id].update({appearance.file: appearance.seconds})
    records: list[dict[str, Any]] = [
        vars(speaker)
        | {
            "recordings": [
                {"file": file, "seconds": round(total, 2)}
                for file, total in seconds[speaker.id].most_common()
            ]
        }
        for speaker in speakers
    ]
    if output:
        from superfactor.report.records import format_records

        rows = (
            record | {"speaker": record["name"]} | recording
            for record in records
            for recording in record["recordings"] or [{}]
        )
        outputs.write_text(
            output, format_records(APPEARANCE_COLUMNS, rows), file_format, force=force
        )
        print_message(f"Wrote {format_count(len(records), 'speaker')} to {output}.")
    if json:
        print_json({"speakers": records, "model": opened.model_name})
    elif not output:
        lines = (
            f"  {format_time(row['seconds']):>9}  {row['file']}" for row in records[0]["recordings"]
        )
        print_result("\n".join([_format_speaker(speakers[0]), *lines]))


def _format_speaker(speaker: IndexedSpeaker) -> str:
    recordings = format_count(speaker.recording_count, "recording")
    return f"{speaker.name}: {format_time(speaker.seconds)} in {recordings}"


def export_turns(
    archive: ArchivePath,
    file: str,
    /,
    *,
    output: Output,
    transcript: Flag = False,
    force: Force = False,
) -> None:
    """Write who speaks when in an indexed recording, with the archive's names and corrections.

    Parameters
    ----------
    file
        The recording's path, or its name if that is unique.
    output
        A .rttm, .csv, .json, .TextGrid, .eaf or .txt file; for the transcript, .srt, .vtt or .md.
    transcript
        Write the transcript, in a format that can also hold plain turns.
    """
    _open_archive(archive).export(file, output, transcript=transcript, force=force)
    print_message(f"Wrote {output}.")


def write_clips(archive: ArchivePath, name: str, /, *, output: Output, force: Force = False) -> int:
    """Write a speaker's turns as WAV files, with clips.csv of their sources and times.

    Parameters
    ----------
    name
        A speaker, such as Ann or "unknown 17".
    output
        The directory.
    """
    clips = _open_archive(archive).write_clips(name, output, force=force)
    written_count = sum(clip.name is not None for clip in clips)
    print_message(f"Wrote {format_count(written_count, 'clip')} and clips.csv to {output}.")
    return get_exit_status([clip for clip in clips if clip.problem])


archive = App(name="archive", help="Correct who is who in an archive, or erase part of it.")
archive.command(rename_speaker, name="rename")
archive.command(merge_speakers, name="merge")
archive.command(undo_correction, name="undo")


@archive.command(name="detach")
def detach_appearance(archive: ArchivePath, name: str, file: str, /) -> None:
    """Make a speaker's turns in one recording a new speaker, who is never linked back."""
    opened = _open_archive(archive)
    if not (appearances := opened.list_appearances(speaker=name, recording=file)):
        raise NotFoundError(
            f"{name} is not in {file}. `superfactor speakers` lists where they are."
        )
    for appearance in appearances:
        print_message(
            f"In {file}, {appearance.speaker} is now {opened.detach(appearance.id).name}."
        )


@archive.command(name="reassign")
def reassign_turn(
    archive: ArchivePath,
    file: str,
    time: str,
    name: str | None = None,
    /,
    *,
    source: Annotated[str | None, Parameter(name="--from")] = None,
) -> None:
    """Give one turn to another speaker.

    Parameters
    ----------
    time
        Any time within the turn, as 61.5 or 1:01.5.
    name
        The right speaker. By default, a new one.
    source
        Where turns overlap, the speaker who has the turn now.
    """
    from superfactor.io.text import parse_seconds

    opened, seconds = _open_archive(archive), parse_seconds(time, "TIME")
    all_turns = opened.list_turns(recording=file, speaker=source)
    # Times are printed to a tenth of a second.
    turns = [turn for turn in all_turns if turn.start - 0.05 <= seconds < turn.end - 0.05]
    if not turns:
        raise NotFoundError(f"{file} has no turn at {time}. `superfactor export` lists its turns.")
    if len({turn.speaker_id for turn in turns}) > 1:
        names = " and ".join(turn.speaker for turn in turns)
        raise InvalidArgumentError(f"{names} speak at {time}. Pick one with --from NAME.")
    turn = opened.reassign(turns[-1].id, name)
    print_message(f"{format_time(turn.start)}-{format_time(turn.end)} is now {turn.speaker}.")


@archive.command(name="suggestions")
def list_suggestions(
    archive: ArchivePath, name: str | None = None, /, *, json: Json = False
) -> None:
    """List the links that were too doubtful to make, for everyone or for one speaker."""
    from superfactor.report.support import describe_support

    records = [
        {"id": item.id, "first": item.first.name, "second": item.second.name, "llr": item.llr}
        | {"support": describe_support(item.llr)}
        for item in _open_archive(archive).list_suggestions(name)
    ]
    if json:
        print_json({"suggestions": records})
    else:
        lines = map("{id}: {first} and {second}, llr {llr:.1f}, {support}".format_map, records)
        print_result("\n".join(lines) or "There are no suggestions.")


@archive.command(name="accept")
def accept_suggestion(archive: ArchivePath, suggestion: int, /) -> None:
    """Merge the two speakers of a suggestion, which is given by its number."""
    print_message(
        f"Merged. {_format_speaker(_open_archive(archive).accept_suggestion(suggestion))}."
    )


@archive.command(name="reject")
def reject_suggestion(archive: ArchivePath, suggestion: int, /) -> None:
    """Keep the two speakers of a suggestion apart from now on."""
    _open_archive(archive).reject_suggestion(suggestion)
    print_message(f"Rejected suggestion {suggestion}.")


@archive.command(name="history")
def list_corrections(archive: ArchivePath, /, *, json: Json = False) -> None:
    """List the corrections that can be undone, the latest first."""
    corrections = _open_archive(archive).list_corrections()
    if json:
        print_json({"corrections": [vars(item) for item in corrections]})
    else:
        lines = (f"{item.created} UTC: {item.description}" for item in corrections)
        print_result("\n".join(lines) or "There are no corrections.")


@archive.command(name="remove")
def remove_item(
    archive: ArchivePath, name: str | None = None, /, *, file: str | None = None
) -> None:
    """Erase a speaker or a recording, and the history of corrections. This cannot be undone.

    Parameters
    ----------
    name
        The speaker whose name, voice data and words to erase.
    file
        The recording to erase from the archive. The audio file stays.
    """
    if name is not None and file is None:
        _open_archive(archive).remove(name)
    elif file is not None and name is None:
        _open_archive(archive).remove_recording(file)
    else:
        raise InvalidArgumentError("Give either a speaker's name, or --file and a recording.")
    print_message(f"Removed {name or file} from {archive}.")
