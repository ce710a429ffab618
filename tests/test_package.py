"""The contents of the built wheel."""

import zipfile
from pathlib import Path

from hatchling.build import build_wheel

CHECKOUT = Path(__file__).resolve().parents[1]


def test_wheel_contains_every_package_file(tmp_path, monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    with zipfile.ZipFile(tmp_path / build_wheel(str(tmp_path))) as wheel:
        packaged = {name for name in wheel.namelist() if ".dist-info/" not in name}
    files = (path for path in Path("src").rglob("*.*") if path.is_file() and path.suffix != ".pyc")
    assert packaged == {path.relative_to("src").as_posix() for path in files}
    required = "bundled.sf", "features/detector.safetensors", "recipes/default.toml", "__init__.pyi"
    assert packaged >= {f"superfactor/{name}" for name in required}
