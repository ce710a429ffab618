"""The annotation formats of Praat, ELAN and Audacity."""
