import pytest

from superfactor import read_manifest
from superfactor.io.audio import read_chunks


@pytest.fixture(scope="session")
def read_speech(shared_directory):
    """One recording of each of twenty speakers."""
    recordings = read_manifest(shared_directory / "speech/read/recordings.tsv").recordings
    return [next(read_chunks(recording)) for recording in recordings[::41]]
