"""`group`, and its linkage."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.spatial.distance import squareform

import superfactor as sf
from superfactor.backend.linkage import estimate_target_prior, link_recordings
from superfactor.tasks import grouping


def simulate_llrs(speaker_indices, separation, seed=0):
    """Return calibrated llrs of every pair: Gaussian, with a variance of twice the mean."""
    first, second = np.triu_indices(len(speaker_indices), 1)
    means = np.where(speaker_indices[first] == speaker_indices[second], separation, -separation)
    return np.random.default_rng(seed).normal(means, (2 * separation) ** 0.5)


def cluster_naively(llrs):
    """Merge the best two clusters in turn; keep the largest whose last merge met the threshold."""
    matrix, share = squareform(llrs), estimate_target_prior(llrs)
    clusters = [[row] for row in range(len(matrix))]
    accepted, odds = list(clusters), (1 - share) / share
    while len(clusters) > 1:
        first, second = max(
            combinations(clusters, 2), key=lambda pair: matrix[np.ix_(*pair)].mean()
        )
        if matrix[np.ix_(first, second)].mean() > max(
            np.log(odds / len(first) / len(second)) - 1, 2.5
        ):
            accepted = [rows for rows in accepted if rows[0] not in first + second] + [
                first + second
            ]
        clusters = [rows for rows in clusters if rows not in (first, second)] + [first + second]
    return sorted(map(sorted, accepted))


@pytest.mark.parametrize("seed", range(6))
def test_linkage_matches_naive_implementation(seed):
    llrs = simulate_llrs(np.random.default_rng(seed).integers(12, size=24), 3, seed)
    groups = link_recordings(llrs.copy())
    assert [
        np.flatnonzero(groups == label).tolist() for label in np.unique(groups)
    ] == cluster_naively(llrs)


@pytest.mark.parametrize("speaker_count", [3, 30])
def test_target_fraction_is_estimated(speaker_count):
    speaker_indices = np.arange(300) % speaker_count
    assert estimate_target_prior(simulate_llrs(speaker_indices, 2)) == pytest.approx(
        (300 / speaker_count - 1) / 299, rel=0.1
    )


def test_linkage_rarely_merges_impostors():
    llrs = simulate_llrs(np.arange(1000), 8)
    assert (llrs > 2.5).sum() > 1000
    assert link_recordings(llrs).max() > 990


def test_linkage_merges_single_speaker():
    assert not link_recordings(simulate_llrs(np.zeros(20), 8)).any()


def test_group_rejects_invalid_requests(run_cli, workspace, monkeypatch):
    assert "is an input" in run_cli("group", "ann1.wav", "bob.wav", "-o", "bob.wav", status=1).err
    assert "would be lost" in run_cli("group", "ann1.wav", "-o", "speakers.tsv", status=1).err
    assert "gone.wav does not exist" in run_cli("group", "gone.wav", "-o", "g.csv", status=1).err
    monkeypatch.setattr(grouping, "MAX_SPEAKER_COUNT", 3)
    assert "the limit is 3" in run_cli("group", "speakers", "-o", "g.csv", status=1).err
    assert not Path("g.csv").exists()


def test_group_uses_llrs_of_match(workspace):
    model, files = sf.load(), sorted(Path("speakers").rglob("*.wav"))
    voiceprints = [model.embed(file) for file in files]
    llrs = model.match(voiceprints, voiceprints)[np.triu_indices(len(files), 1)]
    expected = {
        str(file): f"S{label + 1}" for file, label in zip(files, link_recordings(llrs), strict=True)
    }
    assert sf.group("speakers").speakers == expected
    assert sf.group(Path("ann1.wav").read_bytes()).groups == [["recording 1"]]


def test_group_accepts_single_recording_in_any_form(workspace):
    samples, rate = soundfile.read("ann1.wav")
    with Path("ann1.wav").open("rb") as file:
        for form in file, memoryview(Path("ann1.wav").read_bytes()), (samples, np.int64(rate)):
            result = sf.group(form)
            assert (result.groups, result.problems) == ([["recording 1"]], {})
