"""Data augmentation: reverberation, noise, music, channels and codecs applied to clean speech."""
