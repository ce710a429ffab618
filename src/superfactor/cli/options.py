"""Options that several commands share."""

import logging
import os
from collections.abc import Iterator, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from superfactor.backend.options import Covariance, Norm, ScorerName, Scoring
from superfactor.cli.terminal import offer_download
from superfactor.data import Manifest
from superfactor.errors import InvalidArgumentError
from superfactor.evaluation.costs import OperatingPoint
from superfactor.parallel import Executor, use_executor

if TYPE_CHECKING:
    from superfactor.system import System

type Output = Annotated[Path, Parameter(name=["--output", "-o"])]
type OptionalOutput = Annotated[Path | None, Parameter(name=["--output", "-o"])]
type Flag = Annotated[bool, Parameter(negative="")]
type Json = Annotated[Flag, Parameter(help="Print JSON.")]
type CoreCount = Annotated[int | None, Parameter(help="How many cores to use. By default, all.")]
type ArchivePath = Annotated[Path, Parameter(help="The archive file, such as archive.db.")]
type GalleryPath = Annotated[Path, Parameter(help="The gallery or archive file.")]
type Force = Annotated[
    Flag,
    Parameter(help="Replace an edited or other file, but never an input, audio or a gallery."),
]
type ModelName = Annotated[
    str | None,
    Parameter(help="bundled, neural, or a model file. By default neural, once it is downloaded."),
]
type EncoderPath = Annotated[
    Path | None, Parameter(help="An ONNX encoder to use by plain cosine, in place of a model.")
]
type Channel = Annotated[
    str | None,
    Parameter(help="The channel: A, B, a number from 0, mix, or a track such as track2."),
]
type SoundDirectory = Annotated[
    Path | None, Parameter(help="A directory of `music`, `noise` and `rooms` to augment with.")
]
type Verbose = Annotated[Flag, Parameter(help="Print each iteration of training.")]
type RecipeOverrides = Annotated[
    tuple[str, ...], Parameter(name="--set", negative="", consume_multiple=False)
]


@Parameter(name="*")
@dataclass(frozen=True)
class ReadOptions:
    """How to read DATA.

    Parameters
    ----------
    channel
        The channel: A, B, a number from 0, mix, or a track such as track2.
    embeddings
        Vectors from a neural encoder: an .npz with `ids` and `vectors`, or a Kaldi archive.
    allow_commands
        Let the shell commands in a Kaldi or Lhotse list run.
    """

    channel: str | None = None
    embeddings: Path | None = None
    allow_commands: Flag = False

    def load_manifest(self, data: Path) -> Manifest:
        from superfactor.io.audio.channels import parse_channel
        from superfactor.io.manifests import read_manifest

        manifest = read_manifest(data, **vars(self))
        channels = {recording.channel for recording in manifest}
        if self.channel is not None and parse_channel(self.channel) not in channels:
            raise InvalidArgumentError(
                f"Every recording of {data} selects its own channel. Leave out --channel."
            )
        return manifest

    def load_training_manifest(
        self, data: Path, sounds: Path | None, encoder: str | None = None
    ) -> Manifest:
        """Return the manifest of `data`, unless an option needs audio that is not read."""
        if self.embeddings:
            self._reject_audio_options(sounds=sounds, encoder=encoder)
        return self.load_manifest(data)

    def load_inputs(
        self, data: Path, model: str | None, encoder: Path | None = None
    ) -> tuple[System, Manifest]:
        """Return the model that the options select, and the manifest of `data`.

        Embeddings with no model are scored by cosine.
        """
        from superfactor.system import loading

        if encoder and (model or self.embeddings):
            raise InvalidArgumentError(
                "--encoder takes the place of --model and of --embeddings. Give only one of them."
            )
        manifest = self.load_manifest(data)
        if encoder:
            system = loading.load_encoder(encoder)
        elif self.embeddings and not (model or os.environ.get(loading.MODEL_VARIABLE)):
            system = loading.create_cosine_model(manifest)
        else:
            offer_download(model)
            system = loading.load(model)
        self.check_systems(manifest, [system])
        return system, manifest

    def check_systems(self, manifest: Manifest, systems: Sequence[System]) -> None:
        """Raise InvalidArgumentError for an option that none of `systems` would use."""
        from superfactor.system.trials import has_unused_embeddings

        extractors = [system.statistics_extractor for system in systems]
        if has_unused_embeddings(manifest, extractors):
            raise InvalidArgumentError(
                "The model does not take embeddings, so --embeddings would have no effect. Leave "
                "it out, or use a model that was trained on them. With neither --model nor "
                "SUPERFACTOR_MODEL, embeddings are scored by cosine."
            )
        if not any(extractor.reads_files for extractor in extractors):
            self._reject_audio_options()

    def _reject_audio_options(self, **others: object) -> None:
        options = {"channel": self.channel, "allow_commands": self.allow_commands, **others}
        if names := [f"`{name}=`" for name, value in options.items() if value]:
            raise InvalidArgumentError(
                f"No audio is read with embeddings alone. Leave out {' and '.join(names)}."
            )

    def list_inputs(self, manifest: Manifest, *models: str | Path | None) -> list[Path | None]:
        """Return the files that a command reads for `manifest` and `models`."""
        from superfactor.io.manifests import list_manifest_files
        from superfactor.system.loading import get_model_path

        return [*list_manifest_files(manifest), *map(get_model_path, models)]


@Parameter(name="*")
@dataclass(frozen=True)
class WorkerOptions:
    """Where to compute.

    Parameters
    ----------
    jobs
        How many cores to use. By default, all.
    scheduler
        Use the Dask cluster at this address, such as tcp://HOST:8786.
    cache
        Keep statistics on disk, so that another run is quicker. They can identify the speakers.
    """

    jobs: int | None = None
    scheduler: str | None = None
    cache: Flag = False

    @contextmanager
    def open_executor(self, system: System | None = None) -> Iterator[Executor]:
        """Yield the executor. `system` is the model to apply, or None in training."""
        from superfactor.io import cache

        if self.scheduler is not None and self.jobs is not None:
            raise InvalidArgumentError(
                "With --scheduler, each worker's --nthreads sets its cores. Leave out --jobs."
            )
        if self.cache and system and not system.statistics_extractor.reads_files:
            raise InvalidArgumentError("Embeddings have no statistics to keep. Leave out --cache.")
        with cache.cache_requested.set(self.cache):
            if self.scheduler is None:
                with use_executor(self.jobs) as executor:
                    yield executor
            else:
                from superfactor.cluster import Cluster

                with Cluster(self.scheduler) as cluster:
                    yield cluster


@Parameter(name="*")
@dataclass(frozen=True)
class ScoringOptions:
    """How to score. Anything but the model's own way gives raw scores.

    Parameters
    ----------
    scorer
        How to compare. By default, as the model's recipe says.
    clusters
        How many clusters make a superfactor, from 1 to the number of Gaussians.
    covariance
        Whether each cluster has its own posterior covariance.
    norm
        Score normalisation; `as` is adaptive S-norm.
    residual
        Whether scorers linear, kl and frames include D. By default they do.
    sweeps
        Enrol by this many Gauss-Seidel sweeps; 0 takes the joint posterior.
    compensate
        Whether to remove the session.
    raw
        Do not calibrate.
    """

    scorer: ScorerName | None = None
    clusters: int | None = None
    covariance: Covariance | None = None
    norm: Norm | None = None
    residual: bool | None = None
    sweeps: int | None = None
    compensate: bool | None = None
    raw: Flag = False

    def get_scoring(self, system: System) -> Scoring:
        """Return the options, unless one of them can have no effect on `system`."""
        scoring = Scoring(**vars(self))
        system.get_raw_reason(scoring)  # It rejects options that the scorer does not use.
        compensates = any(subsystem.embedder.compensates for subsystem in system.subsystems)
        if self.compensate is not None and not compensates:
            raise InvalidArgumentError(
                f"Model {system.name} has no session compensation. Leave out --compensate and "
                "--no-compensate, or learn one with `superfactor adapt`."
            )
        return scoring


@Parameter(name="*")
@dataclass(frozen=True)
class CostOptions:
    """What sets the threshold of a decision.

    Parameters
    ----------
    prior
        The chance that a trial is of one speaker, before the audio is compared.
    miss_cost
        The cost of rejecting the same speaker.
    false_accept_cost
        The cost of accepting an impostor.
    """

    prior: float = 0.01
    miss_cost: float = 1
    false_accept_cost: float = 1

    @property
    def point(self) -> OperatingPoint:
        return OperatingPoint(**vars(self))


DEFAULT_READ_OPTIONS = ReadOptions()
DEFAULT_WORKER_OPTIONS = WorkerOptions()
DEFAULT_SCORING_OPTIONS = ScoringOptions()


def get_exit_status(errors: Sized) -> int:
    """Return the status of a command that finished: 3 if any recording has one of the `errors`."""
    return 3 if errors else 0


def set_verbosity(verbose: bool) -> None:
    if verbose:
        logging.getLogger("superfactor").setLevel(logging.DEBUG)


def is_single_file(files: Sequence[str]) -> bool:
    """Return whether `files` names one file, so that the JSON is an object and not a list."""
    return len(files) == 1 and not Path(files[0]).is_dir()


def parse_time_option(value: str | None, option: str) -> float | None:
    """Return the seconds in `value`, the argument of `option`, or None if it is empty."""
    if not value:
        return None
    from superfactor.io import text

    return text.parse_seconds(value, option)
