"""`superfactor find`."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from superfactor.cli.options import Channel, CoreCount, Flag, Force, Json, ModelName, OptionalOutput
from superfactor.cli.results import (
    Destination,
    check_record_extension,
    collect_inputs,
    describe_populations,
    format_time_range,
)
from superfactor.cli.terminal import offer_download, print_message
from superfactor.data import Recording
from superfactor.errors import InvalidArgumentError, MultipleSpeakersError
from superfactor.io import outputs
from superfactor.parallel import use_executor
from superfactor.report.text import format_count, format_time

if TYPE_CHECKING:
    from superfactor.system import ModelLike, Voiceprint
    from superfactor.tasks.archive import Archive
    from superfactor.tasks.search import Search

HITS = outputs.FileFormat("a list of hits")
COLUMNS = ("file", "start", "end", "llr", "channel", "model", "support", "problem", "population")
ARCHIVE_COLUMNS = (*COLUMNS, "speaker", "text")


def find_speaker(
    known: str,
    /,
    *files: str,
    name: str | None = None,
    text: str | None = None,
    output: OptionalOutput = None,
    json: Json = False,
    report: Path | None = None,
    false_hits: float | None = None,
    speaker: int | None = None,
    single_speaker: Flag = False,
    model: ModelName = None,
    channel: Channel = None,
    jobs: CoreCount = None,
    force: Force = False,
) -> int:
    """Find where one person speaks, or who says a phrase.

    Parameters
    ----------
    known
        A recording of the person; or a gallery or an archive, followed by their name.
    files
        The audio files or directories to search, or one archive. With none, KNOWN is searched.
    name
        The person in the gallery or archive, if their name does not follow it.
    text
        Find this phrase in the transcripts of the archive KNOWN. The name is then optional.
    output
        Write the hits to this .csv or .json file.
    report
        Write a page with a timeline, on which a click plays that hit.
    false_hits
        The approximate limit on impostors that the whole search returns; 1 by default.
    speaker
        Of several voices in KNOWN, the one that `superfactor diarize` gives this number.
    single_speaker
        Use all the speech in KNOWN, even if it seems to hold several voices.
    """
    from superfactor.tasks import search
    from superfactor.tasks.archive import is_archive

    is_stored = name is not None or is_archive(known)
    if is_stored and name is None and files:
        name, files = files[0], files[1:]
    is_lookup = is_stored and not files
    if is_stored:
        _reject_option("--speaker", speaker, "A gallery's person is picked by name")
    if single_speaker and (is_stored or speaker is not None):
        raise InvalidArgumentError("The speaker is already selected. Leave out --single-speaker.")
    if is_lookup:
        _reject_option("--false-hits", false_hits, "An archive's speakers are already linked")
    else:
        _reject_option("--text", text, "Only `find ARCHIVE [NAME]` searches transcripts")
    archive = _open_archive([known] if is_lookup else files, model)
    if archive:
        _reject_option("--channel", channel, "An archive is searched as it was indexed")
    recordings = [] if archive else collect_inputs(files, channel)
    destination = Destination(HITS, output, json, force, report).check_paths(
        recordings, model, Path(known)
    )
    check_record_extension(output)
    options: dict[str, Any] = {"speaker": speaker, "force": single_speaker}
    if false_hits is not None:
        options["false_hits"] = false_hits
    with use_executor(jobs):
        if archive and is_lookup:
            result = _look_up_hits(archive, name, text)
        else:
            offer_download(model or name or archive, json=json)
            query, system = _load_query(known, name, model)
            try:
                if archive:
                    result = archive.find(query, **options)
                else:
                    result = search.find(query, recordings, model=system, **options)
            except MultipleSpeakersError as error:  # Here, --force only replaces an output.
                message = str(error).replace("`force=True`", "--single-speaker")
                raise MultipleSpeakersError(message) from error
        document = _write_hits(result, destination, ARCHIVE_COLUMNS if archive else COLUMNS)
        if report:
            recordings = _list_hit_recordings(archive, result) if archive else recordings
            _write_page(report, result, recordings, name or known, text, destination)
    summary = _format_summary(result)
    lines = [*map(_format_hit, document["hits"]), *summary]
    return destination.print_results(document, lines, summary, result.problems)


def _reject_option(flag: str, value: object, reason: str) -> None:
    if value is not None:
        raise InvalidArgumentError(f"{reason}. Leave out {flag}.")


def _open_archive(files: Sequence[str], model: str | None) -> Archive | None:
    """Return the archive that `files` names, or None if they are audio."""
    from superfactor.tasks.archive import Archive, is_archive

    if not (paths := [*filter(is_archive, files)]):
        return None
    if len(files) > 1:
        raise InvalidArgumentError(
            f"The archive {paths[0]} is searched alone. Search the other files separately, or add "
            "them with `superfactor index`."
        )
    if not (archive := Archive(paths[0], model)).get_summary().recording_count:
        raise InvalidArgumentError(
            f"{paths[0]} has no indexed recordings. Give a name and where to search, as in "
            f"`find {paths[0]} NAME FILE...`, or run `superfactor index` first."
        )
    return archive


def _load_query(
    known: str, name: str | None, model: str | None
) -> tuple[Recording | Voiceprint, ModelLike]:
    """Return the recording `known`, or the voiceprint of `name` in that gallery, and its model."""
    from superfactor.io.audio import to_recording
    from superfactor.tasks.gallery import Gallery

    if name is None:
        return to_recording(known), model
    gallery = Gallery(known, model)
    return gallery.get_voiceprint(name), gallery.system


def _look_up_hits(archive: Archive, name: str | None, text: str | None) -> Search:
    if text is not None:
        return archive.find_text(text, name)
    if name is None:
        raise InvalidArgumentError(
            f"Give a name or a phrase: find {archive.path} NAME, or find {archive.path} --text "
            "PHRASE. `superfactor speakers` lists the names."
        )
    return archive.find_speaker(name)


def _list_hit_recordings(archive: Archive, result: Search) -> list[Recording]:
    files = dict.fromkeys(hit.file for hit in result.hits)
    return [Recording(file, archive.get_recording(file).path) for file in files]


def _write_hits(result: Search, destination: Destination, columns: Sequence[str]) -> dict[str, Any]:
    """Write `result` to the output file, if there is one. Return its JSON object."""
    from superfactor.report.records import add_support

    hits = [add_support(vars(hit)) for hit in result.hits]
    failures = [{"file": file, "problem": message} for file, message in result.errors.items()]
    document = asdict(replace(result, hits=())) | {"hits": hits}
    common = {"model": result.model, "population": result.population}
    records = (record | common for record in [*hits, *failures])
    destination.write_records(document, columns, records)
    return document


def _write_page(
    path: Path,
    result: Search,
    recordings: Sequence[Recording],
    target: str,
    text: str | None,
    destination: Destination,
) -> None:
    from superfactor.report.speaker_pages import write_search_page

    message = write_search_page(
        path,
        result,
        recordings,
        target=target,
        title=text and f'Where "{text}" is said',
        summary=" ".join(_format_summary(result)),
        inputs=destination.inputs,
        force=destination.force,
    )
    print_message(message)


def _format_hit(hit: dict[str, Any]) -> str:
    fields = [
        format_time_range(hit["start"], hit["end"], hit["channel"]),
        hit["support"] and f"llr {hit['llr']:5.1f}",
        hit["file"],
        hit.get("speaker"),
        hit["support"] and f"({hit['support']})",
        hit.get("text") and f'"{" ".join(hit["text"].split())}"',
    ]
    return "  ".join(filter(None, fields))


def _format_summary(result: Search) -> list[str]:
    duration = format_time(sum(hit.end - hit.start for hit in result.hits))
    files = format_count(len({hit.file for hit in result.hits}), "file")
    hits = f"{format_count(len(result.hits), 'hit')} in {files}, {duration} in all"
    threshold = "" if result.threshold is None else f" for an llr of {result.threshold:.1f} or more"
    summary = (
        f"{hits if result else 'No hit'}. Searched {format_count(result.voices, 'voice')} in "
        f"{format_count(len(result.files), 'file')} ({format_time(sum(result.files.values()))})"
        f"{threshold}. Model: {result.model}."
    )
    return [summary, *describe_populations(result.population)]
