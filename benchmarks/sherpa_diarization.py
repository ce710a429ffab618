"""sherpa-onnx's diarisation with the two installed networks, in the peer's own environment."""

import json
import subprocess
import tempfile
from pathlib import Path

import onnx

import superfactor as sf
from benchmarks import peers
from superfactor.networks import store
from superfactor.networks.registry import NEURAL, SEGMENTATION, get_entry

#: It reads pairs of a 16 kHz file and its number of speakers. Only `process` is timed.
SCRIPT = """
import json, sys, time
import sherpa_onnx as s, soundfile
segmentation, encoder = sys.argv[1:]
for file, count in json.load(sys.stdin):
    model = s.OfflineSpeakerSegmentationPyannoteModelConfig(model=segmentation)
    diarizer = s.OfflineSpeakerDiarization(s.OfflineSpeakerDiarizationConfig(
        segmentation=s.OfflineSpeakerSegmentationModelConfig(pyannote=model, num_threads=1),
        embedding=s.SpeakerEmbeddingExtractorConfig(model=encoder, num_threads=1),
        clustering=s.FastClusteringConfig(num_clusters=count),
    ))
    samples, start = soundfile.read(file, dtype="float32")[0], time.process_time()
    turns = diarizer.process(samples).sort_by_start_time()
    turns = [(turn.start, turn.end, str(turn.speaker)) for turn in turns]
    print(json.dumps([turns, time.process_time() - start]))
"""


def export_networks(directory):
    """Return the paths of the segmentation network and the encoder, written for sherpa-onnx."""
    paths = [directory / f"{name}.onnx" for name in (SEGMENTATION, NEURAL)]
    for path in paths:
        path.write_bytes(store.load_graphs(get_entry(path.stem).origin).original)
    features, model = get_entry(SEGMENTATION).features, onnx.load(paths[0])
    metadata = {
        "sample_rate": features["rate"],
        "window_size": features["window_length"],
        "receptive_field_size": features["frame_length"],
        "receptive_field_shift": features["frame_step"],
        "num_speakers": len(set().union(*features["classes"])),
        "powerset_max_classes": max(map(len, features["classes"])),
        "num_classes": len(features["classes"]),
    }
    onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, paths[0])
    return paths


def diarize_files(files, speaker_counts):
    """Return the turns and the CPU seconds of each of `files`, given its true speaker count."""
    if not peers.install_peer("sherpa"):
        raise SystemExit(1)
    with tempfile.TemporaryDirectory() as directory:
        command = [peers.get_executable("sherpa"), "-c", SCRIPT, *export_networks(Path(directory))]
        request = json.dumps([*zip(map(str, files), speaker_counts, strict=True)])
        lines = subprocess.check_output(command, input=request, text=True).splitlines()
    return [
        ([sf.Segment(*turn) for turn in turns], seconds)
        for turns, seconds in map(json.loads, lines)
    ]
