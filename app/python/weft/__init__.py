"""Weft compiles an ONNX model into a fast native library for an NVIDIA GPU or a CPU.

model = weft.compile("model.onnx", dims={"batch": (1, 32)})
outputs = model.run({"x": array})
"""

from weft._command import Error, UnsupportedError
from weft._library import Model, compile, provider_library
from weft._operations import bench, explain, export, inspect, open_workbench, quantise, sample, tune, verify
from weft._options import Options

__all__ = [
    "Error",
    "Model",
    "Options",
    "UnsupportedError",
    "bench",
    "compile",
    "explain",
    "export",
    "inspect",
    "open_workbench",
    "provider_library",
    "quantise",
    "sample",
    "tune",
    "verify",
]
