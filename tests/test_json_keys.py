"""The JSON keys, CSV columns and model-file keys that users depend on.

Most come from field names, so renaming a field would change them. Keys may be added, not removed.
"""

import csv
import json
from pathlib import Path

import pytest

import superfactor as sf
from superfactor.io import container
from superfactor.system import schema

SEGMENT_KEYS = {"start", "end", "speaker", "channel"}
PART_KEYS = {"file", "voices", "turns", "shared"}
DIARIZATION_ERROR_KEYS = {"der", "missed", "false_alarm", "confusion", "seconds"}
CALIBRATION_KEYS = {"pivot", "slope", "offset", "measures", "targets", "nontargets"}
TERM_KEYS = {"slope", "offset", "lowest", "highest"}
SCORING_KEYS = {"scorer", "clusters", "covariance", "norm", "sweeps", "compensate"}


@pytest.fixture
def run_json(run_cli, workspace):
    return lambda line, status=0: json.loads(run_cli(*line.split(), "--json", status=status).out)


@pytest.fixture
def gallery_file(run_cli, workspace):
    run_cli("enroll", "people.db", "Ann", "ann1.wav")


def read_header(path):
    return set(next(csv.reader(Path(path).read_text("utf-8").splitlines())))


def test_verify_keeps_json_keys(run_json):
    result = run_json("verify ann1.wav interview.wav")
    assert set(result) >= {
        "llr", "support", "same_speaker", "threshold", "score", "calibrated", "reason", "seconds",
        "narrowband", "model", "voices", "parts", "copies",
    }  # fmt: skip
    assert set(result["parts"][0]) >= PART_KEYS
    assert set(result["parts"][0]["turns"][0]) >= SEGMENT_KEYS


def test_identify_keeps_json_keys_and_csv_columns(run_json, gallery_file):
    result, failure = run_json(
        "identify people.db interview.wav missing.wav -o names.csv", status=3
    )
    assert set(result) >= {
        "file", "speaker", "candidates", "stranger_probability", "calibrated", "seconds", "model",
        "damaged", "voices", "parts", "copies",
    }  # fmt: skip
    assert set(result["candidates"][0]) >= {"name", "llr", "probability", "score"}
    assert set(result["parts"][0]) >= PART_KEYS
    assert set(failure) >= {"file", "problem"}
    assert read_header("names.csv") >= {
        "path", "speaker", "nearest", "llr", "probability", "seconds", "voices", "model", "problem",
    }  # fmt: skip


def test_diarize_keeps_json_keys(run_json):
    result, failure = run_json("diarize ann1.wav missing.wav", status=3)
    assert set(result) >= {"file", "seconds", "speakers", "turns", "model"}
    assert set(result["speakers"][0]) >= {"name", "seconds", "share", "llr"}
    assert set(result["turns"][0]) >= SEGMENT_KEYS
    assert set(failure) >= {"file", "problem"}


def test_find_keeps_json_keys_and_csv_columns(run_json):
    result = run_json("find ann1.wav ann2.wav -o hits.csv")
    assert set(result) >= {"hits", "threshold", "voices", "files", "problems", "model"}
    assert set(result["hits"][0]) >= {"file", "start", "end", "llr", "channel"}
    assert read_header("hits.csv") >= {"file", "start", "end", "llr", "channel", "model"}


def test_group_keeps_csv_columns(run_cli, workspace):
    run_cli("group", "ann1.wav", "bob.wav", "-o", "groups.csv")
    assert read_header("groups.csv") >= {"path", "speaker", "model"}


def test_gallery_list_keeps_json_keys(run_json, gallery_file):
    (speaker,) = run_json("gallery list people.db")
    (recording,) = run_json("gallery list people.db Ann")
    assert set(speaker) >= {"name", "recordings", "seconds", "model"}
    assert set(recording) >= {"number", "seconds", "added", "llr", "model"}


def test_info_keeps_json_keys(run_json):
    result = run_json("info bundled")
    assert set(result) >= {
        "model", "id", "format", "calibrated", "speech_detector", "scorers", "parts",
        "calibration", "history", "privacy",
    }  # fmt: skip
    assert set(result["parts"][0]) >= {
        "kind", "gaussians", "dimensions", "eigenvoices", "eigenchannels", "cohort", "classes",
        "input", "weight", "narrowband_weight", "scoring",
    }  # fmt: skip
    assert set(result["parts"][0]["scoring"]) >= SCORING_KEYS
    assert set(result["calibration"]) >= CALIBRATION_KEYS | {"lowest_llr", "highest_llr"}
    assert set(result["calibration"]["measures"]["shortness"]) >= TERM_KEYS
    assert set(result["history"][0]) >= {
        "step", "recordings", "speakers", "held_out_speakers", "hours_of_speech", "notes", "recipe",
    }  # fmt: skip


def test_eval_keeps_json_keys_for_scores(run_json):
    assert set(run_json("eval scores.txt trials.txt --calibrated")) >= {
        "eer", "min_dcf", "act_dcf", "cllr", "min_cllr", "targets", "nontargets", "miss_rate",
        "false_accept_rate", "prior", "miss_cost", "false_accept_cost", "threshold", "calibrated",
    }  # fmt: skip


def test_eval_keeps_json_keys_for_rttm(run_json):
    Path("turns.rttm").write_text("SPEAKER call 1 0 5 <NA> <NA> ann <NA> <NA>\n")
    result = run_json("eval turns.rttm turns.rttm")
    assert set(result) >= DIARIZATION_ERROR_KEYS
    assert set(result) >= {"collar", "files", "only_in_hypothesis", "only_in_reference"}
    assert set(result["files"]["call"]) >= DIARIZATION_ERROR_KEYS


def test_model_file_keeps_settings_keys(tmp_path):
    sf.load("bundled").save(path := tmp_path / "model.sf")
    tree = container.unpack_tree("model", schema.VERSION, path.read_bytes(), path.name).tree
    calibration, subsystem = tree["calibration"], tree["subsystems"][0]
    assert set(calibration) >= CALIBRATION_KEYS | {"thresholds"}
    assert set(calibration["measures"]) >= {
        "shortness", "several", "narrowband", "shared_band_loss", "band_mismatch", "spread",
        "divergence", "shared_session", "shared_usage", "shared_neighbours",
    }  # fmt: skip
    assert all(set(term) >= TERM_KEYS for term in calibration["measures"].values())
    assert set(subsystem["front_end"]) >= {
        "rate", "window", "scale", "filters", "low", "high", "cepstra", "energy", "derivatives",
        "normalisation", "magnitudes", "alignment", "floor", "depth", "margin", "frame_weight",
    }  # fmt: skip
    assert set(subsystem["scoring"]) >= {"scorer", "clusters", "covariance", "norm"}


def test_scoring_keeps_stored_keys():
    """A model file stores only the options that are set, so the bundled one has just some."""
    scoring = sf.Scoring("linear", 1, "local", "s", True, 1, True)
    assert set(scoring.to_dict()) >= SCORING_KEYS | {"residual"}
