#!/usr/bin/env python3
"""Checks that verdicts, timelines and advice are right, on models whose answers are known.

    tests/bench/verdicts.py resolve --more 15 --busy     a model against itself, and against one with 15% more layers
    tests/bench/verdicts.py span MODEL.onnx...           the timeline's span beside the latency
    tests/bench/verdicts.py spoil                        whether advice finds and mends five kinds of harm

Needs numpy and onnx.
"""

import argparse
import json
import multiprocessing
import random
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]


def write_tower(path: Path, layers: int, rows: int, width: int) -> Path:
    """Residual blocks of two matmuls around a gated activation."""
    draw = np.random.default_rng(0)
    nodes, weights = [], []
    for i in range(layers):
        shapes = {"up": (width, 4 * width), "bias": (4 * width,), "gain": (4 * width,), "down": (4 * width, width)}
        for name, shape in shapes.items():
            values = draw.standard_normal(shape, np.float32) * (0.5 / shape[0] ** 0.5 if len(shape) > 1 else 0.5)
            weights.append(numpy_helper.from_array(values.astype(np.float32), f"{name}{i}"))
        for kind, inputs, output in [
            ("MatMul", ["x", "up"], "wide"),
            ("Add", ["wide", "bias"], "shifted"),
            ("Relu", ["shifted"], "active"),
            ("Mul", ["active", "gain"], "hidden"),
            ("MatMul", ["hidden", "down"], "narrow"),
        ]:
            nodes.append(helper.make_node(kind, [f"{name}{i}" for name in inputs], [f"{output}{i}"]))
        nodes.append(helper.make_node("Add", [f"x{i}", f"narrow{i}"], [f"x{i + 1}"]))
    ports = [[helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, [rows, width])] for i in (0, layers)]
    graph = helper.make_graph(nodes, "tower", ports[0], ports[1], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path)
    return path


def be_busy_at_random() -> None:
    while True:
        end = time.monotonic() + random.uniform(0.01, 0.5)
        while time.monotonic() < end:
            pass
        time.sleep(random.uniform(0.01, 0.5))


class Checks:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options = options
        self.folder = folder
        self.gpu = options.target != "cpu"
        self.settings = ["--target", options.target, *(["--precision", "fp16"] if self.gpu else [])]

    def weft(self, *words: Any) -> Any:
        command = [self.options.weft, *map(str, words), "--json", f"--cache={self.options.cache or self.folder}"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            raise RuntimeError(f"{' '.join(command)}\n{result.stderr[-2000:]}")
        return json.loads(result.stdout)

    def resolve(self) -> None:
        layers = next(count for count in range(10, 101) if count * self.options.more % 100 == 0)
        rows, width = (512, 128) if self.gpu else (64, 64)
        base = write_tower(self.folder / "base.onnx", layers, rows, width)
        more = write_tower(self.folder / "more.onnx", layers + layers * self.options.more // 100, rows, width)
        if self.options.busy:
            multiprocessing.Process(target=be_busy_at_random, daemon=True).start()
        for model, verdict, count in [(base, "same", 2 * self.options.times), (more, "slower", self.options.times)]:
            if self.options.only and verdict not in self.options.only:
                continue
            found, seconds = [], []
            for _ in range(count):
                start = time.monotonic()
                found.append(self.weft("bench", model, "--against", base, *self.settings)["comparison"])
                seconds.append(time.monotonic() - start)
            right = sum(each["verdict"] == verdict for each in found)
            ratios = sorted(each["ratio"] for each in found)
            print(
                f"{model.stem}: {verdict} {right} times in {count}, with ratios of {ratios[0]:.3f} to {ratios[-1]:.3f},"
                f" in at most {max(seconds):.1f} s",
                flush=True,
            )

    def span(self) -> None:
        for model in self.options.models:
            trace = self.folder / "timeline.json"
            latency = self.weft("bench", model, "--timeline", trace, *self.settings)["latency_us"]["median"]
            events = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
            span = max(event["ts"] + event["dur"] for event in events) - min(event["ts"] for event in events)
            overhead = sum(event["dur"] for event in events if event["cat"] != "kernel")
            print(
                f"{model}: a span of {span:.1f} µs, {span / latency:.3f} of the latency;"
                f" {overhead:.1f} µs of it is launch overhead",
                flush=True,
            )

    def spoilers(self, base: Path) -> dict[str, Callable[[Path], Any]]:
        """For each kind of finding, what saves a copy of the project that deserves it."""
        kernel = max(self.weft("explain", base)["kernels"], key=lambda each: each["us"] * each["count"])
        candidates = self.weft("explain", base, "--kernel", kernel["name"])["candidates"]
        naive = next(each["schedule"] for each in candidates if each["schedule"].startswith("rule_based"))

        def choose_naive(path: Path) -> None:
            project = json.loads(base.read_text())
            project["chosen"][kernel["key"]] = naive
            path.write_text(json.dumps(project))

        def save_with(*words: str) -> Callable[[Path], Any]:
            return lambda path: self.weft("explain", base, *words, "--repeats", "--save", path)

        return {
            "pin": save_with("--pin", f"{kernel['name']}={naive}"),
            "schedule": choose_naive,
            "split": save_with("--split", "wide1", "--split", "shifted1", "--split", "active1"),
            "precision": save_with("--precision", "fp32" if self.gpu else "fp16"),
            "kept_in_float32" if self.gpu else "threads": (
                save_with("--keep-fp32", kernel["name"]) if self.gpu else save_with("--threads", "1")
            ),
        }

    def spoil(self) -> None:
        rows, width = (2048, 256) if self.gpu else (65536 // self.options.width, self.options.width)
        model = write_tower(self.folder / "tower.onnx", 4, rows, width)
        data = self.folder / "data.npz"
        np.savez(data, x0=np.random.default_rng(1).standard_normal((rows, width), np.float32))
        base = self.folder / "base.weftproj"
        self.weft("tune", model, *self.settings, "--budget", self.options.budget, "--schedules-only", "--save", base)
        for kind, spoil in {**self.spoilers(base), "nothing": lambda path: path.write_text(base.read_text())}.items():
            if self.options.only and kind not in self.options.only:
                continue
            project = self.folder / f"{kind}.weftproj"
            spoil(project)
            words = ["--try-all", "--data", data, "--budget", self.options.budget, "--save", project]
            advice = self.weft("advise", project, *words)
            first = advice["findings"][0]["kind"] if advice["findings"] else "none"
            claims = {finding["title"] for finding in advice["findings"] if finding["gain"]}
            denied = sum(
                each["title"] in claims and each["comparison"] is not None and not each["kept"]
                for each in advice["attempts"]
            )
            gain = 1 / advice["comparison"]["ratio"] if advice["comparison"] else 1
            ratio = self.weft("bench", project, "--against", base)["comparison"]["ratio"]
            print(
                f"spoiled by {kind}: the first finding is {first}; {denied} of {len(claims)} claimed gains were denied;"
                f" Try All made it {gain:.2f} times as fast, and it takes {ratio:.3f} of the unspoiled time",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("check", choices=["resolve", "span", "spoil"])
    parser.add_argument("models", nargs="*", help="for span")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--weft", default=str(ROOT / "build/bin/weft"))
    parser.add_argument("--cache", help="by default, an empty one")
    parser.add_argument("--more", type=int, default=15, help="percent of further layers")
    parser.add_argument(
        "--times", type=int, default=10, help="comparisons with the larger model; twice as many with itself"
    )
    parser.add_argument("--busy", action="store_true", help="run a process beside it that is busy at random")
    parser.add_argument("--budget", default="10s", help="for each search")
    parser.add_argument(
        "--width", type=int, default=64, help="of the model to spoil on a CPU; at 16, a split hurts more"
    )
    parser.add_argument("--only", action="append", help="a verdict; or a kind of harm, or 'nothing'")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        getattr(Checks(options, Path(folder)), options.check)()


if __name__ == "__main__":
    main()
