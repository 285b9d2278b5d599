"""Runs a model in ONNX Runtime, on the CPU and without optimisations: run_onnx_runtime.py MODEL FOLDER

Reads FOLDER/input_N.npy, whose names are in FOLDER/names, each ended by a zero byte. Writes FOLDER/output_N.npy, and
FOLDER/result.txt: "done" and the version, "absent", or "failed" and the cause, on two lines.
"""

import mmap
import os
import sys
from pathlib import Path

# The start of that attribute, up to its integer, as protobuf writes it.
ACCURACY_LEVEL = b"\n\x0eaccuracy_level\x18"


def without_rounding(model: str) -> str | bytes:
    """At level 4, MatMulNBits rounds its activations to 8 bits, which is too coarse for a reference."""
    with open(model, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content.find(ACCURACY_LEVEL + b"\4") < 0:
            return model
        return content[:].replace(ACCURACY_LEVEL + b"\4", ACCURACY_LEVEL + b"\1")


def run(model: str, folder: Path) -> tuple[str, str]:
    try:
        import numpy
        import onnxruntime
    except ImportError:
        return "absent", f"Install it with: {sys.executable} -m pip install onnxruntime"

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # By default it widens most float16 weights before it uses any. In this order it holds one at a time.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    source = without_rounding(model)
    if isinstance(source, bytes):
        weights = str(Path(model).absolute().parent)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", weights)
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    names = (folder / "names").read_bytes().decode().split("\0")[:-1]
    inputs = {name: numpy.load(folder / f"input_{number}.npy") for number, name in enumerate(names)}
    for number, values in enumerate(session.run(None, inputs)):
        numpy.save(folder / f"output_{number}.npy", values, allow_pickle=False)
    return "done", onnxruntime.__version__


def main() -> None:
    model, folder = sys.argv[1:]
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        outcome, detail = run(model, Path(folder))
    except Exception as error:
        outcome, detail = "failed", str(error).strip().partition("\n")[0][:400]
    (Path(folder) / "result.txt").write_text(f"{outcome}\n{detail}", encoding="utf-8")


if __name__ == "__main__":
    main()
