import json

import numpy as np
import pytest
from pyannote.core import Annotation
from pyannote.core import Segment as Span
from pyannote.metrics.diarization import DiarizationErrorRate

from superfactor.cli import main
from superfactor.data import Segment
from superfactor.errors import SuperfactorError
from superfactor.evaluation.diarisation import diarisation_errors
from superfactor.experiments.diarization_evaluation import evaluate_diarization
from superfactor.io.rttm import read_rttm, rttm_text

pytestmark = pytest.mark.filterwarnings("ignore:'uem' was approximated")

PYANNOTE_COMPONENTS = {
    "seconds": "total",
    "missed_seconds": "missed detection",
    "false_alarm_seconds": "false alarm",
    "confusion_seconds": "confusion",
}


def to_annotation(segments):
    result = Annotation()
    for track, segment in enumerate(segments):
        result[Span(segment.start, segment.end), track] = segment.speaker
    return result


def generate_turns(rng, turn_count):
    """Return random turns, in which speakers overlap each other and themselves."""
    starts = rng.uniform(0, 40, turn_count).round(2)
    ends = starts + rng.exponential(3, turn_count).round(2) * (rng.random(turn_count) > 0.05)
    speakers = rng.integers(rng.integers(1, 6), size=turn_count).astype(str)
    return list(map(Segment, starts, ends, speakers, strict=True))


def assert_matches_pyannote(hypothesis, reference, collar):
    result = evaluate_diarization(hypothesis, reference, collar=collar)
    oracle = DiarizationErrorRate(collar=2 * collar)
    for file, errors in result.files.items():
        expected = oracle(
            to_annotation(reference[file]), to_annotation(hypothesis[file]), detailed=True
        )
        for attribute, component in PYANNOTE_COMPONENTS.items():
            assert getattr(errors, attribute) == pytest.approx(expected[component], abs=1e-6), (
                file,
                attribute,
            )
        assert errors.der == pytest.approx(expected["diarization error rate"]), file
    assert result.der == pytest.approx(abs(oracle))


@pytest.mark.parametrize("collar", [0, 0.25, 1])
def test_der_matches_pyannote_on_random_turns(collar):
    rng = np.random.default_rng(0)
    sizes = [(0, 0), (0, 9), (9, 0), (1, 1), *rng.integers(1, 20, (60, 2))]
    inputs = (
        {f"f{index}": generate_turns(rng, n) for index, n in enumerate(turn_counts)}
        for turn_counts in zip(*sizes, strict=True)
    )
    assert_matches_pyannote(*inputs, collar)


def test_der_matches_pyannote_on_real_turns(shared_directory):
    reference, rng = (
        read_rttm(shared_directory / "speech/conversations/real"),
        np.random.default_rng(0),
    )
    hypothesis = {
        file: [
            Segment(
                segment.start + 0.4,
                segment.end + 0.4,
                segment.speaker if rng.random() > 0.2 else "x",
            )
            for segment in turns
        ]
        for file, turns in reference.items()
    }
    assert_matches_pyannote(hypothesis, reference, 0.25)


def test_der_applies_collar_on_both_sides_and_scores_overlap():
    reference = [Segment(0, 6, "ann"), Segment(4, 10, "bob")]
    errors = diarisation_errors([Segment(0, 8, "bob"), Segment(8, 12, "ann")], reference)
    assert [getattr(errors, name) for name in PYANNOTE_COMPONENTS] == [10, 1.5, 1.75, 1.75]
    with pytest.raises(SuperfactorError, match="collar is -1"):
        diarisation_errors([], reference, collar=-1)


@pytest.fixture
def rttm_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "truth").mkdir()
    contents = {
        "truth/a.rttm": {"a": [Segment(0, 6.5, "ann"), Segment(6.5, 11, "bob")]},
        "truth/b.rttm": {"b": [Segment(0, 10.5, "ann")]},
        "system.rttm": {"a": [Segment(0, 11, "x")], "c": [Segment(0, 1, "x")]},
        "empty.rttm": {},
    }
    for name, turns in contents.items():
        (tmp_path / name).write_text(rttm_text(turns))


def test_eval_pools_all_files_including_unmatched_ids(rttm_files, capsys):
    assert main(["eval", "system.rttm", "truth", "--json"]) == 0
    stdout, stderr = capsys.readouterr()
    result = json.loads(stdout)
    per_file = result.pop("files")
    assert [f"Note: {warning}" for warning in result.pop("warnings")] == stderr.splitlines()
    assert {file: errors["der"] for file, errors in per_file.items()} == {"a": 0.4, "b": 1, "c": 1}
    assert result == {
        "der": 0.75,
        "missed": 0.5,
        "false_alarm": 0.05,
        "confusion": 0.2,
        "seconds": 20,
        "collar": 0.25,
        "only_in_hypothesis": ["c"],
        "only_in_reference": ["b"],
    }
    assert all(text in stderr for text in ("in system.rttm for 'b'", "in truth for 'c'"))


def test_evaluate_diarization_matches_id_with_spaces_to_its_rttm_field():
    turns = [Segment(0, 5, "ann")]
    result = evaluate_diarization({"call_7": turns}, {"call 7": turns})
    assert (result.der, list(result.files)) == (0, ["call 7"])


def test_eval_prints_collar(rttm_files, capsys):
    assert main(["eval", "empty.rttm", "truth/a.rttm", "--collar", "0"]) == 0
    stdout = capsys.readouterr().out
    assert stdout.splitlines()[2].split()[2:] == ["100.00", "100.00", "0.00", "0.00", "11.0"]
    assert "0 s is left out on each side" in stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("system.rttm", "reference turns too"),
        ("system.rttm truth/b.rttm", "No file id is in both"),
        ("system.rttm empty.rttm", "no speech to score in empty.rttm"),
        ("system.rttm truth --collar 60", "collar of 60 s"),
        ("system.rttm truth --report page.html", "only --collar and --json"),
        ("scores.txt trials.txt --collar 0", "--collar is for RTTM"),
    ],
)
def test_eval_rejects_invalid_rttm_arguments(rttm_files, capsys, arguments, message):
    assert main(["eval", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
