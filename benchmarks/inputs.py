"""The input files of the stages, written to the working directory."""

import csv
from itertools import islice
from pathlib import Path

import numpy as np
import soundfile

from superfactor.data import Audio, Scores, Trials
from superfactor.data.arrays import encode_labels, normalize_length
from superfactor.evaluation.metrics import measure
from superfactor.experiments.demo import synthesize_corpus
from superfactor.features.spectrum import resample_audio
from superfactor.io.audio import read_chunks
from superfactor.io.manifests import read_manifest
from superfactor.io.scores import write_scores
from superfactor.io.trials import read_trials, write_trials
from superfactor.networks import registry, store
from superfactor.tasks.gallery import Gallery

#: A synthetic speaker has this many recordings: two takes in each of three sessions.
RECORDINGS_PER_SPEAKER = 6


def write_synthetic_corpus(name, count, seconds, rate):
    """Write synthetic voices as `name/NUMBER.wav`, with a manifest. Corpora share no speaker."""

    def generate_recordings():
        # One male and one female speaker at a time, to bound the memory.
        shape = (1, 1, count) if count <= 2 else (2, 3, 2)
        for speaker in range(0, count, 2):
            batch = synthesize_corpus(*shape, seconds, seed=[speaker, *name.encode()])
            for index, recording in enumerate(batch):
                speaker_id = f"{name}-{speaker + index // RECORDINGS_PER_SPEAKER}"
                labels = {
                    "speaker": speaker_id,
                    "session": f"{speaker_id}-{index // 2}",
                    "take": index % 2,
                }
                yield recording.source, recording.labels | labels

    _write_corpus(Path(name), islice(generate_recordings(), count), rate)


def decode_corpus(name, data, rate):
    """Convert the corpus `data` to WAV files, the only format that Kaldi reads."""

    def read_audio(recording):
        chunks = list(read_chunks(recording))
        return Audio(np.concatenate([chunk.samples for chunk in chunks]), chunks[0].rate)

    # Kaldi requires sorted lists.
    recordings = sorted(read_manifest(data), key=lambda item: item.id)
    _write_corpus(
        Path(name),
        ((read_audio(item), {**item.labels, "id": item.id}) for item in recordings),
        rate,
    )


def _write_corpus(directory, recordings, rate):
    directory.mkdir(exist_ok=True)
    rows, speakers = [], {}
    for index, (audio, labels) in enumerate(recordings):
        soundfile.write(
            directory / f"{index}.wav", resample_audio(audio, rate).samples, rate, "PCM_16"
        )
        rows.append({"id": f"r{index:06}", "path": f"{index}.wav", **labels})
        speakers.setdefault(labels.get("speaker", index), []).append(rows[-1]["id"])
    _write_manifest(directory / "recordings.tsv", rows)
    lists = {
        "wav.scp": [f"{row['id']} {directory / row['path']}" for row in rows],
        "spk2utt": [f"s{index:06} {' '.join(ids)}" for index, ids in enumerate(speakers.values())],
    }
    (directory / "kaldi").mkdir(exist_ok=True)
    for file, lines in lists.items():
        (directory / "kaldi" / file).write_text("\n".join(lines) + "\n")


def _write_manifest(path, rows):
    with Path(path).open("w", newline="") as file:
        columns = list(dict.fromkeys(column for row in rows for column in row))
        writer = csv.DictWriter(file, columns, delimiter="\t", lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def write_conversation(path, files, seconds):
    """Concatenate the first `seconds` of `files`, which have few speakers, in random order."""
    turns = []
    for file in files:
        if sum(map(len, turns)) < seconds * 16000:
            turns.append(soundfile.read(file, dtype="int16")[0])
    order = np.random.default_rng(0).permutation(len(turns))
    soundfile.write(path, np.concatenate([turns[index] for index in order]), 16000)


def write_all_pairs(path, data, count):
    """Write up to `count` pairs of the corpus `data` as a trial list."""
    manifest = read_manifest(data)
    ids, speakers = manifest.ids, encode_labels(manifest.get_column("speaker"))
    enroll, test = np.divmod(np.arange(min(count, len(ids) ** 2), dtype=np.int32), len(ids))
    target = speakers[enroll] == speakers[test]
    write_trials(Trials(ids[: enroll[-1] + 1], ids, enroll, test, target), path)


def compute_cosine_eer(vectors, data, trials):
    """Return the cosine EER of `vectors`, whose rows are in the order of the corpus `data`."""
    trial_list, unit_vectors = read_trials(trials), normalize_length(np.load(vectors)["vectors"])
    rows = {name: row for row, name in enumerate(read_manifest(data).ids)}
    enroll_vectors, test_vectors = (
        unit_vectors[[*map(rows.get, ids)]] for ids in (trial_list.enroll_ids, trial_list.test_ids)
    )
    return measure(
        (enroll_vectors @ test_vectors.T)[trial_list.enroll, trial_list.test], trial_list.target
    ).eer


def write_random_scores(path, trials):
    trial_list = read_trials(trials)
    values = np.random.default_rng(0).normal(-4, 3, len(trial_list)) + 8 * trial_list.target
    write_scores(Scores(trial_list, values), path)


def write_copies(path, data, count):
    """Write a manifest with `count` copies of the corpus `data`, each as new speakers.

    Each copy starts slightly later, so that its frames differ and it cannot be a cache hit.
    """
    rows = [
        item.labels
        | {"id": f"{copy}-{item.id}", "path": item.source.resolve(), "channel": item.channel}
        | {"start": (item.start or 0) + 0.003 * (copy + 1), "end": item.end}
        | {
            key: f"{copy}-{item.labels[key]}"
            for key in ("speaker", "session")
            if key in item.labels
        }
        for copy in range(count)
        for item in read_manifest(data)
    ]
    _write_manifest(path, rows)


def export_network(path):
    origin = registry.get_entry(registry.NEURAL).origin
    return store.is_installed() and Path(path).write_bytes(store.load_graphs(origin).original)


def write_gallery(path, files, speaker_count, model):
    """Enrol `files`, then duplicate their voiceprints, which cost the same to search."""
    gallery = Gallery(path, model)
    for file in files:
        gallery.enroll(file, [file], force=True)
    voiceprints = [gallery.get_voiceprint(file) for file in files]
    rows = range(len(files), speaker_count)
    gallery.enroll_all({f"person {row}": voiceprints[row % len(files)] for row in rows}, force=True)
