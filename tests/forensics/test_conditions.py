import numpy as np
import pytest
import soundfile
from scipy.signal import butter, sosfilt, welch

import superfactor as sf
from superfactor.forensics.conditions import Condition, list_effects, simulate_condition
from superfactor.io.audio.codecs import Codec, read_codec

CLEAN = Condition(80, 8000, 50, None)


@pytest.fixture(scope="module")
def bursts():
    """White noise for half of each second, and silence between."""
    samples = np.random.default_rng(0).standard_normal(64000) * (np.arange(64000) // 8000 % 2)
    return sf.Audio(np.float32(0.1 * samples), 16000)


def test_condition_measures_noise_and_high_pass(bursts):
    # The bursts have a mean power of 0.005, so noise with a power of 0.00005 is 20 dB below.
    noisy = bursts.samples + 0.00707 * np.random.default_rng(1).standard_normal(64000)
    filtered = sosfilt(butter(12, 300, "highpass", fs=16000, output="sos"), noisy)
    condition = Condition.from_audio(sf.Audio(np.float32(filtered), 16000), 4000, None)
    assert condition.snr == pytest.approx(20, abs=1.5)
    assert condition.round_values() == Condition(300, 4000, 20, None)


@pytest.mark.parametrize(
    ("actual", "case", "expected"),
    [
        (CLEAN, Condition(200, 7500, 30, Codec("pcm_s16le", 256)), ""),
        (CLEAN, Condition(80, 8000, 50, Codec("mp3", 128)), ""),
        (CLEAN, Condition(80, 8000, 12, Codec("mp3", 24)), "noise codec"),
        (CLEAN, Condition(80, 5500, 50, None), "bandwidth"),
        (CLEAN, Condition(280, 4000, 50, None), "bandwidth high_pass telephone_codecs"),
        (CLEAN, Condition(80, 4000, 50, Codec("gsm_ms", 13)), "bandwidth codec"),
        (
            Condition(90, 4000, 14, Codec("opus", 9)),
            Condition(190, 4000, 12, Codec("opus", 11)),
            "",
        ),
    ],
)
def test_list_effects_names_only_what_population_lacks(actual, case, expected):
    assert " ".join(list_effects(actual, case.round_values())) == expected


def test_simulate_condition_reaches_required_band_and_noise(bursts):
    required = Condition(300, 4000, 10, None)
    simulated = simulate_condition(bursts, ("bandwidth", "high_pass", "noise"), required)
    hertz, power = welch(simulated.samples, simulated.rate, nperseg=512)
    pause, burst = (simulated.samples[start : start + 3000].var() for start in (500, 4500))
    assert simulated.rate == 8000
    assert power[hertz < 150].mean() < power[hertz > 500].mean() / 1000
    assert 10 * np.log10((pause + burst) / 2 / pause) == pytest.approx(10, abs=1.5)


@pytest.mark.parametrize("name", ["mp3", "opus", "aac", "amr_nb", "gsm"])
@pytest.mark.parametrize("kilobits", [0, 32])
def test_simulate_condition_applies_each_codec_reproducibly(bursts, name, kilobits):
    required = Condition(0, 4000, 60, Codec(name, kilobits))
    first, second = (simulate_condition(bursts, ("bandwidth", "codec"), required) for _ in range(2))
    assert np.array_equal(first.samples, second.samples)
    assert len(first.samples) / first.rate == pytest.approx(4, abs=0.3)
    assert first.samples.std() > 0.01


def test_read_codec_returns_name_and_bit_rate(bursts, tmp_path):
    soundfile.write(tmp_path / "a.wav", bursts.samples, 8000, "GSM610")
    (tmp_path / "b.wav").write_text("text")
    assert read_codec(sf.Recording("a", tmp_path / "a.wav")) == Codec("gsm_ms", 13)
    assert read_codec(sf.Recording("b", tmp_path / "b.wav")) is None
