#!/usr/bin/env python3
"""Times a language model through its exported library, and compares it with ONNX Runtime.

    decoders.py LIBRARY --step 1x512 --step 16x1024 --prompt 2048 --model FILE.onnx --logits 256 --greedy 32

LIBRARY is the folder that `weft export --context N` wrote; decoder_models.py writes models to export. A step is timed
with its sampling, as the mean of a run of them whose middle has that context, or which ends at the library's own.
A prompt is timed up to its first token. Each time is the median of several rounds.
"""

import argparse
import importlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROUNDS = 5
TYPES: dict[str, Any] = {
    "tensor(float)": np.float32,
    "tensor(int64)": np.int64,
    "tensor(int32)": np.int32,
    "tensor(bool)": np.bool_,
}


def in_float32(path: Path) -> bytes:
    """The model with the same weights, and with all of its arithmetic in float32."""
    import onnx

    half, single = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT

    def widen(graph: Any) -> None:
        del graph.value_info[:]
        for port in (*graph.input, *graph.output):
            if port.type.tensor_type.elem_type == half:
                port.type.tensor_type.elem_type = single
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            if attribute.name == "accuracy_level":
                attribute.i = 1
            elif attribute.name == "to" and attribute.i == half:
                attribute.i = single
            elif attribute.t.data_type == half:
                values = onnx.numpy_helper.to_array(attribute.t).astype(np.float32)
                attribute.t.CopyFrom(onnx.numpy_helper.from_array(values))
            elif attribute.HasField("g"):
                widen(attribute.g)
        for tensor in graph.initializer:
            if tensor.data_type == half:
                graph.node.insert(0, onnx.helper.make_node("Cast", [tensor.name + "/half"], [tensor.name], to=single))
                tensor.name += "/half"

    model = onnx.load(path, load_external_data=False)
    widen(model.graph)
    return bytes(model.SerializeToString())


class Peer:
    """One sequence at a time in ONNX Runtime, on the CPU. It is `exact` in float32, or else as fast as it can be."""

    def __init__(self, path: Path, *, exact: bool, threads: int = 0) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
        if exact:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL

        def load(file: Path) -> Any:
            return onnxruntime.InferenceSession(in_float32(file) if exact else file, options, ["CPUExecutionProvider"])

        self.session = load(path)
        self.ports = {port.name: port for port in self.session.get_inputs()}
        self.outputs = [port.name for port in self.session.get_outputs()]
        self.encoder = load(path.with_name("encoder_model.onnx")) if "encoder_hidden_states" in self.ports else None
        configuration = path.with_name("genai_config.json")
        self.head = (
            json.loads(configuration.read_text())["model"]["decoder"]["head_size"] if configuration.exists() else 0
        )
        self.begin()

    def begin(self, source: Any = None) -> None:
        self.length = 0
        self.feed: dict[str, Any] = {
            name: np.zeros((1, port.shape[1], 0, self.head or port.shape[3]), np.float32)
            for name, port in self.ports.items()
            if name.startswith("past_key_values")
        }
        if self.encoder is not None and source is not None:
            first, *masks = self.encoder.get_inputs()
            values: NDArray[Any] = np.array([source], TYPES[first.type])
            feed = {first.name: values} | {mask.name: np.ones_like(values) for mask in masks}
            self.feed["encoder_hidden_states"] = self.encoder.run(None, feed)[0]
            self.feed["encoder_attention_mask"] = np.ones(self.feed["encoder_hidden_states"].shape[:2])

    def extend(self, tokens: list[int]) -> NDArray[Any]:
        """Returns a row of logits for each token."""
        past, self.length = self.length, self.length + len(tokens)
        self.feed |= {
            "input_ids": [tokens],
            "attention_mask": np.ones((1, self.length)),
            "position_ids": [range(past, self.length)],
            "cache_position": range(past, self.length),
            "use_cache_branch": [past > 0],
        }
        given = {name: np.asarray(self.feed[name], TYPES[port.type]) for name, port in self.ports.items()}
        results = dict(zip(self.outputs, self.session.run(None, given), strict=True))
        for name, values in results.items():
            if past == 0 or "encoder" not in name:
                self.feed[name.replace("present", "past_key_values")] = values
        return np.asarray(results["logits"][0])

    def continued(self, tokens: list[int], count: int) -> list[int]:
        chosen: list[int] = []
        for _ in range(count):
            chosen.append(int(self.extend(chosen[-1:] or tokens)[-1].argmax()))
        return chosen


class Bench:
    def __init__(self, folder: Path, threads: int, sampling: dict[str, Any]) -> None:
        sys.path.insert(0, str(folder))
        self.library = importlib.import_module(next(folder.glob("*.weights")).name.partition(".")[0])
        self.model = self.library.Model(threads=threads)
        self.limits = self.model.decoder
        self.sampling = {"temperature": 0, "repetition_penalty": 1, "stop_tokens": []} | sampling
        self.random = np.random.default_rng(0)

    def ids(self, count: int) -> list[int]:
        return [int(token) for token in self.random.integers(0, self.limits.vocabulary, count)]

    def source(self, count: int = 20) -> Any:
        if self.limits.source_dtype == "float32":
            return self.random.standard_normal(self.limits.source_shape, np.float32)
        return self.ids(count) if self.limits.source_shape else None

    def open(self, batch: Any, tokens: list[int], source: Any, most: int = 0) -> int:
        sequence = batch.open(max_new_tokens=most, **self.sampling)
        if source is not None:
            batch.encode(sequence, source)
        batch.append(sequence, tokens)
        return int(sequence)

    def step_timer(self, rows: int, start: int, steps: int) -> Callable[[], float]:
        batch = self.library.Batch(self.model)
        sequences = [self.open(batch, self.ids(start), self.source()) for _ in range(rows)]

        def timer() -> float:
            for sequence in sequences:
                batch.rewind(sequence, start - 2)
            for _ in range(2):  # A GPU is then a step ahead, as it is at the end.
                batch.step(sequences)
            began = time.perf_counter()
            for _ in range(steps):
                batch.step(sequences)
            return (time.perf_counter() - began) / steps

        return timer

    def peer_timer(self, peer: Peer, start: int, steps: int) -> Callable[[], float]:
        peer.begin(self.source())
        peer.extend(self.ids(start - 1))
        feed = dict(peer.feed)

        def timer() -> float:
            peer.feed, peer.length = dict(feed), start - 1
            began = time.perf_counter()
            peer.continued([1], steps)
            seconds = time.perf_counter() - began
            time.sleep(0.3)  # Its threads spin for a while.
            return seconds / steps

        return timer

    def prompt_timer(self, length: int) -> Callable[[], float]:
        batch = self.library.Batch(self.model)
        tokens = self.ids(length)
        sequence = self.open(batch, [], self.source(), most=1)

        def timer() -> float:
            batch.rewind(sequence, 0)
            batch.append(sequence, tokens)
            began = time.perf_counter()
            batch.step([sequence])
            return time.perf_counter() - began

        return timer

    def logit_errors(self, peer: Peer, count: int) -> tuple[float, float]:
        """The largest relative error at any position: of steps, and of prompts of several lengths."""
        batch, tokens, source = self.library.Batch(self.model), self.ids(count), self.source()
        peer.begin(source)
        expected = peer.extend(tokens)
        sequence = self.open(batch, tokens, source)
        stepped = np.empty_like(expected)
        batch.prefill(sequence, count - 1, logits=stepped[:-1])
        batch.step([sequence], logits=stepped[-1:])
        lengths = [length for length in (2, 13, 100, 600) if length < count] + [count]
        prompted = np.empty_like(expected[: len(lengths)])
        for row, length in enumerate(lengths):
            batch.rewind(sequence, 0)
            batch.append(sequence, tokens[:length])
            batch.step([sequence], logits=prompted[row : row + 1])

        def worst(actual: NDArray[Any], wanted: NDArray[Any]) -> float:
            return float(np.max(np.linalg.norm(actual - wanted, axis=1) / np.linalg.norm(wanted, axis=1)))

        return worst(stepped, expected), worst(prompted, expected[np.array(lengths) - 1])

    def greedy_matches(self, peer: Peer, count: int) -> tuple[list[bool], list[bool]]:
        """For prompts of several lengths, whether the tokens are ONNX Runtime's: alone, and in one ragged batch."""
        prompts = [self.source(n) if self.limits.source_shape else self.ids(n) for n in (5, 1, 37, 18, 9)]
        expected = []
        for prompt in prompts:
            peer.begin(prompt)
            expected.append(peer.continued(list(self.limits.start_tokens) or prompt, count))
        alone = [self.model.generate([prompt], max_new_tokens=count, **self.sampling)[0] for prompt in prompts]
        together = self.model.generate(prompts, max_new_tokens=count, **self.sampling)
        return list(map(list.__eq__, alone, expected)), list(map(list.__eq__, together, expected))


def microseconds(*timers: Callable[[], float]) -> list[float]:
    """The timers take turns, and the first round only warms up."""
    rounds = [[timer() for timer in timers] for _ in range(ROUNDS + 1)]
    return [1e6 * statistics.median(times[1:]) for times in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library", type=Path)
    parser.add_argument("--step", action="append", default=[], metavar="BATCHxCONTEXT")
    parser.add_argument("--steps", type=int, default=32, help="in a run")
    parser.add_argument("--prompt", action="append", default=[], type=int, metavar="TOKENS")
    parser.add_argument("--sampling", type=json.loads, default={}, help='as {"temperature": 0.8}; by default, greedy')
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--model", type=Path, help="the ONNX file, for the options below")
    parser.add_argument("--beside", action="store_true", help="time ONNX Runtime's steps too, at a batch of 1")
    parser.add_argument("--logits", type=int, metavar="POSITIONS", help="compare with ONNX Runtime's in float32")
    parser.add_argument("--greedy", type=int, metavar="TOKENS", help="likewise")
    arguments = parser.parse_args()
    if arguments.model is None and (arguments.beside or arguments.logits or arguments.greedy):
        parser.error("a comparison needs --model")
    bench = Bench(arguments.library, arguments.threads, arguments.sampling)

    for text in arguments.step:
        rows, context = map(int, text.split("x"))
        steps = arguments.steps
        start = max(min(context - steps // 2, bench.limits.context - steps), 3)
        timers = [bench.step_timer(rows, start, steps)]
        if arguments.beside and rows == 1:
            timers.append(bench.peer_timer(Peer(arguments.model, exact=False, threads=arguments.threads), start, steps))
        own, *other = microseconds(*timers)
        beside = f", ONNX Runtime {other[0]:.1f} us ({other[0] / own:.2f}x)" if other else ""
        print(f"step, batch {rows}, context {start}..{start + steps - 1}: {own:.1f} us{beside}", flush=True)
        del timers
    for length in arguments.prompt:
        print(f"prompt of {length}: {microseconds(bench.prompt_timer(length))[0]:.1f} us", flush=True)
    if arguments.logits or arguments.greedy:
        peer = Peer(arguments.model, exact=True, threads=arguments.threads)
    if arguments.logits:
        stepped, prompted = bench.logit_errors(peer, arguments.logits)
        print(f"largest error at {arguments.logits} positions: steps {stepped:.1e}, prompts {prompted:.1e}")
    if arguments.greedy:
        alone, together = bench.greedy_matches(peer, arguments.greedy)
        print(f"equal greedy tokens: alone {sum(alone)} of {len(alone)}, in a batch {sum(together)} of {len(together)}")


if __name__ == "__main__":
    main()
