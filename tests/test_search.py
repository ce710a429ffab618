"""The turns that `find` returns, and the scores of a large gallery."""

import numpy as np
import pytest

import superfactor as sf
from superfactor.tasks.gallery import identification
from superfactor.tasks.search import select_hit_turns


def test_select_hit_turns_drops_fragments_but_never_all():
    fragment, turn = sf.Segment(1, 1.2), sf.Segment(2, 2.5)
    assert select_hit_turns([fragment, turn]) == [turn]
    assert select_hit_turns([fragment]) == [fragment]


def test_gallery_shortlist_keeps_best_scores(shared_directory, tmp_path, monkeypatch):
    system, data = (
        sf.load("bundled"),
        sf.read_manifest(shared_directory / "speech/read/recordings.tsv"),
    )
    recordings = {recording.labels["speaker"]: recording for recording in data.recordings[:300]}
    gallery = sf.Gallery(tmp_path / "people.db", system)
    for name, recording in recordings.items():
        gallery.enroll(name, recording, end=3, force=True)
    enrolled, probe = gallery.load_voiceprints(), system.embed(data.recordings[0], force=True).test
    assert enrolled.fusion.population_summary.source == "gallery"
    expected = enrolled.score_speakers(system, probe)
    monkeypatch.setattr(identification, "SHORTLIST_SIZE", 3)
    scores = enrolled.score_speakers(system, probe, top=5)
    assert (mask := np.isfinite(scores)).sum() == 5
    assert scores[mask] == pytest.approx(expected[mask], abs=1e-4)
    assert scores.argmax() == expected.argmax()
