"""Checks exported libraries on a real GPU, as PyTorch calls them: on_gpu.py WEFT [unittest's options]

It needs PyTorch with CUDA, and onnx. The tests with the mock driver cannot show that a real one agrees.
"""

import ctypes
import importlib
import subprocess
import sys
import tempfile
import threading
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import torch

WEFT = sys.argv.pop(1)
FOLDER = tempfile.TemporaryDirectory()
sys.path.insert(0, FOLDER.name)
PER_THREAD_STREAM = 2
SECOND = 1_500_000_000  # In the GPU's cycles, roughly.
WIDTH = 256
WEIGHTS = {name: np.random.default_rng(ord(name)).standard_normal((WIDTH, WIDTH), np.float32) / 16 for name in "uv"}
BRANCHES = f"""(float[8,{WIDTH}] a, float[8,{WIDTH}] b) => (float[8,{WIDTH}] y, float[8,{WIDTH}] z) {{
    p = MatMul(a, u) y = MatMul(p, v) q = MatMul(b, v) z = MatMul(q, u) }}"""
RESHAPE = "(float[6] x, int64[2] sizes) => (float[?,?] y) {r = Reshape(x, sizes) y = Neg(r)}"


def export(name: str, graph: str, *options: str) -> Any:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, key) for key, array in WEIGHTS.items())
    path = Path(FOLDER.name, f"{name}.onnx")
    onnx.save(model, path)
    subprocess.run([WEFT, "export", path, "--target", "cuda", "-o", FOLDER.name, *options], check=True)
    importlib.invalidate_caches()
    return importlib.import_module(name)


def capture(run: Callable[[], Any], **options: Any) -> tuple[Any, Any]:
    graph = torch.cuda.CUDAGraph(**options)
    with torch.cuda.graph(graph):
        outputs = run()
    return graph, outputs


def count_roots(graph: Any) -> int:
    count = ctypes.c_size_t()
    ctypes.CDLL("libcuda.so.1").cuGraphGetRootNodes(ctypes.c_void_p(graph.raw_cuda_graph()), None, ctypes.byref(count))
    return count.value


class Branches(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        cls.net = export("branches", BRANCHES)

    net: Any

    def setUp(self) -> None:
        self.model = self.net.Model()
        self.a, self.b = torch.randn(2, 8, WIDTH, device="cuda")

    def check(self, y: Any, a: Any) -> None:
        expected = a.double().cpu().numpy() @ WEIGHTS["u"] @ WEIGHTS["v"]
        np.testing.assert_allclose(y.cpu().numpy(), expected, atol=1e-4)

    def test_stay_apart_in_a_capture(self) -> None:
        graph, _ = capture(lambda: self.model.run({"a": self.a, "b": self.b}), keep_graph=True)
        self.assertEqual(count_roots(graph), 2)

    def test_follow_and_precede_the_callers_captured_work(self) -> None:
        def run() -> Any:
            torch.cuda._sleep(SECOND // 100)
            return self.model.run({"a": self.a + 1, "b": self.b})[0] * 2

        graph, y = capture(run)
        for _ in range(3):
            self.a.normal_()
            graph.replay()
            self.check(y / 2, self.a + 1)

    def test_runs_on_two_threads_own_streams_follow_each_other(self) -> None:
        ends = [torch.cuda.Event(), torch.cuda.Event()]
        results = []

        def run(number: int) -> None:
            with torch.cuda.stream(torch.cuda.ExternalStream(PER_THREAD_STREAM)):
                torch.cuda._sleep(0 if number else SECOND)
                results.append(self.model.run({"a": self.a, "b": self.b})[0])
                ends[number].record()

        torch.cuda.synchronize()
        run(0)
        thread = threading.Thread(target=run, args=(1,))
        thread.start()
        thread.join()
        ends[1].synchronize()
        self.check(results[0], self.a)
        self.assertTrue(ends[0].query())


class FixedInput(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        cls.net = export("fixed", RESHAPE, "--bind", "sizes=2,3")

    net: Any

    def setUp(self) -> None:
        self.model = self.net.Model()
        self.x = torch.arange(6.0, device="cuda")
        self.forms = (np.array([2, 3]), torch.tensor([2, 3], device="cuda"))

    def run_with(self, sizes: Any) -> Any:
        return self.model.run({"x": self.x, "sizes": sizes})[0]

    def test_can_be_captured(self) -> None:
        for sizes in self.forms:
            graph, y = capture(lambda sizes=sizes: self.run_with(sizes))  # type: ignore[misc]
            self.x += 1
            graph.replay()
            self.assertTrue(torch.equal(y, -self.x.view(2, 3)))

    def test_makes_no_run_wait(self) -> None:
        for sizes in self.forms:
            self.run_with(sizes)
            torch.cuda._sleep(SECOND)
            self.run_with(sizes)
            self.assertFalse(torch.cuda.current_stream().query())
            torch.cuda.synchronize()

    def test_other_values_are_refused(self) -> None:
        wrong = torch.tensor([3, 2], device="cuda")
        for sizes in (np.array([3, 2]), wrong):
            self.assertRaisesRegex(self.net.Error, "determines a shape", self.run_with, sizes)
        self.run_with(self.forms[1])
        self.run_with(wrong)
        torch.cuda.synchronize()
        self.assertRaisesRegex(self.net.Error, "an earlier run", self.run_with, self.forms[1])


class Arithmetic(unittest.TestCase):
    def test_sine_and_cosine_hold_for_any_argument(self) -> None:
        x = np.arange(0, 1 << 32, 65521, dtype=np.uint32).view(np.float32)
        x = x[np.isfinite(x)]
        graph = f"(float[{x.size}] x) => (float[{x.size}] s, float[{x.size}] c) {{s = Sin(x) c = Cos(x)}}"
        results = export("waves", graph).Model().run({"x": torch.from_numpy(x).cuda()})
        for result, function in zip(results, (np.sin, np.cos), strict=True):
            np.testing.assert_allclose(result.cpu().numpy(), function(x.astype(np.float64)), rtol=0, atol=2e-7)

    def test_an_index_beyond_32_bits_does_not_wrap(self) -> None:
        model = export("lookup", "(float[8] x, int64[2] i) => (float[2] y) {y = Gather(x, i)}").Model()
        indices = torch.tensor([(1 << 32) + 3, 3], device="cuda")
        self.assertEqual(model.run({"x": torch.arange(8.0, device="cuda"), "i": indices})[0].tolist(), [7, 3])

    def test_a_bool_of_any_byte_is_true(self) -> None:
        model = export("truth", "(bool[3] b) => (float[3] y, bool[3] n) {y = Cast<to=1>(b) n = Not(b)}").Model()
        y, negated = model.run({"b": torch.tensor([255, 0, 1], dtype=torch.uint8, device="cuda").view(torch.bool)})
        self.assertEqual((y.tolist(), negated.tolist()), ([1, 0, 1], [False, True, False]))


if __name__ == "__main__":
    unittest.main()
