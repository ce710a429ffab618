"""Reading transcripts, assigning speakers to them, and writing them."""

import json
import random
from pathlib import Path

import pysubs2
import pytest
import webvtt
from markdown_it import MarkdownIt

from superfactor.data import Segment
from superfactor.data.transcripts import Transcript, TranscriptSegment, Word
from superfactor.diagnostics import collect_warnings
from superfactor.errors import InvalidInputError
from superfactor.io.transcripts import assign_speakers, list_transcripts, read_transcript
from superfactor.io.transcripts.markdown import format_markdown
from superfactor.io.transcripts.subtitles import format_srt, format_vtt
from superfactor.io.transcripts.words import build_segment
from superfactor.tasks.diarization import Diarization
from superfactor.tasks.exports import write_diarization

TURNS = [Segment(0, 2, "Ann"), Segment(2, 4, "Bob")]
WORDS = [(" Ready,", 0.2, 0.9), (" José?", 1.0, 1.8), (" Yes.", 2.2, 2.9)]
WORD_OBJECTS = [{"word": text, "start": start, "end": end} for text, start, end in WORDS]
SEGMENT = {"start": 0.0, "end": 3.0, "text": " Ready, José? Yes."}
EXPECTED_SPLIT = [(0.0, 1.8, "Ann", "Ready, José?"), (2.2, 3.0, "Bob", "Yes.")]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parse_transcript(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_transcript(name)


def list_segments(transcript):
    return [(item.start, item.end, item.speaker, item.text) for item in transcript.segments]


def make_cpp_entry(content, start_ms=None, end_ms=None, **fields):
    offsets = {} if start_ms is None else {"offsets": {"from": start_ms, "to": end_ms}}
    return {"text": content.decode(errors="surrogateescape"), **offsets, **fields}


def encode_cpp_document(*entries):
    document = {"result": {"language": "zh"}, "transcription": entries}
    return json.dumps(document, ensure_ascii=False).encode(errors="surrogateescape")


@pytest.mark.parametrize(
    "document",
    [
        {"text": "", "segments": [SEGMENT | {"tokens": [50364, 1], "words": WORD_OBJECTS}]},
        [SEGMENT | {"words": WORD_OBJECTS}],
        SEGMENT | {"words": WORD_OBJECTS},
        [SEGMENT | {"words": [[start, end, text, 0.9] for text, start, end in WORDS]}],
        {
            "segments": [SEGMENT],
            "words": [word | {"word": word["word"].strip(" ,?.")} for word in WORD_OBJECTS],
        },
    ],
    ids=["whisper", "faster-whisper", "one segment", "word tuples", "unpunctuated words apart"],
)
def test_json_segment_is_split_at_speaker_change(document):
    transcript = parse_transcript("talk.json", json.dumps(document))
    assert list_segments(assign_speakers(transcript, TURNS)) == EXPECTED_SPLIT


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_json_lines_are_read_in_common_encodings(encoding):
    line = json.dumps(SEGMENT | {"words": None}, ensure_ascii=False)
    transcript = parse_transcript("talk.json", f"{line}\r\n{line}\r\n".encode(encoding))
    assert list_segments(transcript) == [(0.0, 3.0, None, "Ready, José? Yes.")] * 2


def test_cpp_tokens_join_into_words():
    tokens = [
        (b"[_BEG_]", 0, 0),
        (b" Read", 200, 500),
        (b"y", 500, 900),
        (b",", 900, 1000),
        (b" Jos", 1000, 1500),
        (b"\xc3", 1500, 1600),
        (b"\xa9", 1600, 1800),
        (b"?", 1800, 2200),
        (b" Yes", 2200, 2900),
        (b".",),
        (b"[_TT_150]", 3000, 3000),
    ]
    tokens = [make_cpp_entry(*token) for token in tokens]
    entry = make_cpp_entry(SEGMENT["text"].encode(), 0, 3000, tokens=tokens)
    transcript = parse_transcript("talk.json", encode_cpp_document(entry))
    assert transcript.language == "zh"
    assert transcript.segments[0].words == (("Ready,", 0.2, 0.9), *WORDS[1:])
    assert list_segments(assign_speakers(transcript, TURNS)) == EXPECTED_SPLIT


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([b"", b"\xe4\xbd", b"\xa0", b"\xe5\xa5\xbd"], ["你", "好"]),
        ([b" Su", b"per", b" day", b" it", b" is", b"."], ["Super", "day", "it", "is."]),
        ([b"Two", b"words"], ["Two", "words"]),
    ],
)
def test_cpp_segments_that_divide_word_are_joined(parts, expected):
    entries = [make_cpp_entry(part, index, index + 1) for index, part in enumerate(parts)]
    transcript = parse_transcript("talk.json", encode_cpp_document(*entries))
    assert [segment.text for segment in transcript.segments] == expected


@pytest.mark.parametrize(
    ("text", "tokens", "expected"),
    [
        ("你好。「是」", ["你", "好", "。", "「", "是", "」"], ["你", "好。", "「是」"]),
        ("Quoi ? Oui", [" Quoi", " ?", " Oui"], ["Quoi ?", " Oui"]),
        ("well-known fact", [" well", "-known", " fact"], ["well-known", " fact"]),
        ('He said "go"', ["he", "said", "go"], ["He", " said", ' "go"']),
        ("Dr Smyth left", [" Smith", " um", " left"], ["Dr Smyth", " left"]),
        ("안녕 하세요", ["안", "녕", " 하", "세요"], ["안녕", " 하세요"]),
    ],
)
def test_build_segment_cuts_text_only_between_words(text, tokens, expected):
    timed = [Word(token, index, index + 1) for index, token in enumerate(tokens)]
    assert [word.text for word in build_segment(0, 9, text, timed).words] == expected


def test_build_segment_discards_word_times_of_another_timeline():
    segment = build_segment(60, 62, "a b", [Word("a", 10, 11), Word(" b", 11, 12)])
    assert (segment.text, segment.words) == ("a b", ())


SRT_CUES = ["00:00:01,000 --> 00:00:02,500\n42", "01:00:03,000 --> 01:00:04,000\na --> <unk>\nb"]


@pytest.mark.parametrize(
    "content",
    [
        "1\n{}\n\n2\n{}\n".format(*SRT_CUES),
        "1\n{}\n2\n{}".format(*SRT_CUES),
        "{}\n\n{}\n\n\n".format(*SRT_CUES),
        "1\n{}\n\n2\n{}\n".format(*SRT_CUES).replace("\n", "\r\r\n"),
        "1\n{}\n\n2\n0:0:3,0 --> 0:0:4,0\n\n3\n{}".format(*SRT_CUES).replace(
            "42", "{\\an8}<I>42</I>"
        ),
    ],
    ids=["standard", "no blank lines", "no numbers", "double spaced", "tags and empty cue"],
)
def test_srt_variants_give_same_cues(content):
    assert list_segments(parse_transcript("talk.SRT", content)) == [
        (1.0, 2.5, None, "42"),
        (3603.0, 3604.0, None, "a --> <unk>\nb"),
    ]


def test_vtt_keeps_text_voices_and_timestamp_tags():
    transcript = parse_transcript(
        "talk.vtt",
        "WEBVTT - a title\n\nSTYLE\n::cue { color: red }\n\nintro\n"
        "00:00.000 --> 00:03.000 align:start\nReady,<00:01.000><c> Jos&eacute;?</c>"
        "<00:00:02.200><c.loud> Yes.</c>\n\nNOTE not\nspeech\n\nsecond\n"
        "00:03.000 --> 00:04.000\n<v.a Bob &amp; Co>R&notes; &lt;i&gt; <unk></v>\n",
    )
    assert list_segments(transcript)[1] == (3.0, 4.0, "Bob & Co", "R&notes; <i> <unk>")
    assert list_segments(assign_speakers(transcript, TURNS))[:2] == [
        (0.0, 2.2, "Ann", "Ready, José?"),
        (2.2, 3.0, "Bob", "Yes."),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("talk.txt", "Hello", r"Give a \.srt or \.vtt"),
        ("talk.srt", "Hello", "has no line such as"),
        ("talk.vtt", "", "has no line such as"),
        (
            "talk.srt",
            f"1\n{SRT_CUES[0]}\n\n2\n00:00:03,000 to 00:00:04,000\nb",
            "line 6: '00:00:03",
        ),
        ("talk.json", '{"segments": [', "not valid JSON"),
        ("talk.json", "[" * 200_000, "not valid JSON"),
        ("talk.json", '{"text": "Hello"}', "has no timed segments"),
        ("talk.json", "3", "has no timed segments"),
        ("talk.json", '[{"start": 0, "text": "a"}]', "segment 1 is malformed"),
        ("talk.json", '[{"start": NaN, "end": 1, "text": "a"}]', "segment 1 is malformed"),
        ("talk.json", '[{"start": 0, "end": 1, "text": 3}]', "segment 1 is malformed"),
    ],
    ids=lambda value: value[:20],
)
def test_read_transcript_names_cause(name, content, message):
    with pytest.raises(InvalidInputError, match=message):
        parse_transcript(name, content)


def test_list_transcripts_prefers_json():
    assert list_transcripts(Path("a.b.wav")) == []
    for name in "a.b.srt", "a.b.wav.json", "a.srt", "a.b.txt":
        Path(name).touch()
    assert list_transcripts(Path("a.b.wav")) == [Path("a.b.wav.json"), Path("a.b.srt")]


def test_assign_speakers_keeps_sentence_whole_under_overlap():
    segment = build_segment(0, 3, SEGMENT["text"], [Word(*word) for word in WORDS])
    turns = [Segment(0.95, 1.9, "Bob"), Segment(0.95, 1.9, "Bob"), Segment(1, 1.8, "Bob")]
    labeled = assign_speakers(Transcript((segment,)), [*turns, Segment(0, 3, "Ann", 1)])
    assert [(item.speaker, item.channel) for item in labeled.segments] == [("Ann", 1)]


def test_assign_speakers_without_word_times_uses_overlap_then_distance():
    ranges = [(0.2, 3.2), (1.9, 3), (4.5, 4.8), (9, 10)]
    transcript = Transcript(tuple(TranscriptSegment(*times, text="a") for times in ranges))
    with collect_warnings() as warnings:
        labeled = assign_speakers(transcript, TURNS)
    assert [segment.speaker for segment in labeled.segments] == ["Ann", "Bob", "Bob", None]
    assert "no usable word times: 1." in warnings[0]
    assert "1 of 4, the first at 9.0 s" in warnings[1]


VOCABULARIES = {
    " ": ["a", "José,", "-->", "<unk>", "a<b", "&amp;", "*x*", "[y](z)", "42", "\\n", "NOTE", "`"],
    "": ["你", "好。", "「是」", "です", "𠮷"],
}


def generate_conversation(rng, separator):
    """Return Whisper's segments, overlapping turns, and each word with its sole speaker or None."""
    entries, turns, expected, time = [], [], [], 0.0
    for _ in range(rng.randint(1, 6)):
        words = []
        for _ in range(rng.randint(1, 9)):
            text, speaker = rng.choice(VOCABULARIES[separator]), rng.choice(["Ann", "B<o>b & *c*"])
            start = round(time + rng.uniform(0.05, 0.5), 2)
            time = round(start + rng.uniform(0.1, 0.6), 2)
            words.append({"word": separator + text, "start": start, "end": time})
            speakers = [speaker, "Cy"] if rng.random() < 0.2 else [speaker]
            turns += [Segment(start, time, name) for name in speakers]
            expected.append((text, speakers))
        text = "".join(word["word"] for word in words)
        entries.append({"start": words[0]["start"], "end": time, "text": text, "words": words})
    return entries, turns, expected


def read_output_texts(path):
    """Return the (speaker, text) pairs in `path`, as another library reads them."""
    if path.endswith(".srt"):
        cues = pysubs2.load(path, keep_html_tags=True)
        return [tuple(cue.text.split(": ", 1)) for cue in cues]
    if path.endswith(".vtt"):
        return [(cue.voice, cue.text) for cue in webvtt.read(path)]
    if path.endswith(".json"):
        segments = json.loads(Path(path).read_bytes())["segments"]
        return [(segment["speaker"], segment["text"]) for segment in segments]
    tokens = MarkdownIt().parse(Path(path).read_text("utf-8"))
    paragraphs = [token.children for token in tokens if token.type == "inline"][1:]
    return [
        (children[-3].content, children[-1].content.split("): ", 1)[1]) for children in paragraphs
    ]


@pytest.mark.parametrize("separator", VOCABULARIES, ids=["spaced", "unspaced"])
@pytest.mark.parametrize("path", ["out.srt", "out.vtt", "out.json", "out.md"])
def test_outputs_keep_every_word_in_order_with_its_speaker(path, separator):
    for seed in range(25):
        entries, turns, expected = generate_conversation(random.Random(seed), separator)
        Path("talk.json").write_text(json.dumps({"segments": entries}))
        result = Diarization(file="talk.wav", seconds=60, speakers=(), turns=turns, model="test")
        write_diarization(result, path, transcript="talk.json")
        for speaker, text in read_output_texts(path):
            while text:
                word, speakers = expected.pop(0)
                assert text.startswith(word)
                assert speaker in speakers
                text = text.removeprefix(word)
                assert text.startswith(separator) or not text
                text = text.removeprefix(separator)
        assert not expected


def test_damaged_word_lists_never_change_text():
    for seed in range(200):
        rng = random.Random(seed)
        entries, turns, _ = generate_conversation(rng, rng.choice([*VOCABULARIES]))
        for entry in entries:
            for word in entry["words"]:
                word |= rng.choice(
                    [{}, {}, {"word": "zz"}, {"word": ""}, {"start": None}, {"end": -1}]
                    + [{"start": word["start"] + rng.uniform(-3, 3)}] * 2
                )
            entry["words"].insert(0, entry["words"].pop(rng.randrange(len(entry["words"]))))
        labeled = assign_speakers(parse_transcript("talk.json", json.dumps(entries)), turns)
        actual = "".join(segment.text for segment in labeled.segments)
        assert actual.replace(" ", "") == "".join(entry["text"] for entry in entries).replace(
            " ", ""
        )


@pytest.mark.parametrize(("path", "format_cues"), [("a.srt", format_srt), ("a.vtt", format_vtt)])
def test_text_that_looks_like_cue_stays_text(path, format_cues):
    text = "00:00:05,000 --> 00:00:06,000\n\n7\n00:00:08,000 --> 00:00:09,000\nNOTE a\n8"
    transcript = parse_transcript(path, format_cues([TranscriptSegment(1, 1, text=text)] * 2))
    assert [(item.start, item.end, item.text.split()) for item in transcript.segments] == [
        (1.0, 1.001, text.split())
    ] * 2


def test_markdown_has_paragraph_for_each_turn_and_minute():
    rows = [(0, "Ann", "One."), (30, "Ann", "Two."), (61.5, "Ann", "Three."), (3700, None, "Four.")]
    segments = [TranscriptSegment(start, start + 1, name, text=text) for start, name, text in rows]
    assert format_markdown(segments, "my_talk.wav") == (
        "# my\\_talk.wav\n\n**Ann** (00:00:00): One. Two.\n\n**Ann** (00:01:01): Three.\n\n"
        "**unknown** (01:01:40): Four.\n"
    )
