"""Commands that create or describe a model."""

from collections.abc import Sequence
from pathlib import Path

from superfactor.cli.options import (
    DEFAULT_READ_OPTIONS,
    DEFAULT_WORKER_OPTIONS,
    Force,
    Json,
    ModelName,
    Output,
    ReadOptions,
    RecipeOverrides,
    SoundDirectory,
    Verbose,
    WorkerOptions,
    set_verbosity,
)
from superfactor.cli.terminal import print_json, print_message, print_result
from superfactor.diagnostics import warn
from superfactor.errors import InvalidArgumentError
from superfactor.io.outputs import FUSION, MODEL, SCORES, check_output, check_outputs


def train_model(
    data: Path,
    /,
    *,
    output: Output,
    recipe: str | None = None,
    settings: RecipeOverrides = (),
    encoder: str | None = None,
    sounds: SoundDirectory = None,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    worker_options: WorkerOptions = DEFAULT_WORKER_OPTIONS,
    verbose: Verbose = False,
    force: Force = False,
) -> None:
    """Train a model on recordings of known speakers.

    Parameters
    ----------
    data
        A directory for each speaker, a manifest, or a Kaldi directory.
    output
        The model file to write.
    recipe
        default, superfactors, isv, map, ivector, embeddings, or a .toml file.
    settings
        Change one setting of the recipe, as in ubm.gaussians=64. May be repeated.
    encoder
        A neural encoder: an ONNX file, or a Hugging Face repository that holds one.
    """
    from superfactor import training

    set_verbosity(verbose)
    manifest = read_options.load_training_manifest(data, sounds, encoder)
    check_output(output, MODEL, [recipe, encoder, *read_options.list_inputs(manifest)], force=force)
    with worker_options.open_executor() as executor:
        system = training.train(
            manifest,
            recipe=recipe,
            settings=settings,
            encoder=encoder,
            sounds=sounds,
            jobs=executor,
        )
    system.save(output, force=force)
    print_message(f"Wrote {output}.")


def adapt_model(
    data: Path,
    /,
    *,
    output: Output,
    model: ModelName = None,
    labels: bool = True,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    worker_options: WorkerOptions = DEFAULT_WORKER_OPTIONS,
    verbose: Verbose = False,
    force: Force = False,
) -> None:
    """Fit a model's cohort, calibration and compensation to a little of your own audio.

    Parameters
    ----------
    data
        Recordings like those you will score, each of one speaker. Labels are optional.
    output
        The model file to write.
    labels
        Use the speaker labels of DATA, such as the names of its subdirectories.
    """
    from superfactor.training import adaptation

    set_verbosity(verbose)
    base_system, manifest = read_options.load_inputs(data, model)
    check_output(output, MODEL, read_options.list_inputs(manifest, model), force=force)
    with worker_options.open_executor() as executor:
        adapted = adaptation.adapt(manifest, base_system, labels=labels, jobs=executor)
    adapted.save(output, force=force)
    print_message(f"Wrote {output}, adapted from model {base_system.name}.")


def fuse_inputs(
    *inputs: str,
    output: Output,
    data: Path | None = None,
    trials: Path | None = None,
    save: Path | None = None,
    weights: Path | None = None,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    worker_options: WorkerOptions = DEFAULT_WORKER_OPTIONS,
    force: Force = False,
) -> None:
    """Join models into one calibrated model, or score files into one calibrated score file.

    Parameters
    ----------
    inputs
        Models, with --data; or score files, with --trials or --weights.
    output
        The model or score file to write.
    data
        Recordings to fit on. Only speakers that no model was trained on are used.
    trials
        Labelled trials to fit score files on.
    save
        Keep the fitted weights of score files here.
    weights
        Apply weights that --save kept, and fit nothing.
    """
    if bool(data) == bool(trials or weights) or (data and save):
        raise InvalidArgumentError(
            "To fuse models, give --data. To fuse score files, give --trials or --weights, and "
            "optionally --save. The options of the two cannot be mixed."
        )
    if data:
        from superfactor.system import load
        from superfactor.training import fusion

        manifest = read_options.load_manifest(data)
        check_output(output, MODEL, read_options.list_inputs(manifest, *inputs), force=force)
        read_options.check_systems(manifest, systems := [load(name) for name in inputs])
        with worker_options.open_executor() as executor:
            fusion.fuse(systems, manifest, jobs=executor).save(output, force=force)
        print_message(f"Wrote {output}.")
    elif (read_options, worker_options) != (DEFAULT_READ_OPTIONS, DEFAULT_WORKER_OPTIONS):
        raise InvalidArgumentError(
            "Score files are fused without recordings. Give only --trials, --weights and --save."
        )
    else:
        _fuse_score_files(inputs, output, trials, save, weights, force)


def _fuse_score_files(
    inputs: Sequence[str],
    output: Path,
    trials: Path | None,
    save: Path | None,
    weights: Path | None,
    force: bool,
) -> None:
    from superfactor.experiments.score_fusion import ScoreFusion
    from superfactor.io.scores import write_scores

    if weights and save:
        raise InvalidArgumentError("With --weights, nothing is fitted. Leave out --save.")
    check_outputs([(output, SCORES), (save, FUSION)], [*inputs, trials, weights], force=force)
    if trials and not weights:
        score_fusion = ScoreFusion.fit(inputs, trials)
        warn("The weights were fitted on these trials, so their scores are optimistic.")
    else:
        assert weights is not None
        score_fusion = ScoreFusion.load(weights)
    write_scores(score_fusion.apply(inputs, trials), output, force=force)
    if save:
        score_fusion.save(save, force=force)
    print_message(f"Wrote calibrated natural-log likelihood ratios to {output}.")


def print_model_info(model: ModelName = None, /, *, json: Json = False) -> None:
    """Describe a model, and what it holds about the voices it was trained on."""
    from superfactor.system import load
    from superfactor.system.description import describe, format_description

    description = describe(load(model))
    if json:
        print_json(description)
    else:
        print_result(format_description(description))
