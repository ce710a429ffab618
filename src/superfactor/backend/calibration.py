"""From scores to likelihood ratios, in one form for every kind of model:

    llr = slope (score - pivot) + offset

The slope and the offset are each linear in a few measures of the trial's quality. Short speech
flattens the slope. Evidence that both recordings share a room or a channel lowers the offset, since
impostors then score high. The result is soft-clipped to the bounds that the trial counts support.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from superfactor.backend.logistic import fit_logistic_regression
from superfactor.backend.population import TOP_FRACTION, PopulationTerm
from superfactor.data import Bools, Floats, Integers, Voiceprints
from superfactor.data.batch import Batch
from superfactor.errors import InvalidArgumentError
from superfactor.settings import Settings

type Measure = Literal[
    "shortness",
    "several",
    "narrowband",
    "shared_band_loss",
    "band_mismatch",
    "spread",
    "divergence",
    "shared_session",
    "shared_usage",
    "shared_neighbours",
]
MEASURES: tuple[Measure, ...] = get_args(Measure.__value__)

#: Less speech than this carries no speaker information.
MIN_SECONDS = 0.5
#: A false-accept rate needs at least this many impostor trials above its threshold.
MIN_ERROR_COUNT = 10
RIDGE = 1e-3
#: However small a gallery is, nobody is named on a likelihood ratio under about 25.
MIN_NAME_LLR = 3.2


@dataclass(frozen=True, eq=False, repr=False)
class Evidence(Batch):
    """Some trials' scores, and their quality (trials x MEASURES)."""

    scores: Floats
    quality: Floats


def compute_quality(
    enroll: Voiceprints, test: Voiceprints, rows: Integers, columns: Integers
) -> Floats:
    """Return the symmetric quality measures of trials (enroll[rows[i]], test[columns[i]])."""
    narrowband = enroll.narrowband[rows] | test.narrowband[columns]
    band = narrowband.view(np.uint8)

    def measure_side(trial_side: Voiceprints, indices: Integers) -> Floats:
        shortness = np.maximum(trial_side.seconds, MIN_SECONDS) ** -0.5
        # From 0 for wideband speech to 1 for a telephone's.
        loss = np.clip((7000 - trial_side.bandwidth) / 3000, 0, 1)
        common = np.array([shortness, 1 - 1 / trial_side.recordings, loss], np.float32).repeat(
            2, axis=1
        )
        by_band = np.log(
            [trial_side.spread.ravel(), trial_side.divergence.ravel()], dtype=np.float32
        )
        return np.asarray(np.concatenate([common, by_band]).take(2 * indices + band, axis=1))

    def compute_products(left: Floats, right: Floats) -> Floats:
        products = np.matmul(left.transpose(1, 0, 2), right.transpose(1, 2, 0))
        return np.asarray(products.take((band * np.intp(len(left)) + rows) * len(right) + columns))

    left, right = measure_side(enroll, rows), measure_side(test, columns)
    shortness, several, _, spread, divergence = left + right
    losses = np.minimum(left[2], right[2]), np.abs(left[2] - right[2])
    session = np.arcsinh(8 * compute_products(enroll.session, test.session))
    usage = compute_products(enroll.usage, test.usage) * np.exp(divergence / 2)
    similarities = session, usage, compute_products(enroll.neighbors, test.neighbors)
    return np.array([shortness, several, narrowband, *losses, spread, divergence, *similarities]).T


def compute_llr_bounds(targets: int, nontargets: int) -> tuple[float, float]:
    """Return the extreme log ratios: n trials cannot show an error rate below about 1 / n."""
    return -float(np.log1p(targets)), float(np.log1p(nontargets))


def soft_clip_llrs(llrs: Floats, bounds: tuple[float, float]) -> Floats:
    """Compress `llrs` smoothly into `bounds`, preserving their order."""
    ratios, (floor, ceiling) = np.exp(np.clip(llrs, -300, 300), dtype=float), np.exp(bounds)
    clipped: Floats = np.log((ratios + floor) / (1 + ratios / ceiling))
    return clipped


class Term(Settings):
    """A measure's coefficients for the slope and the offset, and the range it is clipped to."""

    slope: float = 0
    offset: float = 0
    lowest: float = -1e6
    highest: float = 1e6


class Calibration(Settings):
    pivot: float
    slope: float
    offset: float
    measures: Mapping[Measure, Term]
    #: The numbers of distinct training trials of each class, which set `bounds`.
    targets: int
    nontargets: int
    #: False-accept rates, rising, each with the threshold that gave it in the worst condition.
    thresholds: tuple[tuple[float, float], ...] = ()
    #: None in files from before format 3, which therefore use no population.
    population: PopulationTerm | None = None
    #: The llr that naming someone needs without a population. It is higher for a calibration that
    #: has no measure of shared conditions.
    min_name_llr: float = MIN_NAME_LLR

    @classmethod
    def fit(
        cls, evidence: Evidence, target: Bools, weights: Floats, counts: tuple[int, int]
    ) -> Calibration:
        """Fit by logistic regression. `counts` are the distinct targets and non-targets."""
        features = np.column_stack([evidence.scores, evidence.quality]).astype(float)
        # Each class counts equally, so that the pivot lies between them.
        center = (features[target].mean(axis=0) + features[~target].mean(axis=0)) / 2
        # A measure that never varied, as with embeddings from a file, gets no coefficient.
        scale = np.where(np.ptp(features, axis=0) > 1e-6, features.std(axis=0), np.inf)
        if np.isfinite(scale[1 + MEASURES.index("shortness")]):
            # Duration makes this redundant, and with both the fit is overconfident on long speech.
            scale[1 + MEASURES.index("several")] = np.inf
        terms = (features - center) / scale
        scores, terms[:, 0] = terms[:, :1].copy(), 1
        # The ridge keeps the slope finite when a small set happens to have no errors.
        ridge = RIDGE + 0.1 / counts[0]
        coefficients = fit_logistic_regression(
            np.hstack([scores * terms, terms]), target, ridge, weights
        )
        lines = coefficients.reshape(2, -1) / [[scale[0]], [1]]
        slopes, offsets = unit_weights = lines[:, 1:] / scale[1:]
        slope, offset = lines[:, 0] - unit_weights @ center[1:]
        columns = zip(
            slopes, offsets, features.min(axis=0)[1:], features.max(axis=0)[1:], strict=True
        )
        measures = {
            name: Term(slope=slope_weight, offset=offset_weight, lowest=lowest, highest=highest)
            for name, (slope_weight, offset_weight, lowest, highest) in zip(
                MEASURES, columns, strict=True
            )
        }
        return cls(
            pivot=center[0],
            slope=slope,
            offset=offset,
            measures=measures,
            targets=counts[0],
            nontargets=counts[1],
        )

    def fit_thresholds(self, conditions: list[Evidence]) -> Calibration:
        """Return a copy with thresholds that meet each false-accept rate in all `conditions`."""
        min_count = min(map(len, conditions))
        rates = np.geomspace(min(MIN_ERROR_COUNT / min_count, 0.5), 0.5, 24)
        worst = np.max(
            [np.quantile(self.compute_llrs(condition), 1 - rates) for condition in conditions],
            axis=0,
        )
        pairs = tuple(zip(rates.tolist(), worst.tolist(), strict=True))
        return self.model_copy(update={"thresholds": pairs})

    def fit_population_term(self, conditions: list[Evidence]) -> Calibration:
        """Return a copy that expects the median impostor level of `conditions`."""
        llrs = [self.compute_unbounded_llrs(condition) for condition in conditions]
        levels = [values[values >= np.quantile(values, 1 - TOP_FRACTION)].mean() for values in llrs]
        term = PopulationTerm(level=float(np.median(levels)))
        return self.model_copy(update={"population": term})

    @property
    def bounds(self) -> tuple[float, float]:
        return compute_llr_bounds(self.targets, self.nontargets)

    def compute_llrs(self, evidence: Evidence) -> Floats:
        """Return the natural-log likelihood ratios of `evidence`."""
        return soft_clip_llrs(self.compute_unbounded_llrs(evidence), self.bounds)

    def compute_unbounded_llrs(self, evidence: Evidence) -> Floats:
        terms = (self.measures.get(name) or Term() for name in MEASURES)
        table = np.array([[term.slope, term.offset, term.lowest, term.highest] for term in terms])
        clipped = np.clip(evidence.quality.T, table[:, 2:3], table[:, 3:])
        slope, offset = table[:, :2].T @ clipped + [[self.slope], [self.offset]]
        return np.asarray(np.maximum(slope, 0) * (evidence.scores - self.pivot) + offset)

    def compute_threshold(self, false_accept_rate: float) -> float:
        """Return the threshold that accepts at most `false_accept_rate` of impostors.

        Without measured thresholds it is ln(1 / rate): with true likelihood ratios, no more than
        one impostor in r can reach r.
        """
        min_rate = 2 / (1 + self.nontargets)
        if not min_rate <= false_accept_rate <= 0.5:
            raise InvalidArgumentError(
                f"The model's impostor trials cannot set a false-accept rate of "
                f"{false_accept_rate:g}. Give a fraction from {min_rate * 1.05:.2g} to 0.5."
            )
        log_rate = float(np.log(false_accept_rate))
        if not self.thresholds:
            return -log_rate
        rates, thresholds = np.array(self.thresholds).T
        extrapolated = max(-log_rate, thresholds[0])
        return float(np.interp(log_rate, np.log(rates), thresholds, left=extrapolated))
