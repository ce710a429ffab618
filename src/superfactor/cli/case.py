"""`superfactor case`."""

from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from superfactor.cli.options import CoreCount, Force, Json, ModelName, OptionalOutput
from superfactor.cli.terminal import (
    offer_download,
    print_json,
    print_lines,
    print_message,
)
from superfactor.errors import InvalidArgumentError

if TYPE_CHECKING:
    from superfactor.forensics.results import CaseResult

type Files = Annotated[list[str], Parameter(consume_multiple=True, negative="")]


def evaluate_case(
    *,
    questioned: Files,
    known: Files,
    population: str,
    output: OptionalOutput = None,
    population_description: str | None = None,
    model: ModelName = None,
    json: Json = False,
    jobs: CoreCount = None,
    force: Force = False,
) -> None:
    """Compare a questioned voice with a known one, and validate the ratio on a population.

    In a file that holds several voices, designate the speech: `call.wav:B` (a channel),
    `call.wav@speaker2` (as `diarize` numbers them), `call.wav@0:10-0:42,65-90` (time ranges),
    `call.wav@turns.TextGrid=Ann` (also .eaf, .rttm, .vtt and Audacity's .txt), or `call.wav@all`.

    Parameters
    ----------
    questioned
        The one recording of the disputed voice.
    known
        One or more recordings of the known speaker.
    population
        A directory or manifest of other speakers, at least ten of them with two sessions or more.
    output
        The report to write: one HTML file, which prints on A4.
    population_description
        Who the population represents, for the report's second proposition.
    """
    from superfactor.forensics import case

    if len(questioned) > 1:
        raise InvalidArgumentError(
            "--questioned takes one recording, since several may be of different people. Run a "
            "case for each."
        )
    offer_download(model, json=json)
    result = case.evaluate_case(
        questioned[0],
        known,
        population,
        model=model,
        population_description=population_description,
        output=output,
        force=force,
        jobs=jobs,
    )
    if json:
        print_json(result.to_dict())
    else:
        print_lines(_list_lines(result))
    if output:
        print_message(f"Wrote {output}.")


def _list_lines(result: CaseResult) -> list[str]:
    from superfactor.forensics.report import describe_ratio, describe_simulation, format_fraction

    if result.llr is None:
        lines = ["No likelihood ratio is given.", f"{result.reason}"]
    else:
        lines = [f"Likelihood ratio {format_fraction(result.llr)}: {result.support}."]
        lines.append(describe_ratio(result))
    if interval := (validation := result.validation).cllr_interval:
        lines.append(
            f"Validation on {validation.speaker_count} speakers: Cllr {validation.cllr:.3f} "
            f"({interval[0]:.3f} to {interval[1]:.3f}). Model: {result.model.name}."
        )
    return lines + [
        f"Simulated on the population, to mirror {file.file}: {simulation}."
        for file in (result.questioned, *result.known)
        if (simulation := describe_simulation(file))
    ]
