#!/usr/bin/env python3
"""Times long attention of 32 heads in float16 on a GPU, beside cuDNN's, and prints the table of docs/performance.md.

    tests/bench/attention.py [--weft PROGRAM] [--budget 5s]

The exported library and cuDNN are each captured in a CUDA graph, and take turns under the timer of peers.py.
The error is against PyTorch's attention in float32. Needs onnx and torch.
"""

import argparse
import importlib
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import onnx
import torch
from bench import HERE, call, table_line
from onnx import TensorProto, helper, numpy_helper
from peers import captured, median_us
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

HEADS = 32
TURNS = 2
SIZES = [(2048, 64, True), (8192, 128, True), (8192, 128, False)]


def write_model(path: Path, shape: tuple[int, ...], *, causal: bool) -> None:
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT16, shape) for name in "qkvo"]
    node = helper.make_node("Attention", ["q", "k", "v"], ["o"], is_causal=int(causal))
    graph = helper.make_graph([node], "attention", ports[:3], ports[3:])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=10), path)


def measure(options: argparse.Namespace, work: Path, length: int, size: int, *, causal: bool) -> list[str]:
    shape = (1, HEADS, length, size)
    write_model(work / "model.onnx", shape, causal=causal)
    q, k, v = (torch.randn(shape, device="cuda", dtype=torch.half) for _ in range(3))
    wanted = scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=causal)
    files = ("input_0", "input_1", "input_2", "output_0")
    for file, port, values in zip(files, "qkvo", (q, k, v, wanted), strict=True):
        onnx.save_tensor(numpy_helper.from_array(values.half().cpu().numpy(), port), work / f"{file}.pb")
    common = [work / "model.onnx", "--target", "cuda"]
    if options.budget:
        call([options.weft, "tune", *common, "--budget", options.budget])
    name = f"attention_{length}_{size}_{int(causal)}"
    call([options.weft, "export", *common, "-o", work / name, "--name", name, "--data", work])
    sys.path.append(str(work / name))
    run = partial(importlib.import_module(name).Model().run, {"q": q, "k": k, "v": v})
    (out,) = run()
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        replays = [captured(run), captured(partial(scaled_dot_product_attention, q, k, v, is_causal=causal))]
    turns = [[median_us(replay) for replay in replays] for _ in range(TURNS)]
    own, peer = map(statistics.mean, zip(*turns, strict=True))
    error = float((out - wanted).norm() / wanted.norm())
    flops = (2 if causal else 4) * HEADS * length**2 * size
    rates = [f"**{flops / own / 1e6:.0f}**", f"{error:.1e}", f"{flops / peer / 1e6:.0f}", f"{peer / own:.0%}"]
    return [f"{length:,} × {size}", "causal" if causal else "none", *rates]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--weft", type=Path, default=HERE.parent.parent / "build/bin/weft")
    parser.add_argument("--budget", help="for tuning each size; by default, none is tuned")
    options = parser.parse_args()
    print(table_line(["Length × head", "Mask", "Weft (TFLOP/s)", "Error", "cuDNN (TFLOP/s)", "Share"]))
    print("|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as work:
        for length, size, causal in SIZES:
            print(table_line(measure(options, Path(work), length, size, causal=causal)), flush=True)


if __name__ == "__main__":
    main()
