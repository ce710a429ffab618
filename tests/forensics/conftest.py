import pytest
import soundfile
from speakers import synthesize_wideband

import superfactor as sf


@pytest.fixture(scope="session")
def bundled():
    return sf.load("bundled")


@pytest.fixture(scope="session")
def case_directory(tmp_path_factory):
    """`population` has 12 synthetic speakers with two sessions, and `others` has s12 and s13.

    A speaker's sessions share a channel, so that a few seconds are enough to tell speakers apart.
    """
    root = tmp_path_factory.mktemp("case")
    for index, recording in enumerate(synthesize_wideband(14, 1, 4, seconds=3)):
        group = "population" if index // 4 < 12 else "others"
        path = root / group / f"s{index // 4}" / f"day{index // 2 % 2}" / f"{index % 2}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, recording.source.samples, recording.source.rate)
    return root
