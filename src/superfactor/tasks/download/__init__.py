"""Installing networks, and preparing them for this machine."""
