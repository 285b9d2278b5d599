#!/usr/bin/env python3
"""Tunes, exports, checks and times quantised models, and prints the tables of docs/quantised-kernels.md.

    tests/bench/quantised.py resnet50:static:32 bert_base:dynamic vit_b16:fp8:32 minilm:published square:int8

A workload is NAME:FORM[:BATCH]. `static` (symmetric int8 in Q/DQ form) and `dynamic` are made by ONNX Runtime's
quantisers, and `int8` and `fp8` by Weft's. `minilm:published` is the quantised file of Xenova/all-MiniLM-L6-v2, and
needs huggingface_hub and tokenizers. `square` is one matmul of 8192 x 8192 x 8192, with the kernel that
quantises its input, as `weft bench` times them.

Other times are those of the exported library, as in bench.py. On the CPU the peer is ONNX Runtime on the same file, and
on a GPU it is Weft on the float model in float16. Errors are from the float model. The exit status is 1 if Weft's is
over 1.25 times ONNX Runtime's.
"""

import argparse
import importlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from bench import HERE, Bench, Row, call, largest_error, load_tensors, materialize, open_peer, table_line
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

SEQUENCE = 128
SIDE = 8192
MINILM = "Xenova/all-MiniLM-L6-v2"
ERROR_RATIO = 1.25
FORMS = ("static", "dynamic", "int8", "fp8", "published")


class Batches(quantization.CalibrationDataReader):
    def __init__(self, data: Path) -> None:
        tensors = map(onnx.load_tensor, data.glob("input_*.pb"))
        self.batches = iter([{tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.batches, None)


def save_tensors(folder: Path, role: str, tensors: dict[str, np.ndarray]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, (name, values) in enumerate(tensors.items()):
        onnx.save_tensor(numpy_helper.from_array(values, name), folder / f"{role}_{number}.pb")


def fetch_minilm(file: str) -> str:
    return str(importlib.import_module("huggingface_hub").hf_hub_download(MINILM, file))


def make_minilm(folder: Path, batch: int) -> None:
    """The float model, with passages of Python's own help as its data."""
    text = " ".join(importlib.import_module("pydoc_data.topics").topics.values())
    tokenizer = importlib.import_module("tokenizers").Tokenizer.from_file(fetch_minilm("tokenizer.json")).compile()
    ids = np.array([tokenizer.encode(text[i * 2000 : (i + 1) * 2000]).ids[:SEQUENCE] for i in range(batch)], np.int64)
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    save_tensors(folder / f"batch_{batch}", "input", inputs)
    shutil.copyfile(fetch_minilm("onnx/model.onnx"), folder / "model.onnx")
    outputs = open_peer(folder / "model.onnx", 1).run(None, inputs)
    save_tensors(folder / f"batch_{batch}", "output", {"last_hidden_state": outputs[0]})


def make_square(form: str, folder: Path) -> None:
    """Its expected output has only the first rows."""
    random = np.random.default_rng(0)
    code = helper.tensor_dtype_to_np_dtype(TensorProto.INT8 if form == "int8" else TensorProto.FLOAT8E4M3FN)
    weight = np.tile((32 * random.standard_normal((SIDE, 512))).clip(-127, 127).astype(code), (1, SIDE // 512))
    x = np.tile(random.standard_normal((512, SIDE), np.float32).astype(np.float16), (SIDE // 512, 1))
    constants = {"codes": weight, "zero": np.zeros((), code), "step": np.float16(2**-5), "scale": np.float16(2**-11)}
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "step", "zero"], ["q"]),
        helper.make_node("DequantizeLinear", ["q", "step", "zero"], ["a"]),
        helper.make_node("DequantizeLinear", ["codes", "scale", "zero"], ["b"]),
        helper.make_node("MatMul", ["a", "b"], ["y"]),
    ]
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT16, x.shape)] for name in "xy"]
    stored = [numpy_helper.from_array(np.asarray(values), name) for name, values in constants.items()]
    graph = helper.make_graph(nodes, "square", ports[0], ports[1], stored)
    save_tensors(folder, "input", {"x": x})
    steps = 32 * x[:16].astype(np.float32)
    codes = (np.rint(steps).clip(-128, 127) if form == "int8" else steps).astype(code).astype(np.float32)
    np.save(folder.parent / f"{folder.name}_rows.npy", codes @ weight.astype(np.float32) * 2**-16)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    onnx.save(model, folder / "model.onnx")


def relative_error(actual: np.ndarray, wanted: np.ndarray) -> float:
    return float(np.linalg.norm(actual.astype(np.float64) - wanted) / np.linalg.norm(wanted))


class QuantisedBench(Bench):
    """A row's model is a folder, which for a quantised file is NAME_FORM."""

    def weft(self, verb: str, row: Row, *arguments: Any, cache: Path | None = None, step: str = "") -> Any:
        command = [self.options.weft, verb, self.models / row.model / "model.onnx", "--json", *arguments]
        command += ["--target", self.options.target, "--cache", self.cache]
        command += ["--precision", "fp16"] if self.gpu else [f"--threads={self.options.threads}"]
        ports = onnx.load(self.models / row.model / "model.onnx", load_external_data=False).graph.input
        for name in {extent.dim_param for port in ports for extent in port.type.tensor_type.shape.dim} - {""}:
            command.append(f"--dim={name}={row.batch if name.startswith('batch') else SEQUENCE}")
        return json.loads(call(command))

    def make(self, name: str, form: str, batch: int) -> None:
        source, target = self.models / name / "model.onnx", self.models / f"{name}_{form}" / "model.onnx"
        if name == "minilm":
            make_minilm(source.parent, batch)
        else:
            materialize(name, sorted({1, batch}), self.models)
        if target.exists():
            return
        target.parent.mkdir(exist_ok=True)
        calibration = source.parent / "batch_1"
        if form == "published":
            shutil.copyfile(fetch_minilm("onnx/model_quantized.onnx"), target)
        elif form == "static":
            options = {"ActivationSymmetric": True}
            quantization.quantize_static(source, target, Batches(calibration), per_channel=True, extra_options=options)
        elif form == "dynamic":
            model = onnx.load(source)
            del model.graph.value_info[:]  # The quantiser transposes weights, and trips over their recorded shapes.
            quantization.quantize_dynamic(model, target, op_types_to_quantize=["MatMul"], per_channel=True)
        else:
            self.weft("quantise", Row(name, 1), "--to", form, "--calibrate", calibration, "-o", target)

    def tune(self, row: Row) -> None:
        if not self.options.no_tune:
            row.kernels = self.weft("tune", row, "--budget", self.options.budget)["kernels"]

    def data(self, row: Row) -> Path:
        """That of the float model."""
        name, _, form = row.model.rpartition("_")
        return self.models / (name if form in FORMS else row.model) / f"batch_{row.batch}"

    def measure(self, row: Row) -> None:
        folder = self.folder(row, untuned=False)
        row.us, row.peer_us = self.time_library(row, folder, load_tensors(self.data(row), "input"))
        row.error = largest_error(folder, load_tensors(self.data(row), "output"))

    def run_library(self, row: Row) -> None:
        self.tune(row)
        self.export(row)
        self.measure(row)

    def peer_error(self, model: Path, data: Path, form: str) -> float:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        if form == "fp8":  # Its fused operators take only integers.
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        actual = onnxruntime.InferenceSession(model, options).run(None, Batches(data).get_next())[0]
        return relative_error(actual, load_tensors(data, "output")[0])

    def report_model(self, name: str, form: str, batch: int) -> bool:
        self.make(name, form, batch)
        row = Row(f"{name}_{form}", batch)
        self.run_library(row)
        if self.gpu:
            floats = Row(name, batch)
            self.run_library(floats)
            row.peer_us = floats.us
        model = self.models / row.model / "model.onnx"
        peer_error = self.peer_error(model, self.data(row), form)
        weight_bytes = (self.folder(row, untuned=False) / "model.weights").stat().st_size
        file_bytes = sum(file.stat().st_size for file in model.parent.glob("model.onnx*"))
        assert row.us and row.peer_us and row.error
        cells = [name, form, str(batch), f"**{row.us:.0f}**", f"{row.peer_us:.0f}", f"{row.peer_us / row.us:.2f}"]
        cells += [f"{row.error:.1e}", f"{peer_error:.1e}", f"{weight_bytes / file_bytes:.2f}"]
        print(table_line(cells), flush=True)
        return row.error <= ERROR_RATIO * peer_error

    def report_square(self, form: str) -> bool:
        row = Row(f"square_{form}", 1)
        folder = self.models / row.model
        if not (folder / "model.onnx").exists():
            make_square(form, folder)
        self.tune(row)
        us = self.weft("bench", row)["latency_us"]["median"]
        self.weft("run", row, "--inputs", folder, "--outputs", self.work / row.model)
        wanted = np.load(self.models / f"{row.model}_rows.npy")
        error = relative_error(load_tensors(self.work / row.model, "output")[0][: len(wanted)], wanted)
        rate = f"{2 * SIDE**3 / us / 1e6:.0f} TFLOP/s"
        print(table_line(["square", form, "", f"**{us:.0f}**", rate, "", f"{error:.1e}", "", ""]), flush=True)
        return error < 5e-3


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("workloads", nargs="+")
    add("--weft", type=Path, default=HERE.parent.parent / "build/bin/weft", help="the program")
    add("--target", default="cuda" if shutil.which("nvidia-smi") else "cpu", help="as weft takes it")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="on the CPU")
    add("--budget", default="20s", help="for tuning each model")
    add("--no-tune", action="store_true", help="take the cache's best schedules, else the defaults")
    add("--cache", type=Path, help="weft's cache folder; by default an empty one")
    add("--models", type=Path, help="keep the models here, and reuse those that are there")
    parser.set_defaults(precision=None, untuned=False)
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    passed = []
    with tempfile.TemporaryDirectory() as work:
        bench = QuantisedBench(options, Path(work))
        peer = "Weft in float16" if bench.gpu else "ONNX Runtime"
        titles = ["Model", "Form", "Batch", "Weft (µs)", f"{peer} (µs)", "Speed-up", "Error", "ONNX Runtime's error"]
        print(table_line([*titles, "Weights / file"]) + "\n|---|---|" + "--:|" * 7, flush=True)
        for workload in options.workloads:
            name, form, batch = f"{workload}:1".split(":")[:3]
            passed.append(bench.report_square(form) if name == "square" else bench.report_model(name, form, int(batch)))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
