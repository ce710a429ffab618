"""The speech detector beside Silero's, on one core, as Markdown.

python -m benchmarks.detection SPEECH [DIRECTORY...]

SPEECH holds `conversations`. Each DIRECTORY holds sounds in which there should be no speech.
"""

import argparse
import pickle
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import superfactor as sf
from benchmarks.tables import TablePrinter
from benchmarks.timing import require_peer
from superfactor.backend.calibration import MIN_SECONDS
from superfactor.features import FRAME_RATE, detect_speech, resample_audio
from superfactor.features.windows import find_runs, to_frame_mask
from superfactor.io.audio import read_chunks
from superfactor.parallel import single_threaded_blas

RATE = 16000
#: Only the start of each sound is analysed.
MAX_SECONDS = 90
#: Silero's ONNX network with its default settings. The output is as for `run_superfactor`.
SILERO_SCRIPT = """
import pickle, sys, time
import silero_vad, torch
model, signals = silero_vad.load_silero_vad(onnx=True), pickle.load(sys.stdin.buffer)
start = time.process_time()
results = [silero_vad.get_speech_timestamps(torch.from_numpy(x), model) for x in signals]
times = [[(span["start"] / 16000, span["end"] / 16000) for span in spans] for spans in results]
pickle.dump((times, time.process_time() - start), sys.stdout.buffer)
"""


def run_superfactor(signals):
    """Return the speech start and end times of each of `signals`, and the total CPU time."""
    with single_threaded_blas:
        start = time.process_time()
        results = [detect_speech(sf.Audio(signal, RATE)).segments for signal in signals]
        cpu_seconds = time.process_time() - start
    return [
        [(segment.start, segment.end) for segment in segments] for segments in results
    ], cpu_seconds


def run_silero(signals):
    command = [require_peer("silero") / "python", "-c", SILERO_SCRIPT]
    return pickle.loads(subprocess.check_output(command, input=pickle.dumps(signals)))


DETECTORS = {"Superfactor's": run_superfactor, "Silero's": run_silero}


def decode_recording(recording):
    return np.concatenate([resample_audio(chunk, RATE).samples for chunk in read_chunks(recording)])


def to_segments(times):
    return [sf.Segment(start, end, "speech") for start, end in times]


def read_speech_segments(rttm):
    """Return the union of the turns in `rttm`, so that overlaps count once."""
    bounds = (
        np.array([[turn.start, turn.end] for turn in sf.read_rttm(rttm)[rttm.stem]]) * FRAME_RATE
    )
    bounds = bounds.round().astype(int)
    return to_segments((find_runs(to_frame_mask(bounds, bounds.max())) / FRAME_RATE).tolist())


def evaluate_conversations(speech):
    for pattern in "real/*", "simulated/read*", "simulated/emotion*":
        files = sorted((speech / "conversations").glob(f"{pattern}.opus"))
        signals = [decode_recording(sf.Recording(file.stem, file)) for file in files]
        reference = {file.stem: read_speech_segments(file.with_suffix(".rttm")) for file in files}
        for name, detector in DETECTORS.items():
            times, cpu_seconds = detector(signals)
            rates = sf.evaluate_diarization(
                dict(zip(reference, map(to_segments, times), strict=True)), reference
            )
            yield {
                "Conversations": pattern,
                "Detector": name,
                "missed %": f"{100 * rates.missed:.1f}",
                "false %": f"{100 * rates.false_alarm:.1f}",
                "x real time": f"{sum(map(len, signals)) / RATE / cpu_seconds:,.0f}",
            }


def evaluate_sounds(directory):
    chunks = (
        next(read_chunks(replace(recording, channel=0), MAX_SECONDS))
        for recording in sf.read_manifest(directory)
    )
    signals = [resample_audio(chunk, RATE).samples for chunk in chunks]
    for name, detector in DETECTORS.items():
        seconds = np.array([np.diff(times).sum() for times in detector(signals)[0]])
        yield {
            "Sounds": f"{directory.name}, {len(signals)}",
            "Detector": name,
            "not refused": np.sum(seconds >= MIN_SECONDS),
            "taken for speech %": f"{100 * seconds.sum() * RATE / sum(map(len, signals)):.2f}",
        }


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.detection", description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("directories", type=Path, nargs="*")
    options, tables = parser.parse_args(), TablePrinter()
    for rows in evaluate_conversations(options.speech), *map(evaluate_sounds, options.directories):
        for row in rows:
            tables.print_row(row)


if __name__ == "__main__":
    main()
