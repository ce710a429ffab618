"""The choices that are made when scoring, rather than when training."""

from dataclasses import dataclass, fields, replace
from typing import Literal

type ScorerName = Literal["superfactors", "cosine", "linear", "kl", "svm", "frames", "plda"]
type Norm = Literal["none", "z", "t", "zt", "s", "as"]
type Covariance = Literal["local", "global"]


@dataclass(frozen=True)
class Scoring:
    """Scoring options. None selects the model's default, and any other choice gives raw scores.

    Examples
    --------
    >>> Scoring("superfactors", clusters=16, norm="zt").to_dict()
    {'scorer': 'superfactors', 'clusters': 16, 'norm': 'zt'}
    """

    scorer: ScorerName | None = None
    #: How many clusters of Gaussians make a superfactor, from 1 to C.
    clusters: int | None = None
    #: Whether each cluster has its own posterior covariance, or all share that of all Gaussians.
    covariance: Covariance | None = None
    norm: Norm | None = None
    #: Whether a speaker's model includes D z.
    residual: bool | None = None
    #: Gauss-Seidel sweeps at enrolment; 0 takes the joint posterior.
    sweeps: int | None = None
    #: Whether to remove the session.
    compensate: bool | None = None
    #: Skip the calibration, even where it applies.
    raw: bool = False

    def to_dict(self) -> dict[str, object]:
        """Return the options that are not None, except `raw`."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            name: value for name, value in values.items() if value is not None and name != "raw"
        }

    def fill_defaults(self, defaults: Scoring) -> Scoring:
        """Return these options, with those that are None taken from `defaults`."""
        return replace(defaults, raw=self.raw, **self.to_dict())  # type: ignore[arg-type]


DEFAULT_SCORING = Scoring()
