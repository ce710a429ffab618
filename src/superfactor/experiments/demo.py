"""`run` on synthetic speakers, and conversations for an archive. It needs no data or network."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from superfactor.augmentation.filters import filter_spectrum, generate_response
from superfactor.augmentation.vocoder import Voice
from superfactor.data import Manifest, Recording
from superfactor.experiments.run import Run, check_run_outputs, run
from superfactor.io.outputs import write_atomically
from superfactor.io.paths import PathLike
from superfactor.parallel import Jobs
from superfactor.progress import track_progress

SYNTHETIC_WARNING = (
    "These voices are synthetic vowels. The figures show that the toolkit works, not how well any "
    "model does on real speech."
)
#: Four conversations of four espeak-ng voices, which `tools/conversations.py` writes.
CONVERSATION_DIRECTORY = Path(__file__).with_name("conversations")
#: The speakers who say "my name is" and their name in those conversations.
INTRODUCED_NAMES = ("Maya Lindqvist", "Tom Adeyemi")


def synthesize_corpus(
    speakers: int = 48, sessions: int = 3, takes: int = 2, seconds: float = 4, seed: int = 0
) -> Manifest:
    """Return synthetic recordings. Each session has its own microphone and voice variation."""
    rng, recordings = np.random.default_rng(seed), []
    for index in track_progress(range(speakers), "Synthetic voices", speakers):
        speaker, female = f"synthetic{index:02}", index % 2 == 0
        voice = Voice.from_rng(rng, female)
        for session_index in range(sessions):
            session_voice, session = voice.perturb_parameters(rng), f"{speaker}-day{session_index}"
            microphone = generate_response(rng, 2.5)
            labels = {"speaker": speaker, "gender": "f" if female else "m", "session": session}
            recordings += [
                Recording(
                    f"{session}-{take}",
                    filter_spectrum(session_voice.synthesize_speech(rng, seconds), microphone),
                    labels=labels,
                )
                for take in range(takes)
            ]
    return Manifest(recordings, "the synthetic voices")


def write_conversations(directory: Path) -> None:
    """Copy the synthetic conversations and their transcripts to `directory`, replacing no file."""
    for source in CONVERSATION_DIRECTORY.iterdir():
        if not (path := directory / source.name).exists():
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(source.read_bytes())


def demo(
    output_directory: PathLike = "superfactor-demo",
    *,
    settings: Sequence[str] = (),
    jobs: Jobs = None,
    force: bool = False,
) -> Run:
    """Train and test on synthetic speakers, and write the results to `output_directory`.

    Examples
    --------
    >>> demo().evaluation.metrics.eer < 0.25  # doctest: +SKIP
    True
    """
    check_run_outputs(Path(output_directory), (), force)  # Validate the directory before synthesis.
    return run(
        synthesize_corpus(),
        output_directory,
        settings=settings,
        jobs=jobs,
        warnings=[SYNTHETIC_WARNING],
        force=force,
    )
