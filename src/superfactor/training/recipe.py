"""Recipes: every setting of a training run, from TOML."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from superfactor.augmentation.effects import EffectName
from superfactor.backend.options import Covariance, Norm, ScorerName
from superfactor.embedders.base import SUPPORTED_SCORERS, EmbedderKind
from superfactor.errors import InvalidArgumentError, InvalidInputError, require_type
from superfactor.features import FrontEnd
from superfactor.features.speech import Detector
from superfactor.io.paths import PathLike, require_path, translate_read_errors
from superfactor.settings import Settings

RECIPE_DIRECTORY = Path(__file__).parents[1] / "recipes"

type Stage = Literal["ubm", "eigenvoices", "eigenchannels", "cohort"]
#: One label or several. Labels are text, even where TOML reads a number.
type Labels = Annotated[
    tuple[str, ...],
    BeforeValidator(
        lambda value: [*map(str, value if isinstance(value, list | tuple) else [value])]
    ),
]


class UbmSettings(Settings):
    gaussians: int = Field(default=512, ge=1, le=8192)
    #: EM steps at the final size. Each smaller size gets half as many.
    iterations: int = Field(default=8, ge=1)
    #: Whiten each Gaussian's statistics by a full covariance. A front end's `alignment` needs it.
    full_covariance: bool = False

    @model_validator(mode="after")
    def _validate_gaussians(self) -> Self:
        if self.gaussians & (self.gaussians - 1):
            raise ValueError("gaussians must be a power of two, since each split doubles them")
        return self


class ModelSettings(Settings):
    kind: EmbedderKind = "jfa"
    #: The ranks of V (or of an i-vector's T) and of U.
    eigenvoices: int = Field(default=300, ge=1, le=2000)
    eigenchannels: int = Field(default=100, ge=0, le=2000)
    #: Tau: D^2 = 1 / tau for `isv` and `map`, and at least that for `jfa`.
    relevance: float = Field(default=16, gt=0)
    iterations: int = Field(default=5, ge=1)
    #: Shrink each Gaussian's loadings to zero, with a prior of this fraction of the mean count.
    ridge: float = Field(default=0, ge=0)
    #: For PLDA and compensated cosines; see `Plda.fit`. Embeddings choose their own.
    shrinkage: float = Field(default=0.1, ge=0)
    #: Round the large matrices to 16 bits, which halves their share of the model file.
    half_precision: bool = False


class ScoringSettings(Settings):
    scorer: ScorerName | None = None
    clusters: int = Field(default=32, ge=1)
    covariance: Covariance = "local"
    sweeps: int | None = Field(default=None, ge=0)
    norm: Norm = "zt"
    balance: bool = False


class CohortSettings(Settings):
    size: int = Field(default=1000, ge=3)
    #: How many of them keep their statistics, for the scorers other than the recipe's own.
    statistics: int = Field(default=1000, ge=3)
    top: int = Field(default=300, ge=3)
    centring: float = Field(default=0, ge=0, le=1)
    neighbours: int = Field(default=50, ge=1)
    #: The fraction that is drawn from augmented sessions.
    augmented: float = Field(default=0, ge=0, le=1)
    #: A recording's sampling probability is proportional to its speech duration to this power.
    duration_power: float = Field(default=1, ge=0, le=4)


class AugmentSettings(Settings):
    #: Each speed makes a new speaker of every speaker.
    speeds: tuple[Annotated[float, Field(ge=0.5, le=2)], ...] = ()
    #: With this many real speakers, the speeds are not used.
    ample_speakers: int | None = Field(default=None, ge=1)
    #: Each list of effects makes a new session of every recording.
    sessions: tuple[tuple[EffectName, ...], ...] = ()
    #: A directory of `music`, `noise` and `rooms` for the effects. Without one, all are synthetic.
    sounds: str | None = None


class CalibrationSettings(Settings):
    #: The fraction of the speakers with several recordings that is reserved for calibration.
    share: float = Field(default=0, ge=0, le=0.5)


class SplitSettings(Settings):
    column: str | None = None
    #: A cohort for each class; a model and a cohort for each; or one tied model.
    mode: Literal["cohort", "models", "tied"] = "cohort"


class ViewSettings(Settings):
    """One of several front ends, each with a model of its own, whose scores are averaged."""

    weight: float = Field(default=1, gt=0)
    front_end: dict[str, Any] = Field(default_factory=dict)


class Recipe(Settings):
    seed: int = Field(default=0, ge=0)
    speech_detector: Detector = "network"
    front_end: FrontEnd = Field(default_factory=FrontEnd)
    views: dict[str, ViewSettings] = Field(default_factory=dict)
    ubm: UbmSettings = Field(default_factory=UbmSettings)
    model: ModelSettings = Field(default_factory=ModelSettings)
    scoring: ScoringSettings = Field(default_factory=ScoringSettings)
    cohort: CohortSettings = Field(default_factory=CohortSettings)
    augment: AugmentSettings = Field(default_factory=AugmentSettings)
    calibration: CalibrationSettings = Field(default_factory=CalibrationSettings)
    split: SplitSettings = Field(default_factory=SplitSettings)
    #: For a stage, the labels that its rows of the manifest must have. By default it takes all.
    rows: dict[Stage, dict[str, Labels]] = Field(default_factory=dict)

    def build_front_ends(self) -> list[tuple[FrontEnd, float]]:
        """Return each view's front end and weight."""
        shared = self.front_end.model_dump()
        views = self.views.values() or [ViewSettings()]
        return [(FrontEnd(**(shared | view.front_end)), view.weight) for view in views]

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if (
            any(front_end.alignment for front_end, _ in self.build_front_ends())
            and not self.ubm.full_covariance
        ):
            raise ValueError("front_end.alignment needs ubm.full_covariance")
        if self.scoring.scorer not in (None, *SUPPORTED_SCORERS[self.model.kind]):
            supported = ", ".join(SUPPORTED_SCORERS[self.model.kind])
            raise ValueError(f"scoring.scorer for kind {self.model.kind!r} is one of: {supported}")
        if self.scoring.scorer == "frames":
            raise ValueError("scorer 'frames' is chosen when scoring, with `scorer=`")
        if self.split.column in ("speaker", "session", "id", "path"):
            raise ValueError("split.column must be a class that speakers share, such as gender")
        if self.split.column and self.model.kind == "embeddings":
            raise ValueError("embeddings cannot be split by a column")
        return self


type RecipeLike = PathLike | Recipe
type Overrides = Sequence[str] | Mapping[str, object]


def list_recipes() -> list[str]:
    """Return the names of the trainable recipes."""
    return sorted(path.stem for path in RECIPE_DIRECTORY.glob("*.toml"))


def read_recipe(recipe: RecipeLike = "default", settings: Overrides = ()) -> Recipe:
    """Read a named `recipe` or a TOML file, and apply `settings` such as "ubm.gaussians=64"."""
    if not isinstance(recipe, Recipe):
        require_path(recipe, "a recipe's name or TOML file")
    if isinstance(settings, str):
        raise TypeError(f"settings takes a list, such as [{settings!r}].")
    tables = recipe.model_dump() if isinstance(recipe, Recipe) else _read_tables(recipe)
    pairs = settings.items() if isinstance(settings, Mapping) else map(_parse_setting, settings)
    for key, value in pairs:
        for name in reversed(key.split(".")):
            value = {name: value}
        assert isinstance(value, dict)
        tables = _merge_tables(tables, value)
    try:
        return Recipe.model_validate(tables)
    except ValidationError as error:
        name = "The recipe" if isinstance(recipe, Recipe) else f"Recipe {recipe}"
        messages = "; ".join(map(_format_error, error.errors()))
        raise InvalidInputError(f"{name}: {messages}.") from None


def _format_error(error: Mapping[str, Any]) -> str:
    location = [str(name) for name in error["loc"]]
    if error["type"] != "extra_forbidden":
        message = str(error["msg"]).removeprefix("Value error, ")
        return f"{'.'.join(location)}: {message}" if location else message
    tables: dict[str, Any] = Recipe().model_dump()
    keys = [
        f"{name}.{key}"
        for name, table in tables.items()
        if isinstance(table, dict)
        for key in table
    ]
    matches = [key for key in keys if key.endswith(f".{location[-1]}")]
    suggestions = (
        matches or [key for key in keys if key.startswith(f"{location[0]}.")] or list(tables)
    )
    return f"there is no setting {'.'.join(location)}. Try: {', '.join(suggestions)}"


def _read_tables(recipe: PathLike) -> dict[str, Any]:
    path = RECIPE_DIRECTORY / f"{recipe}.toml" if recipe in list_recipes() else Path(recipe)
    if not path.suffix and not path.is_file():
        raise InvalidArgumentError(
            f"There is no recipe {str(recipe)!r}. Choose from {', '.join(list_recipes())}, "
            "or give a .toml file."
        )
    try:
        with translate_read_errors(path):
            tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InvalidInputError(
            f"{path} is not valid TOML in UTF-8: {error}. Correct it."
        ) from None
    if isinstance(augment := tables.get("augment"), dict) and isinstance(
        augment.get("sounds"), str
    ):
        augment["sounds"] = str(path.parent / augment["sounds"])
    if (base := tables.pop("base", None)) is None:
        return tables
    if base not in list_recipes():
        raise InvalidInputError(
            f"{path}: base is {base!r}. Choose from {', '.join(list_recipes())}."
        )
    return _merge_tables(_read_tables(base), tables)


def _parse_setting(setting: str) -> tuple[str, object]:
    require_type(setting, str, "Each setting")
    key, equals, value = (text.strip() for text in setting.partition("="))
    if not key or not equals:
        raise InvalidArgumentError(
            f"Cannot parse the setting {setting!r}. Write it as ubm.gaussians=64."
        )
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value  # A bare word needs no quotes.


def _merge_tables(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Merge `changes` into `base` recursively. An empty table clears the one in `base`."""
    merged = dict(base)
    if isinstance(front_end := changes.get("front_end"), dict) and isinstance(
        base.get("views"), dict
    ):
        # Apply a top-level front end setting to the views too, whose values would override it.
        merged["views"] = {
            name: {**view, "front_end": {**view.get("front_end", {}), **front_end}}
            for name, view in base["views"].items()
        }
    for key, value in changes.items():
        existing = merged.get(key)
        nested = value and isinstance(value, dict) and isinstance(existing, dict)
        merged[key] = _merge_tables(merged[key], value) if nested else value
    return merged
