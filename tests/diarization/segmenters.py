"""Small segmentation models whose answers are known."""

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from xvecflow.diarization.segmentation.network import SegmentationNetwork


def tiny_network(seed=0):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return SegmentationNetwork(
            bands=2, channels=3, lstm_size=2, lstm_layers=2, dense_sizes=(3,)
        )


def loudness_onnx(least=0.002, classes=7, batch="chunks"):
    """The bytes of a model that hears its first speaker wherever the level is over `least`."""
    gains, biases = np.zeros((1, classes), "f4"), np.full(classes, -50, "f4")
    gains[0, 1], biases[:2] = 10 / least, (10, 0)
    graph = helper.make_graph(
        [
            helper.make_node("Abs", ["x"], ["size"]),
            helper.make_node("AveragePool", ["size"], ["level"], kernel_shape=[991], strides=[270]),
            helper.make_node("Transpose", ["level"], ["rows"], perm=[0, 2, 1]),
            helper.make_node("MatMul", ["rows", "gains"], ["scaled"]),
            helper.make_node("Add", ["scaled", "biases"], ["y"]),
        ],
        "loudness",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [batch, 1, "samples"])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(gains, "gains"), numpy_helper.from_array(biases, "biases")],
    )
    versions = {"opset_imports": [helper.make_opsetid("", 17)], "ir_version": 8}
    model: onnx.ModelProto = helper.make_model(graph, **versions)
    return model.SerializeToString()
