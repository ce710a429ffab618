"""One small problem, solved here and by other toolkits in their own environments."""

import os
import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from superfactor.data import Stats
from superfactor.jfa import Subspace
from superfactor.jfa.gmm import Gmm
from superfactor.jfa.joint import Jfa

ORACLE_DIRECTORY = Path(__file__).resolve().parent
REPOSITORY_ROOT = ORACLE_DIRECTORY.parents[1]
#: All different, so that a transposed axis fails.
GAUSSIAN_COUNT, WIDTH, SPEAKER_RANK, SESSION_RANK = 16, 5, 12, 3
RELEVANCE = 4.0


@pytest.fixture(scope="session")
def problem():
    """Arrays in the features' own units, as the peers take them, with nothing centred."""
    rng = np.random.default_rng(0)
    weights = rng.dirichlet(np.full(GAUSSIAN_COUNT, 5))
    means = rng.normal(3, 1.5, (GAUSSIAN_COUNT, WIDTH))
    deviations = rng.uniform(0.5, 2, means.shape)
    eigenvoices, eigenchannels = (
        rng.normal(0, 0.2, (*means.shape, rank)) * deviations[:, :, None]
        for rank in (SPEAKER_RANK, SESSION_RANK)
    )
    speaker_indices = np.repeat(np.arange(20), rng.integers(1, 5, 20))
    speakers, recordings = rng.normal(size=(20, SPEAKER_RANK)), []
    for speaker in speaker_indices:
        shifted_means = (
            means + eigenvoices @ speakers[speaker] + eigenchannels @ rng.normal(size=SESSION_RANK)
        )
        components = rng.choice(GAUSSIAN_COUNT, rng.integers(60, 400), p=weights)
        recordings.append(rng.normal(shifted_means[components], deviations[components]))
    return SimpleNamespace(
        weights=weights,
        means=means,
        variances=deviations**2,
        # Half the true scale, so that an EM step makes a large change.
        eigenvoices=eigenvoices / 2,
        eigenchannels=eigenchannels / 2,
        diagonal=rng.uniform(0.1, 0.4, means.shape) * deviations,
        relevance=RELEVANCE,
        speaker_indices=speaker_indices,
        frames=np.concatenate(recordings),
        ends=np.cumsum([len(frames) for frames in recordings])[:-1],
    )


@pytest.fixture(scope="session")
def ubm(problem):
    return Gmm(problem.weights, problem.means, problem.variances)


@pytest.fixture(scope="session")
def stats(problem, ubm):
    recordings = np.split(problem.frames.astype(np.float32), problem.ends)
    return Stats.from_batches([ubm.compute_stats(frames) for frames in recordings])


@pytest.fixture(scope="session")
def whiten_offsets(problem):
    """A function that converts a peer's offsets (... x CF) to UBM standard deviations."""

    def whiten_offsets(offsets):
        shaped = offsets.reshape(-1, GAUSSIAN_COUNT, WIDTH)
        return (shaped / np.sqrt(problem.variances)).astype(np.float32)

    return whiten_offsets


@pytest.fixture(scope="session")
def to_subspace(whiten_offsets):
    """A function that converts a peer's loadings (CF x R) to a `Subspace`."""
    return lambda loadings: Subspace(
        whiten_offsets(np.moveaxis(loadings, -1, 0)).transpose(1, 2, 0).copy()
    )


@pytest.fixture(scope="session")
def jfa(problem, whiten_offsets, to_subspace):
    return Jfa(
        to_subspace(problem.eigenvoices),
        to_subspace(problem.eigenchannels),
        whiten_offsets(problem.diagonal)[0],
    )


@pytest.fixture(scope="session")
def assert_agreement():
    """An assertion that no element differs by more than `tolerance` times the oracle's RMS.

    The default allows for float32. Conjugate gradients stop at 1e-4, and are given ten times that.
    """

    def assert_agreement(actual, expected, tolerance=1e-4):
        assert np.shape(actual) == np.shape(expected)
        rms = np.sqrt(np.mean(np.square(expected)))
        assert rms > 0
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * rms)

    return assert_agreement


@pytest.fixture(scope="session")
def run_peer(tmp_path_factory):
    """A function that runs `run_PEER.py` on arrays in that peer's environment, for its outputs."""
    peers = SimpleNamespace(**runpy.run_path(REPOSITORY_ROOT / "benchmarks" / "peers.py"))

    def run_peer(peer, **arrays):
        if not peers.is_installed(peer):
            abort = pytest.fail if os.environ.get("CI") else pytest.skip
            abort(f"{peer} is absent: run `python -m benchmarks.peers {peer}`")
        directory = tmp_path_factory.mktemp(peer)
        np.savez(directory / "inputs.npz", **arrays)
        command = [
            peers.get_executable(peer),
            ORACLE_DIRECTORY / f"run_{peer}.py",
            "inputs.npz",
            "outputs.npz",
        ]
        environment = os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT)}
        subprocess.run(command, cwd=directory, env=environment, check=True)
        with np.load(directory / "outputs.npz") as outputs:
            return dict(outputs)

    return run_peer
