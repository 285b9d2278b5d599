#!/usr/bin/env python3
"""Times square products of awkward sizes in float16, to show what predicated edges cost.

    tests/bench/squares.py [FIRST LAST]      (2039 to 2048 by default)

Each model is relu(x) @ weight, so the left operand is an internal tensor. The time is that of the product's kernel
alone, after tuning; the error is the whole model's, against NumPy in float64.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from bench import HERE, call, table_line
from onnx import helper, numpy_helper


def write_case(size: int, folder: Path) -> None:
    random = np.random.default_rng(size)
    x = random.standard_normal((size, size)).astype(np.float16)
    weight = (random.standard_normal((size, size)) / np.sqrt(size)).astype(np.float16)
    y = np.maximum(x, 0).astype(np.float64) @ weight.astype(np.float64)
    nodes = [helper.make_node("Relu", ["x"], ["a"]), helper.make_node("MatMul", ["a", "weight"], ["y"])]
    ports = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT16, x.shape)] for name in "xy"]
    graph = helper.make_graph(nodes, "square", ports[0], ports[1], [numpy_helper.from_array(weight, "weight")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "model.onnx")
    onnx.save_tensor(numpy_helper.from_array(x), folder / "input_0.pb")
    onnx.save_tensor(numpy_helper.from_array(y.astype(np.float16)), folder / "output_0.pb")


def measure(size: int, weft: Path) -> tuple[dict[str, Any], float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_case(size, folder)
        source = [folder / "model.onnx", "--target", "cuda", "--cache", folder / "cache", "--json"]
        kernels = json.loads(call([weft, "tune", *source]))["kernels"]
        outputs = json.loads(call([weft, "verify", *source, "--data", folder]))["outputs"]
    return max(kernels, key=lambda kernel: kernel["flops"]), outputs[0]["error"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=int, nargs="?", default=2039)
    parser.add_argument("last", type=int, nargs="?", default=2048)
    parser.add_argument("--weft", type=Path, default=HERE.parent.parent / "build/bin/weft", help="the program")
    options = parser.parse_args()

    print("| Size | Time (µs) | TFLOP/s | Error | Schedule |\n|--:|--:|--:|--:|---|")
    times = []
    for size in range(options.first, options.last + 1):
        kernel, error = measure(size, options.weft)
        times.append(kernel["us"])
        rate = kernel["flops"] / kernel["us"] / 1e6
        print(
            table_line([str(size), f"{times[-1]:.1f}", f"{rate:.0f}", f"{error:.1e}", kernel["schedule"]]), flush=True
        )
    print(f"\nThe slowest takes {max(times) / min(times):.2f} times as long as the fastest.")


if __name__ == "__main__":
    main()
