"""An archive's recordings and speakers as diarisations, transcripts and audio."""

from collections.abc import Iterator
from pathlib import Path

from superfactor.data.transcripts import Transcript
from superfactor.errors import NotFoundError
from superfactor.io.outputs import write_text
from superfactor.io.paths import PathLike
from superfactor.report.records import select_extension
from superfactor.storage.transcripts import read_segments
from superfactor.tasks.archive.catalog import ArchiveCatalog, RecordingKey, SpeakerKey
from superfactor.tasks.archive.results import Clip, IndexedRecording, Turn
from superfactor.tasks.archive.sources import locate_audio, read_sources
from superfactor.tasks.diarization import Diarization, summarize_speakers


class ArchiveExports(ArchiveCatalog):
    """The methods of `Archive` that give its content to other tools."""

    def list_files(self, recording: RecordingKey) -> list[Path]:
        """Return the absolute path of each file of `recording`, copies included."""
        with self._store.begin_read() as tables:
            sources = read_sources(tables, self._resolve_recording(tables, recording))
        return [self._paths.decode_path(source.path) for source in sources]

    def get_audio_path(self, recording: RecordingKey) -> Path:
        """Return a file with the audio of `recording`, or raise if all are missing or changed."""
        with self._store.begin_read() as tables:
            sources = read_sources(tables, self._resolve_recording(tables, recording))
        return locate_audio(self._paths, sources)

    def get_diarization(self, recording: RecordingKey) -> Diarization:
        """Return who speaks when in `recording`, with the archive's names and corrections."""
        stored = self.get_recording(recording)
        turns = tuple(turn.to_segment() for turn in self.list_turns(recording=stored.id))
        speakers = summarize_speakers(turns, {})
        return Diarization(
            stored.file, stored.seconds, speakers, turns, self.model_name, stored.warnings
        )

    def get_transcript(self, recording: RecordingKey) -> Transcript | None:
        """Return the transcript of `recording` with its speakers, or None if it has none."""
        with self._store.begin_read() as tables:
            segments = read_segments(tables, self._resolve_recording(tables, recording))
        return Transcript(segments) if segments else None

    def format_export(
        self, recording: RecordingKey, extension: str, *, transcript: bool = False
    ) -> str:
        """Return the text that `export` writes for a path that ends in `extension`."""
        return self._format_export(self.get_recording(recording), f"x{extension}", transcript, None)

    def export(
        self,
        recording: RecordingKey,
        path: PathLike,
        *,
        transcript: bool = False,
        force: bool = False,
    ) -> None:
        """Write the turns of `recording` to `path`, in a format of `write_diarization`.

        With `transcript`, or for .srt, .vtt and .md, write its transcript with the speakers.
        """
        from superfactor.tasks.exports import DIARIZATION, get_media_url

        stored = self.get_recording(recording)
        text = self._format_export(stored, path, transcript, get_media_url(stored.path, path))
        write_text(path, text, DIARIZATION, force=force)

    def _format_export(
        self, recording: IndexedRecording, path: PathLike, with_text: bool, media_url: str | None
    ) -> str:
        from superfactor.tasks import exports

        extensions = (*exports.TURN_EXTENSIONS, *exports.TRANSCRIPT_FORMATTERS)
        with_text |= select_extension(path, extensions) in exports.TRANSCRIPT_FORMATTERS
        if with_text and not recording.has_transcript:
            raise NotFoundError(
                f"{recording.file} has no transcript to write. Put one beside it, with the same "
                "stem, and index it again."
            )
        extension = exports.select_export_format(path, [recording.file], has_transcript=with_text)
        transcript = self.get_transcript(recording.id) if with_text else None
        annotation = exports.Annotation(self.get_diarization(recording.id), transcript)
        return exports.format_export([annotation], extension, media_url=media_url)

    def iter_clip_files(self, speaker: SpeakerKey) -> Iterator[tuple[str, bytes]]:
        """Return an iterator over the name and content of each file that `write_clips` writes."""
        from superfactor.tasks.archive.clips import iter_clip_files

        return iter_clip_files(self._require_turns(speaker), self.get_audio_path, [])

    def write_clips(
        self, speaker: SpeakerKey, directory: PathLike, *, force: bool = False
    ) -> list[Clip]:
        """Write each turn of `speaker` into `directory` as a WAV file, and list them in clips.csv.

        A turn whose recording is missing gets a `problem`, and the others are still written.
        """
        from superfactor.tasks.archive.clips import write_clip_files

        return write_clip_files(
            self._require_turns(speaker), self.get_audio_path, Path(directory), force
        )

    def _require_turns(self, speaker: SpeakerKey) -> list[Turn]:
        if not (turns := self.list_turns(speaker=speaker)):
            raise NotFoundError(f"{self.get_speaker(speaker).name} is in no indexed recording.")
        return turns
