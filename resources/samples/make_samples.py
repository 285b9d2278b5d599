#!/usr/bin/env python3
"""Writes the two sample models beside this script, or into the folder given.

Their weights are seeded noise. Their nodes are named and spelled as PyTorch's exporter would, so that they exercise
the import and the passes as a real model does.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OPSET = 17


class Writer:
    """Collects nodes and weights. A `scope` is a module's path, such as "/layer1/conv1"."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.uses: dict[str, int] = {}

    def node(self, scope: str, kind: str, *inputs: str, **attributes: Any) -> str:
        stem = f"{scope}/{kind}"
        count = self.uses[stem] = self.uses.get(stem, -1) + 1
        name = f"{stem}_{count}" if count else stem
        self.nodes.append(helper.make_node(kind, inputs, [f"{name}_output_0"], name, **attributes))
        return f"{name}_output_0"

    def constant(self, scope: str, value: Any, dtype: type = np.int64) -> str:
        return self.node(scope, "Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def weight(self, scope: str, name: str, shape: tuple[int, ...], deviation: float, mean: float = 0) -> str:
        path = f"{scope[1:].replace('/', '.')}.{name}"
        values = self.random.normal(mean, deviation, shape).astype(np.float32)
        self.weights.append(numpy_helper.from_array(values, path))
        return path

    def save(self, path: Path, inputs: list[onnx.ValueInfoProto], output: onnx.ValueInfoProto) -> None:
        self.nodes[-1].output[0] = output.name
        graph = helper.make_graph(self.nodes, path.stem, inputs, [output], self.weights)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8, producer_name="make_samples.py")
        onnx.checker.check_model(model, full_check=True)
        onnx.save(model, path)


def convolution(w: Writer, module: str, number: int, x: str, channels: tuple[int, int], stride: int = 1) -> str:
    """A 3x3 convolution and its batch normalisation."""
    before, after = channels
    conv, norm = f"{module}/conv{number}", f"{module}/bn{number}"
    weight = w.weight(conv, "weight", (after, before, 3, 3), (9 * before) ** -0.5)
    x = w.node(conv, "Conv", x, weight, kernel_shape=[3, 3], pads=[1] * 4, strides=[stride] * 2)
    means = {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}
    statistics = [w.weight(norm, name, (after,), 0.1, mean) for name, mean in means.items()]
    return w.node(norm, "BatchNormalization", x, *statistics, epsilon=1e-5)


def residual_block(w: Writer, scope: str, x: str, channels: int) -> str:
    y = w.node(f"{scope}/relu", "Relu", convolution(w, scope, 1, x, (channels, channels)))
    y = convolution(w, scope, 2, y, (channels, channels))
    return w.node(f"{scope}/relu_1", "Relu", w.node(scope, "Add", y, x))


def write_convnet(path: Path) -> None:
    w = Writer(1)
    x = w.node("/stem/relu", "Relu", convolution(w, "/stem", 1, "image", (3, 32)))
    x = w.node("/stem/pool", "MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    for block in range(2):
        x = residual_block(w, f"/layer1/layer1.{block}", x, 32)
    x = w.node("/down/relu", "Relu", convolution(w, "/down", 1, x, (32, 64), stride=2))
    x = residual_block(w, "/layer2/layer2.0", x, 64)
    x = w.node("", "Flatten", w.node("/avgpool", "GlobalAveragePool", x), axis=1)
    w.node("/fc", "Gemm", x, w.weight("/fc", "weight", (16, 64), 0.125), w.weight("/fc", "bias", (16,), 0.1), transB=1)
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 64, 64])
    w.save(path, [image], helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 16]))


WIDTH, HEADS, HIDDEN, VOCABULARY, POSITIONS = 128, 2, 128, 64, 256


def linear(w: Writer, scope: str, x: str, before: int, after: int) -> str:
    x = w.node(scope, "MatMul", x, w.weight(scope, "weight", (before, after), before**-0.5))
    return w.node(scope, "Add", w.weight(scope, "bias", (after,), 0.1), x)


def layer_norm(w: Writer, scope: str, x: str) -> str:
    scale, bias = w.weight(scope, "weight", (WIDTH,), 0.1, 1), w.weight(scope, "bias", (WIDTH,), 0.1)
    return w.node(scope, "LayerNormalization", x, scale, bias, axis=-1, epsilon=1e-5)


def extent(w: Writer, scope: str, x: str, axis: int) -> str:
    """`x.size(axis)` as a list of one."""
    size = w.node(scope, "Gather", w.node(scope, "Shape", x), w.constant(scope, axis), axis=0)
    return w.node(scope, "Unsqueeze", size, w.constant(scope, [0]))


def view(w: Writer, scope: str, x: str, last: list[int]) -> str:
    """`x.view(x.size(0), x.size(1), *last)`."""
    shape = w.node(scope, "Concat", extent(w, scope, x, 0), extent(w, scope, x, 1), w.constant(scope, last), axis=0)
    return w.node(scope, "Reshape", x, shape)


def attention(w: Writer, scope: str, x: str, mask: str) -> str:
    def heads(name: str, order: list[int]) -> str:
        projected = linear(w, f"{scope}/{name}", x, WIDTH, WIDTH)
        return w.node(scope, "Transpose", view(w, scope, projected, [HEADS, -1]), perm=order)

    query, key, value = heads("query", [0, 2, 1, 3]), heads("key", [0, 2, 3, 1]), heads("value", [0, 2, 1, 3])
    scores = w.node(scope, "MatMul", query, key)
    scores = w.node(scope, "Div", scores, w.constant(scope, (WIDTH / HEADS) ** 0.5, np.float32))
    weights = w.node(scope, "Softmax", w.node(scope, "Add", scores, mask), axis=-1)
    mixed = w.node(scope, "Transpose", w.node(scope, "MatMul", weights, value), perm=[0, 2, 1, 3])
    return linear(w, f"{scope}/output", view(w, scope, mixed, [WIDTH]), WIDTH, WIDTH)


def feed_forward(w: Writer, scope: str, x: str) -> str:
    x = linear(w, f"{scope}/up", x, WIDTH, HIDDEN)
    gelu = f"{scope}/gelu"
    step = w.node(gelu, "Erf", w.node(gelu, "Div", x, w.constant(gelu, 2**0.5, np.float32)))
    x = w.node(gelu, "Mul", x, w.node(gelu, "Add", step, w.constant(gelu, 1, np.float32)))
    return linear(w, f"{scope}/down", w.node(gelu, "Mul", x, w.constant(gelu, 0.5, np.float32)), HIDDEN, WIDTH)


def embeddings(w: Writer, scope: str) -> str:
    words = w.node(f"{scope}/word", "Gather", w.weight(f"{scope}/word", "weight", (VOCABULARY, WIDTH), 1), "input_ids")
    table = w.weight(f"{scope}/position", "weight", (POSITIONS, WIDTH), 1)
    positions = w.node(f"{scope}/position", "Slice", table, w.constant(scope, [0]), extent(w, scope, "input_ids", 1))
    return layer_norm(w, f"{scope}/norm", w.node(scope, "Add", words, positions))


def additive_mask(w: Writer) -> str:
    kept = w.node("", "Cast", w.node("", "Unsqueeze", "attention_mask", w.constant("", [1, 2])), to=TensorProto.FLOAT)
    hidden = w.node("", "Sub", w.constant("", 1, np.float32), kept)
    return w.node("", "Mul", hidden, w.constant("", np.finfo(np.float32).min, np.float32))


def write_transformer(path: Path) -> None:
    w = Writer(2)
    mask = additive_mask(w)
    x = embeddings(w, "/embeddings")
    for layer in range(2):
        scope = f"/encoder/layer.{layer}"
        x = layer_norm(w, f"{scope}/norm1", w.node(scope, "Add", attention(w, f"{scope}/attention", x, mask), x))
        x = layer_norm(w, f"{scope}/norm2", w.node(scope, "Add", feed_forward(w, f"{scope}/mlp", x), x))
    names = ("input_ids", "attention_mask")
    inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "sequence"]) for name in names]
    w.save(path, inputs, helper.make_tensor_value_info("hidden", TensorProto.FLOAT, ["batch", "sequence", WIDTH]))


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    write_convnet(folder / "convnet.onnx")
    write_transformer(folder / "transformer.onnx")
