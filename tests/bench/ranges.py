#!/usr/bin/env python3
"""Checks one library over ranges of shapes: its errors, its cost of changing shape, and its speed against fixed ones.

    tests/bench/ranges.py MODEL.onnx batch=1..32 sequence=1..512 --at 1,128 --at 8,77 [--target cpu]

The reference is ONNX Runtime in float32. On a GPU the library takes PyTorch's tensors, on a stream of PyTorch's.
The exit status is 1 if an error passes the limit.
"""

import argparse
import contextlib
import importlib
import itertools
import json
import math
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from bench import FP32_LIMIT, HERE, call, open_peer, table_line

Point = dict[str, int]
Arrays = dict[str, Any]


class Library:
    """An export of the model for some dimensions, loaded through its Python bindings."""

    def __init__(self, options: argparse.Namespace, folder: Path, dimensions: list[str]) -> None:
        name = f"model_{len(list(folder.glob('*.py')))}"
        source = [options.model, "--target", options.target, "--precision", options.precision]
        source += [f"--dim={dimension}" for dimension in dimensions] + [f"--cache={options.cache or folder / 'cache'}"]
        if options.tune:
            seconds = json.loads(call([options.weft, "tune", *source, "--json"]))["seconds"]
            print(f"Tuned {' '.join(dimensions)} in {seconds:.0f} s.", file=sys.stderr)
        call([options.weft, "export", *source, "-o", folder, "--name", name])
        importlib.invalidate_caches()
        self.model = importlib.import_module(name).Model()
        self.torch: Any = importlib.import_module("torch") if self.model.device == "cuda" else None
        (folder / f"{name}.weights").unlink()

    def place(self, inputs: Arrays) -> Arrays:
        return {name: self.torch.from_numpy(x).cuda() for name, x in inputs.items()} if self.torch else inputs

    def outputs(self, inputs: Arrays) -> list[Any]:
        return [y.cpu().numpy() if self.torch else y for y in self.model.run(self.place(inputs))]

    def microseconds(self, placed: Arrays, runs: int = 1) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            self.model.run(placed)
        if self.torch:
            self.torch.cuda.synchronize()
        return 1e6 * (time.perf_counter() - start) / runs


def random_points(ranges: dict[str, range], options: argparse.Namespace) -> Iterator[Point]:
    """The ranges' corners, then sizes that are uniform in their logarithm."""
    random = np.random.default_rng(0)
    for corner in itertools.product(*((sizes[0], sizes[-1]) for sizes in ranges.values())):
        if math.prod(corner) <= options.largest:
            yield dict(zip(ranges, corner, strict=True))
    while True:
        logarithms = {name: random.uniform(math.log(max(s.start, 1)), math.log(s.stop)) for name, s in ranges.items()}
        point = {name: max(ranges[name].start, int(math.exp(value))) for name, value in logarithms.items()}
        if math.prod(point.values()) <= options.largest:
            yield point


def random_inputs(ports: Any, point: Point) -> Arrays:
    random = np.random.default_rng(list(point.values()))
    inputs = {}
    for port in ports:
        shape = [extent if isinstance(extent, int) else point[extent.name] for extent in port.shape]
        if "mask" in port.name:  # each row keeps a beginning of its own length
            values: Any = np.arange(shape[-1]) < random.integers(1, shape[-1] + 1, [*shape[:-1], 1])
        else:
            values = random.standard_normal(shape) if "float" in port.dtype else random.integers(0, 64, shape)
        inputs[port.name] = values.astype(port.dtype)
    return inputs


def largest_error(library: Library, samples: list[Arrays], model: Path) -> float:
    reference = open_peer(model, 0)
    errors = [
        np.linalg.norm(actual.astype(np.float64) - wanted) / np.linalg.norm(wanted)
        for inputs in samples
        for actual, wanted in zip(library.outputs(inputs), reference.run(None, inputs), strict=True)
    ]
    return float(np.max(errors))


def costs_of_change(library: Library, samples: list[Arrays], corners: int) -> list[float]:
    """How much longer the first run ever at each shape takes than the next, once the corners have warmed the caller."""
    placed = [library.place(inputs) for inputs in samples]
    for inputs in placed[:corners]:
        library.microseconds(inputs)
    return [library.microseconds(inputs) - library.microseconds(inputs) for inputs in placed[corners:]]


def compare_speeds(ranged: Library, fixed: Library, point: Point) -> str:
    placed = ranged.place(random_inputs(ranged.model.inputs, point))
    turns = [[side.microseconds(placed, 20 if ranged.torch else 2) for side in (ranged, fixed)] for _ in range(7)]
    ours, theirs = (statistics.median(times) for times in zip(*turns, strict=True))
    return table_line([str(tuple(point.values())), f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}"])


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("model", type=Path)
    add("ranges", nargs="+", metavar="NAME=MIN..MAX")
    add("--at", action="append", default=[], help="sizes, in the ranges' order, at which to time a fixed library too")
    add("--shapes", type=int, default=50, help="how many to check")
    add("--largest", type=float, default=math.inf, help="check no shape whose sizes have a larger product")
    add("--weft", type=Path, default=HERE.parent.parent / "build/bin/weft", help="the program")
    add("--target", default="cuda" if shutil.which("nvidia-smi") else "cpu", help="as weft takes it")
    add("--precision", help="by default fp16 on a GPU, and fp32 on the CPU")
    add("--limit", type=float, help="of the relative error; by default 1e-4 in fp32, else 1e-2")
    add("--tune", action="store_true", help="tune each library first")
    add("--cache", type=Path, help="weft's cache folder; by default an empty one")
    options = parser.parse_args()
    options.precision = options.precision or ("fp32" if options.target.startswith("cpu") else "fp16")
    options.limit = options.limit or (FP32_LIMIT if options.precision == "fp32" else 1e-2)
    return options


def main() -> int:
    options = parse_options()
    ranges = {}
    for text in options.ranges:
        name, _, sizes = text.partition("=")
        low, _, high = sizes.partition("@")[0].partition("..")
        ranges[name] = range(int(low), int(high or low) + 1)

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        sys.path.insert(0, folder)
        library = Library(options, Path(folder), options.ranges)
        if library.torch:
            stack.enter_context(library.torch.cuda.stream(library.torch.cuda.Stream()))
        points = random_points(ranges, options)
        samples = [random_inputs(library.model.inputs, next(points)) for _ in range(options.shapes)]
        costs = costs_of_change(library, samples, 2 ** len(ranges))
        print(f"A change of shape costs {statistics.median(costs):.0f} µs (median), and at most {max(costs):.0f} µs.")
        error = largest_error(library, samples, options.model)
        print(f"Largest error at {len(samples)} shapes: {error:.1e} (limit {options.limit:.0e})", flush=True)
        if options.at:
            print("\n| Shape | Ranges (µs) | Fixed (µs) | Ratio |\n|---|--:|--:|--:|")
        for text in options.at:
            point = dict(zip(ranges, map(int, text.split(",")), strict=True))
            fixed = Library(options, Path(folder), [f"{name}={size}" for name, size in point.items()])
            print(compare_speeds(library, fixed, point), flush=True)
    return 0 if error <= options.limit else 1


if __name__ == "__main__":
    sys.exit(main())
