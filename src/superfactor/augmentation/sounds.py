"""The music, noise and impulse responses for augmentation, from a directory or synthetic."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from numpy.random import Generator

from superfactor.augmentation import synthetic
from superfactor.data import Audio, Floats, Recording
from superfactor.errors import InvalidInputError
from superfactor.features.spectrum import resample_audio
from superfactor.io.audio import compute_content_hash, read_chunks
from superfactor.io.manifests import read_manifest
from superfactor.io.paths import PathLike, get_file_version, translate_read_errors

type SoundKind = Literal["music", "noise", "rooms"]

#: Only this much of each file is used.
MAX_SOUND_SECONDS = 120
#: The number of synthetic sounds of each kind, and their probability when files exist too.
SYNTHETIC_COUNT, SYNTHETIC_FRACTION = 200, 0.25


@dataclass(frozen=True)
class Sounds:
    """The paths of each kind of sound, and their content hashes."""

    music: tuple[str, ...] = ()
    noise: tuple[str, ...] = ()
    rooms: tuple[str, ...] = ()
    digests: tuple[str, ...] = ()

    @classmethod
    def from_directory(cls, directory: PathLike | None) -> Sounds:
        """List the audio files in the subdirectories `music`, `noise` and `rooms`."""
        if directory is None:
            return cls()
        subdirectories = {kind: Path(directory, kind) for kind in get_args(SoundKind.__value__)}
        manifests = {
            kind: read_manifest(path) for kind, path in subdirectories.items() if path.is_dir()
        }
        if not manifests:
            raise InvalidInputError(
                f"{directory} has no subdirectory of sounds. Give a directory with `music`, "
                "`noise` or `rooms` (impulse responses), and audio files in each."
            )
        files = {
            kind: tuple(str(recording.source) for recording in manifest)
            for kind, manifest in manifests.items()
        }
        for file in (file for paths in files.values() for file in paths):
            _load_sound(file)  # Fail now, so that a recording is not blamed for a bad sound.
        digests = tuple(
            compute_content_hash(recording)
            for manifest in manifests.values()
            for recording in manifest
        )
        return cls(**files, digests=digests)

    def sample_sound(self, kind: SoundKind, rng: Generator) -> Audio:
        """Return a random sound of `kind`."""
        files = getattr(self, kind)
        if files and rng.random() > SYNTHETIC_FRACTION:
            return Audio(_load_sound(files[rng.integers(len(files))]), synthetic.SAMPLE_RATE)
        return Audio(
            _synthesize_sound(kind, int(rng.integers(SYNTHETIC_COUNT))), synthetic.SAMPLE_RATE
        )


def _load_sound(file: str) -> Floats:
    with translate_read_errors(file):
        return _decode_sound(file, get_file_version(Path(file)))


@lru_cache(maxsize=256)
def _decode_sound(file: str, version: tuple[int, ...]) -> Floats:
    audio = next(read_chunks(Recording(file, Path(file), channel=0), MAX_SOUND_SECONDS))
    if not isinstance(audio, Audio) or not np.ptp(audio.samples):
        raise InvalidInputError(f"{file} holds no sound. Remove it from the sounds directory.")
    return resample_audio(audio, synthetic.SAMPLE_RATE).samples


@lru_cache(maxsize=3 * SYNTHETIC_COUNT)
def _synthesize_sound(kind: SoundKind, seed: int) -> Floats:
    generate = {
        "music": synthetic.generate_music,
        "noise": synthetic.generate_noise,
        "rooms": synthetic.generate_impulse_response,
    }[kind]
    return generate(np.random.default_rng(seed))
