"""Links between recordings, to enrolled people, and suggestions."""

import itertools

import numpy as np
import pytest

import superfactor as sf
from superfactor import errors
from superfactor.backend import speaker_linkage
from superfactor.tasks.archive import search
from superfactor.tasks.linking import linker

#: A voice with a cosine of 0.68 to voice 3.
DOUBTFUL = [[3, 0.68], [9, 0.733]]


def merge_naively(llrs, is_counted, clusters, is_separated, threshold):
    groups = [[index] for index in range(len(is_separated))]

    def compute_margin(pair):
        block = np.ix_(*(np.isin(clusters, group) for group in pair))
        values = llrs[block][is_counted[block]]
        if not len(values) or is_separated[np.ix_(*pair)].any():
            return -np.inf
        lowered = threshold - np.log(len(values))
        temperature = speaker_linkage.TEMPERATURE
        mean = temperature * np.log(np.exp(values / temperature).mean())
        return mean - max(lowered, speaker_linkage.MIN_LLR)

    while len(groups) > 1:
        first, second = best = max(itertools.combinations(groups, 2), key=compute_margin)
        if compute_margin(best) <= 0:
            break
        first += second
        groups.remove(second)
    return sorted(map(sorted, groups))


@pytest.mark.parametrize("seed", range(8))
def test_merge_clusters_matches_naive_version(seed):
    rng = np.random.default_rng(seed)
    clusters = np.repeat(np.arange(10), rng.integers(1, 4, 10))
    llrs, is_ignored = rng.normal(0.5, 3, (2, len(clusters), len(clusters)))
    is_separated = rng.random((10, 10)) < 0.08
    arguments = (
        llrs + llrs.T,
        is_ignored + is_ignored.T > -3,
        clusters,
        is_separated | is_separated.T,
        6,
    )
    roots = speaker_linkage.merge_clusters(*arguments).roots
    groups = [np.flatnonzero(roots == root).tolist() for root in np.unique(roots)]
    assert groups == merge_naively(*arguments)
    assert 1 < len(groups) < 10


@pytest.mark.parametrize("seed", range(3))
def test_links_do_not_depend_on_order_or_neighborhood(
    write_recording, cosine_system, monkeypatch, seed
):
    monkeypatch.setattr(linker, "NEIGHBOR_COUNT", 3)
    monkeypatch.setattr(linker, "MAX_MEMBER_COUNT", 0)
    rng, archive = np.random.default_rng(seed), sf.Archive(":memory:", cosine_system)
    voices = [rng.choice(7, 2, replace=False).tolist() for _ in range(15)]
    files = {write_recording(index, *pair): pair for index, pair in enumerate(voices)}
    for batch in itertools.batched(
        rng.permutation(list(files)).tolist(), 1 + 4 * seed, strict=False
    ):
        archive.index(batch)
    pairs = {
        (turn.speaker_id, files[turn.file][int(turn.start) // 10]) for turn in archive.list_turns()
    }
    assert len(pairs) == len(dict(pairs)) == len({*itertools.chain(*voices)})


def test_doubtful_link_is_suggested_and_not_made(archive, write_recording, list_owners):
    archive.index(write_recording("d", DOUBTFUL))
    (suggestion,) = archive.list_suggestions()
    assert (suggestion.first.id, suggestion.second.id, list_owners(archive)["d"]) == (3, 4, "4")
    assert suggestion.llr == pytest.approx(20 * 0.18, abs=0.5)
    archive.index(write_recording("e", 1))
    assert archive.list_suggestions("unknown 4") == [suggestion]
    assert archive.list_suggestions("unknown 1") == []
    archive.rename(4, "Dee")
    assert archive.accept_suggestion(suggestion.id).name == "Dee"
    assert (list_owners(archive)["b"], archive.list_suggestions()) == ("1 Dee", [])
    with pytest.raises(errors.NotFoundError, match="no open suggestion"):
        archive.accept_suggestion(suggestion.id)
    archive.undo()
    assert [item.id for item in archive.list_suggestions()] == [suggestion.id]


@pytest.mark.parametrize("is_rejected", [False, True])
def test_later_evidence_merges_speakers_unless_rejected(
    archive, write_recording, list_owners, is_rejected
):
    archive.index(write_recording("d", DOUBTFUL))
    if is_rejected:
        archive.reject_suggestion(archive.list_suggestions()[0].id)
    archive.index([write_recording(name, [[3, 0.92], [9, 0.4]]) for name in "ef"])
    assert list_owners(archive)["b"] == "1 3"
    assert list_owners(archive)["d"] == ("4" if is_rejected else "3")
    assert archive.get_speaker("unknown 4").id == (4 if is_rejected else 3)
    assert archive.list_suggestions() == []


def test_speakers_of_one_recording_are_not_linked_directly(archive, write_recording, list_owners):
    archive.index(write_recording("d", 5, [[5, 1], [6, 0.2]]))
    assert (list_owners(archive)["d"], archive.list_suggestions()) == ("4 5", [])


def test_enrolled_people_get_their_names(archive, write_recording, embed_voice, list_owners):
    gallery = sf.Gallery(archive.path)
    gallery.enroll("Ann", embed_voice(1))
    gallery.enroll("Dee", embed_voice(7))
    archive.index(write_recording("d", 7, 1))
    assert list_owners(archive) == {"a": "Ann 2 Ann", "b": "Ann 3", "c": "2", "d": "Dee Ann"}
    assert archive.get_speaker("unknown 1").name == "Ann"


def test_named_speakers_are_never_merged(archive, write_recording, embed_voice, caplog):
    archive.rename(1, "Ann")
    archive.enroll("Anna", embed_voice(1))
    assert "The voice of 'Anna' is already enrolled as 'Ann'" in caplog.text
    archive.index(write_recording("d", 1))
    assert [(item.first.name, item.second.name) for item in archive.list_suggestions()] == [
        ("Ann", "Anna")
    ]


def test_archive_is_gallery_of_named_speakers(archive, embed_voice):
    gallery = sf.Gallery(archive.path)
    with pytest.raises(errors.InsufficientDataError, match="has a name yet"):
        gallery.identify(embed_voice(2))
    archive.rename("unknown 2", "Bob")
    assert gallery.identify(embed_voice(2)).speaker == "Bob"
    assert gallery.identify(embed_voice(2), prior=1e-9).speaker is None
    assert gallery.identify(embed_voice(1)).speaker is None
    assert [(item.name, item.recordings) for item in gallery.list_speakers()] == [("Bob", 2)]


def test_unknown_name_skips_number_of_enrolled_person(archive, write_recording, embed_voice):
    archive.enroll("Unknown 5", embed_voice(8))
    archive.index(write_recording("d", 7))
    assert archive.list_turns(recording="d.wav")[0].speaker == "unknown 6"


def test_find_returns_all_turns_of_matching_voice(
    archive, write_recording, embed_voice, monkeypatch
):
    monkeypatch.setattr(search, "SHORTLIST_SIZE", 1)
    result = archive.find(embed_voice(1))
    expected = [("calls/a.wav", 0), ("calls/a.wav", 20), ("calls/b.wav", 0)]
    assert [(hit.file, hit.start) for hit in result.hits] == expected
    assert (result.voices, result.files["calls/a.wav"]) == (5, 30)
    assert all(hit.llr > 9 > result.threshold for hit in result.hits)
    assert not archive.find(embed_voice(20))
    for other in archive.find_turn(result.hits[2].turn_id), archive.find_speaker("unknown 1"):
        assert [(hit.file, hit.start) for hit in other.hits] == expected
    assert [hit.llr for hit in archive.find_speaker(3).hits] == [None]
    sf.Archive(archive.path).index(write_recording("d", 1))
    assert len(archive.find(embed_voice(1)).hits) == 4
