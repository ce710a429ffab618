"""The archive that `superfactor demo` leaves."""

from pathlib import Path

import pytest

import superfactor as sf
from superfactor.cli.experiments import create_demo_archive

DEBATE, INTERVIEW, MEETING, FOLLOW_UP = (
    "1-radio-debate",
    "2-interview",
    "3-office-meeting",
    "4-follow-up",
)


@pytest.fixture
def archive(tmp_path):
    return sf.Archive(create_demo_archive(tmp_path))


def list_speaker_recordings(archive):
    return sorted(
        sorted(Path(item.file).stem for item in archive.list_appearances(speaker=speaker.id))
        for speaker in archive.list_indexed_speakers()
    )


def test_demo_archive_has_four_speakers_after_accepting_suggestions(archive):
    assert archive.list_suggestions()
    while suggestions := archive.list_suggestions():
        archive.accept_suggestion(suggestions[0].id)
    assert list_speaker_recordings(archive) == [
        [DEBATE, INTERVIEW, FOLLOW_UP],
        [DEBATE, MEETING],
        [DEBATE, FOLLOW_UP],
        [INTERVIEW, MEETING],
    ]
    assert [hit.speaker for hit in archive.find_text("leave the invoice").hits] == ["Tom Adeyemi"]
    assert [hit.speaker for hit in archive.find_text("our listeners").hits] == ["Maya Lindqvist"]


def test_repeated_demo_keeps_corrections_and_edited_transcripts(archive, tmp_path):
    archive.rename("Tom Adeyemi", "The councillor")
    transcript = tmp_path / "conversations" / f"{MEETING}.srt"
    transcript.write_text(transcript.read_text().replace("invoice", "receipt"))
    create_demo_archive(tmp_path)
    assert [hit.speaker for hit in archive.find_text("leave the receipt").hits] == [
        "The councillor"
    ]
