"""Alignment of a recogniser's timed tokens with the text of their segment.

The text is authoritative and is only ever sliced. Tokens may be parts of words, lack punctuation
or times, or differ from a text that was corrected afterwards.
"""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import pairwise

from superfactor.data.transcripts import TranscriptSegment, Word

#: Scripts without spaces between words: Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han.
UNSPACED_SCRIPT = re.compile(
    "[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\uff00-\uff9f\U00020000-\U000323af]"
)
#: Thai and Lao vowels that are written before their consonant.
LEADING_VOWEL = re.compile("[\u0e40-\u0e44\u0ec0-\u0ec4]")
#: Word times that are farther than this outside their segment are on another timeline.
MAX_OVERHANG_SECONDS = 2.0


def is_word_boundary(before: str, after: str) -> bool:
    """Return whether a word can end with the character `before`, if `after` follows it."""
    if before.isspace() or after.isspace():
        return not before.isspace()
    return (
        bool(UNSPACED_SCRIPT.search(before + after))
        and unicodedata.category(after) in ("Lo", "Lu", "Ll", "Nd", "Ps", "Pi")
        and unicodedata.category(before) not in ("Ps", "Pi")
        and not LEADING_VOWEL.match(before)
    )


def build_segment(
    start: float, end: float, text: str, tokens: Sequence[Word] = (), speaker: str | None = None
) -> TranscriptSegment:
    """Return a segment of `text`, with words timed by `tokens`. Times are clamped into order.

    >>> tokens = [Word(" Hel", 0.0, 0.2), Word("lo", 0.2, 0.4), Word(" you", 0.5, 1.0)]
    >>> [tuple(word) for word in build_segment(0, 1, " Hello, you!", tokens).words]
    [('Hello,', 0.0, 0.4), (' you!', 0.5, 1.0)]
    """
    start, text = max(start, 0.0), text.strip()
    end = max(end, start)
    times: dict[int, tuple[float, float]] = {}
    boundaries = _find_word_boundaries(text) if tokens else []
    for offset, token in _locate_tokens(text, tokens):
        boundary = boundaries[bisect_right(boundaries, offset) - 1] if times else 0
        word_start, word_end = times.get(boundary, (token.start, token.end))
        # Recognisers stretch a punctuation token over the pause that follows the word.
        times[boundary] = word_start, token.end if _has_letters(token.text) else word_end
    words, word_start = [], start
    for offset, next_offset in pairwise([*times, len(text)]):
        token_start, token_end = times[offset]
        if not start - MAX_OVERHANG_SECONDS <= token_start <= end + MAX_OVERHANG_SECONDS:
            return TranscriptSegment(start, end, speaker, text=text)
        word_start = min(max(token_start, word_start), end)
        words.append(
            Word(text[offset:next_offset], word_start, min(max(token_end, word_start), end))
        )
    return TranscriptSegment(start, end, speaker, text=text, words=tuple(words))


def _has_letters(text: str) -> bool:
    return any(map(str.isalnum, text))


def _find_word_boundaries(text: str) -> list[int]:
    """Return the offsets at which the words of `text` start, with their leading whitespace."""
    offsets = [
        index for index in range(1, len(text)) if is_word_boundary(*text[index - 1 : index + 1])
    ]
    # Spaced punctuation, as in the French "Quoi ?", belongs to the word before it.
    return [0] + [
        offset
        for offset, next_offset in pairwise([*offsets, len(text)])
        if text[offset:next_offset].strip().strip("?!:;.,…»")
    ]


def _locate_tokens(text: str, tokens: Sequence[Word]) -> list[tuple[int, Word]]:
    """Return the offset in `text` of each of `tokens` that occurs in it, in order."""
    if not tokens:
        return []
    offsets = [offset for offset, character in enumerate(text) if not character.isspace()]
    characters = [text[offset].lower() for offset in offsets]
    token_characters = [
        (character.lower(), index)
        for index, token in enumerate(tokens)
        for character in "".join(token.text.split())
    ]
    recognized = [character for character, _ in token_characters]
    blocks: Sequence[tuple[int, int, int]] = (
        [(0, 0, len(characters))]
        if recognized == characters
        else SequenceMatcher(None, recognized, characters, autojunk=False).get_matching_blocks()
    )
    token_offsets: dict[int, int] = {}
    for token_position, text_position, size in blocks:
        for step in range(size):
            index = token_characters[token_position + step][1]
            token_offsets.setdefault(index, offsets[text_position + step])
    return [(offset, tokens[index]) for index, offset in token_offsets.items()]
