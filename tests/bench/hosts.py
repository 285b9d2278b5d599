#!/usr/bin/env python3
"""Times what a host adds to the exported library, in turns, and checks the host's answers.

    tests/bench/hosts.py onnxruntime CASE... [--precision fp16]    # folders with model.onnx and test_data_set_0
    tests/bench/hosts.py torch resnet50 bert vit [--precision fp16]

It needs the `weft` package, and uses the GPU if there is one. Every time is of one call from Python, on tensors that
are already on the device, up to the end of its work. The exit status is 1 if an error passes --limit.
"""

import argparse
import ctypes
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import weft

Call = Callable[[], object]


def relative_error(actual: Any, expected: Any) -> float:
    expected = np.asarray(expected, np.float64)
    return float(np.linalg.norm(actual - expected) / (np.linalg.norm(expected) or 1))


def medians(calls: list[Call], seconds: float) -> list[float]:
    times: list[list[float]] = [[] for _ in calls]
    end = time.monotonic() + seconds
    while time.monotonic() < end or len(times[0]) < 5:
        for call, own in zip(calls, times, strict=True):
            call()  # The other's run has just emptied the caches.
            start = time.perf_counter()
            call()
            own.append(1e6 * (time.perf_counter() - start))
    return [statistics.median(own) for own in times]


def bare_run(model: Any, inputs: dict[str, Any], outputs: list[Any], on_gpu: bool) -> Call:
    """The library's C function on ONNX Runtime's tensors, with its arguments made beforehand."""
    bindings = sys.modules[type(model).__module__]
    library = ctypes.CDLL(str(Path(str(bindings.__file__)).with_name(f"lib{bindings.__name__}.so")))

    def function(name: str) -> Any:
        return getattr(library, f"{bindings.__name__}_{name}")

    class Tensor(ctypes.Structure):
        _fields_ = [("data", ctypes.c_void_p), ("shape", ctypes.POINTER(ctypes.c_int64))]
        _fields_ += [(name, ctypes.c_int32) for name in ("rank", "type", "memory")]  # type: ignore[misc]

    def tensors(values: list[Any], side: str) -> Any:
        function(side).restype = ctypes.POINTER(ctypes.c_int32)
        types = [function(side)(ctypes.c_size_t(i))[4] for i in range(len(values))]  # weft_port.type
        made = [
            Tensor(
                value.data_ptr(), (ctypes.c_int64 * len(value.shape()))(*value.shape()), len(value.shape()), t, on_gpu
            )
            for value, t in zip(values, types, strict=True)
        ]
        return (Tensor * len(made))(*made), ctypes.c_size_t(len(made))

    handle, context = ctypes.c_void_p(), ctypes.c_void_p()
    options = bindings._Options(ctypes.sizeof(bindings._Options), None, 0, OPTIONS.threads)
    function("model_create")(ctypes.byref(options), ctypes.byref(handle))
    function("context_create")(handle, ctypes.byref(context))
    arguments = (context, *tensors([inputs[port.name] for port in model.inputs], "input"), *tensors(outputs, "output"))
    run = function("run")
    if run(*arguments, None) != 0:
        raise RuntimeError("the library refused the run")
    if not on_gpu:
        return lambda: run(*arguments, None)
    wait = ctypes.CDLL("libcuda.so.1").cuStreamSynchronize
    import torch  # It makes the GPU's context current.

    torch.cuda.synchronize()
    return lambda: (run(*arguments, None), wait(None))


def through_onnxruntime(case: str) -> tuple[float, list[Call]]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnx
    import onnxruntime as ort

    if all(each.ep_name != "weft" for each in ort.get_ep_devices()):
        ort.register_execution_provider_library("weft", weft.provider_library())
    on_gpu = next(each for each in ort.get_ep_devices() if each.ep_name == "weft").device.type.name == "GPU"
    path = Path(case, "model.onnx")
    settings = ort.SessionOptions()
    settings.log_severity_level = 3
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options = {"precision": OPTIONS.precision, "threads": OPTIONS.threads, "reference": OPTIONS.reference}
    session = ort.InferenceSession(path, settings, providers=[("weft", options)], enable_fallback=False)

    def read(side: str, ports: list[Any]) -> dict[str, Any]:
        files = [Path(case, "test_data_set_0", f"{side}_{i}.pb") for i in range(len(ports))]
        return {
            port.name: onnx.numpy_helper.to_array(onnx.load_tensor(file))
            for port, file in zip(ports, files, strict=True)
        }

    inputs, expected = read("input", session.get_inputs()), read("output", session.get_outputs())
    error = max(map(relative_error, session.run(None, inputs), expected.values()))
    if not OPTIONS.seconds:
        return error, []

    def place(arrays: dict[str, Any]) -> dict[str, Any]:
        device = "cuda" if on_gpu else "cpu"
        return {name: ort.OrtValue.ortvalue_from_numpy(array.copy(), device) for name, array in arrays.items()}

    given, results = place(inputs), place({name: np.zeros_like(array) for name, array in expected.items()})
    binding = session.io_binding()
    for name, value in given.items():
        binding.bind_ortvalue_input(name, value)
    for name, value in results.items():
        binding.bind_ortvalue_output(name, value)
    session.run_with_iobinding(binding)
    error = max(error, *(relative_error(results[name].numpy(), array) for name, array in expected.items()))
    model = weft.compile(path, data=inputs | expected, progress=False, **options)
    return error, [lambda: session.run_with_iobinding(binding), bare_run(model, given, [*results.values()], on_gpu)]


def through_torch(name: str) -> tuple[float, list[Call]]:
    import torch
    import torchvision
    import transformers

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    x = torch.randint(1000, 30000, (OPTIONS.batch, 128)) if name == "bert" else torch.randn(OPTIONS.batch, 3, 224, 224)
    module = {
        "resnet50": torchvision.models.resnet50,
        "bert": lambda: transformers.BertModel(transformers.BertConfig()),
        "vit": lambda: transformers.ViTModel(transformers.ViTConfig()),
    }[name]().eval()
    options = {"precision": OPTIONS.precision, "progress": False} | (
        {"threads": OPTIONS.threads} if OPTIONS.threads else {}
    )
    compiled = torch.compile(module, backend="weft", options=options)

    libraries = []

    def compile_and_keep(*arguments: Any, **keywords: Any) -> Any:
        libraries.append(compile_library(*arguments, **keywords))
        return libraries[-1]

    compile_library = weft.compile
    with mock.patch.object(weft, "compile", compile_and_keep), warnings.catch_warnings():
        warnings.filterwarnings("error", "Weft leaves")
        compiled(x)
    (library,) = libraries
    x = x.flip(-1)  # Not what the library was checked on.
    error = relative_error(compiled(x)[0].cpu().numpy(), module(x)[0].cpu().numpy())
    wait = torch.cuda.synchronize if x.is_cuda else lambda: None
    feed = {library.inputs[0].name: x}
    return error, [lambda: (compiled(x), wait()), lambda: (library.run(feed), wait())]


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("host", choices=["onnxruntime", "torch"])
parser.add_argument("models", nargs="+")
parser.add_argument("--precision", default="fp32")
parser.add_argument("--reference", default="onnxruntime", help="for the provider's own check")
parser.add_argument("--limit", type=float, default=1e-4)
parser.add_argument("--threads", type=int, default=0)
parser.add_argument("--batch", type=int, default=1, help="for PyTorch")
parser.add_argument("--seconds", type=float, default=2, help="to time each model for; 0 only checks")
OPTIONS = parser.parse_args()

passed = True
for each in OPTIONS.models:
    error, calls = (through_torch if OPTIONS.host == "torch" else through_onnxruntime)(each)
    line = f"{Path(each).name}: error {error:.1e}"
    if OPTIONS.seconds:
        host, alone = medians(calls, OPTIONS.seconds)
        line += f", {host:.1f} µs against the library's {alone:.1f} ({host - alone:+.1f}, {host / alone - 1:+.1%})"
    print(line, flush=True)
    passed = passed and error <= OPTIONS.limit
sys.exit(0 if passed else 1)
