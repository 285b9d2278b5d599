#!/usr/bin/env python3
"""Times long attention of 32 heads in float16 on a GPU, beside cuDNN's, and prints the table of docs/performance.md.

    tests/bench/attention.py [--weft PROGRAM] [--budget 5s]

The error is against PyTorch's attention in float32, on the first head. Needs numpy, onnx and torch.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from bench import HERE, call, table_line
from onnx import TensorProto, helper
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

HEADS = 32
SIZES = [(2048, 64, True), (8192, 128, True), (8192, 128, False)]


def write_model(path: Path, shape: tuple[int, ...], *, causal: bool) -> None:
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT16, shape) for name in "qkvo"]
    node = helper.make_node("Attention", ["q", "k", "v"], ["o"], is_causal=int(causal))
    graph = helper.make_graph([node], "attention", ports[:3], ports[3:])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=10), path)


def microseconds(run: Callable[[], Any]) -> float:
    """The median of replays of a graph that holds ten runs."""
    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(10):
            run()
    times = []
    for _ in range(5):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(100 * start.elapsed_time(end))
    return float(sorted(times)[2])


def measure(options: argparse.Namespace, work: Path, length: int, size: int, *, causal: bool) -> list[str]:
    shape = (1, HEADS, length, size)
    write_model(work / "model.onnx", shape, causal=causal)
    q, k, v = (torch.randn(shape, device="cuda", dtype=torch.half) for _ in range(3))
    np.savez(work / "inputs.npz", q=q.cpu().numpy(), k=k.cpu().numpy(), v=v.cpu().numpy())
    common = [work / "model.onnx", "--target", "cuda"]
    if options.budget:
        call([options.weft, "tune", *common, "--budget", options.budget])
    own = json.loads(call([options.weft, "bench", *common, "--json"]))["latency_us"]["median"]
    call([options.weft, "run", *common, "--inputs", work / "inputs.npz", "--outputs", work, "--format", "npy"])
    out = torch.from_numpy(np.load(work / "output_0.npy")).cuda()
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        peer = microseconds(partial(scaled_dot_product_attention, q, k, v, is_causal=causal))
    wanted = scaled_dot_product_attention(*(x[:, :1].float() for x in (q, k, v)), is_causal=causal)
    error = float((out[:, :1] - wanted).norm() / wanted.norm())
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
