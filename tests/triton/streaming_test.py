"""SmolLM2 behind a real tritonserver, against ONNX Runtime's tokens. run.sh runs this."""

import tempfile
import unittest
from pathlib import Path
from typing import Any

import models
import numpy as np
import onnxruntime
from server import CLIENTS, Client, Server, limit_threads, on_clients
from tokenizers import Tokenizer
from tritonclient.utils import InferenceServerException

import weft

CONTEXT, SEQUENCES = 512, 8
GOING, STOP_TOKEN, MAX_NEW_TOKENS = range(3)
TEXTS = ["The capital of France is", "One, two, three,", "def add(a, b):", "Water boils at " * 90]


def greedy(session: Any, prompt: list[int], count: int) -> list[int]:
    cache = {port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in session.get_inputs()[2:]}
    tokens, new = list(prompt), prompt
    for _ in range(count):
        inputs = {"input_ids": np.array([new]), "attention_mask": np.ones((1, len(tokens)), np.int64)}
        logits, *present = session.run(None, inputs | cache)
        cache, new = dict(zip(cache, present, strict=True)), [int(logits[0, -1].argmax())]
        tokens += new
    return tokens[len(prompt) :]


def request(prompt: list[int], count: int, **more: Any) -> dict[str, Any]:
    return {"input_ids": np.array(prompt, np.int32), "max_new_tokens": np.array([count], np.int32), **more}


class Streaming(unittest.TestCase):
    server: Server
    tokenizer: Any
    prompts: list[list[int]]
    expected: list[list[int]]

    @classmethod
    def setUpClass(cls) -> None:
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        path = models.write_smollm2(folder)
        options: Any = {"target": "cpu", "context": CONTEXT, "sequences": SEQUENCES, "progress": False}
        weft.export(path, folder / "repository", triton=True, **options)
        limit_threads(folder / "repository/smollm2")
        cls.tokenizer = Tokenizer.from_file(str(models.smollm2_file("tokenizer.json"))).compile()
        cls.prompts = [list(cls.tokenizer.encode(text).ids) for text in TEXTS]
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        cls.expected = [greedy(session, prompt, 12) for prompt in cls.prompts]
        cls.server = cls.enterClassContext(Server(folder / "repository"))

    def generate(self, protocol: str, inputs: dict[str, Any]) -> tuple[list[int], int]:
        with Client(self.server, protocol) as client:
            tokens, endings = zip(*client.stream("smollm2", inputs), strict=True)
        self.assertEqual(set(endings[:-1]) - {GOING}, set())
        return list(tokens), endings[-1]

    def steps(self) -> int:
        with Client(self.server, "http") as client:
            return int(client.connection.get_inference_statistics("smollm2")["model_stats"][0]["execution_count"])

    def test_more_clients_than_sequences_share_steps_and_a_bad_request_harms_none(self) -> None:
        self.assertTrue(self.tokenizer.decode(self.expected[0]).startswith(" Paris"))
        malformed = [
            (request([1, 50000], 4), "outside the vocabulary"),
            (request([5] * (CONTEXT + 1), 4), f"the context is {CONTEXT}"),
            (request([5], 4, top_p=np.array([2], np.float32)), "top_p"),
            (request([5], -1), "max_new_tokens is negative"),
        ]

        def send(number: int, protocol: str) -> int:
            inputs, complaint = malformed[number // 2 % len(malformed)]
            with self.assertRaisesRegex(InferenceServerException, complaint):
                self.generate(protocol, inputs)
            which, count = 3 if number == 5 else number % 3, 12 - number % 5
            answer = self.generate(protocol, request(self.prompts[which], count, stop_tokens=np.array([0], np.int32)))
            self.assertEqual(answer, (self.expected[which][:count], MAX_NEW_TOKENS))
            return count

        before = self.steps()
        tokens = sum(on_clients(send))
        print(f"\n{CLIENTS} clients got {tokens} tokens in {self.steps() - before} steps")
        self.assertLess(self.steps() - before, tokens / 2)

    def test_a_request_joins_a_running_stream_and_a_cancelled_one_ends(self) -> None:
        before = self.steps()
        with Client(self.server, "grpc") as client:
            endless = client.stream("smollm2", request(self.prompts[1], 0, stop_tokens=np.array([0], np.int32)))
            first = [next(endless)[0]]
            self.assertEqual(self.generate("http", request(self.prompts[0], 3))[0], self.expected[0][:3])
            self.assertEqual(first + [next(endless)[0] for _ in range(11)], self.expected[1])
            del endless
        self.generate("grpc", request(self.prompts[0], 3))
        settled = self.steps()
        self.assertLess(settled - before, CONTEXT / 2)
        self.generate("grpc", request(self.prompts[0], 1))
        self.assertEqual(self.steps(), settled + 1)

    def test_many_clients_cancel_at_once(self) -> None:
        def send(_: int, protocol: str) -> int:
            with Client(self.server, protocol) as client:
                return next(client.stream("smollm2", request(self.prompts[1], 0)))[0]

        self.assertEqual(on_clients(send), [self.expected[1][0]] * CLIENTS)
        self.assertEqual(self.generate("grpc", request(self.prompts[0], 3))[0], self.expected[0][:3])

    def test_ends_at_a_stop_token_and_at_the_end_of_the_context(self) -> None:
        stop = self.expected[0][1]
        answer = self.generate("grpc", request(self.prompts[0], 9, stop_tokens=np.array([stop], np.int32)))
        self.assertEqual(answer, (self.expected[0][:2], STOP_TOKEN))
        tokens, ending = self.generate("http", request((self.prompts[3] * 2)[: CONTEXT - 1], 9))
        self.assertEqual((len(tokens), ending), (2, MAX_NEW_TOKENS))

    def test_a_seed_decides_the_draws(self) -> None:
        def draw(protocol: str, seed: int) -> list[int]:
            sampling = {
                "temperature": np.array([1.5], np.float32),
                "top_k": np.array([40], np.int32),
                "seed": np.array([seed], np.uint64),
            }
            return self.generate(protocol, request(self.prompts[0], 8, **sampling))[0]

        self.assertEqual(draw("http", 1), draw("grpc", 1))
        self.assertNotEqual(draw("http", 1), draw("http", 2))
