#!/usr/bin/env python3
"""Sweeps each kind of operator over shapes, layouts and types on a GPU, the farthest from its roofline first.

    tests/bench/sweep.py [FAMILY...] [--precision fp16] [--budget 5s]

A case's time is the sum of its kernels, each timed alone. Its floor is the longer of its FLOPs and of the bytes of its
inputs and outputs at the H100's ceilings, plus the time of an empty kernel. A case on an "image" lies between two
pointwise convolutions, which make it channels-last and are not timed. Each family is verified as one model.
"""

import argparse
import json
import math
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from bench import HERE, STORED, call, table_line
from onnx import TensorProto, helper, numpy_helper

EMPTY_KERNEL_US = 1.2


@dataclass(frozen=True)
class Weight:
    shape: Sequence[int]


@dataclass
class Case:
    """One node. Its first operand is an input; of the others, a tuple is an input's shape and a list a constant."""

    operator: str
    shape: tuple[int, ...]
    operands: Sequence[tuple[int, ...] | list[Any] | Weight | None] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    image: bool = False

    def __str__(self) -> str:
        shapes = [self.shape, *(o.shape if isinstance(o, Weight) else o for o in self.operands if o is not None)]
        words = [self.operator, *("×".join(map(str, s)) if isinstance(s, tuple) else str(s) for s in shapes)]
        words += [f"{name}={value}" for name, value in self.attributes.items() if name != "pads"]
        return " ".join(words + ["image"] * self.image)


def reductions() -> Iterator[Case]:
    for shape, axes in [((1 << 24,), [0]), ((8, 1 << 21), [1]), ((1 << 20, 16), [0]), ((1 << 19, 32), [1])]:
        yield Case("ReduceMean", shape, [axes])
    yield Case("ReduceSum", (4096, 4096), [[0]])
    yield Case("ReduceMax", (4096, 4097), [[1]])
    yield Case("ReduceL2", (16384, 768), [[1]])
    yield Case("ArgMax", (64, 151936), attributes={"axis": 1})
    for image in (False, True):
        for size in [(1, 64, 384, 384), (32, 96, 56, 56), (64, 2048, 7, 7)]:
            yield Case("GlobalAveragePool", size, image=image)


def norms() -> Iterator[Case]:
    for rows, columns in [(16384, 768), (131072, 96), (2048, 8192), (8, 1 << 21)]:
        yield Case("LayerNormalization", (rows, columns), [Weight((columns,))])
        yield Case("Softmax", (rows, columns))
    for image in (False, True):
        yield Case("Softmax", (2, 21, 512, 512), attributes={"axis": 1}, image=image)
        for size in [(1, 64, 384, 384), (32, 96, 56, 56)]:
            affine = [Weight(size[1:2])] * 2
            yield Case("InstanceNormalization", size, affine, image=image)
            yield Case("GroupNormalization", size, affine, {"num_groups": 8}, image=image)


def convolution(shape: tuple[int, ...], size: int, groups: int = 1, **attributes: Any) -> Case:
    rank = len(shape) - 2
    reach = (size - 1) * attributes.get("dilations", [1])[0]
    weight = Weight((shape[1], shape[1] // groups, *[size] * rank))
    return Case("Conv", shape, [weight], {"pads": [reach // 2] * 2 * rank, "group": groups, **attributes}, image=True)


def convolutions() -> Iterator[Case]:
    for channels in (16, 48, 64, 256):
        yield convolution((4, channels, 128, 128), 3)
    yield convolution((4, 256, 64, 64), 3, dilations=[12, 12])
    yield convolution((8, 192, 4096), 7, dilations=[3])
    yield convolution((1, 32, 64, 64, 64), 3)
    yield convolution((1, 96, 16, 56, 56), 3, groups=96)
    for groups in (8, 64, 128):
        yield convolution((32, 256, 28, 28), 3, groups)
    for size in (3, 7, 13):
        yield convolution((32, 192, 28, 28), size, groups=192)
    yield convolution((8, 512, 2048), 31, groups=512)
    for size, groups in [(4, 1), (2, 1), (4, 128)]:
        attributes = {"strides": [2, 2], "pads": [size // 2 - 1] * 4, "group": groups}
        yield Case(
            "ConvTranspose", (4, 128, 64, 64), [Weight((128, 128 // groups, size, size))], attributes, image=True
        )


def matmuls() -> Iterator[Case]:
    for rows, depth, columns in [
        (1, 4096, 4096),
        (16, 4096, 11008),
        (65536, 64, 64),
        (64, 262144, 64),
        (4096, 4096, 8),
    ]:
        yield Case("MatMul", (rows, depth), [Weight((depth, columns))])
    yield Case("MatMul", (512, 49, 32), [(512, 32, 49)])
    yield Case("MatMul", (8, 64, 16384), [(8, 16384, 64)])


def movement() -> Iterator[Case]:
    yield Case("Transpose", (4096, 4096))
    yield Case("Transpose", (32, 3, 448, 448), attributes={"perm": [0, 2, 3, 1]})
    yield Case("Transpose", (32, 96, 56, 56), attributes={"perm": [0, 2, 3, 1]})
    yield Case("Concat", (4096, 1023), [(4096, 1025)], {"axis": 1})
    yield Case("CumSum", (256, 8192), [[1]])
    yield Case("TopK", (32, 32000), [[50]])
    yield Case("DFT", (512, 2048, 1), attributes={"onesided": 1})
    for image in (False, True):
        size = (8, 64, 112, 112)
        yield Case("MaxPool", size, attributes={"kernel_shape": [3, 3], "strides": [2, 2]}, image=image)
        yield Case("AveragePool", size, attributes={"kernel_shape": [3, 3], "pads": [1] * 4}, image=image)
        yield Case("Resize", size, [None, [1.0, 1.0, 2.0, 2.0]], {"mode": "linear"}, image=image)
        yield Case("Pad", size, [[0, 0, 1, 1, 0, 0, 1, 1]], {"mode": "reflect"}, image=image)
        yield Case("DepthToSpace", size, attributes={"blocksize": 2, "mode": "CRD"}, image=image)


FAMILIES: dict[str, Callable[[], Iterator[Case]]] = {
    family.__name__: family for family in (reductions, norms, convolutions, matmuls, movement)
}


class Writer:
    """Puts cases side by side in one model. A case's node is named by its number."""

    def __init__(self, element_type: int) -> None:
        self.element_type = element_type
        self.graph = helper.make_graph([], "sweep", [], [])
        self.random = np.random.default_rng(0)

    def operand(self, name: str, operand: tuple[int, ...] | list[Any] | Weight | None) -> str:
        dtype = helper.tensor_dtype_to_np_dtype(self.element_type)
        if isinstance(operand, tuple):
            self.graph.input.append(helper.make_tensor_value_info(name, self.element_type, operand))
        elif isinstance(operand, Weight):
            values = self.random.standard_normal(operand.shape, np.float32) / math.prod(operand.shape) ** 0.25
            self.graph.initializer.append(numpy_helper.from_array(values.astype(dtype), name))
        elif operand is not None:
            constant = np.array(operand, np.int64 if isinstance(operand[0], int) else np.float32)
            self.graph.initializer.append(numpy_helper.from_array(constant, name))
        return "" if operand is None else name

    def model(self) -> onnx.ModelProto:
        model = helper.make_model(self.graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
        return onnx.shape_inference.infer_shapes(model)

    def pointwise(self, source: str, inputs: int, outputs: int, rank: int) -> str:
        weight = self.operand(f"{source}_weight", Weight((outputs, inputs, *[1] * (rank - 2))))
        self.graph.node.append(helper.make_node("Conv", [source, weight], [f"{source}_mixed"], f"{source}_mix"))
        return f"{source}_mixed"

    def add(self, number: int, case: Case) -> None:
        rank, result = len(case.shape), f"y{number}"
        x = self.operand(f"x{number}", (case.shape[0], 8, *case.shape[2:]) if case.image else case.shape)
        if case.image:  # As an input, the convolution's operand would have its channels first.
            self.graph.node.append(helper.make_node("Abs", [x], [f"{x}_inner"], f"{x}_abs"))
            x = self.pointwise(f"{x}_inner", 8, case.shape[1], rank)
        operands = [x]
        operands += [self.operand(f"x{number}_{i}", operand) for i, operand in enumerate(case.operands)]
        results = [result, f"indices{number}"] if case.operator == "TopK" else [result]
        self.graph.node.append(helper.make_node(case.operator, operands, results, str(number), **case.attributes))
        if case.image:
            result = self.pointwise(result, case.shape[1] // case.attributes.get("blocksize", 1) ** 2, 8, rank)
        element_type = TensorProto.INT64 if case.operator == "ArgMax" else self.element_type
        self.graph.output.append(helper.make_tensor_value_info(result, element_type, None))


def elements_moved(model: onnx.ModelProto, number: int, case: Case) -> int:
    graph = model.graph
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
    for value in (*graph.input, *graph.value_info, *graph.output):
        if value.type.tensor_type.HasField("shape"):
            sizes[value.name] = math.prod(dimension.dim_value for dimension in value.type.tensor_type.shape.dim)
    (node,) = (node for node in graph.node if node.name == str(number))
    return sum(sizes.get(name, 0) for name in node.input) + sizes.get(node.output[0], math.prod(case.shape))


def measure(family: str, options: argparse.Namespace, folder: Path) -> list[tuple[float, list[str]]]:
    """A row of the table for each case, after its untuned time over its floor."""
    cases = list(FAMILIES[family]())
    is_half = options.precision == "fp16"
    writer = Writer(TensorProto.FLOAT16 if is_half else TensorProto.FLOAT)
    for number, case in enumerate(cases):
        writer.add(number, case)
    model = writer.model()
    onnx.save(model, folder / "model.onnx")
    source: list[Any] = [folder / "model.onnx", "--target", options.target, "--precision", options.precision, "--json"]
    source += ["--cache", options.cache or folder / "cache"]
    groups = json.loads(call([options.weft, "explain", *source]))["groups"]
    tuned = json.loads(call([options.weft, "tune", *source, "--budget", options.budget]))["kernels"]
    verdict = subprocess.run([options.weft, "verify", *source], capture_output=True, text=True, check=False)
    print(f"{family}: {'verified' if verdict.returncode == 0 else 'FAILS ' + verdict.stderr[-300:]}", flush=True)

    kernels = {kernel["name"]: kernel for kernel in tuned}
    rows = []
    for number, case in enumerate(cases):
        own = [kernels[group["name"]] for group in groups if str(number) in group["nodes"]]
        if not own or not all(kernel["us"] for kernel in own):
            continue
        untuned, best = (sum(kernel[key] for kernel in own) for key in ("untuned_us", "us"))
        arithmetic = sum(kernel["flops"] for kernel in own) / STORED["flops_per_second"]
        memory = elements_moved(model, number, case) * (2 if is_half else 4) / STORED["bytes_per_second"]
        floor = EMPTY_KERNEL_US + 1e6 * max(arithmetic, memory)
        slowest = max(own, key=lambda kernel: kernel["us"])
        times = [f"{time:.1f}" for time in (untuned, best, floor, best / floor)]
        rows.append((untuned / floor, [str(case), *times, f"{slowest['name']}: {slowest['schedule']}"]))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("families", nargs="*", help=f"of {', '.join(FAMILIES)}; by default all")
    parser.add_argument("--weft", type=Path, default=HERE.parent.parent / "build/bin/weft", help="the program")
    parser.add_argument("--target", default="cuda", help="as weft takes it")
    parser.add_argument("--precision", choices=["fp16", "tf32", "fp32"], default="fp16")
    parser.add_argument("--budget", default="10s", help="for tuning each family")
    parser.add_argument("--cache", type=Path, help="weft's cache folder; by default an empty one")
    options = parser.parse_args()
    if unknown := set(options.families) - set(FAMILIES):
        parser.error(f"there is no family {', '.join(sorted(unknown))}")

    rows = []
    for family in options.families or FAMILIES:
        with tempfile.TemporaryDirectory() as folder:
            rows += measure(family, options, Path(folder))
    print("\n| Case | Untuned (µs) | Tuned (µs) | Floor (µs) | Ratio | Slowest kernel |\n|---|--:|--:|--:|--:|---|")
    for _, cells in sorted(rows, reverse=True):
        print(table_line(cells))


if __name__ == "__main__":
    main()
