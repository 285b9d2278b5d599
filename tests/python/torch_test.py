"""The back end for torch.compile, on the GPU if there is one. `./build.sh test-torch` runs this."""

import contextlib
import unittest
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
import torch._inductor.config

import weft

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Block(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolution = torch.nn.Conv1d(8, 16, 3, padding=1)
        self.norm = torch.nn.BatchNorm1d(16)
        self.norm.running_mean.normal_()

    def forward(self, x: Any) -> Any:
        heads = self.norm(self.convolution(x)).relu().transpose(1, 2).reshape(x.shape[0], -1, 2, 8).transpose(1, 2)
        return torch.nn.functional.scaled_dot_product_attention(heads, heads, heads)


class Backend(unittest.TestCase):
    def setUp(self) -> None:
        torch.manual_seed(0)
        torch._dynamo.reset()
        torch.backends.cudnn.allow_tf32 = False
        self.enterContext(torch.no_grad())
        self.enterContext(torch.device(DEVICE))
        self.compiles = self.enterContext(mock.patch.object(weft, "compile", wraps=weft.compile))

    @contextlib.contextmanager
    def falls_back(self, *reasons: str) -> Iterator[None]:
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            try:
                yield
            finally:
                ours = [str(each.message) for each in seen if "Weft leaves" in str(each.message)]
                self.assertEqual(len(ours), len(reasons), ours)
        for message, reason in zip(ours, reasons, strict=True):
            self.assertIn(reason, message)

    def check(self, compiled: Any, eager: Any, *shape: int) -> None:
        for _ in range(2):  # PyTorch answers the call that compiles.
            x = torch.randn(shape)
            torch.testing.assert_close(compiled(x), eager(x), rtol=1e-3, atol=1e-4)

    def test_one_library_serves_a_range_of_shapes(self) -> None:
        block = Block().eval()
        compiled = torch.compile(block, backend="weft", dynamic=True)
        with self.falls_back():
            for batch, length in ((2, 5), (3, 11), (7, 2)):
                self.check(compiled, block, batch, 8, length)
            self.assertEqual(self.compiles.call_count, 1)
            self.check(compiled, block, 2, 8, 40)
            self.assertEqual(self.compiles.call_count, 2)

    def test_follows_the_weights(self) -> None:
        first, second = torch.nn.Sequential(torch.nn.Linear(4, 4)), torch.nn.Sequential(torch.nn.Linear(4, 4))
        with self.falls_back():
            for layer in (first, second, first):
                self.check(torch.compile(layer, backend="weft"), layer, 3, 4)
            self.assertEqual(self.compiles.call_count, 2)
            first[0].bias.add_(1)
            self.check(torch.compile(first, backend="weft"), first, 3, 4)

    def test_takes_frozen_weights(self) -> None:
        block = Block().eval()
        options = {"guard_filter_fn": torch.compiler.skip_guard_on_all_nn_modules_unsafe}
        with self.falls_back(), torch._inductor.config.patch(freezing=True):
            self.check(torch.compile(block, backend="weft", options=options), block, 2, 8, 5)
        self.assertEqual(self.compiles.call_count, 1)

    def test_a_change_in_place_stays_in_pytorch(self) -> None:
        compiled = torch.compile(lambda x: x.add_(1) * 2, backend="weft")
        x = torch.zeros(2)
        with self.falls_back("in place"):
            self.assertEqual([compiled(x).tolist() for _ in range(3)], [[2, 2], [4, 4], [6, 6]])

    def test_gradients_and_random_numbers_stay_in_pytorch(self) -> None:
        with self.falls_back("torch.no_grad()"), torch.enable_grad():
            compiled = torch.compile(lambda x: (x * x).sum(), backend="weft")
            for _ in range(2):
                x = torch.ones(2, requires_grad=True)
                compiled(x).backward()
                self.assertEqual(x.grad.tolist(), [2, 2])
        with self.falls_back("random"):
            noisy = torch.compile(lambda x: x + torch.rand_like(x) * 1e-9, backend="weft")
            self.assertFalse(torch.equal(noisy(torch.zeros(4)), noisy(torch.zeros(4))))

    def test_an_operator_that_onnx_lacks_stays_in_pytorch(self) -> None:
        with self.falls_back("to PyTorch"):
            self.check(torch.compile(lambda x: torch.digamma(x), backend="weft"), torch.digamma, 4)


if __name__ == "__main__":
    unittest.main()
