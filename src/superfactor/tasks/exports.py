"""Diarisations and their transcripts, in the format that an output's extension selects."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from urllib.parse import quote

from superfactor.data import Segment
from superfactor.data.transcripts import Transcript, TranscriptSegment
from superfactor.diagnostics import collect_warnings
from superfactor.errors import InvalidArgumentError, SuperfactorError, require_type
from superfactor.io import outputs
from superfactor.io.annotations.audacity import format_labels
from superfactor.io.annotations.eaf import format_eaf
from superfactor.io.annotations.textgrid import format_textgrid
from superfactor.io.annotations.tiers import to_single_line
from superfactor.io.audio.channels import format_channel, split_channel_suffix
from superfactor.io.paths import PathLike, require_path
from superfactor.io.rttm import escape_field, rttm_text
from superfactor.io.transcripts import assign_speakers, read_transcript
from superfactor.io.transcripts.markdown import format_markdown
from superfactor.io.transcripts.subtitles import format_srt, format_vtt
from superfactor.report.records import (
    add_support,
    describe_failure,
    format_json,
    format_records,
    select_extension,
)
from superfactor.report.text import format_list
from superfactor.tasks.diarization import Diarization

DIARIZATION = outputs.FileFormat("a diarisation")
CSV_COLUMNS = (
    *("file", "start", "end", "speaker", "channel", "llr", "support"),
    *("model", "problem", "population"),
)


@dataclass(frozen=True)
class Annotation:
    """One recording's diarisation, and its transcript with speakers if it has one."""

    result: Diarization
    transcript: Transcript | None = None
    #: The time at which the analysis started.
    start: float = 0

    @property
    def text_segments(self) -> Sequence[TranscriptSegment]:
        return self.transcript.segments if self.transcript else ()

    @property
    def segments(self) -> Sequence[Segment]:
        """The transcript's segments if there is one, or else the turns."""
        return self.text_segments if self.transcript else self.result.turns


class Failure(NamedTuple):
    """A recording that could not be processed."""

    file: str
    error: SuperfactorError


#: Returns the text of an annotation, given the URL of its recording.
type Formatter = Callable[[Annotation, str | None], str]

#: The formats that hold one recording.
TURN_FORMATTERS: dict[str, Formatter] = {
    ".TextGrid": lambda item, _: format_textgrid(item.segments, item.start + item.result.seconds),
    ".eaf": lambda item, media_url: format_eaf(item.segments, media_url),
    ".txt": lambda item, _: format_labels(item.segments),
}
TRANSCRIPT_FORMATTERS: dict[str, Formatter] = {
    ".srt": lambda item, _: format_srt(item.text_segments),
    ".vtt": lambda item, _: format_vtt(item.text_segments),
    ".md": lambda item, _: format_markdown(item.text_segments, PurePath(item.result.file).name),
}
TURN_EXTENSIONS = (".rttm", ".csv", ".json", *TURN_FORMATTERS)
TEXT_EXTENSIONS = (*TRANSCRIPT_FORMATTERS, ".csv", ".json", *TURN_FORMATTERS)


def write_diarization(
    results: Diarization | Iterable[Diarization],
    path: PathLike,
    *,
    transcript: Transcript | PathLike | None = None,
    audio: PathLike | None = None,
    force: bool = False,
) -> None:
    """Write the turns of `results`, or `transcript` with their speakers, to `path`.

    Parameters
    ----------
    results
        A result of `diarize`, or several.
    path
        Its extension selects the format: .rttm, .csv or .json; for one recording also .TextGrid,
        .eaf or .txt (Audacity's labels); with a transcript also .srt, .vtt or .md, but not .rttm.
    transcript
        The recording's transcript, or a file that `read_transcript` reads.
    audio
        The file that an EAF links to. By default, the one that the result names.
    force
        Replace a file that was edited, or that this call did not write.

    Examples
    --------
    >>> import superfactor as sf
    >>> sf.write_diarization(sf.diarize("interview.wav"), "interview.TextGrid")
    >>> Path("interview.TextGrid").read_text().count("IntervalTier")
    2
    """
    require_path(path, "the path of a file to write")
    result_list = list(results) if isinstance(results, Iterable) else [results]
    for result in result_list:
        require_type(result, Diarization, "results")
    extension = select_export_format(
        path, [result.file for result in result_list], has_transcript=transcript is not None
    )
    inputs = []
    if not isinstance(transcript, Transcript | None):
        inputs, transcript = [transcript], read_transcript(transcript)
    text = format_export(
        [build_annotation(result, transcript) for result in result_list],
        extension,
        as_list=not isinstance(results, Diarization),
        media_url=get_media_url(audio or result_list[0].file, path) if result_list else None,
    )
    outputs.write_text(path, text, DIARIZATION, inputs, force=force)


def build_annotation(
    result: Diarization,
    transcript: Transcript | None = None,
    *,
    start: float = 0,
) -> Annotation:
    """Return `result` with its speakers on `transcript`, and the warnings of that step."""
    with collect_warnings() as warnings:
        labeled = transcript and assign_speakers(transcript, result.turns)
    return Annotation(replace(result, warnings=(*result.warnings, *warnings)), labeled, start)


def get_media_url(audio: PathLike, output: PathLike) -> str | None:
    """Return the URL of the file `audio` relative to `output`, or None if it is not a file."""
    source = Path(split_channel_suffix(os.fspath(audio))[0]).resolve()
    if not source.is_file():
        return None
    try:
        relative = source.relative_to(Path(output).resolve().parent, walk_up=True)
    except ValueError:  # They are on two drives.
        return source.as_uri()
    return "./" + quote(os.fsencode(relative.as_posix()))


def select_export_format(
    path: PathLike, files: Sequence[str], *, has_transcript: bool = False
) -> str:
    """Return the extension of `path`, or raise an error if that format cannot hold `files`."""
    if has_transcript:
        require_single_recording(files)
        return select_extension(path, TEXT_EXTENSIONS, " For RTTM, leave out `transcript=`.")
    note = f" The formats {format_list([*TRANSCRIPT_FORMATTERS])} need `transcript=FILE`."
    extension = select_extension(path, TURN_EXTENSIONS, note)
    if extension in TURN_FORMATTERS and len(files) != 1:
        raise InvalidArgumentError(
            f"{path} can hold one recording, and there are {len(files):,}. Write .rttm, .csv or "
            ".json, or give one recording at a time."
        )
    if extension == ".rttm":
        assign_file_ids(files)
    return extension


def require_single_recording(files: Sequence[str]) -> None:
    """Raise an error unless there is one of `files` for a transcript to belong to."""
    if len(files) != 1:
        raise InvalidArgumentError(
            f"`transcript=` belongs to one recording, and there are {len(files):,}. Give one "
            "recording at a time."
        )


def assign_file_ids(files: Iterable[str]) -> dict[str, str]:
    """Return the RTTM id of each of `files`: its stem, or its path if two share a stem.

    >>> assign_file_ids(["a/x.wav", "b/x.wav", "call.wav:A", "call.wav:B"])
    {'a/x.wav': 'a/x.wav', 'b/x.wav': 'b/x.wav', 'call.wav:A': 'call', 'call.wav:B': 'call'}
    """
    paths = {file: PurePath(split_channel_suffix(file)[0]) for file in files}
    stem_counts = Counter(escape_field(path.stem) for path in set(paths.values()))
    file_ids, paths_by_id = {}, dict[str, PurePath]()
    for file, path in paths.items():
        stem = escape_field(path.stem)
        file_ids[file] = file_id = stem if stem_counts[stem] == 1 else escape_field(str(path))
        if (other_path := paths_by_id.setdefault(file_id, path)) != path:
            raise InvalidArgumentError(
                f"{other_path} and {path} would both have the RTTM id {file_id!r}. Rename one, "
                "or write .csv or .json."
            )
    return file_ids


def format_export(
    items: Sequence[Annotation | Failure],
    extension: str,
    *,
    as_list: bool = False,
    media_url: str | None = None,
) -> str:
    """Return the text of `items` for an `extension` that `select_export_format` returned.

    Only CSV and JSON hold failures. JSON is one object, unless `as_list` is true. An EAF links to
    `media_url`.
    """
    if extension == ".json":
        return format_json(to_json_document(items, as_list=as_list))
    annotations = [item for item in items if isinstance(item, Annotation)]
    if extension == ".csv":
        has_text = any(annotation.transcript for annotation in annotations)
        columns = (*CSV_COLUMNS, "text") if has_text else CSV_COLUMNS
        return format_records(columns, (row for item in items for row in _to_csv_rows(item)))
    if extension == ".rttm":
        files = [item.file if isinstance(item, Failure) else item.result.file for item in items]
        return rttm_text(_group_turns_by_id([item.result for item in annotations], files))
    return (TURN_FORMATTERS | TRANSCRIPT_FORMATTERS)[extension](annotations[0], media_url)


def to_json_document(items: Sequence[Annotation | Failure], *, as_list: bool) -> object:
    """Return the JSON value of `items`: a list, or else the object of the only one."""
    objects = [_to_json_object(item) for item in items]
    return objects if as_list else objects[0]


def _to_json_object(item: Annotation | Failure) -> dict[str, Any]:
    """Return the diarisation's fields and any transcript's, with Whisper's keys for the latter."""
    if isinstance(item, Failure):
        return describe_failure(*item)
    fields = asdict(item.result)
    fields["speakers"] = [add_support(speaker) for speaker in fields["speakers"]]
    if item.transcript:
        fields["language"] = item.transcript.language
        fields["segments"] = [
            vars(segment)
            | {
                "words": [
                    {"word": text, "start": start, "end": end} for text, start, end in segment.words
                ]
            }
            for segment in item.transcript.segments
        ]
    return fields


def _to_csv_rows(item: Annotation | Failure) -> Iterator[dict[str, Any]]:
    if isinstance(item, Failure):
        yield describe_failure(*item)
        return
    common = {key: getattr(item.result, key) for key in ("file", "model", "population")}
    if not item.segments:
        yield common
    llrs: dict[str | None, float | None] = {
        speaker.name: speaker.llr for speaker in item.result.speakers
    }
    for segment in item.segments:
        text = to_single_line(segment.text) if isinstance(segment, TranscriptSegment) else None
        yield add_support(common | vars(segment) | {"llr": llrs.get(segment.speaker), "text": text})


def _group_turns_by_id(
    results: Sequence[Diarization], files: Sequence[str]
) -> dict[str, list[Segment]]:
    """Return the turns of `results` by RTTM id. `files` includes those that failed.

    Channels that were passed separately share an id but are numbered independently, so the names of
    their unknown speakers get the channel as a suffix.
    """
    file_ids = assign_file_ids(files)
    id_counts = Counter(file_ids.values())
    turns: dict[str, list[Segment]] = {}
    for result in results:
        file_id, channel = file_ids[result.file], split_channel_suffix(result.file)[1]
        is_shared = id_counts[file_id] > 1 and channel is not None
        names: dict[str | None, str] = {
            speaker.name: f"{speaker.name} {format_channel(channel or 0)}"
            for speaker in result.speakers
            if is_shared and speaker.llr is None
        }
        turns.setdefault(file_id, []).extend(
            replace(turn, speaker=names.get(turn.speaker, turn.speaker)) for turn in result.turns
        )
    return turns
