"""Audio that recurs, such as a recorded greeting, is no evidence in any task."""

import numpy as np
import pytest
import soundfile
from neural_install import neural_home, with_neural  # noqa: F401

import superfactor as sf

pytestmark = pytest.mark.usefixtures("with_neural")
GREETING_SECONDS = 4


@pytest.fixture(scope="module")
def known(shared_directory):
    return shared_directory / "cases/greeting/known.opus"


@pytest.fixture(scope="module")
def calls(shared_directory):
    """Calls that start with the greeting of `known`. Only the first is of its caller."""
    return [
        shared_directory / f"cases/greeting/calls/{name}.opus"
        for name in (121, 237, 1221, 2961, 61)
    ]


@pytest.mark.parametrize("model", ["neural", "bundled"])
def test_find_returns_no_greeting(model, known, calls):
    search = sf.find(known, calls, model=model)
    assert {hit.file for hit in search.hits} <= {str(calls[0])}
    assert all(hit.start > GREETING_SECONDS - 0.5 for hit in search.hits)
    assert search.hits or model == "bundled"
    assert any("no evidence" in warning for warning in search.warnings)


def test_find_with_voiceprint_returns_no_greeting(known, calls):
    search = sf.find(sf.load().embed(known, speaker=2), calls)
    assert {hit.file for hit in search.hits} == {str(calls[0])}
    assert all(hit.start > GREETING_SECONDS - 0.5 for hit in search.hits)


def test_find_returns_excerpt_of_known_recording(workspace):
    (ann, rate), (bob, _) = soundfile.read("ann1.wav"), soundfile.read("bob.wav")
    broadcast = np.concatenate([bob, ann[: 3 * rate]]), rate
    (hit, *_) = sf.find((ann, rate), broadcast).hits
    assert hit.start == pytest.approx(len(bob) / rate, abs=0.7)


def test_embed_rejects_greeting_as_long_as_caller(known):
    with pytest.raises(sf.MultipleSpeakersError, match="speaker 2: 0:04"):
        sf.load().embed(known)


@pytest.mark.parametrize("model", ["neural", "bundled"])
def test_match_accepts_no_impostor(model, known, calls):
    """The first speaker is the greeting, or is blended with it."""
    system = sf.load(model)
    stored = [bytes(system.embed(file, speaker=1)) for file in (known, *calls)]
    voiceprints = [sf.Voiceprint.from_bytes(content) for content in stored]
    llrs = system.match(voiceprints, voiceprints)
    is_impostor = ~np.eye(len(llrs), dtype=bool)
    is_impostor[0, 1] = is_impostor[1, 0] = False
    assert llrs[is_impostor].max() < np.log(10)
    assert llrs.diagonal().min() > 0
    assert all(not sf.verify(voiceprints[0], call) for call in calls[1:3])


def test_group_ignores_greeting(known, calls):
    groups = sf.group([known, *calls]).groups
    assert groups == [[str(known), str(calls[0])], *([str(call)] for call in calls[1:])]


def test_diarize_names_nobody_by_enrolled_greeting(known, calls):
    gallery = sf.Gallery(":memory:")
    gallery.enroll("Caller", known, force=True)
    for call in calls[1:]:
        assert "Caller" not in {turn.speaker for turn in sf.diarize(call, gallery=gallery).turns}
