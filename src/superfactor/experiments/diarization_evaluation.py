"""Diarisation evaluation, from any toolkit's RTTM files."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from itertools import chain
from typing import Any

from superfactor.data import Segment
from superfactor.diagnostics import collect_warnings, warn
from superfactor.errors import InsufficientDataError, InvalidInputError, format_names, require_type
from superfactor.evaluation.diarisation import DEFAULT_COLLAR, DiarizationErrors, diarisation_errors
from superfactor.evaluation.reprs import format_repr
from superfactor.io.paths import PathLike
from superfactor.io.rttm import escape_field, read_rttm
from superfactor.report.tables import Column, Table

type TurnsLike = PathLike | Mapping[str, Sequence[Segment]]
COLUMNS = (
    Column("der", "DER %", 2, percent=True),
    Column("missed", "Missed %", 2, percent=True),
    Column("false_alarm", "False alarm %", 2, percent=True),
    Column("confusion", "Confusion %", 2, percent=True),
    Column("seconds", "Seconds", 1),
)


@dataclass(frozen=True, kw_only=True)
class DiarizationEvaluation(DiarizationErrors):
    """The errors pooled over all files, with the per-file errors in `files`."""

    collar: float
    files: Mapping[str, DiarizationErrors]
    #: File ids in only one input. The other input is scored as having no speech for them.
    only_in_hypothesis: Sequence[str]
    only_in_reference: Sequence[str]
    warnings: Sequence[str] = ()

    def __repr__(self) -> str:
        return format_repr(self, der=self.der, files=len(self.files), collar=self.collar)

    def to_dict(self) -> dict[str, Any]:
        """Return JSON-serialisable values, with rates as fractions of the reference speech."""
        return _get_metrics(self) | {
            "collar": self.collar,
            "files": {file: _get_metrics(errors) for file, errors in self.files.items()},
            "only_in_hypothesis": self.only_in_hypothesis,
            "only_in_reference": self.only_in_reference,
            "warnings": self.warnings,
        }

    def to_table(self) -> Table:
        entries = [*self.files.items(), ("All, pooled", self)]
        caption = (
            f"Rates are shares of the reference's scored seconds. Overlap is scored, and "
            f"{self.collar:g} s is left out on each side of a reference boundary "
            f"(collar={2 * self.collar:g} in pyannote.metrics)."
        )
        rows = [[file, *_get_metrics(errors).values()] for file, errors in entries]
        return Table("", caption, [Column("file", "File"), *COLUMNS], rows)


def evaluate_diarization(
    hypothesis: TurnsLike, reference: TurnsLike, *, collar: float = DEFAULT_COLLAR
) -> DiarizationEvaluation:
    """Measure the diarisation error rate (DER) and its parts. Overlap is scored.

    Parameters
    ----------
    hypothesis, reference
        A system's turns and the reference turns: an RTTM file, a directory of them, or segments by
        file id. An id that only one of them has is scored too, with a warning.
    collar
        The seconds excluded on each side of a reference boundary: half of pyannote's `collar`.

    Returns
    -------
    DiarizationEvaluation
        `der`, `missed`, `false_alarm` and `confusion`, as fractions of the `seconds` of scored
        reference speech. `files` has the same for each id.

    Examples
    --------
    >>> truth = {"call": [Segment(0, 6, "ann"), Segment(6, 11, "bob")]}
    >>> evaluate_diarization({"call": [Segment(0, 11, "x")]}, truth)
    <DiarizationEvaluation der=0.45, files=1, collar=0.25>
    """
    with collect_warnings() as warnings:
        hypothesis_turns, hypothesis_name = _load_turns(hypothesis, "the hypothesis")
        reference_turns, reference_name = _load_turns(reference, "the reference")
    # `diarize` writes the id 'call 7' as 'call_7'.
    unmatched_ids = {escape_field(file): file for file in reference_turns.keys() - hypothesis_turns}
    hypothesis_turns = {
        file if file in reference_turns else unmatched_ids.get(file, file): turns
        for file, turns in hypothesis_turns.items()
    }
    extra = sorted(hypothesis_turns.keys() - reference_turns)
    missing = sorted(reference_turns.keys() - hypothesis_turns)
    if extra and missing and hypothesis_turns.keys().isdisjoint(reference_turns):
        raise InvalidInputError(
            f"No file id is in both {hypothesis_name}, which has {format_names(extra, 2)}, and "
            f"{reference_name}, which has {format_names(missing, 2)}. Make them use the same ids."
        )
    files = {
        file: diarisation_errors(
            hypothesis_turns.get(file, []), reference_turns.get(file, []), collar=collar
        )
        for file in sorted({*hypothesis_turns, *reference_turns})
    }
    pooled = DiarizationErrors.from_files(files.values())
    if not pooled.seconds:
        raise InsufficientDataError(
            f"There is no speech to score in {reference_name} with a collar of {collar:g} s. "
            "Give the reference as the second argument, or a smaller collar."
        )
    for ids, input_name, error_type in (
        (missing, hypothesis_name, "missed"),
        (extra, reference_name, "false alarm"),
    ):
        if ids:
            warnings.append(
                f"No turns in {input_name} for {format_names(ids)}, whose speech counts as "
                f"{error_type}."
            )
            warn(warnings[-1])
    return DiarizationEvaluation(
        *astuple(pooled),
        collar=collar,
        files=files,
        only_in_hypothesis=extra,
        only_in_reference=missing,
        warnings=warnings,
    )


def _load_turns(turns: TurnsLike, role: str) -> tuple[Mapping[str, Sequence[Segment]], str]:
    """Return the turns, and their name for error messages."""
    if not isinstance(turns, Mapping):
        return read_rttm(turns), str(turns)
    for turn in chain.from_iterable(turns.values()):
        require_type(turn, Segment, f"Each turn of {role}")
    return turns, role


def _get_metrics(errors: DiarizationErrors) -> dict[str, Any]:
    return {column.key: getattr(errors, column.key) for column in COLUMNS}
