import pytest
from speakers import list_speaker_files

from superfactor import Gallery


@pytest.fixture
def gallery(tmp_path, speaker_directory, model_path):
    new_gallery = Gallery(tmp_path / "people? #1.db", model_path)
    for speaker in range(4):
        new_gallery.enroll(f"Person {speaker}", list_speaker_files(speaker_directory, speaker)[:3])
    return new_gallery
