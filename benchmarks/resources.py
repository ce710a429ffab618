"""Corpora and models that several stages share. Each is created once, on first use."""

import shlex
import shutil
import wave
from functools import cache
from typing import NamedTuple

from benchmarks.timing import BenchmarkError


class Corpus(NamedTuple):
    """A directory of WAV files, with a manifest and trials."""

    name: str
    files: list[str]
    seconds: float
    pairs: int

    @property
    def manifest(self):
        return get_manifest_path(self.name)

    @property
    def trials(self):
        return f"{self.name}/trials.txt"

    @property
    def size(self):
        return f"{len(self.files):,} recordings, {self.seconds / 60:,.0f} minutes"


def get_manifest_path(name):
    return f"{name}/recordings.tsv"


def measure_duration(bench, files):
    def read_duration(file):
        with wave.open(str(bench.directory / file)) as audio:
            return audio.getnframes() / audio.getframerate()

    return sum(map(read_duration, files))


@cache
def prepare_synthetic(bench, count, seconds, rate=16000):
    """Create a directory of `count` synthetic recordings, and return its name."""
    name = f"{count}x{seconds}s{rate // 1000}k"
    bench.prepare_input(
        "write_synthetic_corpus", name=name, count=count, seconds=seconds, rate=rate
    )
    return name


@cache
def prepare_speech(bench, rate=16000):
    """Return the corpus `read` of --speech, or else an equal amount of synthetic speech."""
    if bench.speech:
        name, source = f"read{rate // 1000}k", bench.speech / "read"
        bench.prepare_input("decode_corpus", name=name, data=get_manifest_path(source), rate=rate)
        shutil.copyfile(source / "trials-single.txt", bench.directory / name / "trials.txt")
    else:
        name = prepare_synthetic(bench, 24 if bench.quick else 804, 8, rate)
        bench.prepare_input(
            "write_all_pairs",
            path=f"{name}/trials.txt",
            data=get_manifest_path(name),
            count=160_000,
        )
    count = len(list((bench.directory / name).glob("*.wav")))
    files = [f"{name}/{number}.wav" for number in range(count)]
    pairs = (bench.directory / name / "trials.txt").read_text().count("\n")
    return Corpus(name, files, measure_duration(bench, files), pairs)


@cache
def prepare_conversation(bench, minutes=15):
    """Create a recording in which speakers alternate. Return its path and duration in seconds."""
    file, length = f"conversation{minutes}.wav", minutes * (6 if bench.quick else 60)
    bench.prepare_input(
        "write_conversation", path=file, files=prepare_speech(bench).files, seconds=length
    )
    return file, measure_duration(bench, [file])


@cache
def prepare_network(bench):
    """Export the installed network's ONNX file, so that a peer runs the same weights."""
    if not bench.prepare_input("export_network", path="network.onnx"):
        raise BenchmarkError("the model `neural` is not installed. Run `superfactor download`.")
    return "network.onnx"


def prepare_training_data(bench):
    """Return a manifest with enough speakers for the papers' ranks and cohort."""
    if bench.speech:
        return get_manifest_path(bench.speech / "train")
    return get_manifest_path(prepare_synthetic(bench, 120 if bench.quick else 1860, 3, 8000))


def describe_training_data(bench):
    return "the corpus `train`" if bench.speech else "synthetic voices"


def _time_training(bench, data, output, cores):
    return bench.time_command(f"train {shlex.quote(data)} -o {output} --recipe superfactors", cores)


@cache
def time_paper_training(bench, cores):
    """Time the training of `papers.sf`."""
    return _time_training(bench, prepare_training_data(bench), "papers.sf", cores)


def time_replicated_training(bench, copy_count):
    bench.prepare_input(
        "write_copies", path="copies.tsv", data=prepare_training_data(bench), count=copy_count
    )
    return _time_training(bench, "copies.tsv", "copies.sf", 2)


def prepare_paper_model(bench):
    if not bench.papers_model:
        time_paper_training(bench, 2)
    return shlex.quote(str(bench.papers_model or "papers.sf"))


def build_score_command(data, model):
    return f"score {data.manifest} {data.trials} -o scores.txt --model {model}"


def build_find_command(data, model):
    return f"find {data.files[0]} {data.name} -o hits.csv --model {model}"


def build_extract_command(bench):
    return f"extract {prepare_speech(bench).manifest} -o vectors.npz --model neural"


def build_diarize_command(file, model):
    return f"diarize {file} -o turns.rttm --model {model}"


@cache
def prepare_archive(bench, directory, model):
    """Index `directory`, and return the archive's path."""
    bench.time_command(
        f"index {(path := f'{directory}-{model}.db')} {directory} --model {model}", 2
    )
    return path


@cache
def prepare_gallery(bench, speaker_count, model):
    name, files = f"{speaker_count}-{model}.gallery", prepare_speech(bench).files
    bench.prepare_input(
        "write_gallery",
        path=name,
        files=[files[0], files[-1]],
        speaker_count=speaker_count,
        model=model,
    )
    return name
