"""A language model's exported library, as Python calls it: library_test.py LIBRARY.so MODEL.onnx

The model is `Form::group_query` of models.h, with a context of 512 and 3 sequences.
tests/cli/generate_test.cpp runs this.
"""

import importlib
import os
import sys
import unittest
from pathlib import Path
from typing import Any

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

LIBRARY, MODEL = map(Path, sys.argv[1:])
sys.path.append(str(LIBRARY.parent))
net = importlib.import_module(LIBRARY.stem.removeprefix("lib"))
SESSION = onnxruntime.InferenceSession(MODEL, providers=["CPUExecutionProvider"])
PROMPTS = [[5], [1099, 0, 17], list(range(300, 340)), [8] * 20, [1024, 1023]]


def logits_of(tokens: list[int]) -> Any:
    feed: dict[str, Any] = {port.name: np.zeros((1, 1, 0, 16), np.float32) for port in SESSION.get_inputs()}
    feed |= {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, len(tokens)), np.int64)}
    return SESSION.run(["logits"], feed)[0][0]


def greedy(prompt: list[int], count: int, penalty: float = 1.0) -> list[int]:
    tokens = list(prompt)
    for _ in range(count):
        scores = logits_of(tokens)[-1]
        scores[tokens] = np.where(scores[tokens] < 0, scores[tokens] * penalty, scores[tokens] / penalty)
        tokens.append(int(scores.argmax()))
    return tokens[len(prompt) :]


class Library(unittest.TestCase):
    model = net.Model(threads=1)

    def test_greedy_tokens_are_onnx_runtimes_alone_and_in_a_ragged_batch(self) -> None:
        expected = [greedy(prompt, 14) for prompt in PROMPTS]
        self.assertEqual(self.model.generate(PROMPTS, max_new_tokens=14), expected)
        self.assertEqual([self.model.generate([prompt], max_new_tokens=14)[0] for prompt in PROMPTS], expected)
        self.assertEqual(list(self.model.stream(PROMPTS[:1], max_new_tokens=2)), [(0, x) for x in expected[0][:2]])

    def test_a_long_prompt_goes_in_chunks_and_gives_any_position_s_logits(self) -> None:
        tokens = [i * i % 1100 for i in range(400)]
        batch, logits = net.Batch(self.model), np.empty((20, 1100), np.float32)
        sequence = batch.open()
        batch.append(sequence, tokens)
        self.assertEqual(batch.prefill(sequence, 380), 380)
        self.assertEqual(batch.prefill(sequence, 19, logits=logits[:19]), 19)
        batch.step([sequence], logits=logits[19:])
        np.testing.assert_allclose(logits, logits_of(tokens)[380:], atol=1e-4)

    def test_a_penalty_and_a_stop_token(self) -> None:
        expected = [greedy(prompt, 30, 5.0) for prompt in PROMPTS]
        self.assertNotEqual(expected, [greedy(prompt, 30) for prompt in PROMPTS])
        self.assertEqual(self.model.generate(PROMPTS, max_new_tokens=30, repetition_penalty=5), expected)
        tokens = greedy(PROMPTS[1], 9)
        stopped = self.model.generate(PROMPTS[1:2], max_new_tokens=9, stop_tokens=[tokens[3]])
        self.assertEqual(stopped, [tokens[: tokens.index(tokens[3]) + 1]])

    def test_draws_follow_the_truncated_softmax(self) -> None:
        draws = 1500
        for temperature, top_k, top_p in ((0.3, 0, 1), (2, 6, 1), (0.7, 0, 0.3), (1.5, 20, 0.5)):
            shares = np.exp(logits_of(PROMPTS[1])[-1].astype(np.float64) / temperature)
            order = np.argsort(-shares)
            shares[order[top_k or 1100 :]] = 0
            shares[order[np.searchsorted(np.cumsum(shares[order]), top_p * shares.sum()) + 1 :]] = 0
            shares /= shares.sum()
            sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
            tokens = np.ravel(self.model.generate(PROMPTS[1:2] * draws, max_new_tokens=1, **sampling))
            counts = np.bincount(tokens, minlength=1100)
            self.assertEqual(counts[shares == 0].sum(), 0, sampling)
            self.assertTrue(np.all(np.abs(counts - draws * shares) <= 4 * np.sqrt(draws * shares) + 2), sampling)

    def test_a_seed_decides_a_sequence_whatever_else_is_in_the_batch(self) -> None:
        options = {"max_new_tokens": 12, "temperature": 1.5, "top_p": 0.9}
        together = self.model.generate(PROMPTS, seed=10, **options)
        self.assertEqual(self.model.generate(PROMPTS[2:3], seed=12, **options), together[2:3])
        self.assertNotEqual(self.model.generate(PROMPTS[2:3], seed=13, **options), together[2:3])

    def test_a_prompt_past_a_limit_leaves_the_others_unharmed(self) -> None:
        for bad, words, count in (
            ([1100], "outside the vocabulary, 0..1099", 0),
            ([1] * 513, "513 tokens, and the context is 512", 0),
            ([1] * 511, "filled the context of 512", 2),
            ([], "no tokens", 0),
        ):
            with self.assertRaisesRegex(net.Error, f"prompt 1: .*{words}") as caught:
                self.model.generate([PROMPTS[0], bad, PROMPTS[1]], max_new_tokens=5)
            self.assertEqual(
                caught.exception.tokens, [greedy(PROMPTS[0], 5), greedy(bad, count), greedy(PROMPTS[1], 5)]
            )
        with self.assertRaisesRegex(net.Error, "top_p"):
            self.model.generate(PROMPTS, max_new_tokens=1, top_p=0)

    def test_memory_follows_the_sequences_up_to_its_limit(self) -> None:
        slot = 2 * 512 * 32 * 4
        batch = net.Batch(self.model, max_cache_bytes=2 * slot)
        sequences = [batch.open() for _ in range(3)]
        with self.assertRaisesRegex(net.Error, "all 3 sequences are open"):
            batch.open()
        for sequence in sequences:
            batch.append(sequence, PROMPTS[sequence])
        self.assertEqual(batch.cache_bytes, 0)
        with self.assertRaisesRegex(net.Error, f"sequence 2.*limit of {2 * slot} bytes") as caught:
            batch.step(sequences)
        self.assertEqual([x.token for x in caught.exception.tokens], greedy([5], 1) + greedy(PROMPTS[1], 1) + [-1])
        batch.close(0)
        self.assertEqual(batch.cache_bytes, slot)
        self.assertEqual([batch.step([2])[0].token], greedy(PROMPTS[2], 1))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
