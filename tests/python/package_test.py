"""The installed package, as a user calls it. wheel.sh runs this."""

import contextlib
import io
import json
import tempfile
import unittest
import warnings
from pathlib import Path

import numpy as np

import weft

PLUGINS = Path(__file__).resolve().parents[2] / "plugins"


def field(number: int, *parts: bytes | str | int) -> bytes:
    """One of protobuf's, under 128 bytes long."""
    if isinstance(parts[0], int):
        return bytes([number << 3, parts[0]])
    body = b"".join(part.encode() if isinstance(part, str) else bytes(part) for part in parts)
    return bytes([number << 3 | 2, len(body)]) + body


class Proto:
    """Stands for an onnx.ModelProto: y = OPERATOR(x, b), for float32 x[rows] and b[1]."""

    def __init__(self, operator: str, b: float = 10) -> None:
        self.operator = operator
        self.b = b

    def SerializeToString(self) -> bytes:
        rows = field(2, field(1, field(1, 1), field(2, field(1, field(2, "rows")))))
        node = field(1, field(1, "x"), field(1, "b"), field(2, "y"), field(4, self.operator))
        weight = field(5, field(1, 1), field(2, 1), field(8, "b"), field(9, np.float32(self.b).tobytes()))
        ports = field(11, field(1, "x"), rows) + field(12, field(1, "y"), rows)
        return field(1, 8) + field(8, field(2, 17)) + field(7, node, weight, ports)


class Package(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.x = np.arange(3, dtype=np.float32)

    def test_compiles_a_range_and_then_loads_it_from_the_cache(self) -> None:
        model = weft.compile(Proto("Add"), target="cpu", dims={"rows": (1, 8)})
        self.assertEqual(model.inputs[0].shape, (("rows", 1, 8),))
        self.assertEqual(model.run({"x": self.x})[0].tolist(), [10, 11, 12])
        with contextlib.redirect_stderr(io.StringIO()) as notes:
            again = weft.compile(Proto("Add"), target="cpu", dims={"rows": (1, 8)})
        self.assertNotIn("compiled", notes.getvalue())
        self.assertIs(type(again), type(model))
        self.assertEqual(again.run({"x": self.x[:1]})[0].tolist(), [10])

    def test_other_weights_and_shapes_get_another_library(self) -> None:
        for b, x in ((1, self.x), (2, self.x), (2, self.x[:2])):
            model = weft.compile(Proto("Add", b), target="cpu", data={"x": x, "y": x + b})
            self.assertEqual(model.run({"x": x})[0].tolist(), (x + b).tolist())

    def test_tunes_into_a_project_that_compiles_and_exports(self) -> None:
        path, project = self.folder / "-a model.onnx", self.folder / "p.weftproj"
        path.write_bytes(Proto("Mul").SerializeToString())
        weft.tune(path, target="cpu", dims={"rows": 3}, budget="1h", save=project)
        self.assertEqual(json.loads(project.read_text())["settings"]["dimensions"], {"rows": "3"})
        self.assertEqual(weft.compile(project, budget=60).run({"x": self.x})[0].tolist(), [0, 10, 20])
        self.assertTrue(weft.export(project, self.folder / "out", name="net")["check"]["passed"])
        self.assertTrue((self.folder / "out" / "libnet.so").exists())
        self.assertEqual(len(weft.bench(project)["kernels"]), 1)

    def test_options_reach_the_compiler(self) -> None:
        inspected = weft.inspect(weft.sample("transformer"), shapes={"input_ids": [(1, 2, 4), 16]})
        self.assertEqual([(each["min"], each["max"]) for each in inspected["dimensions"]], [(1, 4), (16, 16)])
        snake = {"target": "sim", "plugins": [PLUGINS / "snake.weft"], "dims": {"batch": 2}}
        (group,) = weft.explain(PLUGINS / "snake.onnx", **snake)["groups"]
        split = weft.explain(PLUGINS / "snake.onnx", split=[group["tensors"][0]], **snake)
        self.assertEqual(len(split["groups"]), 2)

    def test_quantises(self) -> None:
        (port,) = weft.inspect(weft.sample("convnet"))["inputs"]
        images = {port["name"]: np.random.default_rng(0).standard_normal((4, *port["shape"][1:]), np.float32)}
        path = self.folder / "int8.onnx"
        report = weft.quantise(weft.sample("convnet"), path, to="int8", calibrate=images, smoothing=False, target="cpu")
        self.assertLess(report["error"], 0.1)
        self.assertIn("QuantizeLinear", weft.inspect(path)["operators"])

    def test_verify_reports_a_difference(self) -> None:
        for y, passed in ((self.x + 10, True), (self.x, False)):
            self.assertEqual(weft.verify(Proto("Add"), target="sim", data={"x": self.x, "y": y})["passed"], passed)

    def test_messages_become_exceptions_and_warnings(self) -> None:
        with self.assertRaisesRegex(weft.UnsupportedError, r"(?s)^the model needs.*Frobnicate"):
            weft.compile(Proto("Frobnicate"))
        self.assertEqual(weft.inspect(Proto("Frobnicate"))["unsupported"][0]["type"], "Frobnicate")
        with self.assertRaisesRegex(weft.Error, "no open dimension `rose`") as caught:
            weft.compile(Proto("Add"), dims={"rose": 1})
        self.assertEqual(caught.exception.status, 2)
        with self.assertRaisesRegex(weft.Error, "differs from the expected outputs"):
            weft.compile(Proto("Sub"), target="cpu", data={"x": self.x, "y": self.x})
        with self.assertRaisesRegex(TypeError, "precison"):
            weft.explain(Proto("Add"), precison="fp16")

        (self.folder / "m.onnx").write_bytes(Proto("Add").SerializeToString())
        project = self.folder / "p.weftproj"
        project.write_text('{"format": "weft-project", "version": 1, "model": "m.onnx", "setings": {}}')
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            weft.explain(project, target="sim")
        self.assertIn("`setings` is unknown", str(seen[0].message))
        self.assertEqual(seen[0].filename, __file__)


if __name__ == "__main__":
    unittest.main()
