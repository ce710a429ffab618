"""The figures of docs/find.md: `python -m benchmarks.search SPEECH SOUNDS [--model MODEL]`."""

import argparse
import logging
from pathlib import Path

import numpy as np

import superfactor as sf
from benchmarks.accuracy import load_manifest, print_table
from benchmarks.simulation import CONDITIONS, group_by_session, simulate_conversation
from superfactor.data import Voiceprints
from superfactor.features import FRAME_RATE
from superfactor.features.windows import to_frame_mask
from superfactor.parallel import get_executor
from superfactor.tasks.collection import collect_speakers
from superfactor.tasks.search import DEFAULT_FALSE_HITS, compute_hit_threshold, select_hit_turns
from tools.sounds import select_sounds

#: The speaker count and the duration in seconds of each conversation of one search.
SHAPES = [(2, 60), (4, 120), (6, 150)] * 2
SEED = 101
COLUMNS = ["Conversations", "Minutes", "Population", "Time found %", "Hits", "Hits right %"]


def simulate_recordings(speaker_sessions, condition, sounds):
    """Return the reference turns of each simulated recording."""
    offset = list(CONDITIONS).index(condition) * len(SHAPES)
    conversations = (
        simulate_conversation(speaker_sessions, *shape, condition, sounds, [SEED, index])
        for index, shape in enumerate(SHAPES, offset)
    )
    return {
        sf.Recording(f"{condition}-{index}", conversation.audio): conversation.turns
        for index, conversation in enumerate(conversations)
    }


def make_frame_mask(turns, seconds):
    bounds = np.array([[turn.start, turn.end] for turn in turns]).reshape(-1, 2) * FRAME_RATE
    return to_frame_mask(bounds.round().astype(int), round(seconds * FRAME_RATE))


def measure_searches(system, known, collection, references):
    """Return the figures of `find` for each voiceprint of `known`, from one analysis."""
    fusion = collection.fit_fusion(system)
    enroll = Voiceprints.from_batches([voiceprint.enroll for voiceprint in known.values()])
    llrs = fusion.score_all_pairs(enroll, collection.test, get_executor(), system.calibration)
    threshold = compute_hit_threshold(system.calibration, llrs.shape[1], DEFAULT_FALSE_HITS)
    found_frames, reference_frames, is_right = 0, 0, []
    for name, is_hit in zip(known, llrs >= threshold, strict=True):
        speakers = [collection.speakers[index] for index in np.flatnonzero(is_hit)]
        for recording, seconds in collection.durations.items():
            matches = [item.turns for item in speakers if item.recording is recording]
            hits = [turn for turns in matches for turn in select_hit_turns(turns)]
            turns = [turn for turn in references[recording] if turn.speaker == name]
            reference = make_frame_mask(turns, seconds)
            found_frames += (reference & make_frame_mask(hits, seconds)).sum()
            reference_frames += reference.sum()
            is_right += [reference[make_frame_mask([hit], seconds)].mean() > 0.5 for hit in hits]
    return (
        f"{sum(collection.durations.values()) / 60:.0f}",
        fusion.population_summary.speakers if fusion.population else "None",
        f"{100 * found_frames / reference_frames:.1f}",
        len(is_right),
        f"{100 * np.mean(is_right):.1f}" if is_right else "",
    )


def embed_known_speakers(system, speaker_sessions):
    """Return a voiceprint of one recording, from a session that no conversation uses."""
    return {
        name: system.embed(
            next(session for session in sessions if session is not max(sessions, key=len))[0],
            force=True,
        )
        for name, sessions in speaker_sessions.items()
        if len(sessions) > 1
    }


def run_searches(system, speech, sounds):
    speaker_sessions = group_by_session(load_manifest(speech, "read"))
    known = embed_known_speakers(system, speaker_sessions)
    for condition in CONDITIONS:
        references = simulate_recordings(speaker_sessions, condition, sounds)
        collection = collect_speakers(system, list(references), system.pipeline.analyze_audio)
        yield condition, *measure_searches(system, known, collection, references)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.search", description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("sounds", type=Path)
    parser.add_argument("--model", default="bundled", help="a model's name or file")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    sounds = select_sounds(options.sounds, held_out=True)
    print_table("Search", COLUMNS, run_searches(sf.load(options.model), options.speech, sounds))


if __name__ == "__main__":
    main()
