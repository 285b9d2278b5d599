"""Writes the small models that use the example plugins, beside this file."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

DOMAIN = "com.example"


def save(name: str, nodes: list[onnx.NodeProto], width: int, weights: dict[str, tuple[int, ...]]) -> None:
    """Saves a model from x[batch, width] to y, with seeded positive weights."""
    random = np.random.default_rng(0)
    initializers = [
        numpy_helper.from_array(random.uniform(0.05, 0.5, shape).astype(np.float32), key)
        for key, shape in weights.items()
    ]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", width])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(DOMAIN, 1)]
    model = helper.make_model(
        helper.make_graph(nodes, name, [x], [y], initializers), opset_imports=opsets, ir_version=8
    )
    onnx.save(model, Path(__file__).with_name(f"{name}.onnx"))


def save_tutorial(name: str, text: str) -> None:
    """Saves a model that is given in ONNX's text syntax. Its inputs whose names begin with `w` become weights."""
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>' + text)
    random = np.random.default_rng(0)
    for port in [port for port in model.graph.input if port.name.startswith("w")]:
        shape = [dimension.dim_value for dimension in port.type.tensor_type.shape.dim]
        model.graph.initializer.append(
            numpy_helper.from_array(random.normal(0, 0.2, shape).astype(np.float32), port.name)
        )
        model.graph.input.remove(port)
    for node in model.graph.node:
        node.name = f"{node.op_type}_{node.output[0]}"
    onnx.save(model, Path(__file__).parent / "tutorial" / f"{name}.onnx")


def main() -> None:
    snake = [
        helper.make_node("MatMul", ["x", "weight"], ["hidden"], "project"),
        helper.make_node("Snake", ["hidden", "alpha"], ["y"], "snake", domain=DOMAIN),
    ]
    save("snake", snake, 16, {"weight": (16, 24), "alpha": (24,)})
    nearest = [
        helper.make_node("Relu", ["x"], ["points"], "relu"),
        helper.make_node("NearestDistance", ["points", "centres"], ["distance"], "nearest", domain=DOMAIN),
        helper.make_node("Sqrt", ["distance"], ["y"], "root"),
    ]
    save("nearest", nearest, 32, {"centres": (250, 32)})
    save("softmax_warp", [helper.make_node("Softmax", ["x"], ["y"], "softmax")], 100, {})
    save_tutorial(
        "classifier",
        """classifier (float[16, 32] x, float[32, 32] w, float[32] w_bias, float[32] w_scale) => (float[16, 32] y) {
          projected = MatMul(x, w)
          scaled = Mul(projected, w_scale)
          shifted = Add(scaled, w_bias)
          hidden = Relu(shifted)
          y = Softmax(hidden)
        }""",
    )
    # The weight is computed, so that the file stays small.
    save_tutorial(
        "matmul",
        """matmul (float16[4096, 4096] x) => (float16[4096, 4096] y)
          <float first = {0}, float last = {4096}, float step = {1}, float scale = {0.02}, int64[1] axis = {1}> {
          numbers = Range(first, last, step)
          column = Unsqueeze(numbers, axis)
          angles = Mul(column, numbers)
          sines = Sin(angles)
          small = Mul(sines, scale)
          weight = Cast<to = 10>(small)
          y = MatMul(x, weight)
        }""",
    )


if __name__ == "__main__":
    main()
