"""sherpa-onnx's scores on a VoxCeleb list, with the installed encoder: the cosine of whole files.

python -m benchmarks.voxceleb WAV TRIALS -o scores.txt
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.comparisons import SHERPA_SCRIPT
from benchmarks.inputs import export_network
from benchmarks.timing import require_peer
from superfactor.data import Scores
from superfactor.data.arrays import normalize_length
from superfactor.io.scores import write_scores
from superfactor.io.trials import read_trials


def embed_files(files):
    """Return sherpa-onnx's unit vector for each of `files`."""
    with tempfile.TemporaryDirectory() as directory:
        if not export_network(network := Path(directory, "network.onnx")):
            raise SystemExit("The model `neural` is not installed. Run `superfactor download`.")
        command = [require_peer("sherpa") / "python", "-c", SHERPA_SCRIPT, network, *files]
        subprocess.run(command, cwd=directory, check=True)
        return normalize_length(np.load(Path(directory, "sherpa.npz"))["vectors"])


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.voxceleb", description=__doc__)
    parser.add_argument("directory", type=Path, help="the test set's directory of speakers")
    parser.add_argument("trials", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args()
    trials = read_trials(options.trials)
    ids, rows = np.unique([*trials.enroll_ids, *trials.test_ids], return_inverse=True)
    vectors = embed_files([options.directory.resolve() / name for name in ids])
    enroll, test = np.split(vectors[rows], [len(trials.enroll_ids)])
    cosines = np.vecdot(enroll[trials.enroll], test[trials.test])
    write_scores(Scores(trials, cosines), options.output)


if __name__ == "__main__":
    main()
