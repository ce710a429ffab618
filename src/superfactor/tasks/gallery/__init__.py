"""A gallery of enrolled speakers in one SQLite file."""

from superfactor.tasks.gallery.gallery import Gallery
from superfactor.tasks.gallery.results import (
    Candidate,
    EnrolledRecording,
    EnrolledSpeaker,
    Identification,
)

__all__ = ["Candidate", "EnrolledRecording", "EnrolledSpeaker", "Gallery", "Identification"]
