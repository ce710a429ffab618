"""Mock forensic cases: `python -m benchmarks.case SPEECH [SCENARIO...] [--model MODEL]`.

A corpus's speakers are split into groups. Each group in turn supplies the cases, and all the others
are the population. The stages are those of `evaluate_case`, but cases with the same population and
conditions share one validation. A case that gets no ratio counts as a ratio of 1.
"""

import argparse
import logging
import tempfile
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from scipy.signal import butter, sosfilt

import superfactor as sf
from benchmarks.accuracy import OUTLIER_CHAPTER, load_manifest, print_table
from superfactor.augmentation.codecs import transcode_audio
from superfactor.evaluation.metrics import measure
from superfactor.features.spectrum import resample_audio
from superfactor.forensics.case import MAX_MEMBER_LLR, find_refusal
from superfactor.forensics.design import compute_session_seconds, design_validation
from superfactor.forensics.designation import Designation
from superfactor.forensics.experiment import extract_design, run_experiment
from superfactor.forensics.files import CaseFile
from superfactor.forensics.population import Population
from superfactor.forensics.speech import SpeechTrack
from superfactor.forensics.summaries import summarize_validation
from superfactor.io.audio import read_chunks
from superfactor.parallel import use_executor

KNOWN_COUNT, MAX_QUESTIONED_COUNT = 2, 3
#: Recordings whose labels are doubtful: a chapter that sounds unlike its reader's others, and a
#: call in which each side has the voice of the other's speaker id.
DOUBTFUL_PREFIXES = (OUTLIER_CHAPTER, "0bf0d8398c574373")


def filter_telephone_band(audio):
    """Return `audio` at 8 kHz, through a Butterworth filter, which the simulation does not use."""
    sections = butter(6, [300, 3400], "bandpass", fs=8000, output="sos")
    samples = sosfilt(sections, resample_audio(audio, 8000).samples)
    return sf.Audio(np.float32(0.5 * samples / abs(samples).max()), 8000)


def write_gsm(path, audio):
    """Write `audio` after GSM. It is stored as PCM, so that the codec cannot be detected."""
    soundfile.write(path, filter_telephone_band(audio).samples, 8000, "GSM610")
    soundfile.write(path, *soundfile.read(path))


def write_g723(path, audio):
    decoded = transcode_audio(filter_telephone_band(audio), "g723_1", 8000, 6.3)
    soundfile.write(path, decoded.samples, decoded.rate)


class Scenario(NamedTuple):
    title: str
    corpus: str
    #: The sample rate of the corpus's WAV files, and the seconds of speech in each case file.
    rate: int
    seconds: float
    group_count: int
    write_questioned: object = None


SCENARIOS = {
    "gsm": Scenario("GSM against wideband", "read", 16000, 6, 3, write_gsm),
    "g723": Scenario("G.723.1 against wideband", "read", 16000, 6, 3, write_g723),
    "calls": Scenario("Call against call", "wild/bank-sides", 8000, 10, 5),
}


class MockSide(NamedTuple):
    labels: dict
    files: list
    statistics: list

    @property
    def conditions(self):
        return tuple(file.condition.round_values() for file in self.files)


@cache
def load_corpus(system, speech, directory, corpus, rate, seconds, doubtful):
    """Return the corpus as WAV files in `directory`, and its speakers as a population."""
    recordings = []
    for recording in load_manifest(speech, corpus):
        if not (path := directory / f"{recording.id}.wav").exists():
            (audio,) = read_chunks(recording)
            soundfile.write(path, resample_audio(audio, rate).samples, rate)
        if doubtful or not recording.id.startswith(DOUBTFUL_PREFIXES):
            recordings.append(replace(recording, source=path))
    session_seconds = compute_session_seconds([seconds] * (1 + KNOWN_COUNT))
    return recordings, Population.from_manifest(system, sf.Manifest(recordings), session_seconds)


@cache
def designate_speech(system, path, seconds):
    """Return the first `seconds` of speech in `path` and its statistics, or None if it has less."""
    track = SpeechTrack.from_recording(system, sf.Recording(path.name, path))
    if track.seconds < seconds:
        return None
    end = (np.flatnonzero(track.speech_mask)[round(100 * seconds) - 1] + 1) / 100
    file = CaseFile.from_designation(system, Designation.from_argument(f"{path}@0-{end}"))
    return file, file.extract_statistics(system)


def make_sides(system, recordings, scenario):
    """Return the known and the questioned sides, made of the last recordings of each session."""
    sessions, known, questioned = defaultdict(list), [], []
    for recording in reversed(recordings):
        items = sessions[recording.labels["session"]]
        if len(items) < MAX_QUESTIONED_COUNT and (
            designated := designate_speech(system, path := recording.source, scenario.seconds)
        ):
            items.append(designated)
            if len(items) == KNOWN_COUNT:
                known.append(MockSide(recording.labels, *zip(*items, strict=True)))
            if scenario.write_questioned:
                path = path.with_suffix(f".{scenario.write_questioned.__name__}.wav")
                scenario.write_questioned(path, *read_chunks(recording))
            if designated := designate_speech(system, path, scenario.seconds):
                questioned.append(MockSide(recording.labels, *zip(designated, strict=True)))
    return known, questioned


def group_by_conditions(sides):
    groups = defaultdict(list)
    for side in sides:
        groups[side.conditions].append(side)
    return list(groups.values())


def evaluate_cases(population, known, questioned):
    """Yield (llr or None, is target, validation) for sides that share their conditions."""
    files = [*questioned[0].files, *known[0].files]
    design = design_validation(population.speakers, [file.requirement for file in files])
    assert [item.seconds for item in design.requirements] == [file.track.seconds for file in files]
    outcome = run_experiment(
        population,
        extract_design(population, design),
        [side.statistics for side in known],
        [side.statistics[0] for side in questioned],
    )
    validation = summarize_validation(outcome)
    for first, member, llrs in zip(known, outcome.members, outcome.llrs, strict=True):
        is_refused = find_refusal(validation, member)
        for second, llr in zip(questioned, llrs, strict=True):
            is_equal = {key: value == second.labels[key] for key, value in first.labels.items()}
            if is_equal.get("gender", True) and not is_equal["session"]:
                yield None if is_refused else llr, is_equal["speaker"], validation


def count_detections(population, known, questioned):
    """Return how many of `known`, whose speakers are in `population`, are found there."""
    files = [*questioned.files, *known[0].files]
    design = design_validation(population.speakers, [file.requirement for file in files])
    statistics = [side.statistics for side in known]
    outcome = run_experiment(population, extract_design(population, design), statistics, ())
    return sum(member.llr > MAX_MEMBER_LLR for member in outcome.members)


def evaluate_scenario(system, speech, directory, scenario, doubtful):
    """Return the table row of `scenario`."""
    recordings, everyone = load_corpus(system, speech, directory, *scenario[1:4], doubtful)
    known, questioned = make_sides(system, recordings, scenario)
    speakers = sorted(everyone.speakers, key=lambda item: (len(item.sessions) < 2, item.gender))
    cases = []
    for index in range(scenario.group_count):
        names = {speaker.name for speaker in speakers[index :: scenario.group_count]}
        others = [speaker for speaker in everyone.speakers if speaker.name not in names]
        known_groups, questioned_groups = (
            group_by_conditions(side for side in sides if side.labels["speaker"] in names)
            for sides in (known, questioned)
        )
        for known_sides in known_groups:
            for sides in questioned_groups:
                cases += evaluate_cases(replace(everyone, speakers=others), known_sides, sides)
    members = max(group_by_conditions(known), key=len)
    typical = max(group_by_conditions(questioned), key=len)[0]
    llrs, target, validations = zip(*cases, strict=True)
    values, target = np.array([llr or 0.0 for llr in llrs]), np.array(target)
    cllr = measure(values, target).cllr
    stated = np.array([(item.cllr, *item.cllr_interval) for item in validations])
    return [
        scenario.title + ", with the doubtful labels" * doubtful,
        f"{target.sum():,} / {(~target).sum():,}",
        f"{np.median([item.speaker_count for item in validations]):.0f}",
        f"{cllr:.3f}",
        "{:.3f} ({:.3f} to {:.3f})".format(*np.median(stated, axis=0)),
        f"{100 * np.mean((stated[:, 1] <= cllr) & (cllr <= stated[:, 2])):.0f}",
        f"{100 * np.mean(values[target] < 0):.1f} / {100 * np.mean(values[~target] > 0):.1f}",
        f"{100 * llrs.count(None) / len(llrs):.1f}",
        f"{count_detections(everyone, members, typical)} of {len(members)}",
    ]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.case", description=__doc__)
    parser.add_argument("speech", type=Path, help="the directory of `read` and `wild`")
    parser.add_argument("scenarios", nargs="*", choices=SCENARIOS)
    parser.add_argument("--model", default="neural")
    parser.add_argument("--doubtful", action="store_true", help="keep the doubtful labels")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    system = sf.load(options.model)
    header = ["Cases", "Same / different", "Population", "Cllr", "Stated Cllr (median)"]
    header += ["Intervals that hold it %", "Misleading %", "No ratio %", "Members found"]
    with tempfile.TemporaryDirectory() as directory, use_executor(options.jobs):
        rows = (
            evaluate_scenario(
                system, options.speech, Path(directory), SCENARIOS[name], options.doubtful
            )
            for name in options.scenarios or SCENARIOS
        )
        print_table(f"Mock cases, model {system.name}", header, rows)


if __name__ == "__main__":
    main()
