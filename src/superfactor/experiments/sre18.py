"""The primary cost of NIST's SRE18, from the columns of its key."""

from collections.abc import Sequence

import numpy as np

from superfactor.data import Bools, Floats, Integers, Trials
from superfactor.errors import InsufficientDataError, InvalidInputError
from superfactor.evaluation.costs import NAMED_POINTS, OperatingPoint
from superfactor.evaluation.metrics import PrimaryCost, compute_primary_cost
from superfactor.experiments.conditions import group_by_code

#: The columns whose combinations count equally among telephone trials.
PARTITION_COLUMNS = ("num_enroll_segs", "phone_num_match", "gender", "source_type")
#: The operating points of each `data_source`: telephone calls, and audio from video.
SOURCE_POINTS = {"cmn2": NAMED_POINTS["sre18"], "vast": (OperatingPoint(0.05),)}


def compute_sre18_cost(scores: Floats, target: Bools, trials: Trials) -> PrimaryCost:
    """Return the mean cost over data sources. Without `data_source`, trials are telephone calls."""
    partitions = _encode_partitions(trials)
    if "data_source" not in trials.conditions:
        return compute_primary_cost(scores, target, SOURCE_POINTS["cmn2"], partitions)
    sources = {}
    for source, rows in _group_by_source(*trials.conditions["data_source"]).items():
        if len(np.unique(target[rows])) < 2:
            raise InsufficientDataError(
                f"The key's {source} trials are all targets or all non-targets, so they have no "
                "cost. Give the whole key, or leave those trials out."
            )
        groups = partitions[rows] if source == "cmn2" and partitions is not None else None
        sources[source] = compute_primary_cost(
            scores[rows], target[rows], SOURCE_POINTS[source], groups
        )
    return PrimaryCost(
        actual=float(np.mean([cost.actual for cost in sources.values()])),
        minimum=float(np.mean([cost.minimum for cost in sources.values()])),
        pooled=all(cost.pooled for cost in sources.values()),
        sources=sources,
    )


def _encode_partitions(trials: Trials) -> Integers | None:
    if not set(PARTITION_COLUMNS) <= set(trials.conditions):
        return None
    columns = [trials.conditions[name] for name in PARTITION_COLUMNS]
    sizes = [len(values) for values, _ in columns]
    return np.asarray(np.ravel_multi_index([codes for _, codes in columns], sizes))


def _group_by_source(values: Sequence[str], codes: Integers) -> dict[str, Integers]:
    names, name_indices = np.unique([value.lower() for value in values], return_inverse=True)
    groups = {str(names[code]): rows for code, rows in group_by_code(name_indices[codes])}
    if unknown := sorted(set(groups) - set(SOURCE_POINTS)):
        raise InvalidInputError(
            f"The key has the data_source {unknown[0]!r}, and SRE18 has only cmn2 and vast. "
            "Correct it, or choose another operating point."
        )
    return groups
