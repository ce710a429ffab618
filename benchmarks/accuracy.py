"""The error rates in the docs: `python -m benchmarks.accuracy SPEECH [TABLE...]`.

SPEECH contains the directories that docs/accuracy.md describes. `sounds` is its sibling.
"""

import argparse
import logging
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import superfactor as sf
from benchmarks.conditions import CONDITIONS, Conditions, select_group_trials, transform_manifest
from superfactor.data.arrays import find_group_starts, normalize_length
from superfactor.evaluation.metrics import measure
from superfactor.training import calibration, read_recipe
from superfactor.training.corpus import Corpus
from superfactor.training.protocol import make_trials
from superfactor.training.run import TrainingRun
from tools.sounds import select_sounds

TRIAL_LISTS = {
    "read": ("read", "trials-single.txt", None),
    "read, four files enrolled": ("read", "trials-multi.txt", "enroll-multi.txt"),
    "emotion": ("emotion", "trials.txt", None),
    "effort": ("effort", "trials.txt", None),
    "field": ("field", "trials.txt", None),
}
#: Both models give this chapter near-impostor scores against its speaker's other chapters.
OUTLIER_CHAPTER = "4446-2271"
SINGLE_FILE_LISTS = ("read", "emotion", "effort")
CLIP_COUNT = 2000
METRIC_COLUMNS = [
    "EER % (95% interval)",
    "minDCF",
    "Cllr",
    "minCllr",
    "Impostors accepted %",
    "Missed %",
]


def print_table(title, header, rows):
    print(f"\n{title}\n\n| {' | '.join(header)} |\n{'| --- ' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def load_manifest(speech, corpus, *, embeddings=False):
    vectors = speech / corpus / "resemblyzer.npz" if embeddings else None
    return sf.read_manifest(speech / corpus / "recordings.tsv", embeddings=vectors)


def load_calls(directory):
    """Return telephone calls. `directory` has one per caller, whose name starts with the gender."""
    recordings = [
        replace(item, labels={"speaker": (name := item.source.parent.name), "gender": name[0]})
        for item in sf.read_manifest(directory)
    ]
    return sf.Manifest(recordings)


def score_list(speech, system, name, *, embeddings=False):
    corpus, trials, enroll = TRIAL_LISTS[name]
    data = load_manifest(speech, corpus, embeddings=embeddings)
    return system.score(data, speech / corpus / trials, enroll=enroll and speech / corpus / enroll)


def format_eer(scores):
    metrics = sf.evaluate(scores, scores.trials).to_dict()
    low, high = (metrics["intervals"]["eer"][end] for end in ("low", "high"))
    return f"{100 * metrics['eer']:.2f} ({100 * low:.1f} to {100 * high:.1f})"


def format_metrics(scores):
    metrics = measure(scores.values, scores.trials.target)
    costs = (f"{value:.3f}" for value in (metrics.min_dcf, metrics.cllr, metrics.min_cllr))
    return (
        format_eer(scores),
        *costs,
        f"{100 * metrics.false_accept_rate:.2f}",
        f"{100 * metrics.miss_rate:.0f}",
    )


def report_lists(speech, system):
    scores_by_list = {name: score_list(speech, system, name) for name in TRIAL_LISTS}
    read_scores, trials = scores_by_list["read"], scores_by_list["read"].trials
    is_outlier = [
        np.char.startswith(ids, OUTLIER_CHAPTER) for ids in (trials.enroll_ids, trials.test_ids)
    ]
    mask = ~(is_outlier[0][trials.enroll] | is_outlier[1][trials.test])
    scores_by_list[f"read, less chapter {OUTLIER_CHAPTER}"] = sf.Scores(
        trials[mask], read_scores.values[mask]
    )
    print_table(
        "Lists",
        ["List", *METRIC_COLUMNS],
        [(name, *format_metrics(scores)) for name, scores in scores_by_list.items()],
    )


def report_calls(directory, system):
    statistics = system.observe(data := load_calls(directory), skip_bad=True)
    scores = system.score(
        statistics, make_trials(data.select_recordings(statistics.ids), ()).trials
    )
    print_table(
        "Calls", ["Refused", *METRIC_COLUMNS], [(len(statistics.errors), *format_metrics(scores))]
    )


def report_conditions(speech, system):
    data, transforms = load_manifest(speech, "read"), Conditions(speech.parent / "sounds")
    enroll, test, target = select_group_trials(
        data, sf.read_trials(speech / "read/trials-single.txt")
    )
    voiceprints, rows = {}, []
    for name, transform_names in CONDITIONS.items():
        for transform_name in set(transform_names) - voiceprints.keys():
            statistics = system.observe(
                transform_manifest(data, getattr(transforms, transform_name))
            )
            voiceprints[transform_name] = [
                system.compute_voiceprint(statistics[np.array([row])])
                for row in range(len(statistics))
            ]
        scores = system.match(*(voiceprints[transform_name] for transform_name in transform_names))[
            enroll, test
        ]
        metrics, positive_impostor_rate = measure(scores, target), np.mean(scores[~target] > 0)
        rows.append(
            (
                name,
                100 * metrics.eer,
                metrics.cllr,
                100 * positive_impostor_rate,
                100 * metrics.false_accept_rate,
            )
        )
    rows.append(("Mean", *np.mean([row[1:] for row in rows], axis=0)))
    header = ["Condition", "EER %", "Cllr", "Strangers over 1, %", "Strangers accepted %"]
    print_table(
        "Conditions",
        header,
        [
            (name, f"{eer:.1f}", f"{cllr:.2f}", f"{positive:.0f}", f"{accepted:.2f}")
            for name, eer, cllr, positive, accepted in rows
        ],
    )


def report_transfer(speech, system):
    """Refit the calibration on the held-out speakers, excluding one effect or one corpus."""
    data = load_manifest(speech, "train")
    held_out_mask = system.history[0].held_out.contains_strings(data.get_column("speaker"))
    data = data.select_recordings(np.array(data.ids)[held_out_mask].tolist())
    sounds = select_sounds(speech.parent / "sounds", held_out=False)
    with TrainingRun.open_run(read_recipe(), data, None, sounds) as run:
        speakers = calibration.HeldOutSet.from_corpus(
            Corpus.from_manifest(data, run), system.statistics_extractor, run
        )
        trial_batches = speakers.score_conditions(system.subsystems, calibration.CONDITIONS, run)
        trials = calibration.LabeledTrials.from_batches(list(trial_batches))
    first_recordings = speakers.members[find_group_starts(speakers.set_indices)]
    corpora = np.array(speakers.corpus.manifest.get_column("source"))[
        first_recordings[speakers.pairs[:, trials.trial_indices]]
    ].T
    masks = {name: (corpora == name).any(axis=1) for name in np.unique(corpora)}
    for effect in "reverb", "noise", "telephone", "microphone", "song", "size":
        has_effect = np.array([effect in item.effects for item in calibration.CONDITIONS])
        masks[effect] = has_effect[trials.conditions].any(axis=1)
    rows, full_fit = [], calibration.fit_calibration([trials], [speakers])
    for name, excluded in masks.items():
        test_trials, reduced_fit = (
            trials[excluded],
            calibration.fit_calibration([trials[~excluded]], [speakers]),
        )
        in_domain, out_of_domain = (
            measure(item.compute_llrs(test_trials.evidence), test_trials.target)
            for item in (full_fit, reduced_fit)
        )
        rows.append(
            (
                name,
                f"{in_domain.cllr:.2f}",
                f"{out_of_domain.cllr:.2f}",
                f"{100 * out_of_domain.false_accept_rate:.2f}",
            )
        )
    header = ["Left out", "Cllr when fitted on", "Cllr when left out", "Strangers accepted %"]
    print_table("The calibration on what it was not fitted on", header, rows)


def report_enrollment(speech, system):
    statistics, rows = system.observe(load_manifest(speech, "read")), []
    scorings = {
        "Linear, one sweep": sf.Scoring("linear", raw=True),
        "Linear, joint posterior": sf.Scoring("linear", sweeps=0, raw=True),
        "Linear, one sweep, D = 0": sf.Scoring("linear", residual=False, raw=True),
        "Superfactors, joint posterior": sf.Scoring("superfactors", sweeps=0, raw=True),
        "Superfactors, one sweep": sf.Scoring("superfactors", sweeps=1, raw=True),
    }
    for name, scoring in scorings.items():
        list_scores = (
            system.score(
                statistics,
                speech / "read" / trials,
                enroll=enroll and speech / "read" / enroll,
                scoring=scoring,
            )
            for _, trials, enroll in list(TRIAL_LISTS.values())[:2]
        )
        rows.append((name, *map(format_eer, list_scores)))
    print_table("Enrolment, EER %", ["Scorer", "One file", "Four files"], rows)


def report_breakdown(speech, system):
    rows = []
    for name, column in (
        ("read", "gender"),
        ("read", "seconds"),
        ("emotion", "emotion"),
        ("effort", "style"),
        ("effort", "effort"),
    ):
        data, scores = load_manifest(speech, name), score_list(speech, system, name)
        trials = scores.trials
        if column == "seconds":
            seconds = dict(zip(data.ids, system.observe(data).seconds, strict=True))
            side_seconds = [
                np.array([seconds[recording_id] for recording_id in ids])
                for ids in (trials.enroll_ids, trials.test_ids)
            ]
            min_seconds = np.minimum(side_seconds[0][trials.enroll], side_seconds[1][trials.test])
            labels = np.array(["0 to 3", "3 to 6", "6 or more"])[np.digitize(min_seconds, [3, 6])]
        else:
            labels = np.array(data.select_recordings(trials.test_ids).get_column(column))[
                trials.test
            ]
        for label in np.unique(labels):
            subset = sf.Scores(trials[labels == label], scores.values[labels == label])
            rows.append(
                (name, f"{column} {label}", f"{subset.trials.target.sum():,}", format_eer(subset))
            )
    print_table(
        "By the test's label, or the shorter side's speech",
        ["List", "Trials", "Targets", METRIC_COLUMNS[0]],
        rows,
    )


def report_gallery(speech, system):
    """Enrol twelve speakers from five files of one chapter, for each of three seeds."""
    data, rows = load_manifest(speech, "read"), []
    by_chapter = {}
    for recording in data:
        by_chapter.setdefault(recording.labels["speaker"], {}).setdefault(
            recording.labels["session"], []
        ).append(recording)
    eligible = [
        name
        for name, sessions in by_chapter.items()
        if len(sessions) > 1 and len(max(sessions.values(), key=len)) >= 5
    ]
    for seed in range(3):
        names = np.random.default_rng(seed).choice(eligible, 12, replace=False).tolist()
        chapters = {name: max(by_chapter[name].values(), key=len) for name in names}
        with tempfile.TemporaryDirectory() as directory:
            gallery = sf.Gallery(Path(directory, "gallery.db"), system)
            for name, recordings in chapters.items():
                gallery.enroll(name, recordings[:5], force=True)
            probes = [
                probe for probe in data if probe not in chapters.get(probe.labels["speaker"], ())
            ]
            results = [
                (probe.labels["speaker"], gallery.identify(probe).speaker) for probe in probes
            ]
        correct_rate = np.mean(
            [predicted == actual for actual, predicted in results if actual in names]
        )
        error_rate = np.mean(
            [predicted not in (actual, None) for actual, predicted in results if actual in names]
        )
        rejection_rate = np.mean(
            [predicted is None for actual, predicted in results if actual not in names]
        )
        rows.append(
            (seed, *(f"{100 * rate:.1f}" for rate in (correct_rate, error_rate, rejection_rate)))
        )
    print_table(
        "Identification", ["Draw", "Named %", "Misnamed %", "Strangers turned away %"], rows
    )


def split_speakers(speech, name):
    """Return the trials of `name`, and each gender-balanced half with the other's trial mask."""
    data, trials = load_manifest(speech, name), sf.read_trials(speech / name / TRIAL_LISTS[name][1])
    speakers, splits = (
        sorted({(recording.labels["gender"], recording.labels["speaker"]) for recording in data}),
        [],
    )
    for half in 0, 1:
        selected = {speaker for _, speaker in speakers[half::2]}
        subset = sf.Manifest(
            [recording for recording in data if recording.labels["speaker"] in selected]
        )
        in_subset = [np.isin(ids, subset.ids) for ids in (trials.enroll_ids, trials.test_ids)]
        splits.append((subset, ~(in_subset[0][trials.enroll] | in_subset[1][trials.test])))
    return trials, splits


def load_short_clips(speech):
    """Return all the clips of random Common Voice speakers of `train`, up to CLIP_COUNT."""
    clips = [
        item for item in load_manifest(speech, "train") if item.labels["source"] == "commonvoice"
    ]
    speakers = sorted({clip.labels["speaker"] for clip in clips})
    ranks = dict(zip(speakers, np.random.default_rng(0).permutation(len(speakers)), strict=True))
    return sf.Manifest(sorted(clips, key=lambda clip: ranks[clip.labels["speaker"]])[:CLIP_COUNT])


def report_naming(speech, system):
    """Enrol one actress at a time from one recording, and probe with every other recording."""
    actresses = [item for item in load_manifest(speech, "emotion") if item.labels["gender"] == "f"]
    statistics = system.observe(sf.Manifest(recordings := actresses[::2]))
    voiceprints = [
        system.compute_voiceprint(statistics[np.array([row])]) for row in range(len(recordings))
    ]
    speakers = np.array([recording.labels["speaker"] for recording in recordings])
    is_named, is_target = [], []
    for row in np.unique(speakers, return_index=True)[1]:
        probe_rows = np.delete(np.arange(len(speakers)), row)
        with tempfile.TemporaryDirectory() as directory:
            gallery = sf.Gallery(Path(directory, "gallery.db"), system)
            gallery.enroll("Actress", recordings[row], force=True)
            is_named += [bool(gallery.identify(voiceprints[probe])) for probe in probe_rows]
        is_target += (speakers[probe_rows] == speakers[row]).tolist()
    is_named, is_target = np.array(is_named), np.array(is_target)
    rows = [
        (name, mask.sum(), f"{100 * is_named[mask].mean():.1f}")
        for name, mask in (("Her own", is_target), ("Other actresses'", ~is_target))
    ]
    print_table("A gallery of one actress", ["Recordings", "Probes", "Named %"], rows)


def measure_groups(system, data):
    grouping, pairs = sf.group(data.recordings, model=system), np.triu_indices(len(data), 1)
    # A refused recording is a group of its own.
    groups = [grouping.speakers.get(recording_id, recording_id) for recording_id in data.ids]
    same_group, same_speaker = (
        np.equal.outer(labels, labels)[pairs] for labels in (groups, data.get_column("speaker"))
    )
    precision, recall = same_speaker[same_group].mean(), same_group[same_speaker].mean()
    metrics = precision, recall, 2 / (1 / precision + 1 / recall)
    counts = len(set(data.get_column("speaker"))), len(grouping.groups)
    return *counts, *(f"{value:.2f}" for value in metrics)


def report_groups(speech, system):
    manifests = {name: load_manifest(speech, name) for name in ("field", *SINGLE_FILE_LISTS)}
    manifests["Common Voice"] = load_short_clips(speech)
    rows = ((name, *measure_groups(system, data)) for name, data in manifests.items())
    print_table("Groups", ["List", "Speakers", "Groups", "Precision", "Recall", "F"], rows)


def report_adaptation(speech, system):
    """Adapt to every other speaker of each gender, and test on the rest."""
    rows = []
    for name in SINGLE_FILE_LISTS:
        trials, ((subset, mask), _) = split_speakers(speech, name)
        data, test_trials = load_manifest(speech, name), trials[mask]
        for method, audio in ("none", None), ("with labels", subset):
            adapted = sf.adapt(audio, system) if audio else system
            rows.append((name, method, *format_metrics(adapted.score(data, test_trials))))
    print_table("Adaptation", ["List", "Adaptation", *METRIC_COLUMNS], rows)


def report_embeddings(speech, system):
    neural = sf.train(data := load_manifest(speech, "train", embeddings=True))
    fused, rows = sf.fuse([system, neural], data), []
    for name in SINGLE_FILE_LISTS:
        scores = score_list(speech, neural, name, embeddings=True)
        data = load_manifest(speech, name, embeddings=True)
        trials = scores.trials
        enroll_vectors, test_vectors = (
            normalize_length(
                np.array([recording.embedding for recording in data.select_recordings(ids)])
            )
            for ids in (trials.enroll_ids, trials.test_ids)
        )
        cosines = sf.Scores(trials, (enroll_vectors @ test_vectors.T)[trials.enroll, trials.test])
        rows.append((name, "plain cosine", format_eer(cosines), *[""] * 5))
        rows.append((name, "recipe `embeddings`", *format_metrics(scores)))
        rows.append(
            (
                name,
                "fused with `default`",
                *format_metrics(score_list(speech, fused, name, embeddings=True)),
            )
        )
    print_table("Resemblyzer's embeddings", ["List", "System", *METRIC_COLUMNS], rows)


TABLES = {
    "lists": report_lists,
    "conditions": report_conditions,
    "transfer": report_transfer,
    "enrolment": report_enrollment,
    "breakdown": report_breakdown,
    "gallery": report_gallery,
    "naming": report_naming,
    "groups": report_groups,
    "adaptation": report_adaptation,
    "embeddings": report_embeddings,
}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("tables", nargs="*", help=f"by default all: {', '.join(TABLES)}")
    parser.add_argument("--model", default="bundled", help="a model's name or file")
    parser.add_argument("--calls", type=Path, help="also score this directory of telephone calls")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    if options.calls:
        report_calls(options.calls, sf.load(options.model))
    for name in options.tables or TABLES:
        TABLES[name](options.speech, sf.load(options.model))


if __name__ == "__main__":
    main()
