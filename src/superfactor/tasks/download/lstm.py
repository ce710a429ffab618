"""Rewriting a network's LSTMs for 8-bit arithmetic, which needs no calibration data."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

#: Weights have 7 bits, since an x86 CPU without VNNI adds pairs of products in 16 bits.
MAX_WEIGHT = 63


def quantize_lstms(content: bytes, window_length: int) -> bytes:
    """Return the ONNX model `content` with each LSTM as onnxruntime's DynamicQuantizeLSTM.

    It takes one mono window of `window_length` samples, since a batch would lose accuracy.
    """
    model = onnx.load_from_string(content)
    dimensions = model.graph.input[0].type.tensor_type.shape.dim
    for dimension, size in zip(dimensions, (1, 1, window_length), strict=True):
        dimension.dim_value = size
    initializers = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type != "LSTM":
            continue
        node.op_type, node.domain = "DynamicQuantizeLSTM", "com.microsoft"
        node.input.extend([""] * (8 - len(node.input)))
        for name in node.input[1:3]:
            # The input and recurrent weights become (directions x inputs x gates).
            weights = numpy_helper.to_array(initializers[name]).swapaxes(1, 2)
            scales = np.abs(weights).max(axis=1).clip(1e-12) / np.float32(MAX_WEIGHT)
            quantized = np.rint(weights / scales[:, None]).astype(np.int8)
            initializers[name].CopyFrom(numpy_helper.from_array(quantized, name))
            for suffix, array in ("scale", scales), ("zero", np.zeros_like(scales, np.int8)):
                model.graph.initializer.append(numpy_helper.from_array(array, f"{name}.{suffix}"))
                node.input.append(f"{name}.{suffix}")
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return bytes(model.SerializeToString())
