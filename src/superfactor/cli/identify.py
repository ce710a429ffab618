"""`superfactor identify`."""

from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

from superfactor.cli.options import (
    Channel,
    CoreCount,
    Flag,
    Force,
    GalleryPath,
    OptionalOutput,
    is_single_file,
    parse_time_option,
)
from superfactor.cli.results import (
    Destination,
    check_record_extension,
    collect_inputs,
    describe_populations,
)
from superfactor.cli.terminal import print_message
from superfactor.errors import InvalidArgumentError, SuperfactorError
from superfactor.io.outputs import FileFormat
from superfactor.report.text import format_count, format_list

if TYPE_CHECKING:
    from superfactor.tasks.gallery import Identification

IDENTIFICATIONS = FileFormat("a list of identifications")
COLUMNS = (
    *("path", "speaker", "nearest", "llr", "probability", "seconds", "voices", "model", "problem"),
    *("support", "enrolled_audio_of", "population"),
)


def identify_speakers(
    gallery: GalleryPath,
    /,
    *files: str,
    output: OptionalOutput = None,
    json: Flag = False,
    prior: float | None = None,
    top: int | None = None,
    model: str | None = None,
    channel: Channel = None,
    start: str | None = None,
    end: str | None = None,
    jobs: CoreCount = None,
    force: Force = False,
) -> int:
    """Name the person speaking in each recording, or report an unknown speaker.

    Parameters
    ----------
    files
        Audio files or directories; `file:B` for one channel of a call, or `-` for standard input.
    output
        Write .csv, with a row for each recording, or .json.
    json
        Print JSON: an object for one file, and a list of them for several or a directory.
    prior
        The chance that a voice is enrolled at all; 0.5 by default.
    top
        How many candidates to list; 5 by default.
    model
        Refuse a gallery that was not made with this model.
    start
        Where to start in each file, as 61.5 or 1:01.5.
    end
        Where to end.
    """
    from superfactor.tasks.batch import run_batch
    from superfactor.tasks.gallery import Gallery
    from superfactor.tasks.gallery.results import check_identify_options

    options: dict[str, Any] = {
        "prior": 0.5 if prior is None else prior,
        "top": 5 if top is None else top,
    }
    check_identify_options(**options)
    options |= {
        "start": parse_time_option(start, "--start"),
        "end": parse_time_option(end, "--end"),
    }
    if top is not None and not json and output and output.suffix.lower() == ".csv":
        raise InvalidArgumentError(
            "A CSV has only the nearest candidate. Write .json, or leave out --top."
        )
    enrolled, recordings = Gallery(gallery, model), collect_inputs(files, channel)
    destination = Destination(IDENTIFICATIONS, output, json, force).check_paths(
        recordings, model, gallery
    )
    check_record_extension(output)
    enrolled.load_voiceprints()  # Fail early, or a gallery error is reported for every file.
    if not enrolled.system.calibration:
        if prior is not None:
            raise InvalidArgumentError(
                f"The model of {gallery} has no calibration, so no decision depends on --prior. "
                "Leave it out."
            )
        print_message("The scores are raw: the gallery's model has no calibration.")
    outcomes = run_batch(partial(enrolled.identify, **options), recordings, jobs)
    objects = [_to_json_object(recording.id, outcome) for recording, outcome in outcomes.items()]
    document = objects[0] if (is_single := is_single_file(files)) else objects
    population = enrolled.load_voiceprints().fusion.population_summary
    records = (_to_csv_record(fields) | {"population": population} for fields in objects)
    destination.write_records(document, COLUMNS, records)
    lines: list[str] = []
    for recording, outcome in outcomes.items():
        if not isinstance(outcome, SuperfactorError):
            lines.append(("" if is_single else f"{recording.id}: ") + _format_heading(outcome))
            if is_single or top is not None:
                lines += [*_format_candidates(outcome), *map(str, outcome.parts)]
    errors = [outcome for outcome in outcomes.values() if isinstance(outcome, SuperfactorError)]
    notes = describe_populations(population)
    summary = f"{format_count(len(objects), 'recording')}. Model: {enrolled.system.name}."
    return destination.print_results(document, lines + notes, [summary, *notes], errors)


def _to_json_object(file: str, outcome: Identification | SuperfactorError) -> dict[str, Any]:
    from superfactor.report.records import describe_failure

    if isinstance(outcome, SuperfactorError):
        return describe_failure(file, outcome)
    return {"file": file, **asdict(outcome)}


def _to_csv_record(fields: dict[str, Any]) -> dict[str, Any]:
    record = fields | {"path": fields["file"]}
    if "problem" in fields:
        return record
    nearest: dict[str, Any] = fields["candidates"][0]
    sources = "; ".join(fields["enrolled_audio_of"])
    return record | nearest | {"nearest": nearest["name"], "enrolled_audio_of": sources}


def _format_heading(result: Identification) -> str:
    details = f"{result.seconds:.1f} s of speech; model: {result.model}"
    if result.voices > 1:
        details += f"; the best match of {result.voices} voices"
    if result.speaker and not result.copies:
        details = f"{result.candidates[0].support}; {details}"
    heading = f"{_format_decision(result)} ({details})"
    if result.enrolled_audio_of and not result.copies:
        sources = format_list(result.enrolled_audio_of)
        heading = f"Holds enrolled audio of {sources}, which is left out. The rest: {heading}"
    return heading


def _format_candidates(result: Identification) -> list[str]:
    if result.copies:
        return ["Audio that was enrolled is no new evidence of who speaks. Use another recording."]
    if result.stranger_probability is None:
        return [f"  raw score {item.score:7.3f}  {item.name}" for item in result.candidates]
    rows = [
        f"  {item.probability:6.1%}  llr {item.llr:6.2f}  {item.name}  ({item.support})"
        for item in result.candidates
    ]
    return [*rows, f"  {result.stranger_probability:6.1%}  {'':10}  (nobody enrolled)"]


def _format_decision(result: Identification) -> str:
    if result.copies:
        return f"{format_list(result.enrolled_audio_of)}: the same audio as an enrolled recording"
    if result.stranger_probability is None:
        return f"No decision; the nearest is {result.candidates[0].name}"
    if result.speaker:
        return result.speaker
    if (result.candidates[0].probability or 0) > 0.5:
        return f"Not named: the evidence is too weak to name {result.candidates[0].name}"
    return "A stranger" if result.stranger_probability > 0.5 else "Undecided between candidates"
