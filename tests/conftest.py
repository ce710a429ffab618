import pytest
import soundfile
from hypothesis import settings
from speakers import synthesize_wideband
from threadpoolctl import threadpool_limits

from superfactor import Manifest, train
from superfactor.cli import main
from superfactor.io import cache
from superfactor.training.calibration import CONDITIONS

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

TRIALS = """\
s0/day0/0.wav s0/day1/0.wav target
s0/day0/0.wav s2/day1/0.wav nontarget
s2/day0/1.wav s2/day1/0.wav target
s2/day0/1.wav s0/day1/0.wav nontarget
"""


@pytest.fixture(scope="session", autouse=True)
def single_blas_thread():
    """Limit BLAS as the public calls do. On a busy machine its threads contend."""
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="module", autouse=True)
def tight_solver_tolerance(request):
    """Converge fully where results are compared with exact solutions.

    test_speech.py checks early stopping.
    """
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name in ("mathematics", "oracles", "released"):
            patch.setattr("superfactor.jfa.solvers.TOLERANCE", 1e-5)
        yield


@pytest.fixture(scope="session")
def synthetic_manifests():
    """Synthetic speakers with two sessions each: enough to calibrate on, and twelve more."""
    recordings = synthesize_wideband(60).recordings
    return Manifest(recordings[:192], "the training voices"), Manifest(
        recordings[192:], "the others"
    )


@pytest.fixture(scope="session")
def calibrated_system(synthetic_manifests):
    """A small system of recipe `default`."""
    overrides = [
        "ubm.gaussians=8",
        "model.eigenvoices=24",
        "model.eigenchannels=6",
        "cohort.size=100",
    ]
    return train(synthetic_manifests[0], settings=overrides)


@pytest.fixture(scope="session")
def model_path(calibrated_system, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.sf"
    calibrated_system.save(path)
    return path


@pytest.fixture(scope="session")
def speaker_directory(synthetic_manifests, tmp_path_factory):
    """The twelve other speakers as SPEAKER/SESSION/TAKE.wav."""
    root = tmp_path_factory.mktemp("speakers")
    for index, recording in enumerate(synthetic_manifests[1]):
        path = root / f"s{index // 4}" / f"day{index // 2 % 2}" / f"{index % 2}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, recording.source.samples, recording.source.rate)
    return root


@pytest.fixture
def few_conditions(monkeypatch):
    """Use two calibration conditions, to speed up tests that are not about calibration."""
    for module in "stages", "fusion":
        monkeypatch.setattr(f"superfactor.training.{module}.CONDITIONS", CONDITIONS[:2])


@pytest.fixture
def empty_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    return cache.get_directory()


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    """Run a command in a directory with trials.txt: four trials on `speaker_directory`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trials.txt").write_text(TRIALS)

    def run_command(*arguments, status=0):
        actual_status, output = main([str(argument) for argument in arguments]), capsys.readouterr()
        assert actual_status == status, output.err
        return output

    return run_command
