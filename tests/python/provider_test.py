"""The provider for ONNX Runtime, as a user calls it. wheel.sh runs this."""

import os
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort

import weft

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
ort.register_execution_provider_library("weft", weft.provider_library())
ON_GPU = next(each for each in ort.get_ep_devices() if each.ep_name == "weft").device.type.name == "GPU"
RANDOM = np.random.default_rng(0)


def model_of(text: str, **weights: Any) -> bytes:
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 20, "ai.onnx.ml": 4, "com.microsoft": 1]>' + text
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(values, name) for name, values in weights.items())
    return model.SerializeToString()


def normal(*shape: int) -> Any:
    return RANDOM.standard_normal(shape, np.float32)


LAYER = "g (float[rows, 32] x) => (float[rows, 32] y) { t = MatMul(x, w) y = Tanh(t) }"
W = normal(32, 32) / 6


class Provider(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        # The compiled runtime takes seconds, so the tests share it.
        shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "weft", "runtime")
        shared.mkdir(parents=True, exist_ok=True)
        (self.folder / "runtime").symlink_to(shared)

    def session(self, model: bytes | Path, fallback: bool = False, **options: Any) -> Any:
        settings = ort.SessionOptions()
        settings.log_severity_level = 4
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "0" if fallback else "1")
        settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        providers = [("weft", {"cache": self.folder, "reference": "weft", **options})]
        return ort.InferenceSession(model, settings, providers=providers, enable_fallback=False)

    def libraries(self) -> dict[str, int]:
        return {path.name: path.stat().st_ino for path in self.folder.glob("libraries/*.so")}

    def check(self, session: Any, model: bytes, **inputs: Any) -> None:
        expected = ort.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, inputs)
        for actual, wanted in zip(session.run(None, inputs), expected, strict=True):
            self.assertEqual(actual.shape, wanted.shape)
            if wanted.dtype == np.float32:
                np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)
            else:
                np.testing.assert_array_equal(actual, wanted)

    def test_changing_shapes_compile_twice_and_a_second_start_not_at_all(self) -> None:
        model = model_of(LAYER, w=W)
        session = self.session(model)
        for rows in (3, 3, 5, 1, 16, 9):
            self.check(session, model, x=normal(rows, 32))
        compiled = self.libraries()
        self.assertEqual(len(compiled), 2)

        again = self.session(model)
        inputs = [normal(rows, 32) for rows in range(2, 14)]
        with ThreadPoolExecutor(4) as threads:
            for x, (y,) in zip(inputs, threads.map(lambda x: again.run(None, {"x": x}), inputs), strict=True):
                np.testing.assert_allclose(y, np.tanh(x @ W), atol=1e-5)
        self.assertEqual(self.libraries(), compiled)

        retrained = model_of(LAYER, w=-W)
        self.check(self.session(retrained), retrained, x=normal(3, 32))

    def test_leaves_strings_and_unknown_operators_to_onnx_runtime(self) -> None:
        model = model_of(
            """g (string[n] words) => (float[n, 32] y, string[n] same) {
              ids = ai.onnx.ml.LabelEncoder<keys_strings = ["a", "b"], values_int64s = [1, 2], default_int64 = 0>(words)
              rows = Gather(w, ids)
              t = Tanh(rows)
              distances = com.microsoft.CDist<metric = "sqeuclidean">(t, w)
              size = Shape(t)
              sum = Add(distances, t)
              y = Reshape(sum, size)
              same = Identity(words)
            }""",
            w=W,
        )
        session = self.session(model, fallback=True)
        parts = [each for each in session.get_provider_graph_assignment_info() if each.ep_name == "weft"]
        taken = [sorted(node.op_type for node in part.get_nodes()) for part in parts]
        self.assertEqual(taken, [["Gather", "Tanh"], ["Add", "Reshape", "Shape"]])
        self.check(session, model, words=np.array(["b", "c", "a"], dtype=object))

    def test_values_of_the_first_run_are_not_compiled_in(self) -> None:
        model = model_of(
            """g (float[6] x, int64[2] shape, bool negate) => (float[a, b] y, int64[1, c] found) {
              t = If(negate) <then_branch = yes () => (float[6] u) { u = Mul(x, w) },
                              else_branch = no () => (float[6] v) { v = Relu(x) }>
              y = Reshape(t, shape)
              found = NonZero(t)
            }""",
            w=-np.arange(6, dtype=np.float32),
        )
        session = self.session(model, reference="onnxruntime")  # It must take the provider's copy of the model.
        for shape, negate in (([2, 3], True), ([6, 1], False), ([3, 2], True)):
            self.check(session, model, x=normal(6), shape=np.array(shape), negate=np.array(negate))
        self.assertEqual(len(self.libraries()), 1)
        with self.assertRaisesRegex(Exception, "Reshape"):
            session.run(None, {"x": normal(6), "shape": np.array([4, 2]), "negate": np.array(True)})
        self.check(session, model, x=normal(6), shape=np.array([1, 6]), negate=np.array(False))

    def test_takes_a_project_and_bound_memory(self) -> None:
        path, project = self.folder / "m.onnx", self.folder / "m.weftproj"
        path.write_bytes(model_of(LAYER, w=W))
        weft.explain(path, dims={"rows": (1, 40)}, split=["t"], save=project, cache=self.folder, progress=False)
        session = self.session(path, project=project)
        device = "cuda" if ON_GPU else "cpu"
        for rows in (2, 40):
            x = normal(rows, 32)
            given = ort.OrtValue.ortvalue_from_numpy(x, device)
            y = ort.OrtValue.ortvalue_from_shape_and_type(x.shape, np.float32, device)
            binding = session.io_binding()
            binding.bind_ortvalue_input("x", given)
            binding.bind_ortvalue_output("y", y)
            session.run_with_iobinding(binding)
            np.testing.assert_allclose(y.numpy(), np.tanh(x @ W), atol=1e-5)
        (library,) = self.libraries()
        self.assertIn(b"tanh_", (self.folder / "libraries" / library).read_bytes().replace(b"matmul_tanh_", b""))

    def test_refuses_an_index_outside_its_table(self) -> None:
        text = "g (int32[2] ids) => (float[32, 2] y) { wide = Cast<to = 7>(ids) y = Gather<axis = -1>(w, wide) }"
        model = model_of(text, w=W[:, :20])
        session = self.session(model)
        self.check(session, model, ids=np.array([19, -20], np.int32))
        for index in (20, -21):
            with self.assertRaisesRegex(Exception, f"'ids' has the index {index}, .* has 20 rows"):
                session.run(None, {"ids": np.array([0, index], np.int32)})

    def test_names_a_bad_option(self) -> None:
        with self.assertRaisesRegex(Exception, "no option 'precison'"):
            self.session(model_of(LAYER, w=W), precison="fp16")
        with self.assertRaisesRegex(Exception, "fp17"):
            self.session(model_of(LAYER, w=W), fallback=True, precision="fp17")


if __name__ == "__main__":
    unittest.main()
