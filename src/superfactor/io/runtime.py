"""Running an ONNX network that has one output and one input, and may also take its length."""

import importlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from superfactor.cancellation import check_cancelled
from superfactor.data import Floats
from superfactor.errors import InvalidArgumentError, MissingDependencyError, UnsupportedModelError

#: An external tensor names its file under the key "location". Every protobuf encoding of that key's
#: length ends in one of these bytes, so this matches at any depth without parsing.
EXTERNAL_DATA_PATTERN = re.compile(rb"location(?<=[\x00\x08]location)")
EMBEDDING_OUTPUT_NAMES = ("embs", "embedding", "embeddings")
#: The types of a length input. A floating-point length is relative to the batch's longest.
LENGTH_TYPES = {"tensor(int64)": np.int64, "tensor(int32)": np.int32, "tensor(float)": np.float32}
DEVICE_VARIABLE = "SUPERFACTOR_DEVICE"
CPU_PROVIDER = "CPUExecutionProvider"
#: DirectML is excluded, since its sessions cannot be shared between threads.
GPU_PROVIDERS = tuple(f"{name}ExecutionProvider" for name in ("CUDA", "MIGraphX", "ROCM", "CoreML"))


def import_onnxruntime() -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read on import.
    try:
        runtime = importlib.import_module("onnxruntime")
    except ImportError as error:
        raise MissingDependencyError(
            f"Running a network needs onnxruntime, which cannot be imported: {error}. "
            "Run `pip install onnxruntime`, or give `model='bundled'`."
        ) from error
    runtime.disable_telemetry_events()  # For older releases, and for an earlier import.
    return runtime


def select_provider() -> str:
    """Return onnxruntime's execution provider for the device in SUPERFACTOR_DEVICE."""
    if (device := os.environ.get(DEVICE_VARIABLE) or "cpu") == "cpu":
        return CPU_PROVIDER
    if device != "gpu":
        raise InvalidArgumentError(f"{DEVICE_VARIABLE} is {device!r}. Set it to cpu or gpu.")
    providers = [
        name for name in GPU_PROVIDERS if name in import_onnxruntime().get_available_providers()
    ]
    if providers:
        return providers[0]
    raise MissingDependencyError(
        f"{DEVICE_VARIABLE} is gpu, but this onnxruntime offers none. Unset it, or replace "
        "onnxruntime with a build for your GPU, such as onnxruntime-gpu."
    )


def create_session(content: bytes, provider: str = CPU_PROVIDER, *, prepared: bool = False) -> Any:
    """Create a single-threaded session. A `prepared` graph skips optimisation, which is most of the
    loading time.
    """
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # Failures are raised; they need not be printed too.
    options.add_session_config_entry("session.load_model_format", "ONNX")
    if prepared:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return runtime.InferenceSession(content, options, providers=[provider], enable_fallback=False)


class Network:
    """An ONNX session. Each call runs on the calling thread, and concurrent calls are safe."""

    def __init__(
        self, content: bytes, name: str, provider: str | None = None, *, prepared: bool = False
    ) -> None:
        provider = provider or select_provider()
        self.name, self.prepared = name, prepared
        if EXTERNAL_DATA_PATTERN.search(content):
            raise UnsupportedModelError(
                f"{name} stores weights in external files, which its checksum cannot cover. "
                "Save it as one file: onnx.save(onnx.load(OLD), NEW)."
            )
        with self._translate_errors("is not an ONNX network that can be run"):
            self._session = create_session(content, provider, prepared=prepared)
        if provider not in self._session.get_providers():
            raise MissingDependencyError(
                f"onnxruntime could not start its {provider}. Check the GPU's driver and "
                f"libraries, or unset {DEVICE_VARIABLE}."
            )
        inputs = self._session.get_inputs()
        self._length_types = {
            node.name: LENGTH_TYPES[node.type]
            for node in inputs[1:2]
            if node.type in LENGTH_TYPES and len(node.shape) == 1
        }
        outputs = [output.name for output in self._session.get_outputs()]
        embedding_names = [name for name in outputs if name in EMBEDDING_OUTPUT_NAMES]
        self._output_names = embedding_names[:1] or outputs
        if len(inputs) != 1 + len(self._length_types) or len(self._output_names) != 1:
            raise UnsupportedModelError(
                f"{name} has inputs {[node.name for node in inputs]} and outputs {outputs}. Export "
                "it with one input and optionally its length, and an output named 'embedding'."
            )
        self.takes_length = bool(self._length_types)
        self.input_name: str = inputs[0].name
        #: The size of each axis of the input, or None for a dynamic axis.
        self.shape = tuple(size if isinstance(size, int) else None for size in inputs[0].shape)
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def __call__(self, values: Floats) -> Floats:
        """Return the output for one example, `values`, as a flat vector."""
        return self.run_batch(np.array(values, np.float32, ndmin=len(self.shape))).ravel()

    def run_batch(self, batch: Floats) -> Floats:
        """Return the output for `batch`, whose examples have equal lengths."""
        check_cancelled()
        inputs = {self.input_name: np.asarray(batch, np.float32)}
        for name, dtype in self._length_types.items():
            time_axis = max(axis for axis, size in enumerate(self.shape) if size is None)
            length = 1 if dtype is np.float32 else batch.shape[time_axis]
            inputs[name] = np.full(len(batch) if batch.ndim > 1 else 1, length, dtype)
        with self._translate_errors(f"failed on an input of shape {batch.shape}"):
            return np.asarray(self._session.run(self._output_names, inputs)[0], np.float32)

    @contextmanager
    def _translate_errors(self, failure: str) -> Iterator[None]:
        try:
            yield
        except MemoryError, MissingDependencyError:
            raise
        except Exception as error:  # onnxruntime's errors share no other base.
            cause = str(error).strip().partition("\n")[0].rpartition(" : ")[2].rstrip(".")
            raise UnsupportedModelError(
                f"{self.name} {failure}: {cause}. Give a complete speaker encoder in ONNX format."
            ) from error
