from itertools import permutations

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from superfactor.data import Manifest, Recording
from superfactor.errors import SuperfactorError
from superfactor.experiments.pages.formatting import shorten_paths
from superfactor.experiments.split import split_speakers
from superfactor.training.protocol import make_trials


def make_manifest(rows):
    """Return a manifest from (speaker, session) `rows`. Odd speakers are male."""
    labels = [{"speaker": f"s{a}", "gender": "fm"[a % 2], "session": str(b)} for a, b in rows]
    return Manifest(
        [Recording(f"r{index}", labels=row_labels) for index, row_labels in enumerate(labels)]
    )


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=8, max_size=20),
    st.booleans(),
)
def test_make_trials_generates_all_allowed_pairs(rows, both_ways):
    expected = [
        (enroll_index, test_index, enroll[0] == test[0])
        for (enroll_index, enroll), (test_index, test) in permutations(enumerate(rows), 2)
        if enroll[0] % 2 == test[0] % 2
        and enroll[1] != test[1]
        and (both_ways or enroll_index < test_index)
    ]
    assume(len({target for *_, target in expected}) == 2)
    trials = make_trials(make_manifest(rows), ["session"], both_ways=both_ways).trials
    assert list(zip(trials.enroll, trials.test, trials.target, strict=True)) == expected


def test_make_trials_samples_large_manifest_and_reports_it():
    protocol = make_trials(
        make_manifest([(index // 4, index % 2) for index in range(20_000)]), [], max_pairs=5000
    )
    assert 4000 < len(protocol.trials) <= 10_000
    assert any("sampled" in rule for rule in protocol.rules)


def test_make_trials_warns_about_missing_labels():
    manifest = Manifest(
        [Recording(str(index), labels={"speaker": str(index // 2)}) for index in range(6)]
    )
    warnings = " ".join(make_trials(manifest, []).warnings)
    assert "no gender column" in warnings
    assert "no session column" in warnings
    with pytest.raises(SuperfactorError, match="no target trials"):
        make_trials(make_manifest([(0, 0), (0, 0), (2, 1)]), ["session"])


@pytest.mark.parametrize("seed", range(4))
def test_split_speakers_is_disjoint_and_gender_balanced(seed):
    split = split_speakers(
        make_manifest([(index // 2, index % 2) for index in range(20)]), ["session"], seed
    )
    assert not set(split.train.get_column("speaker")) & set(split.test.get_column("speaker"))
    assert sorted(split.test.get_column("gender")) == list("ffffmmmm")
    assert (len(split.train), split.differ) == (12, ["session"])


def test_split_speakers_warns_on_dropped_rule_and_rejects_small_corpus():
    split = split_speakers(make_manifest([(index // 2, 0) for index in range(20)]), ["session"])
    assert not split.differ
    assert "differ in session" in split.warnings[0]
    with pytest.raises(SuperfactorError, match=r"has 3 speakers.*at least 6"):
        split_speakers(make_manifest([(index // 2, index % 2) for index in range(6)]), [])


def test_shorten_paths_removes_absolute_prefixes():
    messages = ["Cannot read /home/a (b)/data/ann/1.wav: denied.", "ann/day/1.wav: empty"]
    assert shorten_paths(messages) == ["Cannot read ann/1.wav: denied.", messages[1]]
