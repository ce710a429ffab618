"""The pages of `diarize --report` and `find --report`: a timeline for each recording."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from superfactor.data import Recording, Segment
from superfactor.data.transcripts import TranscriptSegment
from superfactor.errors import OutputError
from superfactor.io import checksums, outputs
from superfactor.io.escaping import escape_unprintable
from superfactor.io.paths import PathLike
from superfactor.parallel import get_executor
from superfactor.report.page import (
    check_page_path,
    compute_csp_hash,
    read_resource,
    render_template,
)
from superfactor.report.support import SUPPORT_SCALE, describe_support, format_ratio
from superfactor.report.text import format_count, format_time
from superfactor.report.timeline_data import build_timeline_data, distribute_text

if TYPE_CHECKING:
    from superfactor.tasks.diarization import Diarization
    from superfactor.tasks.search import Hit, Search

PLAYBACK_COPY = outputs.FileFormat("a page's audio", private=True)
#: The files in `static` that a page inlines. Each module follows those that it imports.
STYLES = ("theme.css", "timeline.css")
MODULES = ("elements.js", "lanes.js", "player.js", "timeline.js")


@dataclass(frozen=True)
class Timeline:
    """The `turns` of `recording` from `start` to `end`, in seconds from the start of its file."""

    recording: Recording
    start: float
    end: float
    turns: Sequence[Segment]
    #: The log-likelihood ratio of each speaker that was identified.
    llrs: Mapping[str, float]
    cues: Sequence[TranscriptSegment] = ()
    warnings: Sequence[str] = ()

    def to_data(self, audio: AudioSource) -> dict[str, Any]:
        """Return the data of the timeline element, which plays `audio`."""
        notes = (
            {} if self.cues else {name: describe_support(llr) for name, llr in self.llrs.items()}
        )
        texts = distribute_text(self.turns, self.cues)
        data = build_timeline_data(self.turns, self.start, self.end, texts=texts, notes=notes)
        return data | {"audio": {"offset": audio.offset, "urls": audio.urls}}


@dataclass(frozen=True)
class AudioSource:
    """The URL of each channel, and under "" of all together. Each starts at `offset` seconds."""

    urls: Mapping[str, str] = field(default_factory=dict)
    offset: float = 0.0
    #: The files to write and their audio, if the original cannot be played.
    copies: Mapping[Path, Recording] = field(default_factory=dict)
    copy_reason: str | None = None


@dataclass(frozen=True)
class SpeakerPage:
    title: str
    subtitle: str
    timelines: Sequence[Timeline]
    errors: Sequence[object]
    files_without_hits: Sequence[str] = ()


def check_timeline_path(
    path: Path, inputs: Sequence[PathLike | None] = (), *, force: bool = False
) -> None:
    """Raise an error if the page at `path`, or the audio beside it, could not be written."""
    check_page_path(path, [], inputs, force=force)
    if (directory := get_audio_directory(path)).exists() and not directory.is_dir():
        raise OutputError(
            f"{directory} exists, but the page needs that name for a directory. "
            "Choose another name for the page."
        )


def get_audio_directory(page_path: Path) -> Path:
    """Return the directory for the playback copies of the page at `page_path`."""
    return page_path.with_name(f"{page_path.name}.audio")


def write_diarization_page(
    path: Path,
    results: Mapping[Recording, Diarization],
    *,
    model: str,
    errors: Iterable[object] = (),
    start: float | None = None,
    end: float | None = None,
    transcripts: Mapping[Recording, Sequence[TranscriptSegment]] | None = None,
    inputs: Sequence[PathLike] = (),
    force: bool = False,
) -> str:
    """Write the page of `results`, which cover `start` to `end`. Return a message for the user."""
    timelines = [
        Timeline(
            replace(recording, start=start, end=end),
            start or 0.0,
            (start or 0.0) + result.seconds,
            result.turns,
            {speaker.name: speaker.llr for speaker in result.speakers if speaker.llr is not None},
            (transcripts or {}).get(recording, ()),
            result.warnings,
        )
        for recording, result in results.items()
    ]
    page = SpeakerPage("Who spoke when", f"Model: {model}.", timelines, list(errors))
    return write_page(path, page, inputs, force=force)


def write_search_page(
    path: Path,
    search: Search,
    recordings: Sequence[Recording],
    *,
    target: str,
    summary: str,
    title: str | None = None,
    inputs: Sequence[PathLike] = (),
    force: bool = False,
) -> str:
    """Write the page of a `search` of `recordings` for `target`. Return a message for the user."""
    hits_by_file = defaultdict(list)
    for hit in search.hits:
        hits_by_file[hit.file].append(hit)
    timelines = [
        _build_hit_timeline(recording, search.files[recording.id], hits, target)
        for recording in recordings
        if (hits := hits_by_file.get(recording.id))
    ]
    timelines.sort(key=lambda timeline: -max(timeline.llrs.values(), default=0))
    files_without_hits = [file for file in search.files if file not in hits_by_file]
    page = SpeakerPage(
        title or f"Where {target} speaks", summary, timelines, search.problems, files_without_hits
    )
    return write_page(path, page, inputs, force=force)


def _build_hit_timeline(
    recording: Recording, seconds: float, hits: Sequence[Hit], target: str
) -> Timeline:
    """Return a lane for each matching voice, whose hits share their `llr`.

    The hits of an archive also have a `speaker` and `text`, and may have no `llr`.
    """
    hits = sorted(hits, key=lambda hit: hit.start)
    voices = [(getattr(hit, "speaker", None) or target, hit.llr) for hit in hits]
    name_counts = Counter(name for name, _ in set(voices))
    labels = {
        (name, llr): f"{name} (voice {number})" if name_counts[name] > 1 else name
        for number, (name, llr) in enumerate(dict.fromkeys(voices), 1)
    }
    turns = [
        TranscriptSegment(hit.start, hit.end, labels[voice], hit.channel, getattr(hit, "text", ""))
        for hit, voice in zip(hits, voices, strict=True)
    ]
    llrs = {label: llr for (_, llr), label in labels.items() if llr is not None}
    return Timeline(recording, 0.0, seconds, turns, llrs, [turn for turn in turns if turn.text])


def write_page(
    path: Path, page: SpeakerPage, inputs: Sequence[PathLike] = (), *, force: bool = False
) -> str:
    """Write `page` at `path`, with any audio copies. Return a message for the user."""
    check_timeline_path(path, inputs, force=force)
    sources = list(get_executor().map(lambda timeline: _plan_audio(timeline, path), page.timelines))
    copies = {file: recording for source in sources for file, recording in source.copies.items()}
    directory = get_audio_directory(path)
    if copies:
        _write_copies(copies, inputs)
    outputs.write_text(path, _render_page(path, page, sources), outputs.PAGE, inputs, force=force)
    for stale_copy in set(directory.glob("*.weba")) - copies.keys():
        if checksums.find_record(stale_copy, PLAYBACK_COPY.name) is not None:
            stale_copy.unlink()
    if not copies:
        return f"Wrote {path}."
    reasons = [source.copy_reason for source in sources if source.copy_reason]
    return (
        f"Wrote {path}. It plays a copy of {format_count(len(reasons), 'recording')}, in "
        f"{directory}, because {', or '.join(dict.fromkeys(reasons))}. Delete the two together."
    )


def _plan_audio(timeline: Timeline, page_path: Path) -> AudioSource:
    """Return the source file as the audio of `timeline` if it can serve, and otherwise copies."""
    from superfactor.report.playback import find_copy_reason  # PyAV is slow to import.

    if not timeline.turns:
        return AudioSource()
    recording = timeline.recording
    turn_channels = {turn.channel for turn in timeline.turns}
    channels: dict[str, int | None] = {
        str(channel): channel for channel in turn_channels if channel is not None
    }
    channels[""] = recording.channel
    if (reason := find_copy_reason(recording, channels.values(), timeline.end)) is None:
        assert isinstance(recording.source, Path)
        try:
            return AudioSource(dict.fromkeys(channels, _get_url(recording.source, page_path)))
        except ValueError:
            reason = "the file is on another drive"
    # The name depends on the content, so an interrupted run cannot mismatch a page and its audio.
    identity = repr((recording.id, recording.channel, timeline.start, timeline.end, timeline.turns))
    stem = hashlib.sha256(identity.encode()).hexdigest()[:12]
    paths = {
        channel: get_audio_directory(page_path)
        / f"{stem}-{'all' if channel is None else channel}.weba"
        for channel in channels.values()
    }
    return AudioSource(
        {key: _get_url(paths[channel], page_path) for key, channel in channels.items()},
        timeline.start,
        {file: replace(recording, channel=channel) for channel, file in paths.items()},
        reason,
    )


def _get_url(file: Path, page_path: Path) -> str:
    """Return the URL of `file` relative to `page_path`, so that both can be moved together."""
    relative_path = os.path.relpath(file.parent.resolve() / file.name, page_path.parent.resolve())
    return quote(os.fsencode(relative_path.replace(os.sep, "/")))


def _write_copies(copies: Mapping[Path, Recording], inputs: Sequence[PathLike]) -> None:
    from superfactor.report.playback import write_copy

    def write_file(path: Path) -> None:
        with outputs.write_output(path, PLAYBACK_COPY, inputs) as temporary_path:
            write_copy(copies[path], temporary_path)

    list(get_executor().map(write_file, list(copies), "Copying audio for the page"))


def _render_page(path: Path, page: SpeakerPage, sources: Sequence[AudioSource]) -> str:
    style, modules = (
        "\n".join(read_resource(f"static/{name}") for name in names) for names in (STYLES, MODULES)
    )
    # The modules are joined into one, because a page that is opened from a file cannot import.
    script = re.sub(r"(?m)^import .*\n", "", modules)
    return render_template(
        "speaker_page.html",
        path,
        page=page,
        audio_sources=sources,
        audio_directory=get_audio_directory(path),
        support_scale=SUPPORT_SCALE,
        describe_llr=describe_llr,
        format_count=format_count,
        format_message=_format_message,
        format_time=format_time,
        style=style,
        style_hash=compute_csp_hash(style),
        script=script,
        script_hash=compute_csp_hash(script),
    )


def describe_llr(llr: float) -> str:
    """Return the verbal strength of `llr`, with its ratio to two significant digits.

    >>> describe_llr(8.37)
    'strong support for the same speaker (likelihood ratio 4,300; llr 8.4)'
    """
    return f"{describe_support(llr)} (likelihood ratio {format_ratio(llr)}; llr {llr:.1f})"


def _format_message(message: object) -> str:
    """Return `message` as printable text, with its paths relative to the working directory."""
    prefix = re.escape(os.path.join(Path.cwd(), ""))  # noqa: PTH118 (keeps the separator)
    return escape_unprintable(re.sub(rf"(?<![^\s'\"(]){prefix}", "", str(message)))
