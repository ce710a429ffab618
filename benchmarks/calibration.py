"""The figures of docs/calibration.md: `python -m benchmarks.calibration SPEECH [LIST...]`.

Each list is scored by the model alone, and after `adapt` on the list's own audio without labels.
"""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

import superfactor as sf
from benchmarks.accuracy import (
    OUTLIER_CHAPTER,
    TRIAL_LISTS,
    load_calls,
    load_manifest,
    print_table,
)
from benchmarks.conditions import Conditions, transform_manifest
from superfactor.evaluation.metrics import measure
from superfactor.training.protocol import make_trials

#: Every fourth recording of `read`, and every second of the acted lists, is used.
READ_STEP, ACTED_STEP = 4, 2
#: The neural model scores these like strangers against their speakers' other dates. The first two
#: match each other's speaker, so their labels appear to be swapped.
SUSPECT_BANK_SIDES = (
    "0bf0d8398c574373-agent",
    "0bf0d8398c574373-caller",
    "04a1020bb9bc4a45-agent",
    "063ea0f1abb143c1-caller",
    "c726382c74ac41aa-agent",
)
#: The methods of `Conditions` for the enrolment and for the test.
CHANGED_LISTS = {
    "gsm-one-side": ("keep_clean", "encode_gsm"),
    "band-pass-gsm-one-side": ("keep_clean", "encode_band_pass_gsm"),
    "gsm": ("encode_gsm", "encode_gsm"),
}
CORPUS_LISTS = {
    "bank": ("wild/bank-sides", "trials.txt"),
    "bank-less-five": ("wild/bank-sides", "trials.txt"),
    **{name: TRIAL_LISTS[name][:2] for name in ("emotion", "effort")},
}
COLUMNS = ["EER %", "Cllr", "Targets accepted %", "Impostors accepted %"]


def load_changed_list(speech, name):
    """Return the enrolment recordings, all recordings and the trials of a list of CHANGED_LISTS."""
    recordings = load_manifest(speech, "read").recordings[::READ_STEP]
    data = sf.Manifest([item for item in recordings if item.labels["session"] != OUTLIER_CHAPTER])
    trials, transforms = make_trials(data, ["session"]).trials, Conditions(speech.parent / "sounds")
    enroll, test = (
        transform_manifest(data, getattr(transforms, method)) for method in CHANGED_LISTS[name]
    )
    if len(set(CHANGED_LISTS[name])) == 1:
        return enroll, enroll, trials
    tests = [replace(recording, id=f"test-{recording.id}") for recording in test]
    trials = replace(trials, test_ids=tuple(f"test-{name}" for name in trials.test_ids))
    return enroll, sf.Manifest([*enroll, *tests]), trials


def load_list(options, name):
    """Return the recordings to adapt to, the recordings to score, and the trials."""
    if name in CHANGED_LISTS:
        return load_changed_list(options.speech, name)
    if name == "calls":
        data = load_calls(options.calls)
        return data, data, make_trials(data, ()).trials
    corpus, trials = CORPUS_LISTS[name]
    data = load_manifest(options.speech, corpus)
    if name == "bank-less-five":
        data = sf.Manifest([item for item in data if item.id not in SUSPECT_BANK_SIDES])
    elif name in TRIAL_LISTS:
        data = sf.Manifest(data.recordings[::ACTED_STEP])
    return data, data, sf.read_trials(options.speech / corpus / trials)


def select_trials(trials, ids):
    """Return those of `trials` that are between recordings in `ids`."""
    pairs = np.column_stack(
        [np.array(trials.enroll_ids)[trials.enroll], np.array(trials.test_ids)[trials.test]]
    )
    mask = np.isin(pairs, ids).all(axis=1)
    return sf.Trials.from_pairs(pairs[mask].tolist(), trials.target[mask])


def measure_list(system, adaptation_data, data, trials):
    """Return a cell for each of COLUMNS, with its figure before and after adapting."""
    statistics, figures = system.observe(data, skip_bad=True), []
    trials = select_trials(trials, statistics.ids)
    for model in system, sf.adapt(adaptation_data, system, labels=False):
        metrics = measure(model.score(statistics, trials).values, trials.target)
        accepted = f"{100 * (1 - metrics.miss_rate):.0f}", f"{100 * metrics.false_accept_rate:.2f}"
        figures.append((f"{100 * metrics.eer:.2f}", f"{metrics.cllr:.3f}", *accepted))
    return map(" to ".join, zip(*figures, strict=True))


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("speech", type=Path)
    default_lists = [*CORPUS_LISTS, *CHANGED_LISTS]
    parser.add_argument("lists", nargs="*", help=f"by default: {', '.join(default_lists)}")
    parser.add_argument("--model", default="bundled", help="a model's name or file")
    parser.add_argument("--calls", type=Path, help="also score this directory of telephone calls")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    names = [*(["calls"] if options.calls else []), *(options.lists or default_lists)]
    system = sf.load(options.model)
    rows = ((name, *measure_list(system, *load_list(options, name))) for name in names)
    print_table("Before and after adapting", ["List", *COLUMNS], rows)


if __name__ == "__main__":
    main()
