"""Channel names: letters, numbers, `mix` and tracks."""

import re
import string

from superfactor.errors import InvalidArgumentError, InvalidInputError

#: The value of `Recording.channel` for the mean of all channels. Track N is `MIX - N`.
MIX = -1
#: The longest delay of a line's echo, in seconds.
MAX_ECHO_SECONDS = 0.5
_TRACK_PATTERN = r"track ?([1-9][0-9]?)"


def parse_channel(value: str | int | None, location: str | None = None) -> int | None:
    """Return 0 for A, left or 0; 1 for B, right or 1; `MIX` for mix; `MIX - 2` for track2."""
    name = "" if value is None else str(value).strip().lower()
    name = {"left": "a", "l": "a", "right": "b", "r": "b"}.get(name, name)
    if not name:
        return None
    if name == "mix":
        return MIX
    if track := re.fullmatch(_TRACK_PATTERN, name):
        return MIX - int(track[1])
    if re.fullmatch(r"[a-h]", name):
        return string.ascii_lowercase.index(name)
    if number := re.fullmatch(r"([0-9]{1,2})([.,]0+)?", name):
        return int(number[1])
    error_type = InvalidInputError if location else InvalidArgumentError
    raise error_type(
        f"{location or '`channel=`'}: {value!r} is not a channel. "
        "Write A or B, a number from 0, mix, or a track such as track2. "
        "A column that describes the line or microphone needs another name than 'channel'."
    )


def get_track_number(channel: int | None) -> int | None:
    """Return the number, from 1, of the track that `channel` selects as a whole, or None."""
    return MIX - channel if channel is not None and channel < MIX else None


def format_channel(channel: int) -> str:
    """Return the name of `channel` that `parse_channel` reads back."""
    if channel < 0:
        return "mix" if channel == MIX else f"track{get_track_number(channel)}"
    return string.ascii_uppercase[channel] if channel < 8 else str(channel)


def split_channel_suffix(name: str) -> tuple[str, int | None]:
    """Split 'call.sph:B' into ('call.sph', 1). A name with no suffix gives (name, None)."""
    # Channels after H are numbers, as the ends of ids can be, so they must follow an extension.
    match = re.fullmatch(rf"(?i)(.+):([a-h]|{_TRACK_PATTERN})", name) or re.fullmatch(
        r"(?i)(.+\.(?!ark)[a-z][a-z0-9]{1,3}):([89]|[1-6][0-9])", name
    )
    return (match[1], parse_channel(match[2])) if match else (name, None)
