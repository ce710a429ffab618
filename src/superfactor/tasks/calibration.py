"""The check that a model gives likelihood ratios, which any decision needs."""

from superfactor.backend.calibration import Calibration
from superfactor.errors import UnsupportedModelError
from superfactor.system import System


def require_calibration(system: System) -> Calibration:
    if not system.calibration:
        raise UnsupportedModelError(
            f"Model {system.name!r} has no calibration, so it cannot decide which voices are the "
            "same. Use another, or calibrate it with `superfactor adapt`."
        )
    return system.calibration
