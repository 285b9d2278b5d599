"""`torch.compile(model, backend="weft")`, for inference. What Weft cannot take runs in PyTorch, with one warning."""

import functools
import tempfile
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

import weft

SMALLEST_RANGE = 16
MOST_LIBRARIES = 8


class Unsuitable(Exception):
    """Why a graph stays in PyTorch."""


def _symbol(size: Any) -> str | None:
    """The name of a size that varies."""
    return str(size.node.expr) if isinstance(size, torch.SymInt) and not size.node.expr.is_number else None


def _is_weight(node: Any, example: Any) -> bool:
    """Dynamo passes a module's parameters and buffers as arguments, and marks them."""
    marks = node.meta.get("tensor_dict", {})
    return isinstance(example, torch.nn.Parameter) or "_dynamo_static_input_type" in marks


def _is_number(node: Any, example: Any) -> bool:
    """With dynamic shapes, Dynamo passes a float such as a norm's epsilon in a tensor, and takes it out again."""
    return example.is_cpu and example.dim() == 0 and all(user.target == "item" for user in node.users)


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, torch.Tensor) else value


def _to_numpy(tensor: Any) -> Any:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().cpu().numpy()


def _first_cause(error: BaseException) -> BaseException:
    """PyTorch's exporter wraps it in advice for its own developers."""
    return error if error.__cause__ is None else _first_cause(error.__cause__)


def _random_states(arguments: Sequence[Any]) -> list[Any]:
    gpus = {each.device.index for each in arguments if isinstance(each, torch.Tensor) and each.is_cuda}
    return [torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)]


class _Signature:
    """The role of each argument of a graph, by its position."""

    def __init__(self, graph: Any, examples: Sequence[Any]) -> None:
        nodes = [node for node in graph.graph.nodes if node.op == "placeholder"]
        tensors = [i for i, example in enumerate(examples) if isinstance(example, torch.Tensor)]
        tensors = [i for i in tensors if not _is_number(nodes[i], examples[i])]
        self.weights = [i for i in tensors if _is_weight(nodes[i], examples[i])]
        # For each input, the symbols of its varying axes.
        self.inputs = {
            i: {axis: name for axis, size in enumerate(nodes[i].meta["example_value"].shape) if (name := _symbol(size))}
            for i in tensors
            if i not in self.weights
        }
        self.axes = {name: (i, axis) for i, axes in self.inputs.items() for axis, name in axes.items()}
        others = [i for i in range(len(nodes)) if i not in tensors]
        self.sizes = {i: self.axes[name] for i in others if (name := _symbol(examples[i])) in self.axes}
        self.numbers = [i for i in others if i not in self.sizes]
        # A weight that was made in inference mode counts no changes. Dynamo gives such weights a graph of their own.
        self.counted = [i for i in self.weights if not examples[i].is_inference()]

    def number_values(self, arguments: Sequence[Any]) -> list[Any]:
        return [_number(arguments[i]) for i in self.numbers]

    def weight_marks(self, arguments: Sequence[Any]) -> list[int]:
        """Stands for the weights' values. Modules of one structure share a graph, but not their weights."""
        return [arguments[i].data_ptr() for i in self.weights] + [arguments[i]._version for i in self.counted]


class _Frozen(torch.nn.Module):
    """The graph as a function of its inputs alone."""

    def __init__(self, graph: Any, signature: _Signature, arguments: Sequence[Any]) -> None:
        super().__init__()
        self.captured = graph  # PyTorch's exporter has its own use for the name `graph`.
        self.signature = signature
        self.count = len(arguments)
        self.numbers = {i: arguments[i] for i in signature.numbers}
        for i, value in self.numbers.items():
            if isinstance(value, torch.Tensor):
                self.numbers[i] = SimpleNamespace(item=functools.partial(_number, value.item()))
        for i in signature.weights:
            self.register_buffer(f"weight_{i}", arguments[i].detach())

    def forward(self, *inputs: Any) -> Any:
        values = dict(zip(self.signature.inputs, inputs, strict=True)) | self.numbers
        values |= {i: getattr(self, f"weight_{i}") for i in self.signature.weights}
        values |= {i: values[tensor].shape[axis] for i, (tensor, axis) in self.signature.sizes.items()}
        return self.captured(*(values[i] for i in range(self.count)))


class _Library(NamedTuple):
    model: weft.Model
    feeds: dict[str, int]
    limits: list[tuple[int, int, int]]  # An argument, its axis, and the largest size.
    numbers: list[Any]
    marks: list[int]
    weights: list[Any]  # While they live, no other tensor has their addresses.

    def holds(self, arguments: Sequence[Any]) -> bool:
        return all(arguments[i].shape[axis] <= top for i, axis, top in self.limits)

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        return self.model.run({name: arguments[i] for name, i in self.feeds.items()})


class _Compiled:
    """Compiles at the first call, and again for other weights or for sizes beyond a library's ranges."""

    def __init__(self, graph: Any, examples: Sequence[Any], options: Mapping[str, Any]) -> None:
        self.graph = graph
        self.signature = _Signature(graph, examples)
        self.options = options
        self.libraries: list[_Library] = []
        self.in_pytorch = False
        self.lock = threading.Lock()

    def __call__(self, *arguments: Any) -> Any:
        if self.in_pytorch:
            return self.graph(*arguments)
        numbers = self.signature.number_values(arguments)
        candidates = [library for library in self.libraries if library.numbers == numbers and library.holds(arguments)]
        # Looking at each weight takes as long as a GPU needs for a small model, so the likely library starts first.
        likely = candidates[0].run(arguments) if len(candidates) == 1 else None
        marks = self.signature.weight_marks(arguments)
        for library in candidates:
            if library.marks == marks:
                return likely or library.run(arguments)
        with self.lock:
            return self._run_and_compile(arguments)

    def _run_and_compile(self, arguments: Sequence[Any]) -> Any:
        """PyTorch answers this call, and its answer is what the library is checked against."""
        before = _random_states(arguments)
        outputs = self.graph(*arguments)
        try:
            if not all(map(torch.equal, before, _random_states(arguments))):
                raise Unsuitable("it draws random numbers")
            self._require_suitable(arguments, outputs)
            self.libraries.append(self._compile(arguments, outputs))
        except Exception as error:
            self.in_pytorch = True
            self.libraries = []
            warnings.warn(f"Weft leaves a graph to PyTorch: {_first_cause(error)}", stacklevel=2)
        return outputs

    def _require_suitable(self, arguments: Sequence[Any], outputs: Sequence[Any]) -> None:
        tensors = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
        if len(self.libraries) == MOST_LIBRARIES:
            raise Unsuitable(f"it was compiled {MOST_LIBRARIES} times, as its weights or sizes keep changing")
        if not self.signature.inputs or not outputs or not all(isinstance(each, torch.Tensor) for each in outputs):
            raise Unsuitable("it does not map tensors to tensors")
        if any(output.requires_grad for output in outputs):
            raise Unsuitable("it needs gradients; for inference, call it under torch.no_grad()")
        places = [tensor.untyped_storage().data_ptr() for tensor in outputs if tensor.numel()]
        if len(set(places)) < len(places) or any(each.untyped_storage().data_ptr() in places for each in tensors):
            raise Unsuitable("an output shares its memory with another tensor")
        if len({output.device for output in outputs} | {tensor.device for tensor in tensors if tensor.dim()}) > 1:
            raise Unsuitable("its tensors are on several devices")
        if outputs[0].device.type not in ("cpu", "cuda"):
            raise Unsuitable(f"it runs on {outputs[0].device}")

    def _export(self, arguments: Sequence[Any]) -> Any:
        signature = self.signature
        varying = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in signature.inputs.values())
        inputs = tuple(arguments[i].detach().clone(memory_format=torch.contiguous_format) for i in signature.inputs)
        frozen = _Frozen(self.graph, signature, arguments).eval()
        program = torch.export.export(frozen, inputs, dynamic_shapes=(varying,), strict=False)
        exported = torch.onnx.export(program, dynamo=True, verbose=False)
        outputs = exported.exported_program.graph_signature
        if len(outputs.output_specs) > len(outputs.user_outputs):
            raise Unsuitable("it changes an input or a buffer in place")
        return exported

    def _compile(self, arguments: Sequence[Any], outputs: Sequence[Any]) -> _Library:
        exported = self._export(arguments)
        ports = exported.model.graph
        feeds = {port.name: i for port, i in zip(ports.inputs, self.signature.inputs, strict=True)}
        data = {name: _to_numpy(arguments[i]) for name, i in feeds.items()}
        data |= {port.name: _to_numpy(output) for port, output in zip(ports.outputs, outputs, strict=True)}

        # Dynamo compiles sizes of 0 and 1 apart. Doubling the top keeps the libraries few as sizes grow.
        dims, limits = {}, []
        for port, (i, axes) in zip(ports.inputs, self.signature.inputs.items(), strict=True):
            for axis in axes:
                size = arguments[i].shape[axis]
                top = max(SMALLEST_RANGE, 2 << (size - 1).bit_length())
                dims[str(port.shape[axis])] = (min(size, 2), size, top)
                limits.append((i, axis, top))

        device = outputs[0].device
        options = {"target": device.type, "gpu": device.index or 0, "dims": dims, "data": data}
        if device.type == "cpu":
            options["threads"] = torch.get_num_threads()
        with tempfile.TemporaryDirectory(prefix="weft-") as folder:
            exported.save(Path(folder, "model.onnx"))
            model = weft.compile(Path(folder, "model.onnx"), **(options | dict(self.options)))
        numbers, marks = self.signature.number_values(arguments), self.signature.weight_marks(arguments)
        return _Library(model, feeds, limits, numbers, marks, [arguments[i].data for i in self.signature.weights])


def backend(graph: Any, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None) -> Callable[..., Any]:
    """`options` are those of `weft.compile`, such as {"precision": "fp16", "budget": 60}."""
    return _Compiled(graph, example_inputs, options or {})
