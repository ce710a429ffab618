"""The cross-validation and the design, on plain values."""

from itertools import combinations

import numpy as np
import pytest

from superfactor.data.arrays import normalize_length
from superfactor.evaluation.metrics import measure
from superfactor.forensics.conditions import Condition
from superfactor.forensics.design import Requirement, design_validation, is_valid_trial
from superfactor.forensics.population import Session, Speaker
from superfactor.forensics.validation import (
    CASE,
    FOLD_COUNT,
    TrialMatrix,
    compute_membership_llrs,
    create_wccn_scorer,
    cross_validate,
    fit_calibration,
)

WIDEBAND, TELEPHONE = Condition(80, 8000, 40, None), Condition(280, 4000, 40, None)


def make_trials(speaker_count, case_count=0, noise=0.7):
    """Return three vectors of each speaker on each side. The last speakers are cases."""
    rng = np.random.default_rng(0)
    speakers = np.arange(speaker_count + case_count).repeat(3)
    means = rng.standard_normal((speakers[-1] + 1, 16))[speakers]
    known, questioned = means + noise * rng.standard_normal((2, *means.shape))
    questioned[:, :2] += 3 + 4 * rng.standard_normal((len(means), 2))  # The condition's effect.
    labels, is_member = np.where(speakers < speaker_count, speakers, CASE), speakers < speaker_count
    return known, questioned, TrialMatrix(labels, labels, np.outer(is_member, is_member))


def validate_vectors(known, questioned, trials):
    return cross_validate(create_wccn_scorer(known, questioned, trials), trials)


@pytest.mark.parametrize("second", [0, 1])
def test_cross_validate_fits_nothing_on_tested_speakers(second):
    known, questioned, trials = make_trials(12, 1)
    row, column = 0, 3 * second + 1
    expected = validate_vectors(known, questioned, trials).trial_llrs
    is_tested = np.isin(trials.known_speakers, [0, second, CASE])
    indices = np.arange(len(known))
    known[is_tested & (indices != row)] *= -1
    questioned[is_tested & (indices != column)] *= -1
    actual = validate_vectors(known, questioned, trials).trial_llrs
    assert actual[row, column] == pytest.approx(expected[row, column], abs=1e-4)
    assert abs(actual[12, 15] - expected[12, 15]) > 0.01  # Other speakers' fits do use them.


def test_cross_validate_matches_trial_by_trial_version():
    known, questioned, trials = make_trials(FOLD_COUNT, 1)
    scores, speakers = known @ questioned.T, trials.known_speakers

    def normalize_score(row, column, excluded):
        others = ~np.isin(speakers, [CASE, speakers[row], speakers[column], *excluded])
        cohorts = scores[row, others], scores[others, column]
        levels = [np.mean(sorted(cohort)[-len(cohort) // 3 :]) for cohort in cohorts]
        return scores[row, column] - np.mean(levels)

    def compute_llr(row, column):
        excluded = [CASE, speakers[row], speakers[column]]
        others = np.flatnonzero(~np.isin(speakers, excluded))
        pairs = [(first, second) for first in others for second in others]
        slope, offset = fit_calibration(
            np.array([normalize_score(*pair, excluded) for pair in pairs]),
            np.array([speakers[first] == speakers[second] for first, second in pairs]),
        )
        return slope * normalize_score(row, column, ()) + offset

    trial_llrs, case_llrs = cross_validate(lambda *_: scores, trials)
    actual = [trial_llrs[0, 2], trial_llrs[4, 20], case_llrs[-1, -2]]
    assert actual == pytest.approx(
        [compute_llr(0, 2), compute_llr(4, 20), compute_llr(-1, -2)], 1e-3
    )


def test_cross_validate_predicts_cllr_of_new_speakers():
    known, questioned, trials = make_trials(40, 60)
    trial_llrs, case_llrs = validate_vectors(known, questioned, trials)
    validation = measure(trial_llrs[trials.mask], trials.target[trials.mask])
    speakers = np.arange(60).repeat(3)
    target = (speakers[:, None] == speakers).ravel()
    cases = measure(case_llrs[120:, 120:].ravel(), target)
    cosines = normalize_length(known[120:]) @ normalize_length(questioned[120:]).T
    assert cases.cllr == pytest.approx(validation.cllr, abs=0.08)
    assert cases.cllr < cases.min_cllr + 0.05
    assert cases.cllr < measure(cosines.ravel(), target).min_cllr


def test_cross_validate_gives_cllr_near_one_without_evidence():
    known, questioned, trials = make_trials(16, noise=100)
    llrs = validate_vectors(known, questioned, trials).trial_llrs
    assert 0.95 < measure(llrs[trials.mask], trials.target[trials.mask]).cllr < 1.1


def test_compute_membership_llrs_finds_only_members():
    known, _, trials = make_trials(20, 1, noise=0.3)
    known[-1] = known[15] + 0.3
    vectors, mask = normalize_length(known), trials.mask & ~np.eye(len(known), dtype=bool)
    labels = trials.known_speakers
    llrs = compute_membership_llrs(vectors @ vectors.T, TrialMatrix(labels, labels, mask))
    assert llrs[-1].argmax() == 5
    assert llrs[-1, 5] > np.log(10 * 20) > np.log(20) > llrs[-3:-1].max()


def make_speakers(count, *sessions):
    """Return speakers with `sessions`, each of which is (seconds, bandwidth)."""
    return [
        Speaker(
            f"s{index}",
            "",
            tuple(Session(f"{index}/{day}", (), *item) for day, item in enumerate(sessions)),
        )
        for index in range(count)
    ]


def test_design_validation_mirrors_files_without_reusing_speech():
    files = [Requirement(7, TELEPHONE), Requirement(12, WIDEBAND), Requirement(4, WIDEBAND)]
    design = design_validation(make_speakers(10, *[(40, 8000)] * 3), files)
    assert design.speaker_count == 10
    for questioned, known in design.samples.values():
        assert {(item.seconds, item.condition.narrowband) for item in questioned} == {(7, True)}
        for first, second in known:
            assert (first.seconds, second.seconds) == (12, 4)
            assert first.session is not second.session
            tests = {item.session for item in questioned if is_valid_trial((first, second), item)}
            assert len(tests - {first.session, second.session}) == len(tests) == 1
        for first, second in combinations(questioned, 2):
            assert first.session is not second.session or first.start + 7 <= second.start


@pytest.mark.parametrize(("session_seconds", "expected"), [(20, [8, 25]), (500, [8, 60])])
def test_design_validation_cuts_files_to_what_sessions_hold(session_seconds, expected):
    speakers = make_speakers(10, *[(session_seconds, 8000)] * 2)
    design = design_validation(speakers, [Requirement(8, WIDEBAND), Requirement(900, WIDEBAND)])
    assert [item.seconds for item in design.requirements] == expected


def test_design_validation_prefers_recorded_condition_to_simulation():
    speakers = make_speakers(10, (20, 8000), (20, 4000), (20, 8000))
    design = design_validation(speakers, [Requirement(5, TELEPHONE), Requirement(5, WIDEBAND)])
    assert {sample.session.bandwidth for sample in design.list_samples(0)} == {4000}
    assert {sample.session.bandwidth for sample in design.list_samples(1)} == {8000}


def test_design_validation_narrows_wideband_file_for_telephone_population():
    speakers = make_speakers(10, (20, 4000), (20, 4000))
    design = design_validation(speakers, [Requirement(5, TELEPHONE), Requirement(5, WIDEBAND)])
    assert (design.speaker_count, design.requirements[1].condition.bandwidth) == (10, 4000)


def test_design_validation_counts_only_speakers_with_two_sessions():
    speakers = make_speakers(30, (60, 8000)) + make_speakers(3, (9, 8000), (9, 8000))
    assert design_validation(speakers, [Requirement(5, WIDEBAND)] * 2).speaker_count == 3
