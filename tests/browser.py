"""Chromium fixtures, and measurement of the audio that a page really plays."""

import os
import shutil

import numpy as np
import pytest

CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
    "--no-first-run",
    "--autoplay-policy=no-user-gesture-required",
    "--allow-file-access-from-files",  # Otherwise Web Audio reads a local file as silence.
]
CAPTURE_RATE = 4000
#: Routes every audio element through an analyser, whose buffer holds the last eight seconds.
CAPTURE_SCRIPT = f"""
window.Audio = class extends Audio {{
  constructor() {{
    super();
    window.audioElement = this;
    this.addEventListener("loadstart", () => {{
      const context = new AudioContext({{ sampleRate: {CAPTURE_RATE} }});
      window.analyser = new AnalyserNode(context, {{ fftSize: 32768 }});
      context.createMediaElementSource(this).connect(analyser).connect(context.destination);
    }}, {{ once: true }});
  }}
}};
window.captureAudio = () => new Promise((resolve, reject) => {{
  let startTime;
  audioElement.addEventListener("error", () => reject(audioElement.error.message));
  audioElement.addEventListener("playing", () => {{
    startTime = analyser.context.currentTime;
    audioElement.addEventListener("pause", () => setTimeout(() => {{
      const samples = new Float32Array(analyser.fftSize);
      analyser.getFloatTimeDomainData(samples);
      const seconds = analyser.context.currentTime - startTime + 0.1;
      resolve([...samples.slice(-Math.round(seconds * {CAPTURE_RATE}))]);
    }}, 100), {{ once: true }});
  }}, {{ once: true }});
}});
"""


@pytest.fixture(scope="module")
def browser():
    """Chromium. Playwright's event loop occupies the thread, so it ends with the module."""
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=CHROMIUM_ARGUMENTS)


@pytest.fixture
def page(browser):
    """A new tab. A script error or a violation of the content security policy fails the test."""
    errors = []
    with browser.new_context(viewport={"width": 1100, "height": 800}) as context:
        context.add_init_script(CAPTURE_SCRIPT)
        tab = context.new_page()
        tab.on("pageerror", errors.append)
        tab.on(
            "console", lambda entry: "Security Policy" in entry.text and errors.append(entry.text)
        )
        yield tab
    assert not errors, errors


def capture_audio(page, start_playback):
    """Call `start_playback`, and return the samples that `page` outputs until it pauses."""
    page.evaluate("() => { window.capture = captureAudio(); }")
    start_playback()
    return np.array(page.evaluate("capture"))


def measure_tones(samples, frequencies):
    """Return the seconds for which each of `frequencies` is audible in `samples`, if any."""
    frame_size = CAPTURE_RATE // 50
    frames = samples[: len(samples) // frame_size * frame_size].reshape(-1, frame_size)
    window = np.hanning(frame_size)
    phases = np.outer(np.arange(frame_size), frequencies) / CAPTURE_RATE
    amplitudes = 2 * abs(frames * window @ np.exp(2j * np.pi * phases)) / window.sum()
    counts = (amplitudes > 0.08).sum(axis=0)
    return {
        frequency: count / 50 for frequency, count in zip(frequencies, counts, strict=True) if count
    }


def has_horizontal_overflow(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
