"""Statistics can identify a speaker, so they persist on disk only if caching is enabled."""

import tempfile

import numpy as np
import pytest
from speakers import list_speaker_files

import superfactor as sf
from superfactor.io import cache


@pytest.fixture
def home(tmp_path_factory, monkeypatch):
    """One directory for the home, cache, data and temporary directories."""
    root = tmp_path_factory.mktemp("home")
    for name in "HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "TMPDIR":
        monkeypatch.setenv(name, str(root))
    monkeypatch.setattr(tempfile, "tempdir", str(root))
    return root


def list_files(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


@pytest.fixture
def score_command(run_cli, speaker_directory, model_path, tmp_path):
    def run_score(*options):
        run_cli(
            "score",
            speaker_directory,
            "trials.txt",
            "-o",
            "scores.txt",
            "--model",
            model_path,
            *options,
        )
        return sf.read_scores(tmp_path / "scores.txt").values

    return run_score


@pytest.mark.parametrize(
    "command_line",
    [
        "score {data} trials.txt -o scores.txt --model {model}",
        "extract {data}/s0 -o vectors.npz --model {model}",
        "verify {data}/s0/day0/0.wav {data}/s0/day0/1.wav --model {model}",
        "enroll people.db Ann {data}/s0/day0/0.wav --model {model}",
        "check {data}",
        "train {data} -o model.sf --recipe map --set ubm.gaussians=2",
        "run {data} -o results --recipe map --set ubm.gaussians=2",
    ],
)
def test_command_leaves_no_files_by_default(
    run_cli, speaker_directory, model_path, home, command_line
):
    run_cli(*command_line.format(data=speaker_directory, model=model_path).split())
    assert [path for path in list_files(home) if "matplotlib" not in path.parts] == []


def test_library_leaves_no_files_by_default(
    calibrated_system, speaker_directory, home, few_conditions
):
    calibrated_system.observe(speaker_directory / "s0")
    gallery = sf.Gallery(":memory:", calibrated_system)
    gallery.enroll("Ann", list_speaker_files(speaker_directory, 0))
    gallery.identify(calibrated_system.embed(list_speaker_files(speaker_directory, 1)))
    sf.adapt(speaker_directory, calibrated_system)
    assert list_files(home) == []


def test_enabled_cache_is_private_and_clearable(score_command, run_cli, home, monkeypatch):
    score_command("--cache")
    assert {path.stat().st_mode & 0o777 for path in list_files(home)} == {0o600}
    assert (home / "superfactor").stat().st_mode & 0o777 == 0o700
    assert str(home) in run_cli("cache", "clear").out
    score_command()
    assert list_files(home) == []
    monkeypatch.setenv(cache.CACHE_VARIABLE, "1")
    score_command()
    assert list_files(home)


@pytest.mark.parametrize(("size", "expected"), [(77_000, "77 kB"), (3_140_000, "3.1 MB")])
def test_cache_command_reports_small_sizes(run_cli, home, size, expected):
    (home / "superfactor").mkdir()
    (home / "superfactor/one.entry").write_bytes(bytes(size))
    assert f"holds 1 file: {expected}, of at most 20 GB." in run_cli("cache").out


def test_cache_argument_overrides_environment(
    calibrated_system, speaker_directory, home, monkeypatch
):
    monkeypatch.setenv(cache.CACHE_VARIABLE, "1")
    calibrated_system.observe(speaker_directory / "s0", cache=False)
    assert list_files(home) == []
    monkeypatch.setenv(cache.CACHE_VARIABLE, "0")
    calibrated_system.observe(speaker_directory / "s0", cache=True)
    assert list_files(home)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: content[:-2000] + b"\xff" * 512 + content[-1488:],
        lambda content: content[:-999] + bytes([content[-999] ^ 0x40]) + content[-998:],
        lambda content: content[:20] + b"\0" * 512 + content[532:],
        lambda content: content[: len(content) // 2],
        lambda _: b"",
    ],
    ids=["NaN", "one bit", "header", "truncated", "empty"],
)
def test_cache_recomputes_corrupt_entry(score_command, home, corrupt):
    expected = score_command("--cache")
    originals = {path: path.read_bytes() for path in list_files(home)}
    assert originals
    for path, content in originals.items():
        path.write_bytes(corrupt(content))
    np.testing.assert_array_equal(score_command("--cache"), expected)
    assert {path: path.read_bytes() for path in list_files(home)} == originals
