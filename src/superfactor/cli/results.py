"""What `diarize`, `find`, `identify` and `group` share: where results and failures go."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from superfactor.cli.options import get_exit_status
from superfactor.cli.terminal import (
    join_lines,
    print_json,
    print_lines,
    print_message,
    replace_parameters,
)
from superfactor.data import Recording
from superfactor.errors import InvalidArgumentError
from superfactor.io import outputs
from superfactor.report.text import format_count, format_time

if TYPE_CHECKING:
    from superfactor.backend.population import PopulationSummary


@dataclass(frozen=True)
class Destination:
    """The values of -o, --json, --report and --force, and the files that they must not replace."""

    format: outputs.FileFormat
    output: Path | None
    json: bool
    force: bool
    report: Path | None = None
    inputs: Sequence[Path] = ()

    def check_paths(
        self, recordings: Iterable[Recording], model: str | None, *other_inputs: Path | None
    ) -> Destination:
        """Return a copy with the command's inputs, after checking that its files can be written."""
        from superfactor.io.manifests.inputs import get_source_files
        from superfactor.system.loading import get_model_path

        inputs = [*get_source_files(recordings), *filter(None, other_inputs), get_model_path(model)]
        if self.report:
            from superfactor.report.speaker_pages import check_timeline_path

            check_timeline_path(self.report, inputs, force=self.force)
        planned = [(self.output, self.format), (self.report, outputs.PAGE)]
        outputs.check_outputs(planned, inputs, force=self.force)
        return replace(self, inputs=inputs)

    def write_file(self, text: str) -> None:
        assert self.output
        outputs.write_text(self.output, text, self.format, self.inputs, force=self.force)

    def write_records(
        self, document: object, columns: Sequence[str], records: Iterable[dict[str, Any]]
    ) -> None:
        """Write `document` if the output is JSON, or the `columns` of `records` if it is CSV."""
        from superfactor.report.records import format_json, format_records

        if self.output:
            is_json = self.output.name.lower().endswith(".json")
            self.write_file(format_json(document) if is_json else format_records(columns, records))

    def print_results(
        self,
        document: object,
        lines: Iterable[str],
        summary: Iterable[str],
        errors: Sequence[object],
        print_summary: Callable[[str], None] = print_message,
    ) -> int:
        """Print `document` as JSON, or `lines` if no file holds them. Return the exit status.

        The lines of `summary` are printed if there is an output file.
        """
        failures = [f"Failed: {replace_parameters(str(error))}" for error in errors]
        is_text = not (self.json or self.output)
        if self.json:
            print_json(document)
        if is_text:
            print_lines([*lines, *failures])
        elif self.output:
            (print_message if self.json else print_summary)(
                join_lines([*summary, f"Wrote {self.output}."])
            )
        if errors:
            # At a terminal, the text has just shown the failures.
            repeated = [] if is_text and sys.stdout.isatty() else failures
            print_message(
                join_lines([*repeated, f"{format_count(len(errors), 'recording')} failed."])
            )
        return get_exit_status(errors)


def describe_populations(*populations: PopulationSummary | None) -> list[str]:
    """Return a line for each distinct one of `populations`. None is the model's own calibration."""
    distinct = dict.fromkeys(filter(None, populations))
    return [f"The ratios are calibrated on {population}." for population in distinct]


def collect_inputs(files: Sequence[str], channel: str | None) -> list[Recording]:
    """Return the recordings of `files`, after checking that `channel` applies to one of them."""
    from superfactor.io.manifests.inputs import collect_recordings

    check_channel_option(files, channel)
    return collect_recordings(files, channel)


def check_channel_option(files: Sequence[str], channel: str | None) -> None:
    """Raise an error if `channel` is given, and each of `files` selects its own."""
    from superfactor.io.audio.channels import split_channel_suffix

    if channel and files and all(split_channel_suffix(file)[1] is not None for file in files):
        raise InvalidArgumentError(f"{files[0]} selects its own channel. Leave out --channel.")


def check_record_extension(output: Path | None) -> None:
    """Raise an error unless `output` is None or ends in .csv or .json."""
    from superfactor.report.records import select_extension

    if output:
        select_extension(output, (".csv", ".json"))


def format_time_range(start: float, end: float, channel: int | None) -> str:
    """Return aligned columns for `start` and `end`, and the letter of `channel` if there is one."""
    from superfactor.io.audio.channels import format_channel

    suffix = "" if channel is None else f"  {format_channel(channel)}"
    return f"{format_time(start):>9} {format_time(end):>9}{suffix}"
