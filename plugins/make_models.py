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


if __name__ == "__main__":
    main()
