"""Training a model on a corpus, and evaluating it on held-out speakers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from superfactor.cancellation import check_cancelled
from superfactor.data import Manifest, Scores, Trials
from superfactor.diagnostics import collect_warnings, warn
from superfactor.errors import InsufficientDataError, SuperfactorError
from superfactor.evaluation.reprs import format_repr
from superfactor.experiments.evaluation import Evaluation, evaluate
from superfactor.experiments.pages.evaluation import build_evaluation_page
from superfactor.experiments.pages.formatting import (
    build_skipped_sections,
    get_data_name,
    shorten_paths,
)
from superfactor.experiments.split import split_speakers
from superfactor.io import outputs
from superfactor.io.manifests import list_manifest_files, read_manifest, write_manifest
from superfactor.io.paths import PathLike
from superfactor.io.scores import write_scores
from superfactor.io.trials import write_trials
from superfactor.networks import store
from superfactor.parallel import Jobs, to_executor
from superfactor.report.page import Section, list_page_files
from superfactor.report.text import format_count
from superfactor.system import System, load
from superfactor.system.manifests import LEFT_OUT, warn_of_failures, warn_of_unreadable
from superfactor.training import train
from superfactor.training.protocol import get_default_differ, make_trials

MODEL_FILE = "model.sf"
TRIALS_FILE = "trials.txt"
SCORES_FILE = "scores.txt"
REPORT_FILE = "report.html"
#: The tested recordings, so that `score` and `eval` can repeat the run.
TEST_MANIFEST_FILE = "tested.tsv"
TRIAL_LIST, MANIFEST = outputs.FileFormat("a trial list"), outputs.FileFormat("a manifest")


@dataclass(frozen=True, eq=False)
class Run:
    output_directory: Path
    system: System
    evaluation: Evaluation
    #: Sentences that describe the speaker split and the trial generation.
    rules: Sequence[str]
    warnings: Sequence[str]
    skipped: Sequence[str]
    #: The message of each recording that could not be read.
    errors: Sequence[str]

    def __repr__(self) -> str:
        return format_repr(
            self, output_directory=self.output_directory.name, eer=self.evaluation.metrics.eer
        )

    @property
    def report(self) -> Path:
        return self.output_directory / REPORT_FILE


def run(
    data: PathLike | Manifest,
    output_directory: PathLike,
    *,
    recipe: PathLike | None = None,
    settings: Sequence[str] = (),
    sounds: PathLike | None = None,
    jobs: Jobs = None,
    seed: int = 0,
    warnings: Sequence[str] = (),
    force: bool = False,
) -> Run:
    """Split `data` by speaker, train, generate trials, score them, and write the results.

    Parameters
    ----------
    data, recipe, settings, sounds
        As for `train`.
    output_directory
        The destination of the model, the trials, the scores and the report.
    seed
        The random seed that selects the test speakers.
    warnings
        Sentences to put at the top of the report.
    force
        Replace files that were edited, or that an earlier run did not write.

    Examples
    --------
    >>> result = run("corpus", "results", recipe="superfactors", settings=["ubm.gaussians=16"])
    >>> result.report.name, result.evaluation.metrics.targets > 0
    ('report.html', True)
    """
    manifest = read_manifest(data)
    directory = Path(output_directory)
    check_run_outputs(directory, [recipe, *list_manifest_files(manifest)], force)
    split = split_speakers(manifest, get_default_differ(manifest), seed)
    make_trials(split.test, split.differ, seed=seed)  # Validate the protocol before training.
    training_errors: list[str] = []
    with collect_warnings() as run_warnings:
        read_errors = warn_of_unreadable(manifest, to_executor(jobs))
        system = train(
            split.train,
            recipe=recipe,
            settings=settings,
            sounds=sounds,
            jobs=jobs,
            left_out=training_errors,
        )
        system.save(directory / MODEL_FILE, force=force)
        statistics = system.observe(split.test, skip_bad=True, jobs=jobs)
        warn_of_failures(statistics, LEFT_OUT)
        if not statistics.ids:
            raise InsufficientDataError(
                f"No test recording of {manifest.name} can be used. Repair or replace them."
            )
        test_manifest = split.test.select_recordings(statistics.ids)
        protocol = make_trials(test_manifest, split.differ, seed=seed)
        scores = replace(system.score(statistics, protocol.trials, jobs=jobs), model=MODEL_FILE)
        _write_lists(directory, test_manifest, scores, force)
        baseline = _score_baseline(system, test_manifest, protocol.trials, jobs)
        evaluation = evaluate(scores, data=test_manifest, against=baseline, seed=seed)
        for warning in *warnings, *split.warnings, *protocol.warnings:
            warn(warning)

    skipped = shorten_paths([*training_errors, *statistics.errors], manifest)
    subject = f"Recipe {Path(recipe).name}" if recipe else "The model"
    rules = [
        f"{subject} was trained on {_describe_size(split.train)}, and tested on "
        f"{_describe_size(test_manifest)}. No speaker is in both.",
        *protocol.rules,
    ]
    page = build_evaluation_page(
        replace(evaluation, warnings=shorten_paths(run_warnings, manifest)),
        [Section("Training and trials", [rules]), *build_skipped_sections(skipped)],
    )
    subtitle = (
        f"Model: {MODEL_FILE} (id {system.id[:12]}), trained and tested on separate speakers. "
        f"{'Baseline: neural. ' * bool(baseline)}Data: {get_data_name(manifest)}."
    )
    replace(page, subtitle=subtitle).write_files(directory / REPORT_FILE, force=force)
    errors = list(dict.fromkeys([*read_errors, *statistics.read_errors]))
    return Run(directory, system, evaluation, rules, run_warnings, skipped, errors)


def _write_lists(directory: Path, manifest: Manifest, scores: Scores, force: bool) -> None:
    """Write the tested `manifest`, and the trials and values of `scores`."""
    with outputs.write_output(directory / TEST_MANIFEST_FILE, MANIFEST, force=force) as path:
        write_manifest(manifest, path)
    with outputs.write_output(directory / TRIALS_FILE, TRIAL_LIST, force=force) as path:
        write_trials(scores.trials, path)
    write_scores(scores, directory / SCORES_FILE, force=force)


def check_run_outputs(directory: Path, inputs: Iterable[PathLike | None], force: bool) -> None:
    """Raise an error if writing the files of a run into `directory` would fail or lose data."""
    files = [
        (directory / MODEL_FILE, outputs.MODEL),
        (directory / TEST_MANIFEST_FILE, MANIFEST),
        (directory / TRIALS_FILE, TRIAL_LIST),
        (directory / SCORES_FILE, outputs.SCORES),
        *list_page_files(directory / REPORT_FILE, ["", "differences"]),
    ]
    outputs.check_outputs(files, inputs, force=force)


def _score_baseline(
    system: System, manifest: Manifest, trials: Trials, jobs: Jobs
) -> Scores | None:
    """Return the neural model's scores, or None unless it is installed and scores every trial."""
    if not store.is_installed() or not system.statistics_extractor.takes_audio:
        return None
    try:
        return load("neural").score(manifest, trials, jobs=jobs)
    except SuperfactorError as error:
        check_cancelled()
        warn(f"The report has no neural baseline. {error}")
        return None


def _describe_size(manifest: Manifest) -> str:
    speaker_count = len(set(manifest.get_column("speaker")) - {""})
    return f"{format_count(len(manifest), 'recording')} of {format_count(speaker_count, 'speaker')}"
