"""One subsystem of a model: an embedder, its cohort, and its default scoring options."""

from dataclasses import dataclass, replace
from typing import get_args

from superfactor.backend.cohort import Cohort
from superfactor.backend.options import Covariance, Norm, ScorerName, Scoring
from superfactor.data import Floats
from superfactor.embedders.base import SCORER_OPTIONS, SUPPORTED_SCORERS, Embedder
from superfactor.errors import (
    InvalidArgumentError,
    UnsupportedModelError,
    require_number,
    require_type,
)


@dataclass(frozen=True, eq=False)
class Subsystem:
    embedder: Embedder
    cohort: Cohort
    defaults: Scoring
    #: The fusion weight in a wideband trial, and in one with a narrowband side.
    weights: tuple[float, float] = (1.0, 1.0)
    #: The class that this subsystem applies to, if each class has its own model.
    class_index: int | None = None
    #: For plain cosines: applied to both vectors of a trial that has exactly one narrowband side.
    band_projection: Floats | None = None

    @property
    def scorers(self) -> list[ScorerName]:
        """The supported scorers. The first is the default."""
        embedder = self.embedder
        return [
            name for name in SUPPORTED_SCORERS[embedder.kind] if name != "plda" or embedder.plda
        ]

    def resolve_scoring(self, requested: Scoring) -> Scoring:
        """Validate `requested`, and return it with defaults for the unset options."""
        require_type(requested, Scoring, "scoring")
        require_number(requested.clusters or 0, "clusters")
        require_number(requested.sweeps or 0, "sweeps")
        name = requested.scorer or self.defaults.scorer or self.scorers[0]
        if name == "plda" and requested.compensate is False and requested.scorer is None:
            name = "cosine"  # PLDA always compensates.
        self._validate_scoring(name, requested)
        supported = SCORER_OPTIONS[name]
        default = Scoring(
            scorer=name,
            clusters=(self.defaults.clusters or 1) if "clusters" in supported else None,
            covariance=(self.defaults.covariance or "local") if "covariance" in supported else None,
            norm=self.defaults.norm or "none",
            residual=True if "residual" in supported else None,
            # The papers enrol with one sweep, except for superfactors.
            sweeps=int("residual" in supported) if "sweeps" in supported else None,
            compensate=self.defaults.compensate is not False or name == "plda",
        )
        if (
            name == self.defaults.scorer
            and self.defaults.sweeps is not None
            and "sweeps" in supported
        ):
            default = replace(default, sweeps=self.defaults.sweeps)
        if name == "frames" and default.norm != "none":
            default = replace(default, norm="t")
        # `residual=False` has no effect on a scorer that does not use D.
        return (
            requested if "residual" in supported else replace(requested, residual=None)
        ).fill_defaults(default)

    def _validate_scoring(self, name: ScorerName, requested: Scoring) -> None:
        kind, supported = self.embedder.kind, self.scorers
        if name not in supported:
            raise UnsupportedModelError(
                f"Scorer {name!r} is not supported by a model of kind {kind!r}. "
                f"Choose from: {', '.join(supported)}."
            )
        for option, value in requested.to_dict().items():
            applicable = [scorer for scorer in supported if option in SCORER_OPTIONS[scorer]]
            is_general = option in ("scorer", "norm", "compensate") or value is False
            if not is_general and name not in applicable:
                remedy = (
                    f"It applies to: {', '.join(applicable)}." if applicable else "Leave it out."
                )
                raise InvalidArgumentError(f"Scorer {name!r} does not use `{option}=`. {remedy}")
        norms = ("none", "t") if name == "frames" else get_args(Norm.__value__)
        if requested.norm not in (None, "none") and not len(self.cohort):
            raise UnsupportedModelError(
                "This model has no cohort to normalise against. `superfactor adapt` gives it one."
            )
        rules = [
            (
                requested.norm in (None, *norms),
                f"Scorer {name!r} cannot take `norm={requested.norm!r}`"
                + (", since a model file holds no frames of the cohort" * (name == "frames"))
                + f". Choose from: {', '.join(norms)}.",
            ),
            (
                requested.clusters is None
                or 1 <= requested.clusters <= self.embedder.gaussian_count,
                f"`clusters=` is {requested.clusters}. Give 1 to {self.embedder.gaussian_count}, "
                "the number of this model's Gaussians.",
            ),
            (
                requested.covariance in (None, *get_args(Covariance.__value__)),
                f"`covariance=` is {requested.covariance!r}. Choose local or global.",
            ),
            (
                requested.sweeps is None or 0 <= requested.sweeps <= 1000,
                f"`sweeps=` is {requested.sweeps}. Give 1 to 1000, or 0 for the joint posterior.",
            ),
            (
                requested.residual is not False or kind not in ("isv", "map"),
                f"Without D, a model of kind {kind!r} has no speaker. Leave out `residual=False`.",
            ),
            (
                requested.compensate is not False or name != "plda",
                "PLDA requires compensation. Use `scorer='cosine'` with `compensate=False`.",
            ),
        ]
        for is_valid, message in rules:
            if not is_valid:
                raise InvalidArgumentError(message)
