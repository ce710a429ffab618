"""Building an ONNX graph with 8-bit activations in channels-last layout."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from superfactor.data import Floats
from superfactor.io import runtime

ONE = np.float32(1)
#: The zero point after a ReLU, which saturation then implements, and elsewhere.
RELU_ZERO_POINT, SIGNED_ZERO_POINT = 0, 128


class ChannelRange(NamedTuple):
    """The measured minimum, maximum and mean of each channel of a tensor."""

    low: Floats
    high: Floats
    mean: Floats


def measure_ranges(model: onnx.ModelProto, examples: Iterable[Floats]) -> dict[str, ChannelRange]:
    """Return the input and output ranges of each convolution and batch normalisation."""
    layers = [node for node in model.graph.node if node.op_type in ("Conv", "BatchNormalization")]
    names = list({name for node in layers for name in (node.input[0], node.output[0])})
    instrumented = onnx.load_from_string(model.SerializeToString())
    del instrumented.graph.output[:]
    instrumented.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session = runtime.create_session(instrumented.SerializeToString())
    statistics: dict[str, list[tuple[Floats, ...]]] = {name: [] for name in names}
    for example in examples:
        tensors = session.run(names, {model.graph.input[0].name: example[None]})
        for name, tensor in zip(names, tensors, strict=True):
            rows = tensor.reshape(tensor.shape[1], -1)
            statistics[name].append((rows.min(axis=1), rows.max(axis=1), rows.mean(axis=1)))
    stacked = {name: np.swapaxes(values, 0, 1) for name, values in statistics.items()}
    return {
        name: ChannelRange(low.min(axis=0), high.max(axis=0), mean.mean(axis=0))
        for name, (low, high, mean) in stacked.items()
    }


class QuantizationGrid(NamedTuple):
    """A byte of a channel represents step x (byte - zero)."""

    steps: Floats
    zero: int

    @classmethod
    def from_limits(cls, limits: Floats, zero: int) -> QuantizationGrid:
        return cls(np.maximum(limits, 1e-4) / (255 - zero), zero)


class QuantizedTensor(NamedTuple):
    name: str
    grid: QuantizationGrid


@dataclass(frozen=True)
class Layer:
    """A convolution, and the mean of each channel of its input."""

    weights: Floats
    bias: Floats
    attributes: dict[str, Any]
    mean: Floats


class GraphBuilder:
    """Each call adds a node, and returns the name of its output. Arrays become constants."""

    def __init__(self, weight_bits: int) -> None:
        self._max_weight = 2 ** (weight_bits - 1) - 1
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[bytes, onnx.TensorProto] = {}

    def __call__(self, operator: str, *inputs: ArrayLike, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        # Only onnxruntime's versions of these operators support channels-last layout.
        domain = "com.microsoft" if operator.startswith("QLinear") else ""
        output = f"n{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], domain=domain, **attributes))
        return output

    def _add_constant(self, value: ArrayLike) -> str:
        array = np.asarray(value)
        tensor = numpy_helper.from_array(array.astype("f4") if array.dtype.kind == "f" else array)
        tensor = self._constants.setdefault(tensor.SerializeToString(), tensor)
        tensor.name = tensor.name or f"c{len(self._constants)}"
        return str(tensor.name)

    def add_convolution(
        self, x: QuantizedTensor, layer: Layer, grid: QuantizationGrid
    ) -> QuantizedTensor:
        """Add `layer`, with the per-channel input and output steps folded into its weights."""
        count, width = layer.weights.shape[:2]
        # A row for each output, or one for all: a depthwise layer has a single input per output.
        steps, mean = x.grid.steps.reshape(-1, width), layer.mean.reshape(-1, width)
        weights = layer.weights.reshape(count, width, -1) * steps[..., None]
        # The second term keeps the bias of a dead channel within 32 bits.
        scales = (
            np.abs(weights).max(axis=(1, 2)) / self._max_weight + 1e-8 * abs(layer.bias) + 1e-20
        )
        exact = weights / scales[:, None, None]
        rounded = np.rint(exact)
        # Rectified inputs are far from centred, so rounding the weights would shift the outputs.
        bias = layer.bias / scales - ((rounded - exact).sum(axis=2) * mean / steps).sum(axis=1)
        output = self(
            "QLinearConv",
            *(x.name, ONE, np.uint8(x.grid.zero)),
            *(rounded.astype(np.int8).reshape(layer.weights.shape), scales / grid.steps),
            *(np.int8(0), ONE, np.uint8(grid.zero), np.rint(bias).astype(np.int32)),
            channels_last=1,
            **layer.attributes,
        )
        return QuantizedTensor(output, grid)

    def add_tensors(
        self, x: QuantizedTensor, y: QuantizedTensor, grid: QuantizationGrid
    ) -> QuantizedTensor:
        """Add `x` and `y`. Each of the three grids must have one step for all its channels."""
        first, second, total = (
            (operand.steps[0], np.uint8(operand.zero)) for operand in (x[1], y[1], grid)
        )
        return QuantizedTensor(self("QLinearAdd", x.name, *first, y.name, *second, *total), grid)

    def dequantize_tensor(self, x: QuantizedTensor) -> str:
        """Convert `x` to floats, without multiplying by the steps of its grid."""
        return self("DequantizeLinear", x.name, ONE, np.uint8(x.grid.zero))

    def quantize_tensor(self, name: str, grid: QuantizationGrid) -> QuantizedTensor:
        return QuantizedTensor(self("QuantizeLinear", name, ONE, np.uint8(grid.zero)), grid)

    def serialize_model(self, input: str, shape: list[int | str], output: str) -> bytes:
        graph = helper.make_graph(
            self._nodes,
            "prepared",
            [helper.make_tensor_value_info(input, onnx.TensorProto.FLOAT, shape)],
            [helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None)],
            list(self._constants.values()),
        )
        opsets = [helper.make_opsetid("", 13), helper.make_opsetid("com.microsoft", 1)]
        return bytes(
            helper.make_model(graph, opset_imports=opsets, ir_version=7).SerializeToString()
        )
