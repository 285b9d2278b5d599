"""Times a model in ONNX Runtime: time_onnx_runtime.py MODEL FOLDER cpu|cuda THREADS

Reads FOLDER/input_N.npy, and writes FOLDER/result.txt: the median in microseconds (0 for none), then a note.
"""

import os
import statistics
import sys
import time
from pathlib import Path


def measure(model: str, folder: Path, device: str, threads: int) -> tuple[float, str]:
    package = "onnxruntime-gpu" if device == "cuda" else "onnxruntime"
    advice = f"Install it with: {sys.executable} -m pip install {package}"
    try:
        import numpy
        import onnxruntime
    except ImportError:
        return 0, f"It is not in this Python environment. {advice}"

    provider = "CUDAExecutionProvider" if device == "cuda" else "CPUExecutionProvider"
    if provider not in onnxruntime.get_available_providers():
        return 0, f"This build of it has no {provider}. {advice}"
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, [provider])
    if session.get_providers()[0] != provider:
        return 0, f"Its {provider} did not start."

    binding = session.io_binding()
    for number, port in enumerate(session.get_inputs()):
        values = numpy.load(folder / f"input_{number}.npy")
        binding.bind_ortvalue_input(port.name, onnxruntime.OrtValue.ortvalue_from_numpy(values, device))
    for port in session.get_outputs():
        binding.bind_output(port.name, device)
    samples: list[float] = []
    deadline = time.monotonic() + 2
    while time.monotonic() < deadline or len(samples) < 5:
        start = time.perf_counter()
        session.run_with_iobinding(binding)
        samples.append((time.perf_counter() - start) * 1e6)
    return statistics.median(samples[2:]), f"Version {onnxruntime.__version__}, {provider}, in the model's own types."


def main() -> None:
    model, folder, device, threads = sys.argv[1:]
    # Nobody reads these streams, and a full pipe would stop the run.
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    try:
        median, note = measure(model, Path(folder), device, int(threads))
    except Exception as error:
        median, note = 0, f"It failed: {error}"
    (Path(folder) / "result.txt").write_text(f"{median}\n{note}", encoding="utf-8")


if __name__ == "__main__":
    main()
