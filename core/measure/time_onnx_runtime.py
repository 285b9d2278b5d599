"""Times a model in ONNX Runtime: time_onnx_runtime.py MODEL FOLDER cpu|cuda THREADS fp32|tf32

Reads the inputs as run_onnx_runtime.py does, and writes FOLDER/result.txt: the median in microseconds (0 for none),
then a note.
"""

import os
import statistics
import sys
import time
from pathlib import Path


def measure(model: str, folder: Path, device: str, threads: int, tf32: bool) -> tuple[float, str]:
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
    # Left to itself, it rounds float32 to tf32 on a GPU.
    settings = {"use_tf32": int(tf32)} if device == "cuda" else {}
    session = onnxruntime.InferenceSession(model, options, [(provider, settings)])
    if session.get_providers()[0] != provider:
        return 0, f"Its {provider} did not start."

    binding = session.io_binding()
    for number, name in enumerate((folder / "names").read_bytes().decode().split("\0")[:-1]):
        values = numpy.load(folder / f"input_{number}.npy")
        binding.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(values, device))
    for port in session.get_outputs():
        binding.bind_output(port.name, device)
    samples: list[float] = []
    deadline = time.monotonic() + 2
    while time.monotonic() < deadline or len(samples) < 5:
        start = time.perf_counter()
        session.run_with_iobinding(binding)
        samples.append((time.perf_counter() - start) * 1e6)
    types = "in the model's own types" + (", with tf32" if tf32 and device == "cuda" else "")
    return statistics.median(samples[2:]), f"Version {onnxruntime.__version__}, {provider}, {types}."


def main() -> None:
    model, folder, device, threads, precision = sys.argv[1:]
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        median, note = measure(model, Path(folder), device, int(threads), precision == "tf32")
    except Exception as error:
        median, note = 0, f"It failed: {error}"
    (Path(folder) / "result.txt").write_text(f"{median}\n{note}", encoding="utf-8")


if __name__ == "__main__":
    main()
