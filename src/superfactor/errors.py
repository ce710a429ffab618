"""The errors that a caller can correct, and argument checks.

A message gives the file, the cause and the remedy. It writes a parameter in backticks, as `jobs=`
or `force=True`, and the command line prints that as its flag.
"""

import importlib
from numbers import Real
from types import ModuleType
from typing import ClassVar


class SuperfactorError(Exception):
    """The base class. `code` identifies the kind of error, and is stable across releases."""

    code: ClassVar[str] = "error"


class InvalidArgumentError(SuperfactorError):
    """An argument is out of range, conflicts with another, or can have no effect."""

    code = "invalid_argument"


class InvalidInputError(SuperfactorError):
    """A manifest, list, recipe or other input is unreadable, malformed or inconsistent."""

    code = "invalid_input"


class UnreadableAudioError(SuperfactorError):
    """A recording is missing, damaged or not audio."""

    code = "unreadable_audio"


class NoSpeechError(SuperfactorError):
    """A recording has too little speech to use."""

    code = "no_speech"


class MultipleSpeakersError(SuperfactorError):
    """Recordings that must be of one speaker hold several."""

    code = "multiple_speakers"


class MultipleChannelsError(SuperfactorError):
    """The channels of a recording carry different speech, and none was selected."""

    code = "multiple_channels"


class InsufficientDataError(SuperfactorError):
    """There are too few speakers, sessions or trials for the operation."""

    code = "insufficient_data"


class NotFoundError(SuperfactorError):
    """A gallery, a speaker or a stored recording does not exist."""

    code = "not_found"


class ModelNotFoundError(SuperfactorError):
    """A model or its network is not installed."""

    code = "model_not_found"


class ModelMismatchError(SuperfactorError):
    """A voiceprint, gallery or embedding belongs to another model."""

    code = "model_mismatch"


class UnsupportedModelError(SuperfactorError):
    """The model or network cannot do the operation, for example because it has no calibration."""

    code = "unsupported_model"


class CorruptDataError(SuperfactorError):
    """A stored model, gallery or voiceprint is damaged, or has an unknown format."""

    code = "corrupt_data"


class LimitExceededError(SuperfactorError):
    """An input exceeds a documented limit."""

    code = "limit_exceeded"


class OutputError(SuperfactorError):
    """An output cannot be written, or would replace a file that must be preserved."""

    code = "output_error"


class StorageError(SuperfactorError):
    """A database cannot be opened, locked or written."""

    code = "storage_error"


class DownloadError(SuperfactorError):
    """A download failed, or gave a file with the wrong checksum."""

    code = "download_failed"


class MissingDependencyError(SuperfactorError):
    """A required library is not installed."""

    code = "missing_dependency"


class WorkerError(SuperfactorError):
    """A cluster failed for a reason unrelated to the input. Repeating the call resumes it."""

    code = "worker_failed"


class CancelledError(SuperfactorError):
    """The caller cancelled the work."""

    code = "cancelled"


def require_type(value: object, expected_type: type, name: str) -> None:
    """Raise TypeError unless `value`, the argument `name`, is an instance of `expected_type`."""
    if not isinstance(value, expected_type):
        raise TypeError(f"{name} takes {expected_type.__name__}, not {type(value).__name__}.")


def require_number(value: object, name: str) -> None:
    if not isinstance(value, Real):
        raise TypeError(f"{name} takes a number, not {type(value).__name__}.")


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module that only an optional extra installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingDependencyError(
            f"{purpose} needs the '{extra}' extra. "
            f"In a clone of Superfactor, run: pip install '.[{extra}]'"
        ) from error


def format_names(names: list[str], max_count: int = 5) -> str:
    """Format the first `max_count` of `names` for a message, with the count of the rest."""
    text = ", ".join(repr(name) for name in names[:max_count])
    return text if len(names) <= max_count else f"{text} and {len(names) - max_count:,} more"
