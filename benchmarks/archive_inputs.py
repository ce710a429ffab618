"""Recordings with known speakers, and large synthetic archives, for `benchmarks.archive`."""

import io
import itertools
import json
import subprocess
import tarfile
from dataclasses import replace

import numpy as np
import soundfile

import superfactor as sf
from benchmarks.simulation import group_by_session, simulate_conversation
from superfactor.data.arrays import normalize_length
from superfactor.storage.files import PathCodec, update_file
from superfactor.storage.recordings import NewAppearance, insert_recording
from superfactor.storage.speakers import create_speaker, update_speaker
from superfactor.storage.store import Store
from superfactor.tasks.archive.sources import read_version

#: A speaker of `read` has this many utterances of one session in each conversation.
UTTERANCE_COUNT = 5
SPEAKERS_PER_RECORDING, TURNS_PER_SPEAKER = 2, 5


def read_git_files(repository, *paths):
    """Return the content of the files at `paths` in the git directory `repository`, by name."""
    command = ["git", "-C", repository, "archive", "HEAD", *paths]
    output = subprocess.run(command, check=True, capture_output=True).stdout
    with tarfile.open(fileobj=io.BytesIO(output)) as tar:
        return {item.name: tar.extractfile(item).read() for item in tar if item.isfile()}


def write_calls(repository, directory, rows):
    """Mix the slice `rows` of Harper Valley's calls, and return each file's speaker ids.

    Only calls between even ids are taken: the odd ones are reserved. Call ids are random.
    """
    calls = [json.loads(text) for text in read_git_files(repository, "data/metadata").values()]
    speakers = {
        call["sid"]: {call[role]["speaker_id"] for role in ("agent", "caller")} for call in calls
    }
    call_ids = sorted(key for key, ids in speakers.items() if not any(item % 2 for item in ids))
    directory.mkdir(parents=True, exist_ok=True)
    for call_id in call_ids[rows]:
        paths = (f"data/audio/{role}/{call_id}.wav" for role in ("agent", "caller"))
        sides = [
            soundfile.read(io.BytesIO(side)) for side in read_git_files(repository, *paths).values()
        ]
        mixed = np.zeros(max(len(samples) for samples, _ in sides))
        for samples, _ in sides:
            mixed[len(mixed) - len(samples) :] += samples / 2
        soundfile.write(directory / f"{call_id}.wav", mixed, sides[0][1])
    return {str(directory / f"{call_id}.wav"): speakers[call_id] for call_id in call_ids[rows]}


def write_conversations(speech, directory, seed):
    """Simulate conversations of 2 or 3 readers, and return each file's speaker ids.

    No utterance is used twice. A reader's conversations are from up to four chapters.
    """
    rng, manifest = np.random.default_rng(seed), sf.read_manifest(speech / "read/recordings.tsv")
    parts = [
        (speaker, list(utterances))
        for speaker, sessions in group_by_session(manifest).items()
        for session in sessions
        for utterances in itertools.batched(session, UTTERANCE_COUNT, strict=False)
        if len(utterances) > 2
    ]
    parts, speakers = [parts[row] for row in rng.permutation(len(parts))], {}
    directory.mkdir(parents=True, exist_ok=True)
    for index in itertools.count():
        selected, count = {}, rng.integers(2, 4)
        for speaker, utterances in list(parts):
            if speaker not in selected and len(selected) < count:
                selected[speaker] = [utterances]
                parts.remove((speaker, utterances))
        if len(selected) < 2:
            return speakers
        audio = simulate_conversation(
            selected, len(selected), 600, "clean", None, [seed, index]
        ).audio
        soundfile.write(path := directory / f"{index:03}.wav", audio.samples, audio.rate)
        speakers[str(path)] = set(selected)
    return speakers


def write_synthetic_archive(path, template, speaker_count, model, files=None):
    """Write an archive of distinct random voices, each with the other fields of `template`.

    Its recordings are recorded as the unchanged `files`, or else as files that do not exist.
    """
    store, paths, rng = Store(path, sf.load(model)), PathCodec(path), np.random.default_rng(0)
    fingerprint = np.zeros(0, np.uint32)

    def create_appearance(number):
        vectors = tuple(
            replace(
                item, values=normalize_length(rng.standard_normal(item.values.shape, np.float32))
            )
            for item in template.enroll.vectors
        )
        enroll = replace(template.enroll, vectors=vectors)
        starts = 6 * (number + SPEAKERS_PER_RECORDING * np.arange(TURNS_PER_SPEAKER))
        turns = tuple(sf.Segment(start, start + 5) for start in starts.tolist())
        return NewAppearance(turns, replace(template, enroll=enroll, test=enroll), fingerprint)

    with store.begin_write(create=True) as tables:
        for index in range(speaker_count // SPEAKERS_PER_RECORDING):
            appearances = [*map(create_appearance, range(SPEAKERS_PER_RECORDING))]
            recording_id, appearance_ids = insert_recording(tables, 60, (), appearances)
            file = files[index] if files else path.parent / f"synthetic/{index:06}.wav"
            state = {"content_hash": f"{index:064}", "version": read_version(file)}
            update_file(tables, paths.encode_path(file), recording_id=recording_id, **state)
            for appearance_id in appearance_ids:
                speaker_id = create_speaker(tables)
                query = "UPDATE appearances SET speaker_id = ? WHERE id = ?"
                tables.execute_query(query, speaker_id, appearance_id)
                update_speaker(tables, store.system, speaker_id)
