"""The shell commands in Kaldi and Lhotse lists. Those that only decode are read without a shell."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from superfactor.data import Source
from superfactor.errors import InvalidInputError
from superfactor.io.audio.channels import MIX
from superfactor.io.audio.sources import CommandSource
from superfactor.io.paths import locate_file

# Each program's whole argument list, as a pattern over words that each end in a space. Options for
# the output's rate and encoding are ignored, because the model resamples the audio.
_FILE = r"(?P<file>[^- ]\S*|-) "
_SPH2PIPE = r"-f (?:wav|rif|sph) |-[pua] "
_SOX = r"(?:-t|--type) (?:wav|wavpcm|flac|sph|mp3|ogg) |(?:-[be]|--bits|--encoding) \S+ |-[RDGq] "
_FFMPEG = r"-(?:v|loglevel|threads) \S+ |-(?:nostdin|hide_banner|nostats|y) |-f wav "
#: The groups capture a one-based or zero-based channel, or a request to mix the channels.
DECODER_PATTERNS = {
    "cat": _FILE,
    "sph2pipe": (
        rf"(?:{_SPH2PIPE}|-c ?(?P<one>[12]) )*{_FILE}(?:{_SPH2PIPE}|-c ?(?P<one_after>[12]) )*"
    ),
    "flac": rf"(?:-[cdsf]+ |--(?:decode|stdout|silent|totally-silent) )+{_FILE}(?:-[cds]+ )*",
    # Before the file, `-c 1` only describes it.
    "sox": (
        rf"(?:{_SOX}|-V\d? |-c 1 )*{_FILE}(?:{_SOX}|-L |(?:-r|--rate) \S+ |(?P<mix>-c 1 ))*- "
        r"(?:remix (?P<one>[1-9]\d?) |rate (?:-[a-z] )?\d+k? )*"
        r"(?P<mix_after>channels 1 |remix - )?(?:rate (?:-[a-z] )?\d+k? )?"
    ),
    "ffmpeg": (
        rf"(?:{_FFMPEG})*-i {_FILE}(?:{_FFMPEG}|-ar \d+k? |(?P<mix>-ac 1 )|-vn "
        r"|-(?:acodec|c:a) pcm_\w+ |-(?:ab|b:a) \w+ |-map_channel 0\.0\.(?P<zero>\d+) "
        r"|-af pan=(?:mono|1c)\|c0=c(?P<zero_panned>\d+) )*(?:-|pipe:1?) "
    ),
}
STANDARD_INPUT = {"-", "pipe:", "pipe:0"}


def resolve_command(
    line: str, directories: Sequence[Path], allow_commands: bool, location: str
) -> tuple[Source, int | None]:
    """Return the audio source for the command `line`, and the channel that it selects."""
    if decoded := _parse_decode_pipeline(line):
        return locate_file(decoded[0], *directories), decoded[1]
    if not allow_commands:
        raise InvalidInputError(
            f"{location} is a command that does more than decode a file: {line!r}. "
            "If you trust the list, pass `allow_commands=True` to run it."
        )
    return CommandSource(line, Path.cwd()), None


def _parse_decode_pipeline(line: str) -> tuple[str, int | None] | None:
    """Return the file and channel if every stage of `line` only decodes or selects a channel."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if re.search(r"\\\w", line):  # No shell escapes a letter, so this is a Windows path.
        lexer.escape = ""
    try:
        words = list(lexer)
    except ValueError:
        return None
    if re.search(r"[$`*]", line) or any(
        re.fullmatch(r"[;&<>()|]{2,}|[;&<>()]", word) for word in words
    ):
        return None
    # A space inside a word is hidden from the patterns as a null, which no path can hold.
    stages = "".join(word.replace(" ", "\0") + " " for word in words).split(" | ")
    files, channels = [], []
    for stage in stages:
        program, _, arguments = stage.strip().partition(" ")
        pattern = DECODER_PATTERNS.get(PureWindowsPath(program).name.removesuffix(".exe"))
        if not pattern or not (match := re.fullmatch(pattern, arguments + " ")):
            return None
        groups = {name: value for name, value in match.groupdict().items() if value}
        files.append(groups.pop("file").replace("\0", " "))
        selected = [
            int(groups[name]) - name.startswith("one") for name in groups if "mix" not in name
        ]
        if groups:
            channels += selected or [MIX]
    if files[0] in STANDARD_INPUT or "://" in files[0] or set(files[1:]) - STANDARD_INPUT:
        return None
    # The first selection leaves one channel, so a later one can only select that channel.
    return None if set(channels[1:]) - {0, MIX} else (files[0], next(iter(channels), None))
