#!/usr/bin/env python3
"""Times what a host adds to the exported library, in turns, and checks the host's answers.

    tests/bench/hosts.py onnxruntime CASE... [--precision fp16]     # test cases, or folders from materialize.py
    tests/bench/hosts.py sentences Xenova/all-MiniLM-L6-v2          # against ONNX Runtime alone
    tests/bench/hosts.py torch resnet50 bert vit [--precision fp16]

It needs the `weft` package, and uses the GPU if there is one. Every time is of one call from Python, on tensors that
are already on the device, up to the end of its work. For PyTorch on a GPU, a second time is of 100 calls in a row.
The exit status is 1 if an error passes --limit.
"""

import argparse
import ctypes
import functools
import os
import re
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import weft

Call = Callable[[], object]
Place = tuple[int, Sequence[int]]  # A tensor's address and shape.


def relative_error(actual: Any, expected: Any) -> float:
    expected = np.asarray(expected, np.float64)
    return float(np.linalg.norm(actual - expected) / (np.linalg.norm(expected) or 1))


def medians(calls: list[Call], seconds: float) -> list[float]:
    times: list[list[float]] = [[] for _ in calls]
    clock = time.thread_time if OPTIONS.cpu_time else time.perf_counter
    end = time.monotonic() + seconds
    while time.monotonic() < end or len(times[0]) < 5:
        for call, own in zip(calls, times, strict=True):
            call()  # The other's run has just emptied the caches.
            start = clock()
            call()
            own.append(1e6 * (clock() - start))
    return [statistics.median(own) for own in times]


def bare_run(model: Any, inputs: list[Place], outputs: list[Place], on_gpu: bool) -> Call:
    """The library's C function on a host's tensors, with its arguments made beforehand. It does not wait for a GPU."""
    bindings = sys.modules[type(model).__module__]

    def tensors(ports: Any, places: list[Place]) -> tuple[Any, int]:
        made = (bindings._Tensor * len(ports))()
        for i, (port, (address, shape)) in enumerate(zip(ports, places, strict=True)):
            extents, kind = (ctypes.c_int64 * len(shape))(*shape), bindings._TYPE_OF_NAME[port.dtype]
            made[i] = bindings._Tensor(address, extents, len(shape), kind, on_gpu)
        return made, len(made)

    arguments = (model._take_context(), *tensors(model.inputs, inputs), *tensors(model.outputs, outputs), None)
    run = functools.partial(bindings._run, *arguments)
    bindings._check(run())
    return lambda: (run(), model)


def waiting_for_gpu(run: Call) -> Call:
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    if driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) or driver.cuCtxSetCurrent(context):
        raise RuntimeError("the GPU has no context to wait in")
    return lambda: (run(), driver.cuStreamSynchronize(None))


def register_provider() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    if all(each.ep_name != "weft" for each in ort.get_ep_devices()):
        ort.register_execution_provider_library("weft", weft.provider_library())
    return ort


def through_sentences(repository: str) -> tuple[float, list[Call]]:
    """An ordinary embedding script, on sentences of the manual, with the provider and without."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Padding, Tokenizer

    ort = register_provider()
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json")).compile()
    texts = re.findall(r"[A-Z][^.|`]{20,200}\.", (Path(__file__).parents[2] / "docs/architecture.md").read_text())[:32]

    def embed(session: Any) -> Any:
        rows = []
        for start in range(0, len(texts), OPTIONS.batch):
            encoded = tokenizer.encode_batch(texts[start : start + OPTIONS.batch], padding=Padding())
            ids, mask = np.array([each.ids for each in encoded]), np.array([each.attention_mask for each in encoded])
            (hidden,) = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
            rows.append((hidden * mask[..., None]).sum(1) / mask.sum(1, keepdims=True))
        return np.concatenate(rows)

    settings = ort.SessionOptions()
    settings.intra_op_num_threads = OPTIONS.threads
    path = hf_hub_download(repository, "onnx/model.onnx")
    plain = ort.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    options = {"precision": OPTIONS.precision, "threads": OPTIONS.threads}
    session = ort.InferenceSession(path, settings, providers=[("weft", options)], enable_fallback=False)
    return relative_error(embed(session), embed(plain)), [lambda: embed(session), lambda: embed(plain)]


def through_onnxruntime(case: str) -> tuple[float, list[Call]]:
    import onnx

    ort = register_provider()
    device = [each for each in ort.get_ep_devices() if each.ep_name == "weft"][-1 if OPTIONS.cpu else 0]
    on_gpu = device.device.type.name == "GPU"
    path = Path(case, "model.onnx")
    (data,) = [*Path(case).glob("test_data_set_0"), *Path(case).glob(f"batch_{OPTIONS.batch}")]
    settings = ort.SessionOptions()
    settings.log_severity_level = 3
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options = {"precision": OPTIONS.precision, "threads": OPTIONS.threads, "reference": OPTIONS.reference}
    options["target"] = "cuda" if on_gpu else "cpu"
    settings.add_provider_for_devices([device], {key: str(value) for key, value in options.items()})
    session = ort.InferenceSession(path, settings, enable_fallback=False)

    def read(side: str, ports: list[Any]) -> dict[str, Any]:
        files = [data / f"{side}_{i}.pb" for i in range(len(ports))]
        return {
            port.name: onnx.numpy_helper.to_array(onnx.load_tensor(file))
            for port, file in zip(ports, files, strict=True)
        }

    inputs, expected = read("input", session.get_inputs()), read("output", session.get_outputs())
    error = max(map(relative_error, session.run(None, inputs), expected.values()))
    if not OPTIONS.seconds:
        return error, []

    def place(arrays: dict[str, Any]) -> dict[str, Any]:
        return {name: ort.OrtValue.ortvalue_from_numpy(each.copy(), options["target"]) for name, each in arrays.items()}

    given, results = place(inputs), place({name: np.zeros_like(array) for name, array in expected.items()})
    binding = session.io_binding()
    for name, value in given.items():
        binding.bind_ortvalue_input(name, value)
    for name, value in results.items():
        binding.bind_ortvalue_output(name, value)
    session.run_with_iobinding(binding)
    error = max(error, *(relative_error(results[name].numpy(), array) for name, array in expected.items()))
    model = weft.compile(path, data=inputs | expected, progress=False, **options)
    sides = ((model.inputs, given), (model.outputs, results))
    read_from, written = ([(x[port.name].data_ptr(), x[port.name].shape()) for port in ports] for ports, x in sides)
    bare = bare_run(model, read_from, written, on_gpu)
    return error, [lambda: session.run_with_iobinding(binding), waiting_for_gpu(bare) if on_gpu else bare]


def through_torch(name: str) -> tuple[float, list[Call]]:
    import torch
    import torch._inductor.config
    import torchvision
    import transformers

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    torch._inductor.config.freezing = OPTIONS.frozen
    x = torch.randint(1000, 30000, (OPTIONS.batch, 128)) if name == "bert" else torch.randn(OPTIONS.batch, 3, 224, 224)
    module = {
        "resnet50": torchvision.models.resnet50,
        "bert": lambda: transformers.BertModel(transformers.BertConfig()),
        "vit": lambda: transformers.ViTModel(transformers.ViTConfig()),
    }[name]().eval()
    if torch.cuda.is_available():  # A default device would send every call on a tensor through Python.
        module, x = module.cuda(), x.cuda()
    options = {"precision": OPTIONS.precision, "progress": False} | (
        {"threads": OPTIONS.threads} if OPTIONS.threads else {}
    )
    if OPTIONS.frozen:
        options["guard_filter_fn"] = torch.compiler.skip_guard_on_all_nn_modules_unsafe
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
    outputs = library.run({library.inputs[0].name: x})
    bare = bare_run(library, [(x.data_ptr(), x.shape)], [(y.data_ptr(), y.shape) for y in outputs], x.is_cuda)

    def in_a_row(count: int, call: Call) -> Call:
        def run() -> object:
            for _ in range(count):
                call()
            return wait(), outputs

        return run

    calls: list[Call] = [functools.partial(compiled, x), bare]
    return error, [in_a_row(count, call) for count in ((1, 100) if x.is_cuda else (1,)) for call in calls]


HOSTS = {"onnxruntime": through_onnxruntime, "sentences": through_sentences, "torch": through_torch}
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("host", choices=HOSTS)
parser.add_argument("models", nargs="+")
parser.add_argument("--precision", default="fp32")
parser.add_argument("--reference", default="onnxruntime", help="for the provider's own check")
parser.add_argument("--limit", type=float, default=1e-4)
parser.add_argument("--threads", type=int, default=0)
parser.add_argument("--batch", type=int, default=1)
parser.add_argument("--frozen", action="store_true", help="for PyTorch: freeze the weights, and skip their guards")
parser.add_argument("--cpu", action="store_true", help="for the provider, even if there is a GPU")
parser.add_argument(
    "--cpu-time", action="store_true", help="read the thread's clock: for --threads 1 on a busy machine"
)
parser.add_argument("--seconds", type=float, default=2, help="to time each model for; 0 only checks")
OPTIONS = parser.parse_args()

passed = True
for each in OPTIONS.models:
    error, calls = HOSTS[OPTIONS.host](each)
    line = f"{Path(each).name}: error {error:.1e}"
    if OPTIONS.seconds:
        times = medians(calls, OPTIONS.seconds)
        for host, alone in zip(times[::2], times[1::2], strict=True):
            line += f", {host:.1f} µs against {alone:.1f} ({host - alone:+.1f}, {host / alone - 1:+.1%})"
    print(line, flush=True)
    passed = passed and error <= OPTIONS.limit
sys.exit(0 if passed else 1)
