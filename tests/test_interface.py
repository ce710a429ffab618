"""Properties of every public name."""

import inspect
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from speakers import list_speaker_files

import superfactor as sf

#: What release 0.1.0 exported.
FIRST_RELEASE_NAMES = """Audio Gallery Manifest OperatingPoint Recording ScoreFusion Scores Scoring
SuperfactorError System Trials adapt check compare demo describe evaluate fuse load read_manifest
read_scores read_trials run study train verify write_scores"""

INVALID_CALLS = [
    "sf.load(3)",
    "sf.load(voiceprint)",
    "sf.verify(None, file)",
    "sf.verify(file, samples, model=model)",
    "sf.verify(file, (16000, samples), model=model)",
    "sf.verify(file, {'path': file}, model=model)",
    "sf.verify(file, [voiceprint, voiceprint], model=model)",
    "sf.verify(file, file, model=model, point=0.5)",
    "sf.verify(file, file, model=model, scoring='linear')",
    "sf.verify(file, file, model=model, start='1:00')",
    "sf.verify(file, file, model=model, channel=1.5)",
    "sf.verify(file, file, model=model, false_accept_rate='1%')",
    "model.embed([])",
    "model.embed([[file]])",
    "model.embed(voiceprint)",
    "model.match(voiceprint, voiceprint)",
    "model.match([file], [voiceprint])",
    "model.match([voiceprint], [bytes(voiceprint)])",
    "model.match([voiceprint], [voiceprint], jobs='2')",
    "model.observe([file])",
    "model.extract(directory, scoring='linear')",
    "model.score(directory, [('a', 'b')])",
    "model.score(directory, trials, enroll=['a'])",
    "model.score(directory, trials, scoring=None)",
    "model.save(None)",
    "sf.Voiceprint.from_bytes('text')",
    "sf.Gallery(None)",
    "gallery.enroll(file, 'Ann')",
    "gallery.identify(None)",
    "gallery.identify(file, top='3')",
    "gallery.identify(file, prior='half')",
    "gallery.remove(3)",
    "gallery.remove('Ann', '1')",
    "sf.describe(3)",
    "sf.train([file])",
    "sf.train(directory, recipe=3)",
    "sf.train(directory, settings=[3])",
    "sf.train(directory, encoder=3)",
    "sf.adapt(model, directory)",
    "sf.fuse(model, directory)",
    "sf.run(directory, None)",
    "sf.check(None)",
    "sf.study(directory, model, by=3)",
    "sf.compare(directory, None, model)",
    "sf.evaluate(None, trials)",
    "sf.evaluate(scores, 3)",
    "sf.evaluate(scores, trials, point=0.01)",
    "sf.evaluate_diarization(3, 4)",
    "sf.evaluate_diarization({'a': [(0, 1, 'x')]}, {'a': [(0, 1, 'x')]})",
    "sf.read_rttm(None)",
    "sf.write_scores(scores.values, 'scores.txt')",
    "sf.ScoreFusion.fit(scores, trials)",
    "sf.ScoreFusion.load(None)",
    "sf.Manifest([file])",
    "sf.Recording('a', file.read_bytes())",
    "sf.Recording('a', (samples, 16000))",
    "model.compute_voiceprint(str(file))",
    "sf.Trials.from_pairs(['a.wav', 'b.wav'])",
    "sf.Trials.from_pairs(['s1', 's2'])",
    "sf.Trials.from_pairs([('a', 'b', 'target')])",
    "model.extract(directory, scoring=sf.Scoring('nearest'))",
    "model.extract(directory, scoring=sf.Scoring(clusters='8'))",
    "sf.OperatingPoint('half')",
]


@pytest.fixture(scope="module")
def namespace(calibrated_system, speaker_directory):
    file, gallery = (
        list_speaker_files(speaker_directory, 0)[0],
        sf.Gallery(":memory:", calibrated_system),
    )
    gallery.enroll("Ann", file)
    manifest = sf.read_manifest(speaker_directory)
    trials = sf.Trials.from_pairs((manifest.ids[0], test_id) for test_id in manifest.ids[1:9])
    trials = replace(trials, target=np.arange(8) < 3)
    return {
        "file": file,
        "directory": speaker_directory,
        "gallery": gallery,
        "manifest": manifest,
        "model": calibrated_system,
        "samples": np.zeros(16000),
        "scores": calibrated_system.score(manifest, trials),
        "sf": sf,
        "trials": trials,
        "voiceprint": calibrated_system.embed(file),
    }


@pytest.mark.parametrize("line", INVALID_CALLS)
def test_invalid_argument_raises_descriptive_error(line, namespace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((sf.SuperfactorError, TypeError)) as raised:
        eval(line, dict(namespace))
    # The package's own messages are sentences. Python's say what is taken only for a path.
    assert re.search(r"\.$|os\.PathLike", str(raised.value))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "line",
    [
        "model",
        "sf.load('bundled')",
        "voiceprint",
        "gallery",
        "gallery.list_speakers()[0]",
        "gallery.list_recordings('Ann')[0]",
        "gallery.identify(voiceprint)",
        "sf.verify(voiceprint, voiceprint)",
        "model.observe(directory / 's0')",
        "manifest",
        "sf.Recording('a', sf.Audio(samples, 16000), embedding=samples)",
        "sf.Audio(samples, 16000)",
        "trials",
        "scores",
        "sf.ScoreFusion.fit([scores], trials)",
        "sf.Scoring()",
        "sf.OperatingPoint()",
    ],
)
def test_repr_is_one_line(line, namespace):
    text = repr(eval(line, dict(namespace)))
    assert "\n" not in text
    assert " at 0x" not in text
    assert len(text) <= 160


def test_recording_accepts_string_path(namespace):
    voiceprint = namespace["model"].embed(sf.Recording("a", str(namespace["file"])))
    assert bytes(voiceprint) == bytes(namespace["voiceprint"])


def test_first_release_names_are_exported():
    assert [name for name in FIRST_RELEASE_NAMES.split() if not callable(getattr(sf, name))] == []


def test_every_public_call_has_example():
    calls = [getattr(sf, name) for name in sf.__all__]
    functions = [item for item in calls if inspect.isfunction(item)]
    classes = [sf.System, sf.System.embed, sf.System.match, sf.Voiceprint, sf.Gallery]
    assert len(functions) > 10
    assert [
        item.__name__ for item in functions + classes if ">>>" not in (item.__doc__ or "")
    ] == []


def test_package_import_loads_no_dependencies():
    code = "import sys, superfactor; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pydantic", "scipy"} & set(imported)
