"""Operating points: priors, error costs and Bayes thresholds."""

import math
from dataclasses import dataclass

from superfactor.errors import InvalidArgumentError, require_number


@dataclass(frozen=True)
class OperatingPoint:
    """The target prior and the error costs of an application.

    Parameters
    ----------
    prior
        The probability of a target trial, strictly between 0 and 1.
    miss_cost, false_accept_cost
        The costs of rejecting a target and of accepting an impostor. Only their ratio matters.

    Examples
    --------
    >>> round(OperatingPoint(prior=0.01, miss_cost=10).threshold, 3)
    2.293
    """

    prior: float = 0.01
    miss_cost: float = 1
    false_accept_cost: float = 1

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require_number(value, name)
        if not 0 < self.prior < 1:
            raise InvalidArgumentError(
                f"The prior is {self.prior}, but it is the probability of a target trial. "
                "Give a number strictly between 0 and 1, such as 0.01."
            )
        for name, cost in ("miss", self.miss_cost), ("false-accept", self.false_accept_cost):
            if not 0 < cost < math.inf:
                raise InvalidArgumentError(f"The {name} cost is {cost}. Give a positive number.")
        if abs(self.threshold) > 100:
            raise InvalidArgumentError(
                f"With {self}, one kind of error outweighs the other by more than any trial list "
                "can measure. Give a less extreme prior and costs."
            )

    def __str__(self) -> str:
        return (
            f"target prior {self.prior:g}, miss cost {self.miss_cost:g}, "
            f"false-accept cost {self.false_accept_cost:g}"
        )

    @property
    def threshold(self) -> float:
        """The Bayes threshold on natural-log likelihood ratios, which minimises expected cost."""
        costs = math.log(self.false_accept_cost) - math.log(self.miss_cost)
        return costs + math.log1p(-self.prior) - math.log(self.prior)

    @property
    def weights(self) -> tuple[float, float]:
        """The weights of the miss rate and the false-accept rate in the detection cost (DCF).

        They are scaled so that the better of "accept all" and "reject all" costs 1.
        """
        odds = math.exp(self.threshold)
        return max(1, 1 / odds), max(1, odds)


DEFAULT_POINT = OperatingPoint()

#: The evaluations' operating points. Where there are two, the primary cost is their mean.
NAMED_POINTS: dict[str, tuple[OperatingPoint, ...]] = {
    "sre08": (OperatingPoint(0.01, miss_cost=10),),
    "sre10": (OperatingPoint(0.001),),
    "sre18": (OperatingPoint(0.01), OperatingPoint(0.005)),
    "sre21": (OperatingPoint(0.01), OperatingPoint(0.05)),
    "voxsrc": (OperatingPoint(0.05),),
    "voxceleb": (OperatingPoint(0.01),),
}


def get_named_points(name: str) -> tuple[OperatingPoint, ...]:
    """Return the operating points of the evaluation `name`, such as "sre08"."""
    if name.lower() not in NAMED_POINTS:
        raise InvalidArgumentError(
            f"There is no operating point {name!r}. Choose from {', '.join(NAMED_POINTS)}, "
            "or give a prior and costs."
        )
    return NAMED_POINTS[name.lower()]
