"""`superfactor eval`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from superfactor.cli.options import CostOptions, Flag, Force
from superfactor.cli.terminal import print_json, print_result
from superfactor.errors import InvalidArgumentError

if TYPE_CHECKING:
    from superfactor.experiments.evaluation import Evaluation

type Columns = Annotated[tuple[str, ...], Parameter(negative="", consume_multiple=False)]


def evaluate_results(
    scores: Path,
    trials: Path | None = None,
    *,
    json: Flag = False,
    report: Path | None = None,
    data: Annotated[Path | None, Parameter(name=["--data", "--manifest"])] = None,
    enroll: Path | None = None,
    by: Columns = (),
    against: Path | None = None,
    intervals: Flag = False,
    calibrated: bool | None = None,
    operating_point: str | None = None,
    costs: CostOptions | None = None,
    collar: float | None = None,
    force: Force = False,
) -> None:
    """Measure the error rates of scores, or of who spoke when, from any toolkit.

    Parameters
    ----------
    scores
        `enroll test score` lines, in any order. Or a system's RTTM file, or a directory of them.
    trials
        `enroll test target|nontarget` lines. Not needed if the scores carry their labels.
        Or the reference RTTM file, or a directory of them.
    json
        Print JSON, with rates as fractions.
    report
        Write this HTML page, and its tables as TSV.
    data
        A manifest that gives each recording's speaker and conditions.
    enroll
        The recordings of each model, as `model id id ...` lines.
    by
        Break the results down by this column of the manifest or the trial list. Repeatable.
    against
        Other scores for the same trials, to compare with.
    intervals
        Give 95% intervals. --report, --by and --against always do.
    calibrated
        Say that the scores are natural-log likelihood ratios, or that they are raw.
    operating_point
        An evaluation's prior and costs: sre08, sre10, sre18, sre21, voxsrc or voxceleb.
    collar
        For RTTM, the seconds left out on each side of a reference boundary. By default 0.25.
    """
    from superfactor.io.rttm import is_rttm

    if any(is_rttm(path) or path.is_dir() for path in (scores, trials) if path):
        score_options = report, data, enroll, by, against, intervals, operating_point, costs, force
        if any(score_options) or calibrated is not None:
            raise InvalidArgumentError("With RTTM files, eval takes only --collar and --json.")
        _evaluate_rttm(scores, trials, collar, json)
        return
    if collar is not None:
        raise InvalidArgumentError("--collar is for RTTM files. Give two whose names end in .rttm.")

    from superfactor.experiments import evaluation
    from superfactor.io.outputs import check_outputs
    from superfactor.report.page import list_page_files

    if operating_point and costs:
        raise InvalidArgumentError(
            "--operating-point sets the prior and costs. Give it, or give them."
        )
    tables = ["", *["differences"] * bool(against), *["conditions"] * bool(by)]
    report_files = list_page_files(report, tables) if report else []
    check_outputs(report_files, [scores, trials, data, enroll, against], force=force)
    result = evaluation.evaluate(
        scores,
        trials,
        data=data,
        enroll=enroll,
        by=by,
        against=against,
        point=operating_point or (costs or CostOptions()).point,
        calibrated=calibrated,
        intervals=intervals or report is not None,
    )
    if report:
        result.write(report, force=force)
    if json:
        print_json(result.to_dict())
    else:
        print_evaluation(result)


def _evaluate_rttm(
    hypothesis: Path, reference: Path | None, collar: float | None, json: bool
) -> None:
    from superfactor.evaluation.diarisation import DEFAULT_COLLAR
    from superfactor.experiments.diarization_evaluation import evaluate_diarization

    if reference is None:
        raise InvalidArgumentError(
            f"Give the reference turns too: eval {hypothesis} REFERENCE.rttm"
        )
    result = evaluate_diarization(
        hypothesis, reference, collar=DEFAULT_COLLAR if collar is None else collar
    )
    if json:
        print_json(result.to_dict())
    else:
        table = result.to_table()
        print(table, table.caption, sep="\n\n")


def print_evaluation(result: Evaluation) -> None:
    from superfactor.experiments.pages import evaluation_tables as tables

    print(tables.build_summary_table(result).format_transposed(), end="\n\n")
    notes = [f"The EER is that of the ROC's convex hull. Costs are for {result.point}."]
    if any(model not in (None, *result.names) for model in result.models):
        notes.append(f"The scores are those of {result.describe_systems()}.")
    notes += [tables.describe_calibration(result), *tables.describe_primary_cost(result)]
    if result.overall and (shortfall := result.overall[0].counts.withheld_reason):
        notes.append(f"There are {shortfall} for intervals.")
    elif result.overall:
        notes.append(
            f"In brackets are 95% intervals from resampling speakers. {result.speakers_note}"
        )
    print_result("\n".join(notes))
    if len(result.names) > 1:
        print(
            "\nThe first less the "
            f"second:\n{tables.build_differences_table(result).format_transposed()}"
        )
    if result.cells:
        print(f"\n{tables.build_conditions_table(result)}")
