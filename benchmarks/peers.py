"""Installs the other toolkits, each in its own environment: `python -m benchmarks.peers [NAME]`.

They go under `.peers/` in the checkout, or under the directory that SUPERFACTOR_PEERS names.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]

# Each peer's `pip install` calls, in order.
PIP_PACKAGES = {
    # bob fails to import with a newer scikit-learn, or without pkg_resources.
    "bob": ["bob.learn.em==3.3.1 scikit-learn==1.5.2 setuptools<80"],
    # Most of SIDEKIT's dependencies are for neural networks, which `import_sidekit` mocks.
    "sidekit": ["numpy<2 scipy h5py", "--no-deps sidekit==1.4.3.2"],
    "sherpa": ["--only-binary=:all: sherpa-onnx==2.0.4 numpy soundfile"],
    "senko": ["--only-binary=:all: torch==2.13.0 senko==0.2.2"],
    # It depends on torchaudio, but only to read files.
    "silero": ["torch==2.13.0 numpy onnxruntime packaging", "--no-deps silero-vad==6.3"],
}
# Each peer's conda-forge package. These three do not install on our own Python.
CONDA_PACKAGES = dict.fromkeys(["bob", "sidekit", "senko"], "python=3.11") | {
    "kaldi": "kaldi=5.5.1172=cpu*"
}
PEER_NAMES = list(PIP_PACKAGES | CONDA_PACKAGES)


def get_directory(name):
    return Path(os.environ.get("SUPERFACTOR_PEERS") or CHECKOUT / ".peers").resolve() / name


def get_executable(name, command="python"):
    return get_directory(name) / "bin" / command


def build_install_commands(name):
    """Return the commands that install the peer `name`."""
    if name in CONDA_PACKAGES:
        channel = ["--override-channels", "-c", "conda-forge"]
        create = [
            "micromamba",
            "create",
            "-qy",
            "-p",
            get_directory(name),
            *channel,
            CONDA_PACKAGES[name],
        ]
    else:
        create = [sys.executable, "-m", "venv", "--without-pip", get_directory(name)]
    pip = [sys.executable, "-m", "pip", "--python", get_executable(name), "install", "--quiet"]
    return [create, *([*pip, *packages.split()] for packages in PIP_PACKAGES.get(name, []))]


def get_install_marker(name):
    """Return the path of the file that marks a finished installation, and its expected content."""
    sources = [table.get(name) for table in (PIP_PACKAGES, CONDA_PACKAGES)]
    return get_directory(name) / "installed.txt", repr(sources)


def is_installed(name):
    path, expected = get_install_marker(name)
    return path.exists() and path.read_text() == expected


def install_peer(name):
    """Install the peer `name` if necessary, and return whether it is installed."""
    if is_installed(name):
        return True
    print(f"Installing {name} in {get_directory(name)}", file=sys.stderr)
    shutil.rmtree(get_directory(name), ignore_errors=True)
    try:
        for command in build_install_commands(name):
            subprocess.run(command, check=True, stdout=sys.stderr)
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        print(f"Could not install {name}: {error}", file=sys.stderr)
        return False
    path, expected = get_install_marker(name)
    path.write_text(expected)
    return True


if __name__ == "__main__":
    requested = sys.argv[1:] or PEER_NAMES
    if not set(requested) <= set(PEER_NAMES):
        sys.exit(f"Choose among: {' '.join(PEER_NAMES)}")
    sys.exit(0 if all(list(map(install_peer, requested))) else 1)
