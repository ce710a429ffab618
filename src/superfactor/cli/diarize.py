"""`superfactor diarize`."""

import heapq
from pathlib import Path
from typing import TYPE_CHECKING

from superfactor.cli.options import (
    Channel,
    CoreCount,
    Flag,
    Force,
    ModelName,
    OptionalOutput,
    is_single_file,
    parse_time_option,
)
from superfactor.cli.results import (
    Destination,
    collect_inputs,
    describe_populations,
    format_time_range,
)
from superfactor.cli.terminal import offer_download, print_message
from superfactor.data import Segment
from superfactor.data.transcripts import TranscriptSegment
from superfactor.errors import SuperfactorError
from superfactor.parallel import use_executor
from superfactor.report.support import describe_support
from superfactor.report.text import format_count, format_time, format_time_ranges

if TYPE_CHECKING:
    from superfactor.tasks.diarization import Diarization
    from superfactor.tasks.exports import Annotation


def diarize_recordings(
    *files: str,
    output: OptionalOutput = None,
    transcript: Path | None = None,
    speakers: int | None = None,
    min_speakers: int | None = None,
    max_speakers: int | None = None,
    exclusive: Flag = False,
    gallery: Path | None = None,
    json: Flag = False,
    report: Path | None = None,
    model: ModelName = None,
    channel: Channel = None,
    start: str | None = None,
    end: str | None = None,
    jobs: CoreCount = None,
    force: Force = False,
) -> int:
    """Say who speaks when.

    Parameters
    ----------
    files
        Audio files or directories. The channels of a call are separated.
    output
        Write .rttm, .csv or .json; for one file also .TextGrid, .eaf or .txt (Audacity's labels);
        with a transcript also .srt, .vtt or .md.
    transcript
        Put the speakers on this transcript: SRT, WebVTT, or the JSON of a Whisper program.
    speakers
        How many speak in each file. By default it finds out.
    min_speakers
        The fewest speakers to find in each file.
    max_speakers
        The most speakers to find in each file.
    exclusive
        Give each moment to one speaker only. By default, turns may overlap.
    gallery
        Name the speakers who are enrolled in this gallery.
    json
        Print JSON: an object for one file, and a list of them for several or a directory.
    report
        Write a page with a timeline, on which a click plays that turn.
    start
        Where to start in each file, as 61.5 or 1:01.5.
    end
        Where to end.
    """
    from superfactor.io.transcripts import read_transcript
    from superfactor.tasks import diarization, exports

    start_seconds = parse_time_option(start, "--start")
    end_seconds = parse_time_option(end, "--end")
    recordings = collect_inputs(files, channel)
    file_names, as_list = [recording.id for recording in recordings], not is_single_file(files)
    if transcript:
        exports.require_single_recording(file_names)
    destination = Destination(exports.DIARIZATION, output, json, force, report).check_paths(
        recordings, model, gallery, transcript
    )
    extension = output and exports.select_export_format(
        output, file_names, has_transcript=bool(transcript)
    )
    text = read_transcript(transcript) if transcript else None
    offer_download(model or gallery, json=json)
    outcomes = diarization.diarize_recordings(
        recordings,
        speakers=speakers,
        min_speakers=min_speakers,
        max_speakers=max_speakers,
        exclusive=exclusive,
        gallery=gallery,
        model=model,
        start=start_seconds,
        end=end_seconds,
        jobs=jobs,
    )
    items = [
        exports.Failure(file, outcome)
        if isinstance(outcome, SuperfactorError)
        else exports.build_annotation(outcome, text, start=start_seconds or 0)
        for file, outcome in outcomes.items()
    ]
    annotations = {
        recording: item
        for recording, item in zip(recordings, items, strict=True)
        if isinstance(item, exports.Annotation)
    }
    errors = [item.error for item in items if isinstance(item, exports.Failure)]
    if output and extension:
        media_url = exports.get_media_url(file_names[0], output)
        destination.write_file(
            exports.format_export(items, extension, as_list=as_list, media_url=media_url)
        )
    if report:
        from superfactor.report.speaker_pages import write_diarization_page

        with use_executor(jobs):
            message = write_diarization_page(
                report,
                {recording: item.result for recording, item in annotations.items()},
                model=next(iter(annotations.values())).result.model,
                errors=errors,
                start=start_seconds,
                end=end_seconds,
                transcripts={
                    recording: item.text_segments for recording, item in annotations.items()
                },
                inputs=destination.inputs,
                force=force,
            )
        print_message(message)
    lines = [line for item in annotations.values() for line in ("", *_format_annotation(item))]
    summary = [line for item in annotations.values() for line in _format_summary(item.result)]
    notes = describe_populations(*(item.result.population for item in annotations.values()))
    document = exports.to_json_document(items, as_list=as_list)
    return destination.print_results(document, lines[1:] + notes, summary + notes, errors)


def _format_summary(result: Diarization) -> list[str]:
    """Return a heading, and a line for each reason for which speech was left out."""
    speakers = format_count(len(result.speakers), "speaker") if result.speakers else "no speech"
    lines = [f"{result.file}: {speakers} in {format_time(result.seconds)}. Model: {result.model}."]
    for reason in dict.fromkeys(item.reason for item in result.excluded):
        ranges = [
            Segment(item.start, item.end) for item in result.excluded if item.reason == reason
        ]
        seconds = sum(segment.seconds for segment in ranges)
        lines.append(f"Left out as {reason}: {seconds:.1f} s, at {format_time_ranges(ranges)}.")
    return lines


def _format_segment(segment: Segment) -> str:
    time_range = format_time_range(segment.start, segment.end, segment.channel)
    text = f": {' '.join(segment.text.split())}" if isinstance(segment, TranscriptSegment) else ""
    return f"{time_range}  {segment.speaker or 'unknown'}{text}"


def _format_annotation(annotation: Annotation) -> list[str]:
    excluded = (
        Segment(item.start, item.end, f"(left out: {item.reason})", item.channel)
        for item in annotation.result.excluded
    )
    segments = heapq.merge(annotation.segments, excluded, key=lambda segment: segment.start)
    shares = [
        f"{speaker.share:9.0%} {format_time(speaker.seconds):>9}  {speaker.name}"
        + (
            ""
            if speaker.llr is None
            else f" (llr {speaker.llr:.1f}, {describe_support(speaker.llr)})"
        )
        for speaker in annotation.result.speakers
    ]
    return [*map(_format_segment, segments), *_format_summary(annotation.result), *shares]
