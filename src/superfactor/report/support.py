"""The verbal scale of likelihood ratios."""

import decimal
import math

#: The minimum ratio, in either direction, for each term of the scale in ENFSI's 2015 guideline.
SUPPORT_SCALE = {
    "extremely strong": 1_000_000,
    "very strong": 10_000,
    "strong": 1_000,
    "moderately strong": 100,
    "moderate": 10,
    "weak": 2,
}


#: The text that replaces a strength if both sides are the same audio.
COPIES_SUPPORT = "copies of the same audio"


def describe_support(llr: float) -> str:
    """Return the verbal strength of `llr`, on a scale that is the same for both hypotheses.

    >>> describe_support(math.log(4300)), describe_support(-0.3)
    ('strong support for the same speaker', 'inconclusive')
    """
    hypothesis = "the same speaker" if llr > 0 else "different speakers"
    for strength, min_ratio in SUPPORT_SCALE.items():
        if abs(llr) >= math.log(min_ratio):
            return f"{strength} support for {hypothesis}"
    return "inconclusive"


def format_ratio(llr: float) -> str:
    """Return the likelihood ratio of `llr`, cut to two digits so that it stays in its verbal band.

    >>> format_ratio(math.log(9990)), format_ratio(math.log(1000))
    ('9,900', '1,000')
    """
    context = decimal.Context(prec=2, rounding=decimal.ROUND_DOWN)
    return f"{context.create_decimal(f'{math.exp(llr):.14g}'):,f}"
