"""The model `neural`, installed once per test run.

The encoder is the test copy in ../shared. The segmentation network is downloaded.

from neural_install import neural_home, with_neural  # noqa: F401

def test_something(with_neural):
    assert sf.load().name == "neural"
"""

import os
from functools import cache

import pytest

from superfactor.errors import DownloadError
from superfactor.networks import store
from superfactor.tasks.download import preparation
from superfactor.tasks.download.installation import download

TEST_NETWORK_PATH = "encoder/campplus-test-copy.onnx"


@cache  # Each importing module gets a separate instance of a fixture.
def _install_encoder(shared_directory, home):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(home))
        patch.setattr(preparation, "MIN_SPEEDUP", 0)  # Tests must not depend on timing.
        patch.setattr(preparation, "VALIDATION_COUNT", 3)
        return download(shared_directory / TEST_NETWORK_PATH)[0]


@cache
def _install_segmentation(home):
    """Return the error of the download, or None."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(home))
        try:
            download()
        except DownloadError as error:
            return str(error)
    return None


@pytest.fixture(scope="session")
def neural_home(shared_directory, tmp_path_factory):
    """A directory for XDG_DATA_HOME. Tests share it, so copy it before changing it."""
    _install_encoder(shared_directory, home := tmp_path_factory.getbasetemp() / "neural-home")
    if error := _install_segmentation(home):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(error)
    return home


@pytest.fixture
def with_neural(neural_home, monkeypatch):
    """During this test, both networks are installed, for child processes too."""
    monkeypatch.setenv("XDG_DATA_HOME", str(neural_home))
    monkeypatch.delenv("SUPERFACTOR_MODEL", raising=False)
    return neural_home


@pytest.fixture
def with_encoder_only(shared_directory, tmp_path_factory, monkeypatch):
    """During this test, a new data directory holds only the encoder. It needs no download."""
    source = _install_encoder(shared_directory, tmp_path_factory.getbasetemp() / "neural-home")
    home = tmp_path_factory.mktemp("encoder-home")
    (path := home / "superfactor" / source.name).parent.mkdir()
    path.hardlink_to(source)
    monkeypatch.setenv("XDG_DATA_HOME", str(home))
    monkeypatch.delenv("SUPERFACTOR_MODEL", raising=False)
    yield home
    store.open_networks.pop(path, None)
