"""Getting the neural model for an archive that was created without it."""

from superfactor.diagnostics import warn
from superfactor.networks import store
from superfactor.networks.registry import NEURAL
from superfactor.server.settings import Settings
from superfactor.tasks.archive import Archive


def upgrade_empty_archive(archive: Archive, settings: Settings) -> None:
    """Switch an empty archive from the bundled model to the default, once `neural` is installed."""
    if not settings.is_model_fixed and archive.model_name == "bundled" and store.is_installed():
        summary = archive.get_summary()
        # `replace_model` checks this too, but needs write access.
        if not (summary.speaker_count or summary.recording_count):
            archive.replace_model(None)


def download_neural_model(archive: Archive, settings: Settings) -> str:
    """Install the neural model, and return the name of the model that `archive` then has."""
    from superfactor.tasks.download.installation import download

    download()
    upgrade_empty_archive(archive, settings)
    if (name := archive.model_name) != NEURAL:
        warn(f"This archive keeps its model, {name}. A new archive will use {NEURAL}.")
    return name
