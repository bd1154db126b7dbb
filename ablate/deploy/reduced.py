"""An ONNX network in FP16 or INT8. Decoding stays in FP32: past 1,024, FP16 cannot tell a pixel from its half."""

import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ..boxes.detections import Array
from .sessions import import_onnxruntime

_LAYERS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
# Between two layers, these keep the precision of their inputs. Norms and the like are left in FP32.
_PASSING = frozenset({"Add", "Concat", "HardSigmoid", "HardSwish", "MaxPool", "Mul", "Relu", "Resize", "Sigmoid"})


def to_fp16(network: bytes) -> bytes:
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    model = _without_copies(onnx.load_from_string(network))
    graph, inner = model.graph, _inner_nodes(model.graph)
    weights = {each.name: each for each in graph.initializer if each.data_type == TensorProto.FLOAT}
    halves: dict[str, str] = {}  # the name of each tensor's FP16 form
    lacking: set[str] = set()  # those that have no FP32 form yet
    nodes, new_weights = [], []

    def half(name: str) -> str:
        if name not in halves:
            halves[name] = f"{name}/fp16"
            if name in weights:
                new_weights.append(numpy_helper.from_array(_halved(numpy_helper.to_array(weights[name])), halves[name]))
            else:
                nodes.append(helper.make_node("Cast", [name], [halves[name]], to=TensorProto.FLOAT16))
        return halves[name]

    def restore(names: Iterable[str]) -> None:
        for name in sorted(lacking.intersection(names)):
            nodes.append(helper.make_node("Cast", [halves[name]], [name], to=TensorProto.FLOAT))
            lacking.remove(name)

    for index, node in enumerate(graph.node):
        values = [name for name in node.input[: 1 if node.op_type == "Resize" else None] if name]
        passes = index in inner and node.op_type in _PASSING and halves.keys() >= set(values) and not node.output[1:]
        if passes or (node.op_type in _LAYERS and not weights.keys().isdisjoint(values)):
            node.input[: len(values)] = [half(name) for name in values]
            lacking.add(output := node.output[0])
            node.output[0] = halves[output] = f"{output}/fp16"
        else:
            restore(_reads(node))
        nodes.append(node)
    restore(output.name for output in graph.output)
    used = {name for node in nodes for name in _reads(node)}
    kept = [each for each in graph.initializer if each.name in used]
    model.graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, kept + new_weights))
    return model.SerializeToString()


def to_int8(network: bytes, canvases: Iterable[Array]) -> bytes:
    """Static quantisation, with the ranges that `canvases`, each [B, H, W, 3], give. The last layers stay in FP32."""
    import onnx

    import_onnxruntime()
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = ({"images": batch} for batch in canvases)

        def get_next(self) -> dict[str, Array] | None:
            return next(self.feeds, None)

    model = _without_copies(onnx.load_from_string(network))
    nodes, inner = model.graph.node, _inner_nodes(model.graph)
    kinds = ["Add", "Conv", "Gemm", "MatMul", "MaxPool", "Relu", "Resize"]
    for index, node in enumerate(nodes):
        node.name = f"node {index}"  # the quantiser goes by names, which ONNX does not require
    logging.disable(logging.WARNING)  # its advice to pre-process goes to the root logger
    try:
        with tempfile.TemporaryDirectory() as scratch:
            quantization.quantize_static(
                model,
                path := Path(scratch, "int8.onnx"),
                Reader(),
                op_types_to_quantize=kinds,
                nodes_to_quantize=[nodes[index].name for index in sorted(inner) if nodes[index].op_type in kinds],
                per_channel=True,
                reduce_range=True,  # 7-bit weights: sums of 8-bit products saturate on CPUs without VNNI
                activation_type=quantization.QuantType.QUInt8,
            )
            return path.read_bytes()
    finally:
        logging.disable(logging.NOTSET)


def _inner_nodes(graph: Any) -> set[int]:
    """The indices of the layers that feed another layer, and of the nodes between two layers."""
    after: set[str] = set()
    for node in graph.node:
        if node.op_type in _LAYERS or (node.op_type != "Shape" and not after.isdisjoint(node.input)):
            after.update(node.output)
    before: set[str] = set()
    for node in reversed(graph.node):
        # A second stage reads features where the first one's boxes say. Those boxes are decoded, not features.
        if node.op_type in _LAYERS or (node.op_type != "Shape" and not before.isdisjoint(node.output)):
            before.update(node.input[: 1 if node.op_type in ("Gather", "GridSample", "RoiAlign") else None])
    return {index for index, node in enumerate(graph.node) if node.output[0] in after and node.output[0] in before}


def _without_copies(model: Any) -> Any:
    """Exporters pass a weight that is used twice through `Identity`, which hides that it is a weight."""
    weights = {each.name for each in model.graph.initializer}
    copies = [node for node in model.graph.node if node.op_type == "Identity" and node.input[0] in weights]
    originals = {node.output[0]: node.input[0] for node in copies}
    for node in model.graph.node:
        node.input[:] = [originals.get(name, name) for name in node.input]
    return model


def _reads(node: Any) -> list[str]:
    """Its inputs, and what the graphs within it read."""
    return [
        *node.input,
        *(name for attribute in node.attribute for inner in attribute.g.node for name in _reads(inner)),
    ]


def _halved(values: Array) -> Array:
    largest = np.finfo(np.float16).max
    return np.clip(values, -largest, largest).astype(np.float16)
