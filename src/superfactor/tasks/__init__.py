"""What users ask of recordings. Each task analyses them, and matches their voiceprints."""
