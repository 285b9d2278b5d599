#!/usr/bin/env python3
"""Times large norms and means in float16 on an H100, and prints the table of docs/performance.md.

    tests/bench/large_norms.py [--budget 2s]

A case that stands alone is timed as a whole model. One on an "image" lies between two pointwise convolutions, and its
time is that of its own kernels within the model. The share is the time in which memory would move the input and the
output once, over that time. The error is against ONNX Runtime.
"""

import argparse
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import onnx
from bench import HERE, STORED, call, table_line
from sweep import Case, Weight, Writer, elements_moved


def image_norm(shape: tuple[int, ...], groups: int = 0, *, image: bool = False) -> Case:
    affine = [Weight(shape[1:2])] * 2
    if groups == 0:
        return Case("InstanceNormalization", shape, affine, image=image)
    return Case("GroupNormalization", shape, affine, {"num_groups": groups}, image=image)


CASES = [
    *(Case("LayerNormalization", shape, [Weight(shape[1:])]) for shape in [(16384, 768), (4096, 8192), (8, 1 << 21)]),
    Case("ReduceMean", (8, 1 << 21), [[1]]),
    Case("GlobalAveragePool", (32, 96, 56, 56), image=True),
    *(
        image_norm(shape, groups, image=image)
        for image in (False, True)
        for shape, several in [((1, 64, 384, 384), 8), ((32, 96, 56, 56), 8), ((1, 128, 512, 512), 32)]
        for groups in (0, several)
    ),
    image_norm((1, 128, 1024, 1024), 32),
    image_norm((1, 128, 1024, 1024), 32, image=True),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--weft", type=Path, default=HERE.parent.parent / "build/bin/weft", help="the program")
    parser.add_argument("--budget", help="for tuning each case; by default they are untuned")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:

        def weft(verb: str, number: int, *arguments: str) -> Any:
            source = [f"{folder}/{number}.onnx", "--target", "cuda", "--cache", f"{folder}/cache", "--json"]
            return json.loads(call([options.weft, verb, *source, *arguments]))

        def prepare(number: int) -> tuple[int, float]:
            writer = Writer(onnx.TensorProto.FLOAT16)
            writer.add(0, CASES[number])
            model = writer.model()
            onnx.save(model, f"{folder}/{number}.onnx")
            return 2 * elements_moved(model, 0, CASES[number]), weft("verify", number)["error"]

        with ThreadPoolExecutor(8) as pool:
            prepared = list(pool.map(prepare, range(len(CASES))))
        print("| Case | Kernels | Time (µs) | Share | Error |\n|---|---|--:|--:|--:|")
        for number, (case, (moved, error)) in enumerate(zip(CASES, prepared, strict=True)):
            if options.budget:
                weft("tune", number, "--budget", options.budget)
            names = {group["name"] for group in weft("explain", number)["groups"] if "0" in group["nodes"]}
            run = weft("bench", number)
            own = [k for k in run["kernels"] if k["name"] in names and not k["name"].startswith("conv")]
            us = sum(kernel["us"] for kernel in own) if case.image else run["latency_us"]["median"]
            share = 1e6 * moved / STORED["bytes_per_second"] / us
            kernels = ", ".join(f"{kernel['name']} {kernel['us']:.1f}" for kernel in own)
            print(table_line([str(case), kernels, f"{us:.1f}", f"{share:.0%}", f"{error:.1e}"]), flush=True)


if __name__ == "__main__":
    main()
