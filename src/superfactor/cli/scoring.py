"""Commands that apply a model to a data set."""

from pathlib import Path
from typing import Literal

from superfactor.cli.options import (
    DEFAULT_READ_OPTIONS,
    DEFAULT_SCORING_OPTIONS,
    DEFAULT_WORKER_OPTIONS,
    EncoderPath,
    Force,
    ModelName,
    Output,
    ReadOptions,
    ScoringOptions,
    WorkerOptions,
    get_exit_status,
)
from superfactor.cli.terminal import print_message
from superfactor.errors import InvalidArgumentError


def score_trials(
    data: Path,
    trials: Path,
    /,
    *,
    output: Output,
    model: ModelName = None,
    encoder: EncoderPath = None,
    enroll: Path | None = None,
    format: Literal["kaldi", "nist", "sre08", "voxsrc"] = "kaldi",
    method: ScoringOptions = DEFAULT_SCORING_OPTIONS,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    worker_options: WorkerOptions = DEFAULT_WORKER_OPTIONS,
    force: Force = False,
) -> int:
    """Score a list of trials.

    Parameters
    ----------
    data
        The recordings: a directory, a manifest, or a Kaldi directory.
    trials
        Lines of `enroll test`, or a VoxCeleb or NIST list.
    output
        The score file to write, in the order of the trials.
    enroll
        Lines of `model id id ...`, to enrol from several recordings.
    format
        The layout of the score file.
    """
    from superfactor.io.scores import check_score_format, check_scores_output, write_scores
    from superfactor.io.trials import read_trials

    system, manifest = read_options.load_inputs(data, model, encoder)
    inputs = [trials, enroll, *read_options.list_inputs(manifest, encoder or model)]
    check_scores_output(output, inputs, force)
    scoring = method.get_scoring(system)
    trial_list = read_trials(trials)
    check_score_format(trial_list, format)
    raw_reason = system.get_raw_reason(scoring)
    with worker_options.open_executor(system) as executor:
        scores = system.score(manifest, trial_list, enroll=enroll, scoring=scoring, jobs=executor)
    write_scores(scores, output, format, force=force)
    score_count, destination = f"{len(scores.values):,}", f"of model {system.name} to {output}"
    if raw_reason:
        print_message(f"Wrote {score_count} raw scores {destination}: {raw_reason}.")
    else:
        print_message(
            f"Wrote {score_count} calibrated natural-log likelihood ratios {destination}."
        )
    return get_exit_status(scores.errors)


def extract_vectors(
    data: Path,
    /,
    *,
    output: Output,
    model: ModelName = None,
    encoder: EncoderPath = None,
    method: ScoringOptions = DEFAULT_SCORING_OPTIONS,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    worker_options: WorkerOptions = DEFAULT_WORKER_OPTIONS,
    force: Force = False,
) -> int:
    """Write each recording's vector.

    Parameters
    ----------
    data
        The recordings: a directory, a manifest, or a Kaldi directory.
    output
        An .npz file with `ids` and `vectors`, or a Kaldi .ark archive.
    """
    from superfactor.io.vectors import check_vector_output, write_vectors
    from superfactor.system.manifests import insert_zero_vectors

    if method.norm or method.raw:
        raise InvalidArgumentError("--norm and --raw apply to scores, not vectors. Leave them out.")
    system, manifest = read_options.load_inputs(data, model, encoder)
    scoring = method.get_scoring(system)
    check_vector_output(
        output, manifest.ids, read_options.list_inputs(manifest, encoder or model), force
    )
    with worker_options.open_executor(system) as executor:
        statistics = system.observe_list(manifest, jobs=executor)
        _, vectors = system.extract(statistics, scoring=scoring, jobs=executor)
    ids = manifest.ids
    write_vectors(ids, insert_zero_vectors(statistics, vectors, ids), output, force)
    size = f"{len(ids):,} vectors of {vectors.shape[1]:,} numbers"
    print_message(f"Wrote {size}, by model {system.name}, to {output}.")
    return get_exit_status(statistics.read_errors)
