"""A pretrained neural encoder in an ONNX file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from superfactor.backend import clustering
from superfactor.data import Audio, Floats, Recording
from superfactor.data.arrays import normalize_length
from superfactor.data.subsystem_statistics import SubsystemStatistics
from superfactor.embedders.base import Chunk, InputKind
from superfactor.embedders.embeddings import make_weighted_stats
from superfactor.errors import ModelMismatchError, UnsupportedModelError
from superfactor.features import Speech
from superfactor.features.fbank import (
    BAND_COUNT,
    TARGET_RMS,
    compute_filter_banks,
    compute_nemo_features,
    split_speech,
)
from superfactor.io.paths import PathLike
from superfactor.io.runtime import Network
from superfactor.networks import sources, store
from superfactor.networks.registry import NetworkOrigin, RegistryEntry, find_entry

#: Samples, Kaldi's filter banks under one of two windows, or NeMo's.
type InputFormat = Literal["waveform", "hamming", "povey", "nemo"]

INT16_SCALE = 32768.0
#: The supported values of the metadata that describes NeMo's features. The first is the default.
NEMO_METADATA = {
    "window_size_ms": ("25", "20"),
    "window_stride_ms": ("10",),
    "window_type": ("hann",),
    "feature_normalize_type": ("per_feature",),
}


@dataclass(frozen=True)
class Encoder:
    """A network's identity and input format. The weights stay in the network's file."""

    origin: NetworkOrigin
    input_format: InputFormat
    rate: int
    #: The value of a full-scale sample in the network's input.
    scale: float
    dimension: int = 0
    input: ClassVar[InputKind] = "audio"

    @classmethod
    def from_source(cls, source: PathLike) -> Encoder:
        """Open an .onnx file, or `owner/repository` or `owner/repository:file` on Hugging Face.

        A copy is stored, so that a model trained with it works if the original is moved.
        """
        origin, content = sources.fetch_network(source)
        encoder = cls._from_content(origin, content)
        store.write_graphs(origin, store.Graphs(content))
        return encoder

    @classmethod
    def from_file(cls, path: Path) -> Encoder:
        """Open the ONNX file `path` for this process only. Nothing is stored or downloaded."""
        return cls._from_content(*sources.read_network(path))

    @classmethod
    def from_entry(cls, entry: RegistryEntry) -> Encoder:
        return cls(entry.origin, **entry.features)

    @classmethod
    def _from_content(cls, origin: NetworkOrigin, content: bytes) -> Encoder:
        if (entry := find_entry(origin.checksum)) and entry.role != "encoder":
            raise UnsupportedModelError(
                f"{origin.name} is the {entry.role} network, not a speaker encoder. "
                "Install it with `superfactor download --from`."
            )
        network = Network(content, origin.name)
        if entry:
            encoder = cls(origin, **entry.features)
        else:
            input_format = _detect_input_format(network)
            default = "0" if input_format == "hamming" else "1"
            is_int16 = network.metadata.get("normalize_samples", default) == "0"
            scale = INT16_SCALE if is_int16 else 1.0
            encoder = cls(origin, input_format, _read_sample_rate(network), scale)
            encoder = replace(encoder, dimension=encoder._measure_dimension(network))
        store.open_networks[store.get_path(origin)] = network
        return encoder

    @property
    def name(self) -> str:
        return self.origin.title

    @property
    def clustering_parameters(self) -> clustering.ClusteringParameters:
        """The defaults, overridden by the [clustering] table of this network's registry entry."""
        table = entry.clustering if (entry := find_entry(self.origin.checksum)) else {}
        overrides: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in table.items()
        }
        return replace(clustering.ENCODER, **overrides)

    def get_network(self) -> Network:
        return store.open_network(self.origin)

    def load_resources(self) -> None:
        self.get_network()

    def initialize_statistics(self, recording: Recording) -> None:
        return None

    def get_info(self) -> dict[str, Any]:
        checksum = "" if self.origin.entry_name else f" (SHA-256 {self.origin.checksum})"
        return {"input": f"encoder {self.name}{checksum}"}

    def accumulate_chunk(
        self,
        recording: Recording,
        chunk: Chunk,
        previous: SubsystemStatistics | None,
        frames: bool = False,
    ) -> SubsystemStatistics | None:
        if not isinstance(chunk, Speech):
            raise ModelMismatchError("It holds features, but the encoder is for audio. Give audio.")
        stats = previous.stats if previous else None
        # Chunks run one by one: padding them into a batch would change their vectors.
        for samples, seconds in split_speech(chunk, self.rate):
            vector = self._embed_samples(self.get_network(), samples)
            if len(vector) != self.dimension or not vector.any() or not np.isfinite(vector).all():
                raise UnsupportedModelError(
                    f"The encoder {self.name} gave no usable vector for it: {self.dimension} "
                    "numbers, finite and not all zero. Leave it out, or use another encoder."
                )
            chunk_stats = make_weighted_stats(normalize_length(vector), seconds)
            stats = chunk_stats if stats is None else stats + chunk_stats
        return None if stats is None else SubsystemStatistics.from_recording(stats)

    def compute_input(self, network: Network, samples: Floats) -> Floats:
        """Return what `network` takes for `samples`, which are at `rate` with a full scale of 1."""
        audio = Audio(samples * np.float32(self.scale), self.rate)
        if self.input_format == "waveform":
            return audio.samples
        if self.input_format == "nemo":
            window = int(_read_nemo_metadata(network)["window_size_ms"]) / 1000
            return compute_nemo_features(audio, window, network.shape[1] or BAND_COUNT)
        return compute_filter_banks(audio, self.input_format)

    def _embed_samples(self, network: Network, samples: Floats) -> Floats:
        return network(self.compute_input(network, samples))

    def _measure_dimension(self, network: Network) -> int:
        """Return the output dimension by running `network`, since exports often omit it."""
        noise = TARGET_RMS * np.random.default_rng(0).standard_normal(2 * self.rate, np.float32)
        short_size, long_size = (
            len(self._embed_samples(network, samples)) for samples in (noise[::2], noise)
        )
        if short_size != long_size or short_size < 2:
            raise UnsupportedModelError(
                f"{self.name} gives {short_size:,} numbers for one second and {long_size:,} for "
                "two. Give a speaker encoder, which makes one vector of a recording."
            )
        return short_size


def _detect_input_format(network: Network) -> InputFormat:
    match network.shape:
        case (None,) | (None | 1, None) | (None | 1, 1, None):
            return "waveform"
        case (None | 1, int(), None) if network.takes_length:
            return "nemo"
        case (None | 1, None, bands) if bands == BAND_COUNT:
            # Without metadata, only the input's name identifies a 3D-Speaker export.
            default_framework = "3d-speaker" if network.input_name == "feature" else "wespeaker"
            framework = network.metadata.get("framework", default_framework)
            return "povey" if framework == "3d-speaker" else "hamming"
    shape = ", ".join(str(size or "any") for size in network.shape)
    raise UnsupportedModelError(
        f"{network.name} takes an input of shape ({shape}). Export it for (batch, frames, "
        f"{BAND_COUNT}) filter banks, for NeMo's (batch, bands, frames) with their length, or for "
        "(batch, samples), with any number of frames or samples."
    )


def _read_nemo_metadata(network: Network) -> dict[str, str]:
    metadata = {key: values[0] for key, values in NEMO_METADATA.items()} | network.metadata
    for key, values in NEMO_METADATA.items():
        if metadata[key] not in values:
            raise UnsupportedModelError(
                f"{network.name} gives its {key} as {metadata[key]!r}, not {' or '.join(values)}. "
                "Export it with its preprocessor inside, as a waveform model."
            )
    return metadata


def _read_sample_rate(network: Network) -> int:
    value = network.metadata.get("sample_rate", "16000")
    if value not in map(str, range(8000, 48001, 100)):
        raise UnsupportedModelError(
            f"{network.name} gives its sample_rate as {value!r}. Correct its metadata to a "
            "multiple of 100 from 8000 to 48000."
        )
    return int(value)
