"""The requested time range of a source, with its limit checks, errors and warnings."""

from contextvars import ContextVar
from dataclasses import dataclass, field

from superfactor.diagnostics import warn
from superfactor.errors import InvalidArgumentError, LimitExceededError, UnreadableAudioError

# Limits well above real use, so that a wrong header is refused before it costs anything.
MAX_HOURS = 24
MAX_CHANNELS = 64
MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1_000, 768_000
#: A lower limit for one context, such as a request to the server.
max_duration_seconds: ContextVar[float] = ContextVar("max_duration_seconds", default=float("inf"))


@dataclass(frozen=True)
class TimeRange:
    """Seconds `start` to `end` of the source that messages call `name`."""

    name: str
    start: float = 0.0
    end: float | None = None
    #: The warnings already logged, because a long recording is decoded more than once.
    warnings: set[str] = field(default_factory=set)
    #: Whether to log none, because the audio is only probed.
    is_quiet: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.start < (float("inf") if self.end is None else self.end):
            raise InvalidArgumentError(
                f"{self.name} runs from {self.start} s to {self.end} s. "
                "Give a start of 0 or more, and an end after it."
            )

    def to_indices(self, rate: float, length: int = 1 << 62) -> range:
        stop = length if self.end is None else round(min(length, self.end * rate))
        return range(round(min(length, self.start * rate)), stop)

    def log_warning(self, message: str) -> None:
        if message not in self.warnings and not self.is_quiet:
            self.warnings.add(message)
            warn(f"{self.name} {message}.")

    def log_damage(self, cause: str) -> None:
        self.log_warning(f"is damaged or cut short ({cause}). All that decodes is used")

    def make_decode_error(self, cause: object) -> UnreadableAudioError:
        return UnreadableAudioError(
            f"{self.name} is not audio in a known format, or is damaged or cut short "
            f"({str(cause).rstrip('.')}). Copy it again, or convert it to WAV or FLAC."
        )

    def make_empty_error(self) -> UnreadableAudioError:
        if self.start:
            return UnreadableAudioError(
                f"{self.name} has no audio from {self.start:g} s on. "
                "Check its start and end, which are in seconds."
            )
        return UnreadableAudioError(f"{self.name} is empty: it has no audio. Replace or remove it.")

    def check_duration(self, seconds: float, max_hours: int = MAX_HOURS) -> None:
        if seconds > (limit := min(max_hours * 3600, max_duration_seconds.get())):
            raise LimitExceededError(
                f"{self.name} lasts, or claims to last, more than the limit of "
                f"{limit / 3600:g} hours. "
                "Cut it into shorter files, or convert it again if its header is wrong."
            )

    def check_shape(self, rate: float, channels: int = 1, frames: int = 0) -> None:
        if not MIN_SAMPLE_RATE <= rate <= MAX_SAMPLE_RATE:
            raise UnreadableAudioError(
                f"{self.name} claims a sample rate of {rate} Hz, outside {MIN_SAMPLE_RATE:,} to "
                f"{MAX_SAMPLE_RATE:,}. Correct the rate, or convert the file again."
            )
        if channels > MAX_CHANNELS:
            raise LimitExceededError(
                f"{self.name} claims {channels:,} channels, and the limit is {MAX_CHANNELS}. "
                "Save the speaker's channel on its own."
            )
        self.check_duration(frames / rate)
