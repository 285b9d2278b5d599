"""The back end for torch.compile, on the GPU if there is one. `./build.sh test-torch` runs this."""

import contextlib
import copy
import gc
import unittest
import warnings
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from unittest import mock

import torch
import torch._inductor.config

import weft
from weft.torch_backend import _Compiled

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
        if DEVICE != "cpu":  # Any default device also keeps torch.nn from using its fused layers.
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
        for _ in range(2):  # The library is checked on the first.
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

    def test_follows_a_modules_attributes(self) -> None:
        block = Block().eval()
        compiled = torch.compile(block, backend="weft")
        changes = [
            (1, lambda: None),
            (1, lambda: block.train().eval()),
            (1, lambda: setattr(block.norm, "unread", 1)),
            (2, lambda: setattr(block.norm, "eps", 0.5)),
            (3, lambda: setattr(block.convolution, "bias", torch.nn.Parameter(torch.randn(16)))),
            (4, lambda: setattr(block.norm.weight, "data", torch.randn(16))),
            (5, lambda: setattr(block.norm, "forward", torch.tanh)),
            (6, lambda: setattr(block, "convolution", torch.nn.Conv1d(8, 16, 1))),
        ]
        with self.falls_back():
            for compilations, change in changes:
                change()
                self.check(compiled, block, 2, 8, 5)
                self.assertEqual(self.compiles.call_count, compilations)

    def test_follows_a_change_of_type(self) -> None:
        class Lookup(torch.nn.Embedding):
            def forward(self, ids: Any) -> Any:
                return super().forward(ids).float().sin().to(self.weight.dtype)

        table, ids = Lookup(8, 4), torch.tensor([5, 1])
        compiled = torch.compile(table, backend="weft")
        with self.falls_back():
            for dtype in (torch.float32, torch.float16, torch.bfloat16):
                table.to(dtype)
                torch.testing.assert_close(compiled(ids), table(ids))

    def test_dynamo_passes_only_the_inputs(self) -> None:
        block = Block().eval()
        with mock.patch.object(_Compiled, "__call__", autospec=True, side_effect=_Compiled.__call__) as call:
            self.check(torch.compile(block, backend="weft"), block, 2, 8, 5)
        self.assertEqual([each.shape for each in call.call_args.args[1:]], [(2, 8, 5)])

    def test_frees_a_module(self) -> None:
        block = Block().eval()
        self.check(torch.compile(block, backend="weft"), block, 2, 8, 5)
        alive = weakref.ref(block), weakref.ref(block.convolution.weight)
        del block
        for _ in range(3):  # The module's end frees the graph, which has cycles of its own.
            gc.collect()
        self.assertEqual([each() for each in alive], [None, None])

    def test_a_buffer_that_is_replaced_at_each_call_becomes_an_input(self) -> None:
        class Recurrent(torch.nn.Linear):
            def forward(self, x: Any) -> Any:
                self.hidden: Any = super().forward(x + self.hidden).tanh()
                return self.hidden * 2

        layer = Recurrent(4, 4)
        layer.register_buffer("hidden", torch.zeros(3, 4))
        twin, compiled = copy.deepcopy(layer), torch.compile(layer, backend="weft")
        with self.falls_back():
            for _ in range(3):
                self.check(compiled, twin, 3, 4)
        self.assertEqual(self.compiles.call_count, 2)

    def test_takes_frozen_weights(self) -> None:
        block = Block().eval()
        options = {"guard_filter_fn": torch.compiler.skip_guard_on_all_nn_modules_unsafe}
        with self.falls_back(), torch._inductor.config.patch(freezing=True):
            self.check(torch.compile(block, backend="weft", options=options), block, 2, 8, 5)
        self.assertEqual(self.compiles.call_count, 1)

    def test_changes_an_input_in_place(self) -> None:
        for mode in (torch.no_grad, torch.inference_mode):
            with self.falls_back(), mode():
                compiled = torch.compile(lambda x, y: x.add_(1) * y, backend="weft")
                x, y = torch.zeros(2), torch.full((2,), 2.0)
                self.assertEqual([compiled(x, y).tolist() for _ in range(3)], [[2, 2], [4, 4], [6, 6]])
                self.assertEqual(compiled(x, x[:]).tolist(), [16, 16])

    def test_a_change_to_a_buffer_stays_in_pytorch(self) -> None:
        norm, twin = torch.nn.Sequential(torch.nn.BatchNorm1d(4)), torch.nn.BatchNorm1d(4)
        with self.falls_back("in place"):
            self.check(torch.compile(norm, backend="weft"), twin, 3, 4)
        torch.testing.assert_close(norm[0].state_dict(), twin.state_dict())

    def test_results_keep_their_layouts_and_share_their_memory(self) -> None:
        def function(x: Any) -> Any:
            y = x.sin()
            return y, y[:, 1], x[1:].transpose(0, 1), (x + 1).permute(3, 0, 1, 2), x.shape[0] * 2

        compiled = torch.compile(function, backend="weft", dynamic=True)
        with self.falls_back():
            for rows in (7, 9):
                x = torch.randn(rows, 3, 4, 5).contiguous(memory_format=torch.channels_last)
                actual, expected = compiled(x), function(x)
                torch.testing.assert_close(actual, expected, check_stride=True)
                self.assertTrue(actual[1].is_set_to(actual[0][:, 1]) and actual[2].is_set_to(expected[2]))
        self.assertEqual(self.compiles.call_count, 1)

    def test_each_side_of_a_graph_break_is_compiled(self) -> None:
        first, second = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)

        def function(x: Any) -> Any:
            y = first(x)
            torch._dynamo.graph_break()
            return second(y.relu_())

        with self.falls_back():
            self.check(torch.compile(function, backend="weft"), function, 3, 4)
        self.assertEqual(self.compiles.call_count, 2)

    def test_takes_torch_nns_fused_layers(self) -> None:
        first = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
        second = torch.nn.TransformerEncoderLayer(16, 4, 8, activation="gelu", batch_first=True, norm_first=True).eval()
        padding = torch.arange(5) >= torch.tensor([[5], [3]])
        future = torch.ones(5, 5, dtype=torch.bool).triu(1)

        def function(x: Any) -> Any:
            x = second(first(x, src_key_padding_mask=padding), future)
            return first.self_attn(x, x, x, padding), second.self_attn(x, x, x, need_weights=False)[0]

        with self.falls_back():
            self.check(torch.compile(function, backend="weft"), function, 2, 5, 16)

    def test_serves_threads(self) -> None:
        block = Block().eval()
        compiled = torch.no_grad()(torch.compile(block, backend="weft"))
        inputs = torch.randn(16, 2, 8, 5).unbind()
        with self.falls_back(), ThreadPoolExecutor(4) as pool:
            pool.submit(compiled, inputs[0]).result()
            for x, y in zip(inputs, pool.map(compiled, inputs), strict=True):
                torch.testing.assert_close(y, block(x), rtol=1e-3, atol=1e-4)
        self.assertEqual(self.compiles.call_count, 1)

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
