"""Fusing score files, from this toolkit or any other."""

from collections.abc import Sequence, Sized
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, ValidationError

from superfactor.backend.calibration import compute_llr_bounds, soft_clip_llrs
from superfactor.backend.logistic import fit_fusion_weights
from superfactor.data import Floats, Scores, Trials
from superfactor.errors import CorruptDataError, InsufficientDataError, InvalidArgumentError
from superfactor.io.alignment import align_scores
from superfactor.io.outputs import FUSION, write_text
from superfactor.io.paths import PathLike
from superfactor.io.scores import read_scores
from superfactor.io.text import read_text
from superfactor.io.trials import read_trials
from superfactor.settings import Settings


class ScoreFusion(Settings):
    """llr = offset + the weighted sum of a trial's scores, limited to `bounds`.

    Examples
    --------
    >>> fusion = ScoreFusion.fit(["scores.txt"], "trials.txt")
    >>> fusion.apply(["scores.txt"]).calibrated
    True
    """

    format: Literal["superfactor-fusion-1"] = "superfactor-fusion-1"
    weights: tuple[float, ...]
    offset: float
    bounds: tuple[Annotated[float, Field(ge=-99, le=0)], Annotated[float, Field(ge=0, le=99)]]
    #: The training input files, which `save` must not overwrite.
    sources: tuple[Path, ...] = Field((), exclude=True, repr=False)

    @classmethod
    def fit(cls, scores: Sequence[PathLike | Scores], trials: PathLike | Trials) -> ScoreFusion:
        """Fit the weights on labelled `trials`, whose speakers should not be the evaluation's."""
        _require_list(scores)
        key = read_trials(trials)
        if key.target is None or key.target.all() or not key.target.any():
            raise InsufficientDataError(
                "Fusion needs both target and nontarget trials. Give a list that labels them."
            )
        loaded = [read_scores(source) for source in scores]
        *weights, offset = fit_fusion_weights(_stack_scores(loaded, key), key.target).tolist()
        bounds = compute_llr_bounds(int(key.target.sum()), int((~key.target).sum()))
        return cls(
            weights=tuple(weights),
            offset=offset,
            bounds=bounds,
            sources=_collect_sources(loaded, key),
        )

    def apply(
        self, scores: Sequence[PathLike | Scores], trials: PathLike | Trials | None = None
    ) -> Scores:
        """Fuse `scores`, ordered as in `fit`, for `trials` or else the first system's trials."""
        _require_list(scores)
        if len(scores) != len(self.weights):
            raise InvalidArgumentError(
                f"The fusion joins {len(self.weights)} score files, but {len(scores)} were given. "
                "Give the same systems, in the same order."
            )
        loaded = [read_scores(source) for source in scores]
        trial_list = loaded[0].trials if trials is None else read_trials(trials)
        llrs = _stack_scores(loaded, trial_list) @ self.weights + self.offset
        return Scores(
            trial_list,
            soft_clip_llrs(llrs, self.bounds),
            calibrated=True,
            sources=_collect_sources(loaded, trial_list),
            warnings=tuple(dict.fromkeys(chain.from_iterable(item.warnings for item in loaded))),
        )

    def save(self, path: PathLike, *, force: bool = False) -> None:
        write_text(path, self.model_dump_json(indent=2), FUSION, self.sources, force=force)

    @classmethod
    def load(cls, path: PathLike) -> ScoreFusion:
        try:
            return cls.model_validate_json(read_text(path))
        except ValidationError as error:
            first_error = error.errors()[0]
            cause = ": ".join([*map(str, first_error["loc"][:1]), first_error["msg"]])
            raise CorruptDataError(
                f"{path} is not a fusion of score files ({cause}). "
                "Make one with `superfactor fuse --save`."
            ) from None


def _require_list(scores: object) -> None:
    if isinstance(scores, str) or not isinstance(scores, Sized):
        raise TypeError("Give a list, with each system's scores or score file.")


def _collect_sources(scores: Sequence[Scores], trials: Trials) -> tuple[Path, ...]:
    return (*trials.sources, *(file for system_scores in scores for file in system_scores.sources))


def _stack_scores(scores: Sequence[Scores], trials: Trials) -> Floats:
    if not scores:
        raise InvalidArgumentError("There is nothing to fuse. Give the score files.")
    return np.column_stack([align_scores(system_scores, trials) for system_scores in scores])
