"""Conversations made of one-speaker recordings, with their true turns.

The turns are model-labelled: the speech detector marks each recording while it is still clean.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

import superfactor as sf
from superfactor.augmentation.effects import augment_audio
from superfactor.features import FRAME_RATE, detect_speech
from superfactor.features.speech import fill_gaps
from superfactor.features.windows import find_runs
from superfactor.io.audio import read_chunks

RATE = 16000
HOP = RATE // FRAME_RATE
#: The effects on each speaker, and then on the whole conversation.
CONDITIONS = {
    "clean": ([], []),
    "one room": (["microphone"], ["reverb"]),
    "noise": (["microphone"], ["noise"]),
    "music": ([], ["music"]),
    "telephone": ([], ["telephone"]),
}


@dataclass(frozen=True)
class Conversation:
    audio: sf.Audio
    turns: list[sf.Segment]


def group_by_session(manifest):
    """Return each speaker's recordings, as a list for each session."""
    speaker_sessions = defaultdict(lambda: defaultdict(list))
    for recording in manifest:
        speaker_sessions[recording.labels["speaker"]][recording.labels.get("session")].append(
            recording
        )
    return {speaker: list(sessions.values()) for speaker, sessions in speaker_sessions.items()}


@cache
def _trim_silence(recording):
    """Return the samples from the first speech to the last (frames x HOP), and the speech mask."""
    (audio,) = read_chunks(recording)
    mask = fill_gaps(detect_speech(audio).frames, FRAME_RATE // 2)
    first, last = np.flatnonzero(mask)[[0, -1]]
    frames = audio.samples[first * HOP : last * HOP].reshape(-1, HOP)
    return frames * np.float32(0.05 / frames.std()), mask[first:last]


def _split_turns(recordings, median_seconds, rng):
    """Yield a speaker's turns, of about `median_seconds`, each cut at a power minimum."""
    frames, mask = map(np.concatenate, zip(*map(_trim_silence, recordings), strict=True))
    power = np.convolve(np.square(frames).mean(axis=1), np.ones(8), "same")
    cuts = [0]
    while True:
        length = int(FRAME_RATE * max(rng.lognormal(np.log(median_seconds), 0.8), 0.5))
        if (earliest_cut := cuts[-1] + length) + FRAME_RATE > len(power):
            break
        cuts.append(
            earliest_cut + int(power[earliest_cut : earliest_cut + FRAME_RATE // 2].argmin())
        )
    for start, end in pairwise([*cuts, len(power)]):
        if len(speech_indices := start + np.flatnonzero(mask[start:end])):
            yield (
                frames[speech_indices[0] : speech_indices[-1] + 1].ravel(),
                mask[speech_indices[0] : speech_indices[-1] + 1],
            )


def simulate_conversation(speaker_sessions, speaker_count, seconds, condition, sounds, seed):
    """Return a conversation of at most about `seconds`. No audio is reused, so it may be shorter.

    The turn length, the overlap probability and each speaker's weight are sampled from `seed`.
    """
    rng = np.random.default_rng(seed)
    speaker_effects, shared_effects = CONDITIONS[condition]
    median_seconds, overlap_probability = rng.choice([1.5, 3, 6]), rng.choice([0.05, 0.3])
    names = rng.choice(sorted(speaker_sessions), speaker_count, replace=False).tolist()
    pending_turns = {}
    for name in names:
        session = max(speaker_sessions[name], key=len)
        recordings = [session[row] for row in rng.permutation(len(session))]
        pending_turns[name] = list(_split_turns(recordings, median_seconds, rng))
    speaker_weights = dict(zip(names, rng.dirichlet(np.full(speaker_count, 2.0)), strict=True))
    tracks, turns, frame, speaker = defaultdict(list), [], FRAME_RATE // 2, None
    ends, unused_speakers = dict.fromkeys(names, 0), list(names)
    while frame < seconds * FRAME_RATE and (
        candidates := [name for name in names if pending_turns[name]]
    ):
        candidates = [name for name in candidates if name != speaker] or candidates
        weights = np.array([speaker_weights[name] for name in candidates])
        speaker = (
            unused_speakers.pop()
            if unused_speakers
            else str(rng.choice(candidates, p=weights / weights.sum()))
        )
        samples, mask = pending_turns[speaker].pop(0)
        start = max(frame, ends[speaker])
        tracks[speaker].append((start * HOP, samples))
        bounds = (start + find_runs(mask)) / FRAME_RATE
        turns += [sf.Segment(*times, speaker) for times in bounds.tolist()]
        ends[speaker] = start + len(mask)
        gap = -rng.exponential(0.5) if rng.random() < overlap_probability else rng.exponential(0.4)
        gap += 6 * (condition == "music" and rng.random() < 0.1)
        frame = max(max(ends.values()) + int(gap * FRAME_RATE), start + 20)
    mixed = 1e-4 * rng.standard_normal((max(ends.values()) + 50) * HOP, np.float32)
    for track in tracks.values():
        joined = sf.Audio(np.concatenate([samples for _, samples in track]), RATE)
        augmented = augment_audio(joined, speaker_effects, seed, seed, sounds).samples
        augmented = augmented * np.float32(0.05 / augmented.std() * 10 ** rng.uniform(-0.2, 0.2))
        for start, samples in track:
            mixed[start : start + len(samples)] += augmented[: len(samples)]
            augmented = augmented[len(samples) :]
    return Conversation(
        augment_audio(sf.Audio(mixed, RATE), shared_effects, seed, seed, sounds), turns
    )
