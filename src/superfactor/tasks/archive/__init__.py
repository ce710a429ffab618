"""An archive: a gallery that also holds analysed recordings."""

from superfactor.tasks.archive.archive import Archive, is_archive

__all__ = ["Archive", "is_archive"]
