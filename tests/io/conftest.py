import pytest
from signals import RATE

from superfactor.features.spectrum import resample_audio
from superfactor.io.audio import read_range


@pytest.fixture
def formats(shared_directory):
    return shared_directory / "audio-formats"


def read_normalized(path, start, end):
    samples = resample_audio(read_range(path, start, end, channel="A"), RATE).samples
    return samples * (0.05 / samples.std())


@pytest.fixture(scope="session")
def speech(shared_directory):
    """Ten seconds from each of two speakers, at equal levels."""
    path = shared_directory / "cases/containers/delayed-audio.mkv"
    other_path = shared_directory / "cases/containers/surround.ac3"
    return read_normalized(path, 12.5, 22.5), read_normalized(f"{other_path}:C", 0, 10)


@pytest.fixture(scope="session")
def music(shared_directory):
    """Two unrelated pieces of up to 30 s, each as loud as `speech`."""
    paths = sorted((shared_directory / "sounds/music").iterdir())
    first, second = (read_normalized(path, 0, 30) for path in (paths[0], paths[-1]))
    return first[: len(second)], second[: len(first)]
