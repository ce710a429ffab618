"""A forensic voice comparison, from the designated speech to a validated likelihood ratio."""

import math
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from superfactor.data import Manifest
from superfactor.diagnostics import collect_warnings, warn
from superfactor.errors import InvalidArgumentError, UnsupportedModelError
from superfactor.forensics import summaries
from superfactor.forensics.design import (
    MIN_SPEAKER_COUNT,
    Design,
    compute_session_seconds,
    design_validation,
)
from superfactor.forensics.designation import Designation
from superfactor.forensics.experiment import (
    Member,
    Outcome,
    extract_design,
    run_experiment,
    uses_wccn,
)
from superfactor.forensics.files import (
    CaseFile,
    drop_repeated_files,
    exclude_shared_audio,
    find_population_copy,
    warn_of_contradictions,
)
from superfactor.forensics.population import Population
from superfactor.forensics.report import write_report
from superfactor.forensics.results import CaseResult, ReasonCode, Validation
from superfactor.io.audio import require_files
from superfactor.io.manifests import list_manifest_files, read_manifest
from superfactor.io.paths import PathLike, filter_paths
from superfactor.parallel import use_executor
from superfactor.report.page import check_page_path
from superfactor.report.support import describe_support
from superfactor.report.text import format_count
from superfactor.system import ModelLike, System, load

#: There is no ratio from this Cllr, or if its interval reaches 1, which is the Cllr of no evidence.
MAX_CLLR = 0.8
#: There is none either if a member matches the known speaker by more than this. Over 0 it is noted.
MAX_MEMBER_LLR = math.log(10)
REMOVAL_REMEDY = "Remove that speaker from the population, which must consist of other people."


@dataclass(frozen=True)
class Comparison:
    """How far the procedure got. It has either an `llr` or a `refusal`."""

    #: The questioned file, and then the known files.
    files: Sequence[CaseFile]
    validation: Validation
    design: Design | None = None
    outcome: Outcome | None = None
    llr: float | None = None
    refusal: tuple[ReasonCode, str] | None = None


def evaluate_case(
    questioned: PathLike,
    known: PathLike | Sequence[PathLike],
    population: PathLike | Manifest,
    *,
    model: ModelLike = None,
    population_description: str | None = None,
    output: PathLike | None = None,
    force: bool = False,
    jobs: int | None = None,
) -> CaseResult:
    """Return a likelihood ratio that is calibrated and validated under the case's conditions.

    Parameters
    ----------
    questioned, known
        The file with the disputed voice, and one or more of the known speaker. Designate the speech
        in any that holds several: `call.wav:B`, `call.wav@speaker2`, `call.wav@0:10-0:42,65-90`,
        `call.wav@turns.TextGrid=Ann` or `call.wav@all`.
    population
        A directory or manifest of other speakers, at least ten of whom have two sessions or more.
    model
        By default that of `load()`. Its own calibration plays no part in the ratio.
    population_description
        Who the population represents, for the report's second proposition.
    output
        The HTML report to write. The path is checked before the work starts.
    force
        Replace `output` even if it was edited or is another kind of file.
    jobs
        How many cores to use. By default, all. The figures do not depend on it.

    Returns
    -------
    CaseResult
        Its `llr` is None, with a `reason`, if the validation cannot support a ratio.

    Examples
    --------
    >>> import superfactor as sf
    >>> result = sf.evaluate_case("unknown.wav", ["ann1.wav@0-4"], "speakers", model="bundled")
    >>> result.llr, result.reason_code, result.validation.speaker_count
    (None, 'population_too_small', 8)
    """
    arguments = [questioned, *(known if isinstance(known, list | tuple) else [known])]
    if len(arguments) < 2:
        raise InvalidArgumentError("`known=` is empty. Give a recording of the known speaker.")
    with use_executor(jobs) as executor, collect_warnings() as warnings:
        designations = [Designation.from_argument(item) for item in arguments]
        require_files(manifest := read_manifest(population))
        if (system := load(model)).pipeline.embedder is None:
            raise UnsupportedModelError(
                f"Model {system.name} takes features or embeddings, and a case needs audio."
            )
        sources = [designation.recording.source for designation in designations]
        annotation_files = [designation.annotation_file for designation in designations]
        inputs = filter_paths(*sources, *annotation_files, system.path)
        inputs += tuple(list_manifest_files(manifest))
        if output is not None:
            check_page_path(output, (), inputs, force=force)
        elif force:
            raise InvalidArgumentError("`force=True` replaces `output=`, and none is given.")

        first, *others = executor.map(partial(CaseFile.from_designation, system), designations)
        files = [first, *drop_repeated_files(others)]
        seconds = compute_session_seconds([file.track.seconds for file in files])
        speakers = Population.from_manifest(system, manifest, seconds, sources)
        comparison = _compare_files(speakers, files)
        path = manifest.name if isinstance(population, Manifest) else os.fspath(population)
        population_summary = summaries.summarize_population(speakers, path, population_description)

    design, llr = comparison.design, comparison.llr
    file_summaries = [
        summaries.summarize_file(file, speakers, design.list_samples(index) if design else [])
        for index, file in enumerate(comparison.files)
    ]
    reason_code, reason = comparison.refusal or (None, None)
    result = CaseResult(
        llr=llr,
        support=None if llr is None else describe_support(llr),
        reason=reason,
        reason_code=reason_code,
        validation=comparison.validation,
        questioned=file_summaries[0],
        known=tuple(file_summaries[1:]),
        population=population_summary,
        model=summaries.summarize_model(system),
        versions=summaries.list_versions(),
        command=_format_command(designations, path, population_description, model, system),
        warnings=tuple(sorted(warnings)),  # Threads add them in any order.
    )
    if output is not None:
        curves = comparison.outcome.performance.curves if comparison.outcome else None
        write_report(result, curves, output, inputs, force=force)
    return result


def _compare_files(population: Population, all_files: Sequence[CaseFile]) -> Comparison:
    """Return the comparison of the first of `all_files` with the others."""
    if not (files := exclude_shared_audio(all_files[0], all_files[1:])):
        reason = (
            "The questioned speech and a known recording are copies of the same audio, so they "
            "cannot show that a person spoke twice. Compare recordings from two occasions."
        )
        return Comparison(all_files, Validation(0), refusal=("same_audio", reason))
    if any(file.track.recording.source == files[0].track.recording.source for file in files[1:]):
        warn(
            "The questioned speech and a known recording are from one file. The validation "
            "compares different sessions, so the ratio overstates the support for the same speaker."
        )
    if copy := find_population_copy(population, files):
        reason = f"The population holds a speaker of the case. {copy} {REMOVAL_REMEDY}"
        return Comparison(files, Validation(0), refusal=("population_holds_speaker", reason))

    design = design_validation(population.speakers, [file.requirement for file in files])
    if design.speaker_count >= MIN_SPEAKER_COUNT:
        design = extract_design(population, design)
    if (count := design.speaker_count) < MIN_SPEAKER_COUNT:
        reason = (
            f"The population is too small: it has {format_count(count, 'speaker')} with enough "
            f"speech in two sessions or more, and a validation needs {MIN_SPEAKER_COUNT}. Add "
            "speakers, or their other sessions."
        )
        return Comparison(files, Validation(count), refusal=("population_too_small", reason))

    files = [file.limit_speech(item) for file, item in zip(files, design.requirements, strict=True)]
    questioned, *known = (file.extract_statistics(population.system) for file in files)
    warn_of_contradictions(population.system, known)
    outcome = run_experiment(population, design, [known], [questioned])
    comparison = Comparison(files, summaries.summarize_validation(outcome), design, outcome)
    if refusal := find_refusal(comparison.validation, member := outcome.members[0]):
        return replace(comparison, refusal=refusal)
    samples = [
        population.samples[item]
        for index in range(len(files))
        for item in design.list_samples(index)
    ]
    if not uses_wccn(population.system) and any("bandwidth" in item.effects for item in samples):
        warn(
            "The telephone band is simulated, and this model is sensitive to the difference from a "
            "real line: in mock cases the bundled model's true Cllr was about twice the stated "
            "one. Use the neural model, or a population with telephone sessions."
        )
    if member.llr > 0:
        warn(
            f"The population's speaker {member.name!r} sounds like the known speaker. Check that "
            "they are two people, and otherwise remove that speaker."
        )
    return replace(comparison, llr=outcome.llrs.item())


def find_refusal(validation: Validation, member: Member) -> tuple[ReasonCode, str] | None:
    """Return why there is no ratio, if so. `member` is the most like the known speaker."""
    if member.llr > MAX_MEMBER_LLR:
        return "population_holds_speaker", (
            f"The population appears to hold the known speaker: its speaker {member.name!r} has "
            f"the same voice as the known recordings. {REMOVAL_REMEDY}"
        )
    if validation.cllr is None or validation.cllr_interval is None:
        return "population_too_small", (
            "The population is too small: it gives too few trials to measure a Cllr. Add speakers, "
            "sessions or speech."
        )
    low, high = validation.cllr_interval
    if validation.cllr >= MAX_CLLR or high >= 1:
        return "validation_failed", (
            f"The validation gave a Cllr of {validation.cllr:.2f} ({low:.2f} to {high:.2f}), and a "
            "Cllr near 1 means that the method gives no useful evidence under these conditions. "
            "Check the population's labels, or use longer or clearer speech or a better model."
        )
    return None


def _format_command(
    designations: Sequence[Designation],
    population: str,
    description: str | None,
    model: ModelLike,
    system: System,
) -> str:
    """Return the command that repeats the case. It names the model even if that was the default."""
    questioned, *known = (designation.argument for designation in designations)
    model_name = os.fspath(model) if isinstance(model, str | Path) else system.name
    words = ["superfactor", "case", "--questioned", questioned, "--known", *known]
    words += ["--population", population, "--model", model_name]
    return shlex.join([*words, *(["--population-description", description] if description else [])])
