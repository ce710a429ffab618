"""Reading transcripts, assigning speakers to them, and formatting them."""

from superfactor.io.transcripts.reader import list_transcripts, read_transcript
from superfactor.io.transcripts.speakers import assign_speakers

__all__ = ["assign_speakers", "list_transcripts", "read_transcript"]
