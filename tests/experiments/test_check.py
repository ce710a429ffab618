import numpy as np
import pytest
import soundfile
import soxr
from speakers import synthesize_wideband

from superfactor.cli import main
from superfactor.experiments.check import check

RATE = 16000


def synthesize_speech(seed, seconds=3):
    (recording,) = synthesize_wideband(1, 1, 1, seconds=4, seed=seed)
    return (16000 * recording.source.samples[: int(seconds * RATE)]).astype(np.int16)


@pytest.fixture
def clean_corpus(tmp_path):
    for seed, name in enumerate(["ann/1.wav", "ann/2.wav", "bob/1.wav", "bob/2.wav"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        soundfile.write(tmp_path / name, synthesize_speech(seed), RATE)
    return tmp_path


def summarize_problems(problems):
    return sorted((problem.kind, *problem.ids) for problem in problems)


def test_check_accepts_valid_data(clean_corpus):
    (clean_corpus / "trials").write_text(
        "ann/1.wav ann/2.wav target\nann/1.wav bob/2.wav nontarget\n"
    )
    assert check(clean_corpus, clean_corpus / "trials") == []


def test_check_reports_all_problems_in_one_pass(clean_corpus):
    signals = {
        "copy.flac": synthesize_speech(0),
        "silent.wav": np.zeros(RATE),
        "short.wav": synthesize_speech(5, 1),
        "shorter.wav": synthesize_speech(9, 0.5),
        "clipped.wav": synthesize_speech(6).clip(-2000, 2000),
        "phone.wav": soxr.resample(soxr.resample(synthesize_speech(7), RATE, 8000), 8000, RATE),
        "cut.wav": synthesize_speech(8, 4),
    }
    for name, signal in signals.items():
        soundfile.write(clean_corpus / name, signal, RATE)
    (clean_corpus / "cut.wav").write_bytes((clean_corpus / "cut.wav").read_bytes()[:90000])
    (clean_corpus / "text.wav").write_text("not audio")
    rows = [f"{name},{name},ann" for name in ["ann/1.wav", *signals, "text.wav", "gone.wav"]]
    rows += ["twice,bob/1.wav,cy", "twice,bob/2.wav,"]
    (clean_corpus / "m.csv").write_text("\n".join(["id,path,speaker", *rows]))
    (clean_corpus / "trials").write_text("who twice\ntwice else\n")
    problems = check(clean_corpus / "m.csv", clean_corpus / "trials", jobs=2)
    assert summarize_problems(problems) == [
        ("clipping", "clipped.wav"),
        ("duplicate id", "twice"),
        ("identical audio", "ann/1.wav", "copy.flac"),
        ("incomplete",),
        ("little speech", "short.wav"),
        ("missing", "gone.wav"),
        ("mixed bandwidths", "phone.wav"),
        ("no speaker", "twice"),
        ("no speech", "shorter.wav"),
        ("no speech", "silent.wav"),
        ("single recording", "cy"),
        ("unknown id", "else"),
        ("unknown id", "who"),
        ("unreadable", "text.wav"),
    ]
    assert [problem.severity for problem in problems] == ["error"] * 7 + ["warning"] * 7


def test_check_reports_invalid_trials(clean_corpus):
    lines = ["ann ann/1.wav target", "ann bob/1.wav target", *["ann ann/2.wav target"] * 2]
    (clean_corpus / "trials").write_text("\n".join([*lines, "cy bob/1.wav nontarget"]))
    problems = check(clean_corpus, clean_corpus / "trials", enroll={"ann": ["ann/1.wav"]})
    messages = {problem.kind: problem.message for problem in problems}
    assert len(messages) == 4
    assert "no model 'cy'" in messages["unknown id"]
    assert "'ann ann/1.wav'" in messages["self trial"]
    assert "'ann bob/1.wav'" in messages["wrong label"]
    assert "'ann ann/2.wav'" in messages["repeated trial"]


def test_check_uses_channels_selected_by_trials(tmp_path):
    soundfile.write(
        tmp_path / "call.wav", np.column_stack([synthesize_speech(0), synthesize_speech(1)]), RATE
    )
    (tmp_path / "trials").write_text("call:A call:B nontarget\n")
    assert summarize_problems(check(tmp_path)) == [("unreadable", "call.wav")]
    assert check(tmp_path, tmp_path / "trials") == []


def test_check_validates_audio_despite_unreadable_trial_list(clean_corpus):
    (clean_corpus / "ann/3.wav").touch()
    assert summarize_problems(check(clean_corpus, clean_corpus / "absent")) == [
        ("bad list",),
        ("unreadable", "ann/3.wav"),
    ]


def test_check_command_fails_only_on_errors(clean_corpus, capsys):
    soundfile.write(clean_corpus / "ann/3.wav", synthesize_speech(0), RATE)
    assert main(["check", str(clean_corpus)]) == 0
    assert "same audio" in capsys.readouterr().out
    (clean_corpus / "ann/[red].wav").touch()
    assert main(["check", str(clean_corpus)]) == 1
    assert "[red].wav is empty" in capsys.readouterr().out
