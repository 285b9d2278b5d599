#!/usr/bin/env python3
"""Tunes, exports, checks and times workloads, and prints the table of docs/performance.md.

    tests/bench/bench.py resnet50 bert_base:1,32 [--target cpu]      (NAME[:BATCH,BATCH...])

"all" takes the first zoo's 14 workloads, "wide" the wide zoo's 12, and "further" the models of further.py.

Times and errors are those of the exported library, called from C. The reference is ONNX Runtime in float32. On a GPU
the peer is PyTorch's stored best; on the CPU it is ONNX Runtime, timed in turn with Weft on the same threads.
Needs numpy, onnx, onnxruntime and a C compiler. The exit status is 1 if a workload fails or passes its error limit.
"""

import argparse
import functools
import json
import math
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

HERE = Path(__file__).resolve().parent
STORED = json.loads((HERE / "peers-h100.json").read_text())
ZOOS = {"all": STORED["workloads"], "wide": STORED["wide"], "further": STORED["further"]}
FP32_LIMIT = 1e-4
WARM_SAMPLES = 2
CPU_TURNS = 4
CORES_FOR_AN_EXPORT = 3


@dataclass
class Row:
    """One workload's results. Times are in microseconds."""

    model: str
    batch: int
    failure: str = ""
    device: str = ""
    us: float | None = None
    error: float | None = None
    limit: float = FP32_LIMIT
    launches: int = 0
    peer_us: float | None = None
    graph_us: float | None = None
    floor_us: float | None = None
    tuning_seconds: float | None = None
    candidates: int = 0
    untuned_us: float | None = None
    kernels: list[dict[str, Any]] = field(default_factory=list)
    profile: dict[str, Any] | None = None
    step_seconds: dict[str, float] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return not self.failure and self.error is not None and self.error <= self.limit


def call(command: list[Any], timeout: float | None = None) -> str:
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False)
    if result.returncode != 0:
        raise RuntimeError(f"{Path(command[0]).name} {command[1]}: status {result.returncode}\n{result.stderr[-2000:]}")
    return result.stdout


def load_tensors(folder: Path, role: str) -> list[np.ndarray]:
    count = len(list(folder.glob(f"{role}_*.pb")))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(folder / f"{role}_{i}.pb")) for i in range(count)]


def materialize(name: str, batches: list[int], models: Path) -> None:
    if not all((models / name / f"batch_{batch}" / "output_0.pb").exists() for batch in batches):
        call([sys.executable, HERE / "materialize.py", models, f"{name}:{','.join(map(str, batches))}"])


def weight_elements(model: Path) -> int:
    """Those that every run reads. Of a table that is only looked up in, it reads next to nothing."""
    graph = onnx.load(model, load_external_data=False).graph
    read = {name for node in graph.node if node.op_type != "Gather" for name in node.input}
    return sum(math.prod(tensor.dims) for tensor in graph.initializer if tensor.name in read)


def build_multiply_adds(folder: Path) -> Path:
    program = folder / "multiply_adds"
    call(["cc", HERE / "multiply_adds.c", "-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-o", program])
    return program


def peak_gflops(program: Path, threads: int) -> float:
    command = ["env", f"OMP_NUM_THREADS={threads}", "OMP_PROC_BIND=true", program]
    return max(float(call(command)) for _ in range(4))


def measure_cpu_ceilings(threads: int, work: Path) -> tuple[float, float]:
    """FLOP/s of a loop of multiply-adds, and bytes/s of ONNX Runtime's product with a weight that no cache holds."""
    weight = np.tile(np.random.default_rng(0).standard_normal((2048, 2048), dtype=np.float32), (8, 4))
    ports = [[onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)] for name in "xy"]
    node = onnx.helper.make_node("MatMul", ["x", "w"], ["y"])
    graph = onnx.helper.make_graph([node], "read", ports[0], ports[1], [onnx.numpy_helper.from_array(weight, "w")])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8)
    us = min(time_peer(open_peer(model.SerializeToString(), threads), [weight[None, :, 0].copy()], 0.5))
    return 1e9 * peak_gflops(build_multiply_adds(work), threads), 1e6 * weight.nbytes / us


def open_peer(model: Path | bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def time_peer(session: onnxruntime.InferenceSession, inputs: Any, seconds: float) -> list[float]:
    feed = {port.name: values for port, values in zip(session.get_inputs(), inputs, strict=True)}
    samples: list[float] = []
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline or len(samples) < 8:
        start = time.perf_counter()
        session.run(None, feed)
        samples.append(1e6 * (time.perf_counter() - start))
    return samples[WARM_SAMPLES:]


class Bench:
    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self.options = options
        self.work = work
        self.gpu = not options.target.startswith("cpu")
        self.precision = options.precision or ("fp16" if self.gpu else "fp32")
        self.models: Path = options.models or work / "models"
        self.cache: Path = options.cache or work / "cache"
        self.ceilings: tuple[float, float] | None = None

    def weft(self, verb: str, row: Row, *arguments: Any, cache: Path | None = None, step: str = "") -> Any:
        recipe = json.loads((HERE / "graphs" / f"{row.model}.json").read_text())
        command = [self.options.weft, verb, self.models / row.model / "model.onnx", "--json", *arguments]
        command += ["--target", self.options.target, "--precision", self.precision, "--cache", cache or self.cache]
        command += [f"--dim={name}={size}" for name, size in {"batch": row.batch, **recipe["dims"]}.items()]
        command += [] if self.gpu else [f"--threads={self.options.threads}"]
        start = time.monotonic()
        output = call(command + shlex.split(self.options.options), self.options.timeout)
        row.step_seconds[step or verb] = round(time.monotonic() - start, 2)
        return json.loads(output)

    def tune(self, row: Row) -> None:
        if self.options.no_tune:
            result = self.weft("explain", row)
        else:
            result = self.weft("tune", row, *(["--budget", self.options.budget] if self.options.budget else []))
            row.tuning_seconds, row.candidates = row.step_seconds["tune"], result["candidates"]
        row.device, row.kernels = result["device"], result["kernels"]
        row.launches = sum(kernel["count"] for kernel in row.kernels)

    def data(self, row: Row) -> Path:
        return self.models / row.model / f"batch_{row.batch}"

    def folder(self, row: Row, *, untuned: bool) -> Path:
        return self.work / f"{row.model}_{row.batch}{'_untuned' if untuned else ''}"

    def export(self, row: Row) -> None:
        """Builds the library and the program that times it. The untuned one comes from a cache without results."""
        for untuned in (False, True) if self.options.untuned else (False,):
            folder = self.folder(row, untuned=untuned)
            # The limit is applied later, so that the table also shows an error that passes it.
            arguments = ["-o", folder, "--name", "model", "--data", self.data(row), "--tolerance", "1e30"]
            cache, step = (self.work / "untuned_cache", "untuned") if untuned else (self.cache, "export")
            self.weft("export", row, *arguments, cache=cache, step=step)
            linking = [f"-L{folder}", "-lmodel", "-ldl", "-Wl,-rpath,$ORIGIN"]
            call(["cc", HERE / "time_library.c", "-O2", f"-I{folder}", "-o", folder / "time_library", *linking])

    def time_library(self, row: Row, folder: Path, inputs: list[np.ndarray]) -> tuple[float, float | None]:
        """The library's median time, and on a CPU that of ONNX Runtime."""
        program = folder / "time_library"
        for number, values in enumerate(inputs):
            values.tofile(folder / f"input_{number}.bin")
        peer = None if self.gpu else open_peer(self.models / row.model / "model.onnx", self.options.threads)
        own: list[float] = []
        peers: list[float] = []
        command: list[Path | str] = [program, folder, str(self.options.threads)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as timer:
            assert timer.stdin and timer.stdout
            for _ in range(CPU_TURNS if peer else 1):
                print(0.6, file=timer.stdin, flush=True)
                own += map(float, timer.stdout.readline().split()[WARM_SAMPLES:])
                if peer:  # each side's threads spin for a moment after a run, which must not slow the other
                    time.sleep(0.2)
                    peers += time_peer(peer, inputs, 0.6)
                    time.sleep(0.2)
        if timer.returncode != 0:
            raise RuntimeError(f"the timing program ended with status {timer.returncode}")
        return statistics.median(own), statistics.median(peers) if peers else None

    def compare(self, row: Row, port_bytes: int) -> None:
        """Fills in the limit, the stored peers and the floor, each only where it holds for this device."""
        stored = [w for zoo in ZOOS.values() for w in zoo if w["model"] == row.model]
        if self.precision != "fp32":
            # bfloat16 has three bits fewer than float16, and TF32 as many.
            row.limit = stored[0]["fp16_error_limit"] * (8 if self.precision == "bf16" else 1)
        if row.device == STORED["device"] and self.precision in ("fp16", "bf16"):
            self.ceilings = STORED["flops_per_second"], STORED["bytes_per_second"]
            for peer in (w for w in stored if w["batch"] == row.batch):
                row.peer_us, row.graph_us = peer["best_us"], peer["graph_us"]
        elif not self.gpu and not self.ceilings:
            self.ceilings = measure_cpu_ceilings(self.options.threads, self.work)
        for peer in json.loads(self.options.peers.read_text()) if self.options.peers else []:
            if (peer["model"], peer["batch"], peer.get("gpu")) == (row.model, row.batch, row.device):
                row.graph_us = peer.get("graph_us")
                row.peer_us = min((peer[key] for key in ("graph_us", "compiled_us") if key in peer), default=None)
        if self.ceilings:
            flops = sum(kernel["flops"] * kernel["count"] for kernel in row.kernels)
            width = 2 if self.precision in ("fp16", "bf16") else 4
            moved = port_bytes + width * weight_elements(self.models / row.model / "model.onnx")
            row.floor_us = 1e6 * max(flops / self.ceilings[0], moved / self.ceilings[1])

    def measure(self, row: Row) -> None:
        inputs, expected = load_tensors(self.data(row), "input"), load_tensors(self.data(row), "output")
        folder = self.folder(row, untuned=False)
        row.us, row.peer_us = self.time_library(row, folder, inputs)
        row.error = largest_error(folder, expected)
        if self.options.untuned:
            folder = self.folder(row, untuned=True)
            row.untuned_us, _ = self.time_library(row, folder, inputs)
            row.error = float(np.max([row.error, largest_error(folder, expected)]))
        self.compare(row, sum(values.nbytes for values in inputs + expected))
        if self.options.profile or self.options.baselines:
            row.profile = self.weft("bench", row, *(["--baselines"] if self.options.baselines else []))


def largest_error(folder: Path, expected: list[np.ndarray]) -> float:
    errors = []
    for number, wanted in enumerate(expected):
        actual = np.fromfile(folder / f"output_{number}.bin", wanted.dtype).reshape(wanted.shape)
        errors.append(np.linalg.norm(actual.astype(np.float64) - wanted) / np.linalg.norm(wanted))
    return float(np.max(errors))


def attempt(step: Callable[[Row], None], row: Row) -> None:
    """Takes a step for a workload that has not failed yet."""
    try:
        if not row.failure:
            step(row)
    except (RuntimeError, OSError, ValueError, subprocess.TimeoutExpired) as error:
        row.failure = str(error)
        print(f"{row.model}:{row.batch}: {error}", file=sys.stderr, flush=True)


def table_line(cells: list[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def table_head(gpu: bool) -> str:
    unit = "µs" if gpu else "ms"
    peers = [f"PyTorch graph ({unit})", f"PyTorch best ({unit})"] if gpu else [f"ONNX Runtime ({unit})"]
    titles = ["Model", "Batch", f"Weft ({unit})", "Error", "Limit", "Kernels", *peers, "Speed-up", f"Floor ({unit})"]
    titles += ["Tuning (s)", f"Untuned ({unit})"]
    return table_line(titles) + "\n|---|" + "--:|" * (len(titles) - 1)


def table_row(row: Row, gpu: bool) -> str:
    def time_text(us: float | None) -> str:
        return "–" if us is None else f"{us:.0f}" if gpu else f"{us / 1000:.1f}"

    if row.us is None or row.error is None:
        return table_line([row.model, str(row.batch), "failed"])
    cells = [row.model, str(row.batch), f"**{time_text(row.us)}**" if row.passed else f"({time_text(row.us)})"]
    cells += [f"{row.error:.1e}" + ("" if row.error <= row.limit else " TOO HIGH"), f"{row.limit:.0e}"]
    cells += [str(row.launches), *([time_text(row.graph_us)] if gpu else []), time_text(row.peer_us)]
    cells += [f"{row.peer_us / row.us:.2f}" if row.peer_us and row.passed else "–", time_text(row.floor_us)]
    cells += ["–" if row.tuning_seconds is None else f"{row.tuning_seconds:.0f}"]
    return table_line([*cells, time_text(row.untuned_us)])


def class_of(row: Row) -> str:
    for name in ("wide", "further"):
        if any(w["model"] == row.model for w in ZOOS[name]):
            return f"on the {name} zoo"
    return "at batch 1" if row.batch == 1 else "at larger batches"


def print_summary(rows: list[Row], precision: str) -> None:
    print(f"\n{'; '.join(sorted({row.device for row in rows if row.device}))}, in {precision}.")
    for label in dict.fromkeys(map(class_of, rows)):
        ratios = [r.peer_us / r.us for r in rows if r.passed and r.peer_us and r.us and class_of(r) == label]
        if len(ratios) > 1:
            mean = statistics.geometric_mean(ratios)
            print(f"Speed-up {label}: {mean:.2f} (geometric mean of {len(ratios)}), at least {min(ratios):.2f}.")


def parse_options() -> tuple[argparse.Namespace, list[Row]]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("workloads", nargs="+")
    add("--weft", type=Path, default=HERE.parent.parent / "build/bin/weft", help="the program")
    add("--target", default="cuda" if shutil.which("nvidia-smi") else "cpu", help="as weft takes it")
    add("--precision", help="by default fp16 on a GPU, and fp32 on the CPU")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="on the CPU")
    add("--budget", help="for tuning each workload, such as 20s")
    add("--no-tune", action="store_true", help="take the cache's best schedules, else the defaults")
    add("--untuned", action="store_true", help="also export and time each model with its default schedules")
    add("--cache", type=Path, help="weft's cache folder; by default an empty one")
    add("--models", type=Path, help="keep the materialised models here, and reuse those that are there")
    add("--work", type=Path, help="keep the exports here")
    add("--json", type=Path, help="write all results here, with each kernel's time and schedule")
    add("--profile", action="store_true", help="add each launch's time inside the model to the JSON")
    add("--baselines", action="store_true", help="add each kernel's baselines too")
    add("--peers", type=Path, help="what peers.py wrote, in place of the stored times")
    add("--options", default="", help="more options for each weft command")
    add("--timeout", type=float, help="seconds after which one weft command fails")
    options = parser.parse_args()
    options.weft = options.weft.resolve()
    if not options.weft.is_file():
        parser.error(f"there is no {options.weft}; run ./build.sh build cli")

    rows = []
    for workload in options.workloads:
        name, _, batches = workload.partition(":")
        if name in ZOOS:
            rows += [Row(w["model"], w["batch"]) for w in ZOOS[name]]
        elif (HERE / "graphs" / f"{name}.json").exists() and all(b.isdigit() for b in (batches or "1").split(",")):
            rows += [Row(name, int(batch)) for batch in (batches or "1").split(",")]
        else:
            known = ", ".join(sorted(path.stem for path in (HERE / "graphs").glob("*.json")))
            parser.error(f"'{workload}' is not NAME[:BATCH,...] with a name among {known}")
    return options, rows


def main() -> int:
    options, rows = parse_options()
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(2) as pool:
        work = (options.work or Path(temporary)).resolve()
        work.mkdir(parents=True, exist_ok=True)
        bench = Bench(options, work)
        prepared: dict[str, Future[None]] = {
            name: pool.submit(materialize, name, [row.batch for row in rows if row.model == name], bench.models)
            for name in dict.fromkeys(row.model for row in rows)
        }
        if not bench.gpu:  # nothing else may run while the CPU is timed
            pool.shutdown()
        for row in rows:
            attempt(lambda row: prepared[row.model].result(), row)
            attempt(bench.tune, row)
        # Exports time nothing, so only they run side by side.
        with ThreadPoolExecutor(math.ceil(len(os.sched_getaffinity(0)) / CORES_FOR_AN_EXPORT)) as exports:
            list(exports.map(functools.partial(attempt, bench.export), reversed(rows)))
        print(table_head(bench.gpu), flush=True)
        for done, row in enumerate(rows, 1):
            attempt(bench.measure, row)
            print(table_row(row, bench.gpu), flush=True)
            if options.json:
                options.json.write_text(json.dumps([asdict(finished) for finished in rows[:done]], indent=1))
        print_summary(rows, bench.precision)
    return 0 if all(row.passed for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
