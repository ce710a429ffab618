"""The forms in which a caller gives one speaker's audio."""

from collections.abc import Sequence

from superfactor.data import Recording
from superfactor.errors import InvalidArgumentError
from superfactor.io.audio import to_recording
from superfactor.io.audio.sources import AudioLike, is_samples
from superfactor.pipeline.voiceprint import Voiceprint

#: One recording, or several of one person.
type SpeakerAudio = AudioLike | Sequence[AudioLike]


def to_recordings(
    audio: SpeakerAudio,
    channel: str | int | None = None,
    start: float | None = None,
    end: float | None = None,
) -> list[Recording]:
    """Return `audio`, which is one recording or a list of one speaker's, as a list."""
    items = list(audio) if isinstance(audio, list | tuple) and not is_samples(audio) else [audio]
    if not items:
        raise InvalidArgumentError("The list of recordings is empty. Give at least one.")
    if any(isinstance(item, Voiceprint) for item in items):
        raise TypeError("This takes recordings, not voiceprints: embed a person's audio together.")
    return [to_recording(item, channel, start=start, end=end) for item in items]  # type: ignore[arg-type]
