"""`torch.compile(model, backend="weft")`, for inference. What Weft cannot take runs in PyTorch, with one warning."""

import tempfile
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

import weft
from weft._torch_attention import spelled_out
from weft._torch_constants import Weights
from weft._torch_ports import Function, Ports, Unsuitable

SMALLEST_RANGE = 16
MOST_COMPILATIONS = 8

# PyTorch's exporter changes global state while it runs.
_compiling = threading.RLock()


def _to_numpy(tensor: Any) -> Any:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().cpu().numpy()


def _first_cause(error: BaseException) -> BaseException:
    """PyTorch's exporter wraps it in advice for its own developers."""
    return error if error.__cause__ is None else _first_cause(error.__cause__)


def _warn(error: Exception) -> None:
    warnings.warn(f"Weft leaves a graph to PyTorch: {_first_cause(error)}", stacklevel=3)


def _device_of(inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
    devices = {output.device for output in outputs} | {tensor.device for tensor in inputs if tensor.dim()}
    if len(devices) > 1:
        raise Unsuitable("its tensors are on several devices")
    (device,) = devices
    if device.type not in ("cpu", "cuda"):
        raise Unsuitable(f"it runs on {device}")
    return device


def _export(function: Function, feeds: Sequence[Any], varying: Sequence[Sequence[int]]) -> Any:
    shapes = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in varying)
    program = torch.export.export(function.eval(), tuple(feeds), dynamic_shapes=(shapes,), strict=False)
    exported = torch.onnx.export(program, dynamo=True, verbose=False, optimize=False)
    signature = exported.exported_program.graph_signature
    if len(signature.output_specs) > len(signature.user_outputs):
        raise Unsuitable("it changes a weight or a buffer in place")
    return exported


def _expected(function: Function, feeds: Sequence[Any]) -> Any:
    """PyTorch's answer, which a library is checked against."""
    gpus = sorted({each.device.index for each in feeds if each.is_cuda})

    def random_states() -> list[Any]:
        return [torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)]

    with torch.random.fork_rng(gpus):
        before = random_states()
        outputs = function(*feeds)
        if not all(map(torch.equal, before, random_states())):
            raise Unsuitable("it draws random numbers")
    return outputs


def _release(reference: Callable[[], Any]) -> None:
    if (compiled := reference()) is not None:
        vars(compiled).clear()


class _Library(NamedTuple):
    model: weft.Model
    names: list[str]
    limits: list[tuple[int, int, int]]  # An input, its axis, and the largest size.
    numbers: list[Any]
    revision: int  # Of the weights.


class _Compiled:
    """Compiles at the first call, and again for changed weights or for sizes beyond a library's ranges."""

    def __init__(self, graph: Any, weights: Weights, ports: Ports, options: Mapping[str, Any]) -> None:
        self.graph = graph
        self.weights = weights
        self.ports = ports
        self.options = options
        self.libraries: list[_Library] = []
        self.compilations = 0
        self.in_pytorch = False
        # Dynamo stops calling this once its module is gone, but keeps it, and so would keep the weights.
        for owner in weights.owners:
            weakref.finalize(owner(), _release, weakref.ref(self)).atexit = False

    def __call__(self, *arguments: Any) -> Any:
        if self.in_pytorch or (self.ports.changed and self.ports.changes_shared_memory(arguments)):
            return self.graph(*arguments)
        outputs = self._run(arguments)
        if outputs is not None:
            return self.ports.finish(arguments, outputs)
        with _compiling:
            return self._compile_and_run(arguments)

    def _run(self, arguments: Sequence[Any]) -> list[Any] | None:
        feeds = self.ports.feeds(arguments)
        numbers = [arguments[i] for i in self.ports.numbers]
        for library in self.libraries:
            if library.numbers == numbers and all(feeds[i].shape[axis] <= top for i, axis, top in library.limits):
                # A GPU works while the weights are looked at.
                outputs = library.model.run(dict(zip(library.names, feeds, strict=True)))
                return outputs if library.revision == self.weights.revision() else None
        return None

    def _compile_and_run(self, arguments: Sequence[Any]) -> Any:
        try:
            outputs = self._run(arguments)  # Another thread may have compiled meanwhile.
            if outputs is None and not self.in_pytorch:
                library = self._compile(arguments)
                self.libraries = [library, *(each for each in self.libraries if each.revision == library.revision)]
                outputs = self._run(arguments)
            if outputs is not None:
                return self.ports.finish(arguments, outputs)
        except Exception as error:
            results = self.graph(*arguments)  # If the arguments are at fault, this raises PyTorch's own error.
            self.in_pytorch = True
            self.libraries = []
            _warn(error)
            return results
        return self.graph(*arguments)

    def _compile(self, arguments: Sequence[Any]) -> _Library:
        if self.compilations == MOST_COMPILATIONS:
            raise Unsuitable(f"it was compiled {MOST_COMPILATIONS} times, as its weights or sizes keep changing")
        self.compilations += 1
        revision = self.weights.revision()
        ports, varying = self.ports, self.ports.varying_axes()
        feeds = [each.detach().clone(memory_format=torch.contiguous_format) for each in self.ports.feeds(arguments)]
        exported = _export(Function(spelled_out(ports.core), ports, arguments), feeds, varying)
        outputs = _expected(Function(ports.core, ports, arguments), feeds)
        graph = exported.model.graph
        unfolded = list(graph.initializers.values())
        exported.optimize()
        data = {
            port.name: _to_numpy(tensor)
            for port, tensor in zip([*graph.inputs, *graph.outputs], [*feeds, *outputs], strict=True)
        }

        # Dynamo compiles sizes of 0 and 1 apart. Doubling the top keeps the libraries few as sizes grow.
        dims, limits = {}, []
        for i, axes in enumerate(varying):
            for axis in axes:
                size = feeds[i].shape[axis]
                top = max(SMALLEST_RANGE, 2 << (size - 1).bit_length())
                dims[str(graph.inputs[i].shape[axis])] = (min(size, 2), size, top)
                limits.append((i, axis, top))

        device = _device_of(feeds, outputs)
        options = {"target": device.type, "gpu": device.index or 0, "dims": dims, "data": data}
        if device.type == "cpu":
            options["threads"] = torch.get_num_threads()
        with tempfile.TemporaryDirectory(prefix="weft-") as folder:
            exported.save(Path(folder, "model.onnx"))
            for weight in [*unfolded, *graph.initializers.values()]:
                weight.const_value = None  # ONNX Script's rewriter keeps the last nodes that it saw.
            model = weft.compile(Path(folder, "model.onnx"), **(options | dict(self.options)))
        numbers = [arguments[i] for i in self.ports.numbers]
        return _Library(model, [port.name for port in graph.inputs], limits, numbers, revision)


def backend(graph: Any, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None) -> Callable[..., Any]:
    """`options` are those of `weft.compile`, such as {"precision": "fp16", "budget": 60}."""
    try:
        values = [node.meta.get("example_value") for node in graph.graph.output_node().all_input_nodes]
        if torch.is_grad_enabled() and any(getattr(value, "requires_grad", False) for value in values):
            raise Unsuitable("it needs gradients; for inference, call it under torch.no_grad()")
        weights = Weights(graph, list(example_inputs))
        ports = Ports(graph)
        if ports.outputs and ports.inputs:
            return _Compiled(graph, weights, ports, options or {})
    except Unsuitable as error:
        _warn(error)
    return graph.forward  # type: ignore[no-any-return]
