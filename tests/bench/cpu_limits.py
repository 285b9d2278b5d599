#!/usr/bin/env python3
"""Measures exported CPU libraries against the machine: a large product's share of the peak, scaling, and memory.

    tests/bench/cpu_limits.py resnet50 bert_base [--threads 2]

A loop of pure multiply-adds is timed in turn with Weft, and the best sample of each counts.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from bench import HERE, build_multiply_adds, call, load_tensors, materialize, peak_gflops

SIDE = 2048
TURNS = 8
PEER_MEMORY = """
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[3])
session = onnxruntime.InferenceSession(sys.argv[1], options)
inputs = numpy.load(sys.argv[2]).values()
session.run(None, {port.name: values for port, values in zip(session.get_inputs(), inputs)})
print(open("/proc/self/status").read())
"""


def peak_mebibytes(status: str) -> int:
    return int(status.split("VmHWM:")[1].split()[0]) // 1024


class Limits:
    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self.options = options
        self.work = work
        self.loop = build_multiply_adds(work)

    def export(self, model: Path, data: Path, threads: int) -> Path:
        folder = self.work / f"library_{threads}"
        command = [
            self.options.weft.resolve(),
            "export",
            model,
            "-o",
            folder,
            "--name=model",
            "--data",
            data,
            "--target=cpu",
        ]
        call([*command, f"--threads={threads}", "--cache", self.options.cache or self.work / "cache"])
        linking = [f"-L{folder}", "-lmodel", "-ldl", "-Wl,-rpath,$ORIGIN"]
        call(["cc", HERE / "time_library.c", "-O2", f"-I{folder}", "-o", folder / "time_library", *linking])
        for number, values in enumerate(load_tensors(data, "input")):
            values.tofile(folder / f"input_{number}.bin")
        return folder

    def measure(self, model: Path, data: Path, threads: int) -> tuple[float, float, int]:
        """The library's microseconds, the loop's GFLOP/s, and the library's peak memory."""
        folder = self.export(model, data, threads)
        times: list[float] = []
        peaks: list[float] = []
        command: list[Path | str] = [folder / "time_library", folder, str(threads)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as timer:
            assert timer.stdin and timer.stdout
            for _ in range(TURNS):
                print(0.5, file=timer.stdin, flush=True)
                times += map(float, timer.stdout.readline().split())
                peaks.append(peak_gflops(self.loop, threads))
            memory = peak_mebibytes(Path(f"/proc/{timer.pid}/status").read_text())
        return min(times), max(peaks), memory

    def large_product(self) -> None:
        x, w = np.random.default_rng(0).standard_normal((2, SIDE, SIDE), dtype=np.float32)
        ports = [[onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x.shape)] for name in "xy"]
        node = onnx.helper.make_node("MatMul", ["x", "w"], ["y"])
        graph = onnx.helper.make_graph([node], "product", ports[0], ports[1], [onnx.numpy_helper.from_array(w, "w")])
        model = self.work / "product.onnx"
        onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)]), model)
        for name, values in (("input_0.pb", x), ("output_0.pb", x @ w)):
            onnx.save_tensor(onnx.numpy_helper.from_array(values), self.work / name)
        us, peak, _ = self.measure(model, self.work, 1)
        rate = 2e-3 * SIDE**3 / us
        print(f"A product of {SIDE}³ on one thread: {rate:.0f} of {peak:.0f} GFLOP/s, {rate / peak:.0%}.", flush=True)

    def model(self, name: str) -> None:
        models, threads = self.options.models or self.work, self.options.threads
        materialize(name, [1], models)
        model, data = models / name / "model.onnx", models / name / "batch_1"
        one_us, one_peak, _ = self.measure(model, data, 1)
        all_us, all_peak, memory = self.measure(model, data, threads)
        np.savez(self.work / "inputs.npz", *load_tensors(data, "input"))
        peer = peak_mebibytes(call([sys.executable, "-c", PEER_MEMORY, model, self.work / "inputs.npz", str(threads)]))
        scaling, ideal = one_us / all_us, all_peak / one_peak
        print(
            f"{name}: {one_us / 1000:.1f} ms on one thread and {all_us / 1000:.1f} on {threads}, which is"
            f" {scaling / ideal:.0%} of the loop's {ideal:.2f}; {memory} MiB, and {peer} for ONNX Runtime in Python.",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("names", nargs="*", help="models, as bench.py names them")
    add("--weft", type=Path, default=HERE.parent.parent / "build/bin/weft", help="the program")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="to compare with one")
    add("--cache", type=Path, help="weft's cache folder; by default an empty one")
    add("--models", type=Path, help="keep the materialised models here, and reuse those that are there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        limits = Limits(options, Path(work))
        limits.large_product()
        for name in options.names:
            limits.model(name)


if __name__ == "__main__":
    main()
