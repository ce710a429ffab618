"""The preparation `dense_tdnn`: a densely connected TDNN with context-aware masks, in 8 bits.

The graph is rebuilt from the weights of an export.
Exports differ in their shape and pooling operators, but all list their layers in execution order.
"""

from collections import deque
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from superfactor.data import Floats, Integers
from superfactor.features.fbank import BAND_COUNT
from superfactor.tasks.download.quantization import (
    ONE,
    RELU_ZERO_POINT,
    SIGNED_ZERO_POINT,
    ChannelRange,
    GraphBuilder,
    Layer,
    QuantizationGrid,
    QuantizedTensor,
)

#: The layer count of each dense block, and the frames per segment of its context mask.
BLOCK_LAYER_COUNTS, SEGMENT_FRAMES = (12, 24, 16), 100
#: Ranges, as multiples of the peaks on synthetic voices. Speech exceeds those only in later layers.
FRONT_HEADROOM, DEEP_HEADROOM = 0.8, 1.5
#: The range of a dense block's channel, in its standard deviations.
RANGE_DEVIATIONS = 10


def build_quantized_graph(
    model: onnx.ModelProto, ranges: dict[str, ChannelRange], weight_bits: int
) -> bytes:
    """Return the serialised graph for batch size 1. Only running it shows whether it is right."""
    return _DenseTdnnBuilder(model.graph, ranges, GraphBuilder(weight_bits)).build_network()


class _DenseTdnnBuilder:
    def __init__(
        self, source: onnx.GraphProto, ranges: dict[str, ChannelRange], graph: GraphBuilder
    ) -> None:
        self.ranges, self.graph = ranges, graph
        self.arrays = {item.name: numpy_helper.to_array(item) for item in source.initializer}
        for node in source.node:
            if node.op_type == "Constant":
                self.arrays[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
            elif node.op_type == "Identity" and node.input[0] in self.arrays:
                self.arrays[node.output[0]] = self.arrays[node.input[0]]
        self.convolutions = deque(node for node in source.node if node.op_type == "Conv")
        self.norms = deque(node for node in source.node if node.op_type == "BatchNormalization")

    def build_network(self) -> bytes:
        x = self.add_frame_layer(self.add_front_end("x"))
        frames = self.graph("Gather", self.graph("Shape", x.name), np.int64(1))
        segments, pooling = self.add_segment_pooling(frames)
        for block, layer_count in enumerate(BLOCK_LAYER_COUNTS, 1):
            for _ in range(layer_count):
                x = self.add_dense_layer(x, segments, pooling)
            x, is_last = self.add_batch_norm(x), block == len(BLOCK_LAYER_COUNTS)
            x = self.add_convolution(
                x,
                self.make_measured_grid(RELU_ZERO_POINT)
                if is_last
                else self.make_batch_norm_grid(),
            )
        return self.graph.serialize_model(
            "x", [1, "frames", BAND_COUNT], self.add_embedding(x, frames)
        )

    def add_front_end(self, input_name: str) -> QuantizedTensor:
        """Add the residual blocks, on (1, frames, bands, channels)."""
        graph = self.graph
        grid = self.make_measured_grid(RELU_ZERO_POINT, FRONT_HEADROOM)
        first_layer = self.pop_convolution()
        # Quantising the filter banks would add as much error as all other quantisation together.
        weights = first_layer.weights / grid.steps[:, None, None, None]
        bias = first_layer.bias / grid.steps
        planes = graph(
            "Conv",
            graph("Unsqueeze", input_name, _make_int64_array(1)),
            weights,
            bias,
            **first_layer.attributes,
        )
        x = QuantizedTensor(
            graph("Transpose", graph.quantize_tensor(planes, grid).name, perm=[0, 2, 3, 1]), grid
        )
        for shortcut in (True, False) * 2:
            y = self.add_convolution(x, self.make_measured_grid(RELU_ZERO_POINT, FRONT_HEADROOM))
            y = self.add_convolution(y, self.make_measured_grid(SIGNED_ZERO_POINT, FRONT_HEADROOM))
            x = (
                self.add_convolution(x, self.make_measured_grid(SIGNED_ZERO_POINT, FRONT_HEADROOM))
                if shortcut
                else x
            )
            x = graph.add_tensors(
                x,
                y,
                self.make_measured_grid(
                    RELU_ZERO_POINT, FRONT_HEADROOM, self.convolutions[0].input[0]
                ),
            )
        return self.add_convolution(x, self.make_measured_grid(RELU_ZERO_POINT, FRONT_HEADROOM))

    def add_frame_layer(self, x: QuantizedTensor) -> QuantizedTensor:
        """Merge bands and channels into one axis, channel fastest, and convolve over time."""
        layer, channels = self.pop_convolution(), len(x.grid.steps)
        order = np.arange(len(layer.mean)).reshape(channels, -1).T.ravel()
        flat = self.graph("Reshape", x.name, _make_int64_array(0, 0, -1))
        x = QuantizedTensor(
            flat, QuantizationGrid(np.resize(x.grid.steps, len(order)), RELU_ZERO_POINT)
        )
        layer = replace(layer, weights=layer.weights[:, order], mean=layer.mean[order])
        # It is rectified, so a grid from zero up is the upper half of the block's signed one.
        steps = self.make_batch_norm_grid().steps
        y = self.graph.add_convolution(x, layer, QuantizationGrid(steps, RELU_ZERO_POINT))
        return self.graph.quantize_tensor(
            self.graph.dequantize_tensor(y), QuantizationGrid(steps, SIGNED_ZERO_POINT)
        )

    def add_segment_pooling(self, frames: str) -> tuple[str, str]:
        """Return each frame's segment index, and a matrix for segment mean plus global mean."""
        graph, (zero, one, size) = self.graph, _make_int64_array(0, 1, SEGMENT_FRAMES)
        segments = graph("Div", graph("Range", zero, frames, one), size)
        segment_ids = graph("Div", graph("Range", zero, frames, size), size)
        membership = _cast_to_float(
            graph, graph("Equal", graph("Unsqueeze", segment_ids, _make_int64_array(1)), segments)
        )
        means = graph("Div", membership, graph("ReduceSum", membership, _make_int64_array(1)))
        return segments, graph("Add", means, graph("Reciprocal", _cast_to_float(graph, frames)))

    def add_dense_layer(self, x: QuantizedTensor, segments: str, pooling: str) -> QuantizedTensor:
        """Add a dense layer. Its mask is computed per segment; the export repeats it per frame."""
        graph = self.graph
        hidden = self.add_convolution(
            self.add_batch_norm(x), self.make_measured_grid(RELU_ZERO_POINT)
        )
        local = self.add_convolution(hidden, self.make_measured_grid(SIGNED_ZERO_POINT))
        context = graph(
            "Flatten", graph("MatMul", pooling, graph.dequantize_tensor(hidden)), axis=2
        )
        squeezed = graph("Relu", self.add_linear(context, hidden.grid.steps))
        steps = np.append(x.grid.steps, self.make_batch_norm_grid().steps[len(x.grid.steps) :])
        mask = graph("Sigmoid", self.add_linear(squeezed))
        mask = graph("Mul", mask, local.grid.steps / steps[len(x.grid.steps) :])
        masked = graph("Mul", graph.dequantize_tensor(local), graph("Gather", mask, segments))
        grid = QuantizationGrid(steps, SIGNED_ZERO_POINT)
        return QuantizedTensor(
            graph("Concat", x.name, graph.quantize_tensor(masked, grid).name, axis=2), grid
        )

    def add_embedding(self, x: QuantizedTensor, frames: str) -> str:
        graph = self.graph
        mean = graph("ReduceMean", values := graph.dequantize_tensor(x), axes=[1])
        squares = graph("ReduceSumSquare", graph("Sub", values, mean), axes=[1])
        deviation = graph(
            "Sqrt", graph("Div", squares, graph("Sub", _cast_to_float(graph, frames), ONE))
        )
        pooled = graph("Flatten", graph("Concat", mean, deviation, axis=2))
        vector = self.add_linear(pooled, np.tile(x.grid.steps, 2))
        gain, offset = self.pop_batch_norm()
        return graph("Add", graph("Mul", vector, gain), offset)

    def add_batch_norm(self, x: QuantizedTensor) -> QuantizedTensor:
        """Add batch normalisation and ReLU as one quantised depthwise convolution."""
        grid = self.make_measured_grid(RELU_ZERO_POINT, name=self.norms[0].output[0])
        gain, offset = self.pop_batch_norm()
        layer = Layer(gain[:, None, None], offset, {"group": len(gain)}, np.zeros_like(gain))
        return self.graph.add_convolution(x, layer, grid)

    def add_convolution(self, x: QuantizedTensor, grid: QuantizationGrid) -> QuantizedTensor:
        return self.graph.add_convolution(x, self.pop_convolution(), grid)

    def add_linear(self, name: str, steps: Floats | float = 1) -> str:
        layer = self.pop_convolution()
        return self.graph("Gemm", name, layer.weights[..., 0] * steps, layer.bias, transB=1)

    def make_measured_grid(
        self, zero: int, headroom: float = DEEP_HEADROOM, name: str = ""
    ) -> QuantizationGrid:
        """Return a grid for the measured range of `name`, by default the next convolution's output.

        Channels share one step, since one that is quiet on synthetic voices may be loud on speech.
        """
        low, high, _ = self.ranges[name or self.convolutions[0].output[0]]
        limit = max(high.max(), -low.min() if zero == SIGNED_ZERO_POINT else 0)
        return QuantizationGrid.from_limits(np.full_like(high, headroom * limit), zero)

    def make_batch_norm_grid(self) -> QuantizationGrid:
        """Return a grid for the next batch normalisation's input, from its training statistics."""
        mean, variance = (self.arrays[name] for name in self.norms[0].input[3:])
        return QuantizationGrid.from_limits(
            np.abs(mean) + RANGE_DEVIATIONS * np.sqrt(variance), SIGNED_ZERO_POINT
        )

    def pop_convolution(self) -> Layer:
        """Remove and return the next convolution, with time as its first axis."""
        node = self.convolutions.popleft()
        weights, *bias = (self.arrays[name] for name in node.input[1:])
        attributes = {item.name: list(item.ints)[::-1] for item in node.attribute if item.ints}
        return Layer(
            weights.swapaxes(2, -1),
            bias[0] if bias else np.zeros(len(weights), np.float32),
            attributes,
            self.ranges[node.input[0]].mean,
        )

    def pop_batch_norm(self) -> tuple[Floats, Floats]:
        """Remove the next batch normalisation, and return its gain and offset."""
        node = self.norms.popleft()
        scale, bias, mean, variance = (self.arrays[name] for name in node.input[1:])
        gain = scale / np.sqrt(variance + helper.get_node_attr_value(node, "epsilon"))
        return gain, bias - gain * mean


def _make_int64_array(*values: int) -> Integers:
    return np.array(values, np.int64)


def _cast_to_float(graph: GraphBuilder, name: str) -> str:
    return graph("Cast", name, to=onnx.TensorProto.FLOAT)
