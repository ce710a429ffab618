"""Corrections, their undoing, transcripts and erasure."""

import random
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest

import superfactor as sf
from superfactor import errors


def read_state(archive):
    """Return all that a correction can change."""
    return (
        archive.list_turns(),
        archive.list_indexed_speakers(),
        archive.list_appearances(),
        archive.list_suggestions(),
        archive.list_speakers(),
        archive.list_corrections(),
    )


def test_rename_updates_every_recording(archive, write_recording, list_owners):
    archive.rename("Unknown  1", "Ann")
    archive.index(write_recording("d", 1))
    assert list_owners(archive) == {"a": "Ann 2 Ann", "b": "Ann 3", "c": "2", "d": "Ann"}
    assert [speaker.name for speaker in archive.list_indexed_speakers("aN")] == ["Ann"]
    for taken in "ann", "unknown 3":
        with pytest.raises(errors.InvalidArgumentError, match="merge the two"):
            archive.rename(2, taken)


def test_rename_warns_of_voice_with_another_name(archive, caplog):
    archive.rename(1, "Ann")
    archive.rename(2, "Bob")
    assert not caplog.text
    archive.rename(archive.detach(archive.list_appearances(speaker=1)[1].id).id, "Cy")
    assert "The voice of 'Cy' is already enrolled as 'Ann'" in caplog.text


def test_corrections_outlive_indexing(archive, write_recording, list_owners):
    archive.detach(archive.list_appearances(speaker=2, recording="c.wav")[0].id)
    archive.merge(3, 2)
    archive.reassign(archive.list_turns(recording="a.wav")[2].id, None)
    expected = {"a": "1 2 5", "b": "1 2", "c": "4"}
    assert list_owners(archive) == expected
    Path("calls/a.wav").touch()
    write_recording("d", 1, 3)
    archive.index("calls")
    assert list_owners(archive) == expected | {"d": "1 2"}
    assert archive.list_suggestions() == []
    assert [speaker.seconds for speaker in archive.list_indexed_speakers()] == [24, 24, 8, 8]


def test_merge_keeps_only_name(archive):
    archive.rename(3, "Cy")
    archive.merge("Cy", "unknown 1")
    assert (archive.get_speaker(3).id, archive.get_speaker(1).name) == (1, "Cy")
    with pytest.raises(errors.InvalidArgumentError, match="Both are Cy"):
        archive.merge(3, 1)


@pytest.mark.parametrize("seed", range(6))
def test_undo_restores_each_earlier_state(archive, write_recording, embed_voice, seed):
    archive.index(write_recording("d", [[3, 0.68], [9, 0.733]], 2, 2, [[1, 0.66], [8, 0.75]]))
    archive.enroll("Eve", embed_voice(12))
    rng, states = random.Random(seed), []

    def pick_id(items):
        return rng.choice(items).id if items else 0

    def pick_speaker():
        return pick_id(archive.list_indexed_speakers())

    actions = (
        lambda: archive.rename(pick_speaker(), rng.choice(["Ann", "Bob", "Cy"])),
        lambda: archive.merge(pick_speaker(), pick_speaker()),
        lambda: archive.detach(pick_id(archive.list_appearances())),
        lambda: archive.reassign(pick_id(archive.list_turns()), pick_speaker()),
        lambda: archive.reassign(pick_id(archive.list_turns()), None),
        lambda: archive.accept_suggestion(pick_id(archive.list_suggestions())),
        lambda: archive.reject_suggestion(pick_id(archive.list_suggestions())),
    )
    while len(states) < 10:
        before = read_state(archive)
        with suppress(errors.InvalidArgumentError, errors.NotFoundError):
            rng.choice(actions)()
        if read_state(archive) != before:
            states.append(before)
        assert sum(speaker.seconds for speaker in archive.list_indexed_speakers()) == 80
    for state in reversed(states):
        archive.undo()
        assert read_state(archive) == state
    with pytest.raises(errors.NotFoundError, match="no correction"):
        archive.undo()


def test_undo_follows_speaker_that_was_merged_since(archive, embed_voice, list_owners):
    archive.reassign(archive.list_turns(recording="a.wav")[0].id, 2)
    archive.detach(archive.list_appearances(speaker=1, recording="b.wav")[0].id)
    archive.enroll("Ann", embed_voice(1))
    archive.undo()
    archive.undo()
    assert list_owners(archive) == {"a": "Ann 2 Ann", "b": "Ann 3", "c": "2"}
    assert archive.get_speaker("Ann").seconds == 24


def test_enrolling_former_name_ends_its_undo(archive, embed_voice):
    for name in "Ann", "Anna":
        archive.rename(1, name)
    archive.rename(2, "Bob")
    archive.enroll("ann", embed_voice(9))
    assert [item.description for item in archive.list_corrections()] == ["Rename unknown 2 to Bob"]


@pytest.fixture
def transcribed(archive, write_subtitles):
    cues = (0, 4, "The CAFÉ budget"), (4, 8, "is approved."), (10, 18, "Which budget? 東京都の予算")
    write_subtitles("calls/a.srt", *cues, (20, 28, "Zyxwvut's idea"))
    write_subtitles("calls/b.srt", (10, 18, 'नमस्ते दुनिया, "near" OR far'), (40, 42, "Applause"))
    archive.index("calls")
    return archive


@pytest.mark.parametrize(
    ("phrase", "speaker", "expected"),
    [
        ("budget", None, [(1, 0, 4), (2, 10, 18)]),
        ("budget", 2, [(2, 10, 18)]),
        ("cafe budget, is", None, [(1, 0, 8)]),
        ("approved which", None, [(1, 4, 8), (2, 10, 18)]),
        ("budget cafe", None, []),
        ("budg*", None, []),
        ("京都", None, [(2, 10, 18)]),
        ("दुनिया", None, [(3, 10, 18)]),
        ("दिनाय", None, []),
        ('near" OR "far', None, [(3, 10, 18)]),
        ("applause", None, [(None, 40, 42)]),
    ],
)
def test_find_text_returns_speaker_and_times(transcribed, phrase, speaker, expected):
    hits = transcribed.find_text(phrase, speaker).hits
    assert [(hit.speaker_id, hit.start, hit.end) for hit in hits] == expected


def test_text_follows_corrections_and_transcript_changes(transcribed, write_subtitles, caplog):
    (hit,) = transcribed.find_text("approved").hits
    assert transcribed.reassign(hit.turn_id, 3).text == "The CAFÉ budget is approved."
    write_subtitles("calls/a.srt", (0, 8, "It is refused."))
    Path("calls/b.srt").unlink()
    for stem in "ac":
        Path(f"calls/{stem}.json").write_text('{"title": "not a transcript"}')
    assert not transcribed.index("calls").problems
    assert "The transcript of calls/c.wav is not indexed" in caplog.text
    assert not transcribed.find_text("approved") and not transcribed.find_text("far")
    assert transcribed.find_text("refused").hits[0].speaker == "unknown 3"
    with pytest.raises(errors.InvalidArgumentError, match="at least one word"):
        transcribed.find_text("?!")


def test_find_text_without_transcripts_says_how_to_add_them(archive):
    with pytest.raises(errors.NotFoundError, match="has no transcripts"):
        archive.find_text("budget")


def read_vector_fragments(archive, condition):
    query = f"""SELECT content FROM appearance_voiceprints JOIN appearances a ON a.id = owner_id
        WHERE {condition}"""
    with closing(sqlite3.connect(archive.path)) as database:
        return [content[-64:-32] for (content,) in database.execute(query)]


def test_remove_erases_voice_names_words_and_history(transcribed, list_owners):
    transcribed.rename(1, "First Alias")
    transcribed.rename(1, "Second Alias")
    fragments = [
        b"First Alias",
        b"first alias",
        b"Second Alias",
        b"Zyxwvut",
        b"yxwvut",
        b"approved",
    ]
    fragments += read_vector_fragments(transcribed, "speaker_id = 1")
    assert all(fragment in transcribed.path.read_bytes() for fragment in fragments)
    sf.Gallery(transcribed.path).remove("second alias")
    Path("calls/a.srt").write_text(Path("calls/a.srt").read_text("utf-8") + "\n", "utf-8")
    transcribed.index("calls")
    assert not any(fragment in transcribed.path.read_bytes() for fragment in fragments)
    assert sorted(path.name for path in Path().iterdir()) == ["archive.db", "calls"]
    assert list_owners(transcribed) == {"a": "2", "b": "3", "c": "2"}
    assert [hit.speaker_id for hit in transcribed.find_text("budget").hits] == [2]
    assert transcribed.list_corrections() == []


def test_remove_erases_voiceprint_that_holds_reassigned_turn(archive):
    (fragment,) = read_vector_fragments(archive, "speaker_id = 1 AND recording_id = 1")
    archive.reassign(archive.list_turns(recording="a.wav")[2].id, 3)
    archive.remove(3)
    assert fragment not in archive.path.read_bytes()


def test_remove_recording_erases_it_until_it_is_named(transcribed, list_owners):
    transcribed.rename(3, "Only Here")
    fragments = [b"b.wav", b"Only Here", b"pplause"]
    fragments += read_vector_fragments(transcribed, "recording_id = 2")
    transcribed.remove_recording("calls/b.wav")
    assert transcribed.index("calls").excluded == ("calls/b.wav",)
    assert not any(fragment in transcribed.path.read_bytes() for fragment in fragments)
    assert transcribed.get_speaker(1).recording_count == 1
    assert transcribed.index("calls/b.wav").added == ("calls/b.wav",)
    assert list_owners(transcribed)["b"] == "1 4"
