"""Models behind a real tritonserver. run.sh runs this. WEFT_REQUESTS changes the size of the load."""

import functools
import os
import tempfile
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import models
import numpy as np
import onnx.parser
import onnxruntime
from server import CLIENTS, THREADS, Client, Server, limit_threads, on_clients
from tritonclient.utils import InferenceServerException

import weft


def relative_error(actual: Any, expected: Any) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def sentence(length: int, rows: int = 1, seed: int = 0) -> dict[str, Any]:
    ids = np.random.default_rng(seed).integers(1000, 30000, (rows, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


MALFORMED = [
    (sentence(200), "outside its range"),
    (sentence(8) | {"attention_mask": np.ones((1, 9), np.int64)}, "attention_mask"),
    (sentence(8) | {"input_ids": np.ones((1, 8), np.float32)}, "input_ids"),
    ({"input_ids": np.ones((1, 8), np.int64)}, "expected 3 inputs"),
    (sentence(8) | {"input_ids": np.full((1, 8), 30522, np.int64)}, "has 30522 rows"),
    (sentence(4, rows=17), "batch-size must be <= 16"),
]


class Serving(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.repository = self.folder / "repository"

    def export(self, model: Any, name: str, **options: Any) -> None:
        weft.export(model, self.repository, name=name, triton=True, target="cpu", progress=False, **options)

    def export_scaling(self, factor: int) -> None:
        text = f"g (float[n] x) => (float[n] y) {{ k = Constant<value = float {{{factor}}}>() y = Mul(x, k) }}"
        self.export(
            onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 20]>' + text), "net", dims={"n": (1, 8)}
        )

    def test_minilm_under_load(self) -> None:
        dims = {"batch_size": (1, 16), "sequence_length": (1, 128)}
        self.export(models.minilm(), "minilm", dims=dims)
        limit_threads(self.repository / "minilm")
        reference = onnxruntime.InferenceSession(models.minilm(), providers=["CPUExecutionProvider"])
        good = [sentence(4 + seed % 37, 1 + (seed % 10 == 0), seed) for seed in range(185)]
        expected = [reference.run(None, inputs)[0] for inputs in good]
        library = weft.compile(models.minilm(), target="cpu", dims=dims, threads=THREADS, progress=False)

        def send(server: Server, count: int, number: int, protocol: str) -> tuple[int, float]:
            errors = []
            with Client(server, protocol) as client:
                for i in range(number, count, CLIENTS):
                    if i % 41 == 40:
                        inputs, complaint = MALFORMED[i // 41 % len(MALFORMED)]
                        with self.assertRaisesRegex(InferenceServerException, complaint):
                            client.infer("minilm", inputs, "last_hidden_state")
                    else:
                        actual = client.infer("minilm", good[i % len(good)], "last_hidden_state")
                        errors.append(relative_error(actual, expected[i % len(good)]))
            return len(errors), max(errors)

        # The server and the library take turns, so that both see the same machine.
        count, rounds = int(os.environ.get("WEFT_REQUESTS", "20000")), 10
        memory, answered, served, alone = [], [], np.zeros(2), np.zeros(2)
        with Server(self.repository) as server:
            for _ in range(rounds):
                served -= time.monotonic(), server.processor_seconds()
                answered += on_clients(functools.partial(send, server, count // rounds))
                served += time.monotonic(), server.processor_seconds()
                memory.append(server.resident_bytes())
                alone -= time.monotonic(), time.process_time()
                for inputs in good:
                    library.run(inputs)
                alone += time.monotonic(), time.process_time()
            with Client(server, "http") as client:
                (statistics,) = client.connection.get_inference_statistics("minilm")["model_stats"]

        error, total = max(each for _, each in answered), sum(each for each, _ in answered)
        by_clock, by_processor = (total / served) / (rounds * len(good) / alone)
        print(
            f"\n{total} answers of {count} requests in {statistics['execution_count']} runs, with errors up to "
            f"{error:.1e}. {total / served[0]:.0f} a second: {by_clock:.0%} of the library's own by the clock, and "
            f"{by_processor:.0%} by processor time. Memory in MB: {[each >> 20 for each in memory]}"
        )
        self.assertLess(error, 1e-4)
        self.assertLess(statistics["execution_count"], total)
        self.assertLess(memory[-1], memory[rounds // 2] * 1.03)

    def test_a_request_that_fails_while_it_runs_harms_no_other_in_its_batch(self) -> None:
        # A negative value becomes an extent, which fails the run that has it.
        text = """g (int64[n] x) => (int64[n] y) {
          least = ReduceMin(x) zeros = ConstantOfShape<value = int64[1] {0}>(least) sum = ReduceSum(zeros)
          y = Add(x, sum) }"""
        model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 20]>' + text)
        weft.export(model, self.repository, name="net", triton=True, target="cpu", dims={"n": (1, 16)}, progress=False,
                    data={"x": np.array([3])})  # fmt: skip
        path = self.repository / "net/config.pbtxt"
        path.write_text(path.read_text().replace("batching { }", "batching { max_queue_delay_microseconds: 500000 }"))

        def send(number: int, protocol: str) -> Any:
            with Client(server, protocol) as client:
                try:
                    return client.infer("net", {"x": np.array([[number or -1]])}, "y").item()
                except InferenceServerException as error:
                    return str(error)

        with Server(self.repository) as server:
            refusal, *answers = on_clients(send)
        self.assertIn("negative", refusal)
        self.assertEqual(answers, list(range(1, CLIENTS)))

    def test_a_new_version_loads_under_traffic(self) -> None:
        self.export_scaling(2)
        failed = threading.Event()

        def send(number: int, protocol: str) -> list[float]:
            factors: list[float] = []
            with Client(server, protocol) as client:
                while factors[-50:] != [3] * 50 and not failed.is_set():
                    factors.append(
                        client.infer("net", {"x": np.array([[number + 1]], np.float32)}, "y").item() / (number + 1)
                    )
                    time.sleep(0.02)
            return factors

        with Server(self.repository) as server, ThreadPoolExecutor(1) as background:
            traffic = background.submit(on_clients, send)
            try:
                self.export_scaling(3)
                seen = traffic.result(120)
            finally:
                failed.set()
        for factors in seen:
            self.assertEqual((set(factors), factors), ({2, 3}, sorted(factors)))

    def test_two_servers_answer_a_client_that_retries_when_one_is_killed(self) -> None:
        self.export_scaling(2)

        def send(number: int, protocol: str) -> int:
            retries = 0
            with Client(first, protocol) as one, Client(second, protocol) as other:
                for i in range(60):
                    if (number, i) == (0, 20):
                        first.process.kill()
                    preferred, spare = (one, other) if i % 2 else (other, one)
                    try:
                        y = preferred.infer("net", {"x": np.array([[i]], np.float32)}, "y")
                    except Exception:
                        retries += 1
                        y = spare.infer("net", {"x": np.array([[i]], np.float32)}, "y")
                    self.assertEqual(y.tolist(), [[2 * i]])
            return retries

        with Server(self.repository) as first, Server(self.repository, 8010) as second:
            self.assertGreater(sum(on_clients(send)), 0)
