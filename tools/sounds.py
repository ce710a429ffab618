"""The split of augmentation sounds into a training set and a held-out test set."""

from dataclasses import replace
from pathlib import Path

from superfactor.augmentation.sounds import Sounds

#: The file name prefixes of whole composers, kinds of noise and buildings.
HELD_OUT_PREFIXES = (
    *("bluewhales", "chopin", "hyde", "maddirtmonkey", "novarina"),
    *("boat", "city", "esc-helicopter", "train"),
    *("arroyo-house", "colonial-bedroom", "hotel-room", "old-audio", "tall-coffee-shop"),
)


def select_sounds(directory, *, held_out):
    """Return the held-out sounds of `directory` if `held_out`, or else all the others."""
    sounds = Sounds.from_directory(directory)
    files_by_kind = {
        kind: tuple(
            file
            for file in getattr(sounds, kind)
            if Path(file).name.startswith(HELD_OUT_PREFIXES) == held_out
        )
        for kind in ("music", "noise", "rooms")
    }
    return replace(sounds, **files_by_kind)
