"""Whether `adapt` helps a neural encoder: `python -m benchmarks.compensation SPEECH [LIST...]`.

Each half of a list's speakers is tested with a model that was adapted to the other half alone.
The outlier chapter of `read` is excluded from the trials.
"""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

import superfactor as sf
from benchmarks.accuracy import (
    METRIC_COLUMNS,
    OUTLIER_CHAPTER,
    SINGLE_FILE_LISTS,
    format_metrics,
    load_manifest,
    print_table,
    split_speakers,
)
from superfactor.evaluation.intervals import compare_eer

#: The columns in which a trial's two sides may differ.
CONDITION_COLUMNS = {"read": [], "emotion": ["emotion"], "effort": ["style", "effort"]}


def get_trial_labels(data, trials, column):
    """Return the `column` label of each trial's enrolment, and of its test."""
    pairs = (trials.enroll_ids, trials.enroll), (trials.test_ids, trials.test)
    return [np.array(data.select_recordings(ids).get_column(column))[rows] for ids, rows in pairs]


def iter_condition_masks(data, trials, columns):
    """Yield a name and a mask for the matched trials, and for each mismatch in `columns`."""
    mismatches = np.array(
        [np.not_equal(*get_trial_labels(data, trials, column)) for column in columns]
    ).T
    for pattern in np.unique(mismatches, axis=0) if columns else ():
        names = " and ".join(np.array(columns)[pattern])
        yield f"{names} mismatched" if names else "matched", (mismatches == pattern).all(axis=1)


def evaluate_list(speech, system, name):
    """Return the rows of list `name` for both tables: raw cosines, and calibrated ratios."""
    data, raw = load_manifest(speech, name), sf.Scoring(raw=True)
    statistics, (trials, splits) = system.observe(data), split_speakers(speech, name)
    baseline = system.score(statistics, trials, scoring=raw).values
    centered, compensated, unlabeled, labeled = np.zeros((4, len(trials)))
    for subset, mask in splits:
        adapted = sf.adapt(subset, system)
        unsupervised = sf.adapt(sf.Manifest([replace(item, labels={}) for item in subset]), system)
        for values, model, scoring in [
            (centered, adapted, sf.Scoring(compensate=False)),
            (compensated, adapted, raw),
            (unlabeled, unsupervised, sf.Scoring()),
            (labeled, adapted, sf.Scoring()),
        ]:
            values[mask] = model.score(statistics, trials[mask], scoring=scoring).values
    is_inlier = ~(np.array(get_trial_labels(data, trials, "session")) == OUTLIER_CHAPTER).any(
        axis=0
    )
    first, second = (mask & is_inlier for _, mask in splits)
    test_mask, speakers = first | second, get_trial_labels(data, trials, "speaker")
    masks = {"all": test_mask, "first half": first, "second half": second}
    masks |= {
        condition: mask & test_mask
        for condition, mask in iter_condition_masks(data, trials, CONDITION_COLUMNS[name])
    }

    def format_eer_change(mask):
        truth = trials.target[mask], *(labels[mask] for labels in speakers)
        comparison = compare_eer(baseline[mask], compensated[mask], *truth)
        centered_eer = compare_eer(baseline[mask], centered[mask], *truth, draws=2).second
        eers = (
            f"{100 * item.value:.2f}"
            for item in (comparison.first, centered_eer, comparison.second)
        )
        delta = comparison.difference
        interval = f"{100 * delta.value:+.2f} ({100 * delta.low:+.2f} to {100 * delta.high:+.2f})"
        return f"{truth[0].sum():,}", *eers, interval

    ratios = {
        "none": system.score(statistics, trials).values,
        "without labels": unlabeled,
        "with labels": labeled,
    }
    return [(name, subset_name, *format_eer_change(mask)) for subset_name, mask in masks.items()], [
        (name, method, *format_metrics(sf.Scores(trials[test_mask], values[test_mask])))
        for method, values in ratios.items()
    ]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.compensation", description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("lists", nargs="*", help=f"by default all: {', '.join(SINGLE_FILE_LISTS)}")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    results = [
        evaluate_list(options.speech, sf.load("neural"), name)
        for name in options.lists or SINGLE_FILE_LISTS
    ]
    cosines, ratios = ([row for result in results for row in result[index]] for index in (0, 1))
    header = ["Targets", "Plain", "Centred", "Compensated", "Change (95% interval)"]
    print_table("Session compensation, EER % of the cosine", ["List", "Trials", *header], cosines)
    print_table("Adaptation", ["List", "Adaptation", *METRIC_COLUMNS], ratios)


if __name__ == "__main__":
    main()
