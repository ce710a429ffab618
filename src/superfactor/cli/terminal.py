"""Messages and progress bars on stderr, and results on stdout."""

import io
import json
import logging
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from superfactor import progress
from superfactor.errors import SuperfactorError
from superfactor.io.escaping import escape_unprintable

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

#: Seconds before a bar appears, and between progress lines when stderr is not a terminal.
BAR_DELAY, LINE_INTERVAL = 0.5, 5.0


def join_lines(lines: Iterable[str]) -> str:
    """Return `lines` as text, in which a line feed within a name cannot start another line."""
    return "\n".join(map(escape_unprintable, lines))


def _escape_controls(text: str) -> str:
    """Escape control characters in `text`, which could move the cursor or change colours."""
    return join_lines(text.split("\n"))


def print_result(text: str) -> None:
    print(_escape_controls(text))


def print_lines(lines: Iterable[str]) -> None:
    print(join_lines(lines))


def print_message(text: str) -> None:
    print(_escape_controls(text), file=sys.stderr)


def print_error(text: str) -> None:
    print_message(f"Error: {replace_parameters(text)}")


def replace_parameters(message: str) -> str:
    """Return a library message with each parameter written as its command-line flag.

    >>> replace_parameters("`jobs=` is 0. Give `speaker=N`, `skip_bad=True` or `residual=False`.")
    '--jobs is 0. Give --speaker N, --skip-bad or --no-residual.'
    """

    def format_flag(match: re.Match[str]) -> str:
        name, value = match[1].replace("_", "-"), match[2].strip("'\"")
        if value == "False":
            return f"--no-{name}"
        return f"--{name}" if value in ("", "True") else f"--{name} {value}"

    return re.sub(r"`([a-z_]+)=([^`]*)`", format_flag, message)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def offer_download(requested_model: object, *, json: bool = False) -> None:
    """Ask once, at a terminal, whether to install `neural`. Call it before loading the default."""
    is_interactive = all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))
    if json or requested_model or os.environ.get("SUPERFACTOR_MODEL") or not is_interactive:
        return
    from superfactor.networks import registry, store

    if store.is_installed() or store.has_shown_notice(registry.NEURAL):
        return
    from rich.console import Console
    from rich.prompt import Confirm

    megabytes = sum(entry.source["megabytes"] for entry in registry.read_entries().values())
    try:
        is_accepted = Confirm.ask(
            "The neural model makes far fewer errors than the bundled one.\n"
            f"Download it from Hugging Face now ({megabytes} MB)?",
            console=Console(stderr=True),
            default=True,
        )
    except EOFError:
        print_message("")
        return
    if is_accepted:
        from superfactor.tasks.download.installation import download

        try:
            download()
        except SuperfactorError as error:
            print_message(f"Note: {replace_parameters(str(error))}")
    store.record_notice(registry.NEURAL)
    if not store.is_installed():
        print_message("Using the bundled model. To get the neural one later: superfactor download")


class _MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Note: " if record.levelno >= logging.WARNING else ""
        print_message(prefix + replace_parameters(record.getMessage()))


class _ProgressDisplay:
    """A progress callback that draws bars on a terminal, and prints lines otherwise."""

    def __init__(self) -> None:
        self.start_times: dict[str, float] = {}
        self.line_times: dict[str, float] = {}
        self.tasks: dict[str, TaskID] = {}
        self.display: Progress | None = None

    def __call__(self, label: str, completed: int, total: int) -> None:
        now = time.monotonic()
        if not completed:
            self.start_times[label] = self.line_times[label] = now
            return
        elapsed = now - self.start_times[label]
        time_left = f"{timedelta(seconds=round(elapsed * (total - completed) / completed))} left"
        if sys.stderr.isatty():
            if elapsed > BAR_DELAY or label in self.tasks:
                self._draw_bar(label, completed, total, time_left)
        elif now - self.line_times[label] > LINE_INTERVAL:
            self.line_times[label] = now
            print_message(f"{label}: {completed / total:.0%}, {time_left}")

    def _draw_bar(self, label: str, completed: int, total: int, time_left: str) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn

        if self.display is None:
            self.display = Progress(
                *("{task.description}", BarColumn(), TaskProgressColumn()),
                "{task.fields[time_left]}",
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            self.display.start()
        if label not in self.tasks:
            self.tasks[label] = self.display.add_task(label, total=total, time_left=time_left)
        self.display.update(self.tasks[label], completed=completed, time_left=time_left)
        if completed == total:
            self.display.remove_task(self.tasks.pop(label))
        if not self.tasks:
            self.close()

    def close(self) -> None:
        if self.display is not None:
            self.display.stop()
            self.display = None


@contextmanager
def report_to_terminal() -> Iterator[None]:
    """Show the library's log and its progress while a command runs."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # Names may not be encodable.
    log = logging.getLogger("superfactor")
    handler = _MessageHandler()
    progress_display = _ProgressDisplay()
    level, token = log.level, progress.progress_callback.set(progress_display)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        progress_display.close()
        progress.progress_callback.reset(token)
        log.removeHandler(handler)
        log.setLevel(level)
