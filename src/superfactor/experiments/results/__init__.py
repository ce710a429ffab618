"""Result types. Pages read these, and each workflow subclasses its own to add `write`."""
