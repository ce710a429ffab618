"""A server's options and limits."""

import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from superfactor.errors import InvalidArgumentError, NotFoundError
from superfactor.parallel import ThreadExecutor


def create_token() -> str:
    return secrets.token_urlsafe(24)


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The limits of a server, past which it answers 413 or 429.

    Parameters
    ----------
    max_request_mb
        The size of a request whose audio is analysed at once, such as a comparison.
    max_upload_mb
        The size of a recording that is added to the archive.
    max_hours
        The duration of a recording that is analysed at once.
    max_requests
        How many requests with uploads may be in progress or waiting.
    max_jobs
        How many jobs may be running or waiting.
    """

    max_request_mb: float = 250
    max_upload_mb: float = 4000
    max_hours: float = 4
    max_requests: int = 64
    max_jobs: int = 100

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value < 1e9:
                raise InvalidArgumentError(
                    f"`{name}=` is {value}. Give a number above 0 and below a billion."
                )


@dataclass(frozen=True, kw_only=True)
class Settings:
    #: The bearer token.
    token: str = field(default_factory=create_token, repr=False)
    #: The directories that clients may index, by their position.
    directories: tuple[Path, ...] = ()
    #: The names in a Host header that are accepted, besides localhost and IP addresses. "*" is all.
    allowed_hosts: tuple[str, ...] = ()
    #: Whether an empty archive keeps its model when a download changes the default.
    is_model_fixed: bool = False
    #: The number of cores to use, or None for all.
    jobs: int | None = None
    limits: Limits = field(default_factory=Limits)

    def __post_init__(self) -> None:
        ThreadExecutor(self.jobs)  # It validates `jobs`.
        if not re.fullmatch(r"[!-~]+", self.token):
            raise InvalidArgumentError(
                "The token is empty, or has spaces or characters that an HTTP header cannot carry. "
                "Give visible ASCII characters."
            )
        for directory in self.directories:
            if not directory.is_dir():
                raise NotFoundError(
                    f"{directory} is not a directory. Name directories of recordings."
                )

    @property
    def core_count(self) -> int:
        return ThreadExecutor(self.jobs).thread_count
