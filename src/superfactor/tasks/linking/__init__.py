"""Linking the speakers of an archive's recordings, to each other and to enrolled people."""
