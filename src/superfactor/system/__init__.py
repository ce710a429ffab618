"""A trained model, which computes voiceprints and compares them."""

from superfactor.pipeline.extraction import RecordingStatistics
from superfactor.pipeline.voiceprint import Voiceprint
from superfactor.system.loading import ModelLike, load
from superfactor.system.system import System

__all__ = ["ModelLike", "RecordingStatistics", "System", "Voiceprint", "load"]
