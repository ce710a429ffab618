"""The one path from audio to speakers and their voiceprints."""

from superfactor.pipeline.analysis import Analysis, AnalyzedChannel, AnalyzedSpeaker
from superfactor.pipeline.pipeline import Pipeline

__all__ = ["Analysis", "AnalyzedChannel", "AnalyzedSpeaker", "Pipeline"]
