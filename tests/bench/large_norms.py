#!/usr/bin/env python3
"""Times large, untuned norms and means in float16 on an H100, and prints the table of docs/performance.md.

    tests/bench/large_norms.py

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
    *(
        Case("LayerNormalization", shape, [Weight(shape[1:])])
        for shape in [(131072, 96), (16384, 768), (4096, 8192), (1024, 20000), (8, 1 << 21)]
    ),
    *(
        Case("ReduceMean", shape, [[axis]])
        for shape, axis in [((8, 1 << 21), 1), ((1 << 19, 32), 1), ((1 << 20, 16), 0)]
    ),
    *(
        Case("GlobalAveragePool", shape, image=image)
        for image in (False, True)
        for shape in [(32, 96, 56, 56), (128, 2048, 7, 7)]
    ),
    *(
        image_norm(shape, groups, image=image)
        for image in (False, True)
        for shape, several in [((1, 64, 384, 384), 8), ((32, 96, 56, 56), 8), ((1, 128, 512, 512), 32)]
        for groups in (0, several)
    ),
    image_norm((1, 512, 16384), image=True),
    image_norm((1, 128, 1024, 1024), 32),
    image_norm((1, 128, 512, 512), 1),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--weft", type=Path, default=HERE.parent.parent / "build/bin/weft", help="the program")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:

        def weft(verb: str, number: int) -> Any:
            source = [f"{folder}/{number}.onnx", "--target", "cuda", "--cache", f"{folder}/cache", "--json"]
            return json.loads(call([options.weft, verb, *source]))

        def prepare(number: int) -> tuple[int, float, set[str]]:
            writer = Writer(onnx.TensorProto.FLOAT16)
            writer.add(0, CASES[number])
            model = writer.model()
            onnx.save(model, f"{folder}/{number}.onnx")
            names = {group["name"] for group in weft("explain", number)["groups"] if "0" in group["nodes"]}
            return 2 * elements_moved(model, 0, CASES[number]), weft("verify", number)["error"], names

        with ThreadPoolExecutor() as pool:
            prepared = list(pool.map(prepare, range(len(CASES))))
        print("| Case | Kernels | Time (µs) | Share | Error |\n|---|---|--:|--:|--:|")
        for number, (case, (moved, error, names)) in enumerate(zip(CASES, prepared, strict=True)):
            run = weft("bench", number)
            own = [k for k in run["kernels"] if k["name"] in names and not k["name"].startswith("conv")]
            us = sum(kernel["us"] for kernel in own) if case.image else run["latency_us"]["median"]
            share = 1e6 * moved / STORED["bytes_per_second"] / us
            kernels = ", ".join(f"{kernel['name']} {kernel['us']:.1f}" for kernel in own)
            print(table_line([str(case), kernels, f"{us:.1f}", f"{share:.0%}", f"{error:.1e}"]), flush=True)


if __name__ == "__main__":
    main()
