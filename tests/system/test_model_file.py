import pickle
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

import superfactor
from superfactor import SuperfactorError
from superfactor.system import schema


def test_model_round_trip_preserves_scores(calibrated_system, model_path, synthetic_manifests):
    first, second = synthetic_manifests[1].recordings[:2]
    loaded = superfactor.load(model_path)
    before, after = (
        superfactor.verify(first, second, model=model) for model in (calibrated_system, loaded)
    )
    assert replace(before, model="model.sf") == after
    assert loaded.id == calibrated_system.id
    assert schema.encode_model(loaded) == model_path.read_bytes()


def test_model_file_omits_speaker_names_and_paths(speaker_directory, tmp_path):
    data = superfactor.read_manifest(speaker_directory)
    settings = ["ubm.gaussians=4", 'rows.cohort.speaker=["s10", "s11"]']
    header = schema.encode_model(superfactor.train(data, recipe="superfactors", settings=settings))
    header = header[: 8 + int.from_bytes(header[:8], "little")].decode(errors="replace")
    assert "gaussians" in header
    for secret in "s10", "s11", "day0", ".wav", speaker_directory.name:
        assert secret not in header


def flip_bit(content):
    return content[:-50] + bytes([content[-50] ^ 1]) + content[-49:]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda content: content[: len(content) // 2], "truncated or damaged"),
        (lambda content: content[:300], "truncated or damaged"),
        (flip_bit, "truncated or damaged"),
        (
            lambda content: content.replace(b'version\\": 3', b'version\\": 9'),
            "Upgrade Superfactor",
        ),
        (lambda _: b"", "not a Superfactor model"),
        (lambda _: pickle.dumps({"model": 1}), "not a Superfactor model"),
        (lambda _: safetensors.numpy.save({"a": np.ones(3)}), "not a Superfactor model"),
    ],
)
def test_load_rejects_corrupt_files(model_path, tmp_path, corrupt, message):
    (tmp_path / "bad.sf").write_bytes(corrupt(model_path.read_bytes()))
    with pytest.raises(SuperfactorError, match=rf"bad\.sf.*{message}"):
        superfactor.load(tmp_path / "bad.sf")


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_failed_save_preserves_existing_file(calibrated_system, tmp_path, monkeypatch, failure):
    def raise_failure(_):
        raise failure

    (tmp_path / "model.sf").write_text("earlier")
    monkeypatch.setattr("os.fsync", raise_failure)
    with pytest.raises((SuperfactorError, KeyboardInterrupt), match=r"No space|^$"):
        calibrated_system.save(tmp_path / "model.sf", force=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
