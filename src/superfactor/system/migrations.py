"""Migration of stored trees from earlier formats. tests/released has a file of each format."""

import numpy as np

from superfactor.io import container
from superfactor.io.container import StoredValue, Tree

#: The weight of format 1's line for familiar conditions, against its line for shared ones.
FAMILIAR_WEIGHT = 0.48
#: Format 1's measures of shared conditions no longer exist. Instead, each unit of `shared_session`
#: in this range removes a fraction of the slope, which flattens the line around a ratio of 2.
SESSION_RANGE, SESSION_SLOPE, SESSION_OFFSET = (0.75, 3.5), -0.33, 0.2


def migrate_model(stored: StoredValue) -> Tree:
    if stored.version > 1:
        return stored.tree
    tree = stored.tree
    return {
        "id": stored.checksum,
        "speech_detector": "network",
        "subsystems": [_migrate_subsystem(part) for part in tree["parts"]],
        "calibration": tree["calibration"] and _migrate_calibration(tree["calibration"]["curves"]),
        "history": tree["history"],
    }


def _migrate_subsystem(part: Tree) -> Tree:
    extractor, matrices = part["extractor"], part["model"]
    options = part["defaults"].items()
    tree = {
        "kind": matrices["kind"],
        "weights": [part["weight"], part["narrow_weight"]],
        "class": part["only"],
        "scoring": {key: value for key, value in options if key != "type" and value is not None},
        "plda": matrices["backend"],
        "cohort": part["cohort"],
    }
    if matrices["kind"] == "embeddings":
        encoder = extractor if "origin" in extractor else None
        return tree | {"dimension": extractor["dimension"], "encoder": encoder}
    return tree | {
        # These matrices were trained on frames within 30 dB of the speech's level.
        "front_end": extractor["front"] and extractor["front"] | {"depth": 30},
        "aligner": extractor["aligner"],
        "classes": extractor["classes"],
        "eigenvoices": matrices["jfa"]["eigenvoices"]["loadings"],
        "eigenchannels": matrices["jfa"]["eigenchannels"]["loadings"],
        "diagonal": matrices["jfa"]["diagonal"],
        "balance": matrices["balance"],
    }


def _migrate_calibration(curves: Tree) -> Tree:
    """Return the calibration that approximates format 1's `curves`.

    Format 1 mixed several lines for trials with zero, one and two narrowband sides. The result is a
    fixed blend of two lines, plus the wideband blend's dependence on quality.
    """
    lowest, highest = (curves[0]["familiar"][bound] for bound in ("lowest", "highest"))
    # The reference point: mid-range shortness, and one recording.
    reference = np.array([(lowest[0] + highest[0]) / 2, lowest[1]])
    wideband, one_narrow, both_narrow = (_blend_lines(curve, reference) for curve in curves)
    pivot = -wideband[1] / max(wideband[0], 1e-6)
    pivot_transform = np.array([[1, 0], [pivot, 1]])
    # Per measure: the coefficients per unit, the value at which it contributes 0, and its range.
    terms: dict[str, Tree] = {
        "narrowband": (pivot_transform @ (one_narrow - wideband), 0, 0, 1),
        "shared_band_loss": (pivot_transform @ (both_narrow - one_narrow), 0, 0, 1),
        "shared_session": (
            [SESSION_SLOPE * wideband[0], SESSION_OFFSET],
            SESSION_RANGE[0],
            *SESSION_RANGE,
        ),
    }
    for index, name in enumerate(("shortness", "several")):
        low, high = (
            _blend_lines(curves[0], np.where(np.arange(2) == index, bound, reference))
            for bound in (lowest, highest)
        )
        unit = pivot_transform @ (high - low) / max(highest[index] - lowest[index], 1e-3)
        terms[name] = unit, reference[index], lowest[index], highest[index]
    slope, offset = pivot_transform @ wideband - sum(
        np.multiply(*term[:2]) for term in terms.values()
    )
    return {
        "pivot": pivot,
        "slope": slope,
        "offset": offset,
        "measures": {
            name: {"slope": unit[0], "offset": unit[1], "lowest": low, "highest": high}
            for name, (unit, _, low, high) in terms.items()
        },
        "targets": curves[0]["targets"],
        "nontargets": curves[0]["nontargets"],
    }


def _blend_lines(curve: Tree, qualities: Tree) -> Tree:
    familiar, shared = (_evaluate_line(curve[name], qualities) for name in ("familiar", "other"))
    return FAMILIAR_WEIGHT * familiar + (1 - FAMILIAR_WEIGHT) * shared


def _evaluate_line(line: Tree, qualities: Tree) -> Tree:
    """Return the slope and offset at `qualities`, which format 1 scaled to [-1, 1]."""
    lowest, highest = line["lowest"], line["highest"]
    clipped = np.clip(qualities, lowest, highest)
    scaled = (2 * clipped - lowest - highest) / np.maximum(highest - lowest, 1e-3)
    coefficients = np.column_stack([line["slope"], line["offset"]])
    return coefficients[0] + scaled @ coefficients[1:]


def migrate_recording(content: bytes) -> Tree:
    """Migrate a format 1 gallery recording, which has no checksum, date or acoustic fingerprint."""
    tree = container.restore_arrays(*container.parse_container(content))
    return {
        "seconds": tree["seconds"][0],
        "bandwidth": 4000 if tree["narrowband"][0] else 8000,
        "added": None,
        "signature": None,
        "subsystems": [
            subsystem["stats"] | {"group": subsystem["groups"][0]} for subsystem in tree["parts"]
        ],
    }
