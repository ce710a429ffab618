"""`superfactor run`, `demo`, `compare` and `study`."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from superfactor.backend.options import Norm
from superfactor.cli.evaluate import Columns, print_evaluation
from superfactor.cli.options import (
    DEFAULT_READ_OPTIONS,
    DEFAULT_WORKER_OPTIONS,
    CoreCount,
    Force,
    ModelName,
    Output,
    ReadOptions,
    RecipeOverrides,
    SoundDirectory,
    Verbose,
    WorkerOptions,
    get_exit_status,
    set_verbosity,
)
from superfactor.cli.terminal import print_lines
from superfactor.errors import InvalidArgumentError

if TYPE_CHECKING:
    from superfactor.experiments.run import Run


def run_experiment(
    data: Path,
    *,
    output: Output,
    recipe: str | None = None,
    settings: RecipeOverrides = (),
    sounds: SoundDirectory = None,
    seed: int = 0,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    worker_options: WorkerOptions = DEFAULT_WORKER_OPTIONS,
    verbose: Verbose = False,
    force: Force = False,
) -> int:
    """Split by speaker, train, make trials, score them and write a report.

    Parameters
    ----------
    data
        A directory for each speaker, or a manifest with a `speaker` column.
    output
        The directory for the model, trials, scores and report.
    recipe
        A recipe's name or TOML file.
    settings
        Change one setting of the recipe, as KEY=VALUE. Repeatable.
    seed
        Picks the speakers to test on.
    """
    from superfactor.experiments.run import run

    set_verbosity(verbose)
    manifest = read_options.load_training_manifest(data, sounds)
    with worker_options.open_executor() as executor:
        result = run(
            manifest,
            output,
            recipe=recipe,
            settings=settings,
            sounds=sounds,
            jobs=executor,
            seed=abs(seed),
            force=force,
        )
    return _print_run(result)


def run_demo(
    *, output: Output = Path("superfactor-demo"), jobs: CoreCount = None, force: Force = False
) -> int:
    """Train and test on synthetic voices. It needs no data and no network.

    Parameters
    ----------
    output
        The directory for the model, trials, scores, report and a small archive.
    """
    from superfactor.experiments.demo import demo

    result = demo(output, jobs=jobs, force=force)
    path = create_demo_archive(output, jobs)
    exit_status = _print_run(result)
    command = shlex.join([sys.executable, "-m", "superfactor", "serve", str(path)])
    print_lines(["", "To open an archive of synthetic conversations in the app, run:", command])
    return exit_status


def create_demo_archive(output_directory: Path, jobs: int | None = None) -> Path:
    """Index the demo's conversations in `output_directory`, and return the archive's path."""
    from superfactor.experiments.demo import INTRODUCED_NAMES, write_conversations
    from superfactor.tasks.archive import Archive

    write_conversations(directory := output_directory / "conversations")
    is_new = not (path := output_directory / "demo.db").exists()
    (archive := Archive(path)).index(directory, jobs=jobs)
    if is_new:  # An existing archive keeps the user's corrections.
        for name in INTRODUCED_NAMES:
            turn = next(turn for turn in archive.list_turns() if name in turn.text)
            archive.rename(turn.speaker_id, name)
    return path


def compare_scorers(
    data: Path,
    trials: Path,
    *,
    output: Output,
    model: ModelName = None,
    enroll: Path | None = None,
    norm: Norm | None = None,
    scorer: Columns = (),
    clusters: Annotated[tuple[int, ...], Parameter(negative="", consume_multiple=False)] = (),
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    worker_options: WorkerOptions = DEFAULT_WORKER_OPTIONS,
    force: Force = False,
) -> int:
    """Compare every scorer, and every number of clusters, with and without normalisation.

    Parameters
    ----------
    data
        The recordings: a directory or a manifest.
    trials
        `enroll test target|nontarget` lines.
    output
        The HTML page to write. Its tables go beside it as TSV.
    enroll
        The recordings of each model, as `model id id ...` lines.
    norm
        The normalisation to set beside none. By default, the model's.
    scorer
        Try only this scorer. Repeatable.
    clusters
        Try only this number of clusters. Repeatable. By default 1, 2, 4 and so on up to C.
    """
    from superfactor.experiments.compare import compare
    from superfactor.experiments.pages.comparison import summarize_findings
    from superfactor.report.page import check_page_path

    system, manifest = read_options.load_inputs(data, model)
    inputs = [trials, enroll, *read_options.list_inputs(manifest, model)]
    check_page_path(output, ["", "clusters"], inputs, force=force)
    with worker_options.open_executor(system) as executor:
        result = compare(
            manifest,
            trials,
            system,
            enroll=enroll,
            norm=norm,
            scorers=scorer,
            clusters=clusters,
            jobs=executor,
        )
    result.write(output, force=force)
    print_lines([*summarize_findings(result), f"Wrote {output}, on model {result.model}."])
    return get_exit_status(result.errors)


def study_conditions(
    data: Path,
    *,
    by: Columns,
    output: Output,
    model: ModelName = None,
    differ: Columns = (),
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    worker_options: WorkerOptions = DEFAULT_WORKER_OPTIONS,
    force: Force = False,
) -> int:
    """Show how each pair of conditions fares, with and without session compensation.

    Parameters
    ----------
    data
        A manifest with `speaker`, `gender` and condition columns.
    by
        A column of conditions. Repeatable.
    output
        The HTML page to write. Its cells go beside it as PAGE.tsv.
    differ
        Drop pairs that share this column's value. Repeatable. By default `session` and `text`,
        where they exist; `none` keeps every pair.
    """
    from superfactor.experiments.pages.study import list_design_warnings, summarize_findings
    from superfactor.experiments.study import study
    from superfactor.report.page import check_page_path

    if "none" in differ and len(differ) > 1:
        raise InvalidArgumentError("--differ none keeps every pair. Give it, or give columns.")
    system, manifest = read_options.load_inputs(data, model)
    check_page_path(output, ["", "groups"], read_options.list_inputs(manifest, model), force=force)
    columns = [column for column in differ if column != "none"] if differ else None
    with worker_options.open_executor(system) as executor:
        result = study(manifest, system, by=by, differ=columns, jobs=executor)
    result.write(output, force=force)
    print_lines(
        [
            *summarize_findings(result),
            *list_design_warnings(result),
            f"Wrote {output}, on model {result.model}.",
        ]
    )
    return get_exit_status(result.errors)


def _print_run(result: Run) -> int:
    """Print the summary of `result`, and return the exit status."""
    print_lines([result.rules[0], ""])
    print_evaluation(result.evaluation)
    print_lines(
        [
            "",
            f"The model, trials and scores are in {result.output_directory}. Open {result.report}.",
        ]
    )
    return get_exit_status(result.errors)
