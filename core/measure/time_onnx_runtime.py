"""Times a model in ONNX Runtime, a turn at a time: time_onnx_runtime.py MODEL FOLDER cpu|cuda THREADS fp32|tf32

Reads the inputs as run_onnx_runtime.py does, and prints "ready NOTE" or "absent NOTE". Then, for each line of input
with a number of seconds, it runs the model for that long and prints "time MICROSECONDS", the median of a run.
"""

from __future__ import annotations

import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path


def load(model: str, folder: Path, device: str, threads: int, tf32: bool) -> tuple[Callable[[], object] | None, str]:
    package = "onnxruntime-gpu" if device == "cuda" else "onnxruntime"
    advice = f"Install it with: {sys.executable} -m pip install {package}"
    try:
        import numpy
        import onnxruntime
    except ImportError:
        return None, f"It is not in this Python environment. {advice}"

    provider = "CUDAExecutionProvider" if device == "cuda" else "CPUExecutionProvider"
    if provider not in onnxruntime.get_available_providers():
        return None, f"This build of it has no {provider}. {advice}"
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Left to itself, it rounds float32 to tf32 on a GPU.
    settings = {"use_tf32": int(tf32)} if device == "cuda" else {}
    session = onnxruntime.InferenceSession(model, options, [(provider, settings)])
    if session.get_providers()[0] != provider:
        return None, f"Its {provider} did not start."

    binding = session.io_binding()
    for number, name in enumerate((folder / "names").read_bytes().decode().split("\0")[:-1]):
        values = numpy.load(folder / f"input_{number}.npy")
        binding.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(values, device))
    for port in session.get_outputs():
        binding.bind_output(port.name, device)
    session.run_with_iobinding(binding)
    types = "in the model's own types" + (", with tf32" if tf32 and device == "cuda" else "")
    note = f"Version {onnxruntime.__version__}, {provider}, {types}."
    return lambda: session.run_with_iobinding(binding), note


def time_turn(run: Callable[[], object], seconds: float) -> float:
    samples: list[float] = []
    deadline = time.monotonic() + seconds
    while not samples or time.monotonic() < deadline:
        start = time.perf_counter()
        run()
        samples.append((time.perf_counter() - start) * 1e6)
    # As for Weft, the first run warms the caches and wakes the threads.
    return statistics.median(samples[1:] or samples)


def main() -> None:
    model, folder, device, threads, precision = sys.argv[1:]
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    with os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8") as replies:
        # The library's own messages must not pass for replies, or fill a pipe.
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        try:
            run, note = load(model, Path(folder), device, int(threads), precision == "tf32")
        except Exception as error:
            run, note = None, f"It failed: {error}"
        print("ready" if run else "absent", " ".join(note.split()), file=replies)
        if run:
            for line in sys.stdin:
                print("time", time_turn(run, float(line)), file=replies)


if __name__ == "__main__":
    main()
