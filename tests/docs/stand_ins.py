#!/usr/bin/env python3
"""Writes small models in place of those that the manual's readers download.

    stand_ins.py t5 | voice | decoder FOLDER [fp16]

Each has the file names, the dimensions and the behaviour that its page speaks of.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "bench"))
import decoder_models


def save(path: str, graph: str, **weights: np.ndarray) -> None:
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 18]> model ' + graph)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(values, name) for name, values in weights.items())
    onnx.save(model, path)


def t5() -> None:
    """On the sample, its residual stream overflows float16."""
    weight = np.random.default_rng(0).standard_normal((16, 16), np.float32)
    graph = """(float[1, 4, 16] x) => (float[1, 4, 16] y) {
        h = MatMul(x, w)  stream = Add(h, x)
        normalised = LayerNormalization(stream, gain)  y = MatMul(normalised, w) }"""
    save("t5.onnx", graph, w=weight, gain=np.ones(16, np.float32))
    Path("samples").mkdir()
    np.savez("samples/long.npz", x=np.full((1, 4, 16), 2e4, np.float32))


def voice() -> None:
    """The length of its audio depends on the values of its input."""
    graph = """(int64[batch_size, phonemes] input) => (float[samples] audio) <int64 zero = {0}, int64 one = {1}> {
        durations = Add(input, one)  length = ReduceSum<keepdims = 0>(durations)
        moments = Range(zero, length, one)  phases = Cast<to = 1>(moments)  audio = Sin(phases) }"""
    save("en_US-ljspeech-medium.onnx", graph)


def decoder(folder: str, kind: str = "fp32") -> None:
    """A Llama of one narrow layer, with a tokenizer whose words are w0, w1 and so on."""
    vocabulary = 10_000
    decoder_models.DECODERS["stand_in"] = decoder_models.Sizes(1, 64, 2, 1, 32, 128, vocabulary)
    decoder_models.write("stand_in", kind, Path()).parent.rename(folder)
    words = {"type": "WordLevel", "vocab": {f"w{number}": number for number in range(vocabulary)}, "unk_token": "w0"}
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": words}
    Path(folder, "tokenizer.json").write_text(json.dumps(tokenizer))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
