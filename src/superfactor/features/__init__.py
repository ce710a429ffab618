"""From samples to speech with its times, and from speech to frames."""

from superfactor.features.front_end import FrontEnd
from superfactor.features.spectrum import FRAME_RATE, resample_audio
from superfactor.features.speech import Speech, detect_speech

__all__ = ["FRAME_RATE", "FrontEnd", "Speech", "detect_speech", "resample_audio"]
