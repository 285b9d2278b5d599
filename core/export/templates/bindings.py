"""@NAME@: a model compiled by Weft for @TARGET@. It needs NumPy, and the library and the weights beside this file.

model = Model()
outputs = model.run({port.name: array for port, array in zip(model.inputs, arrays)})
new_tokens = model.generate([[1, 2, 3], [4]], max_new_tokens=8)  # of a language model, exported with --context
"""

from __future__ import annotations

import copy
import ctypes
import functools
import importlib
import itertools
import math
import operator
import os
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from ctypes import (
    POINTER,
    c_char_p,
    c_float,
    c_int32,
    c_int64,
    c_size_t,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

__all__ = ["Batch", "Decoder", "Dimension", "Error", "Model", "Port", "Token"]

_NAME = "@NAME@"
_INVALID_ARGUMENT, _WRONG_TYPE, _TOO_SMALL = 1, 2, 11
_HOST, _DEVICE = 0, 1

# In the order of weft_type: the name in NumPy and PyTorch, and DLPack's code and bits.
_TYPES = [
    ("bool", 6, 8),
    *((f"int{bits}", 0, bits) for bits in (8, 16, 32, 64)),
    *((f"uint{bits}", 1, bits) for bits in (8, 16, 32, 64)),
    ("float16", 2, 16),
    ("bfloat16", 4, 16),
    ("float32", 2, 32),
    ("float64", 2, 64),
]
_TYPE_OF_NAME = {name: number for number, (name, _, _) in enumerate(_TYPES)}
_TYPE_OF_DLPACK = {(code, bits, 1): number for number, (_, code, bits) in enumerate(_TYPES)}
# DLPack's CPU, CUDA, pinned and managed memory.
_MEMORY_OF_DLPACK = {1: _HOST, 2: _DEVICE, 3: _HOST, 13: _DEVICE}
_MEMORY_OF_TORCH = {"cpu": _HOST, "cuda": _DEVICE}


class Error(RuntimeError):
    """A refusal, with the `weft_status` of the header as `status`."""

    def __init__(self, message: str, status: int = _INVALID_ARGUMENT) -> None:
        super().__init__(message)
        self.status = status
        self.tokens: Any = None  # What `generate` or `step` would have returned, had no sequence failed.


class Dimension(NamedTuple):
    """An extent that the caller chooses, from `min` to `max` inclusive."""

    name: str
    min: int
    max: int


class Port(NamedTuple):
    """An input or an output. An extent is None if it is computed from dimensions or from data."""

    name: str
    dtype: str
    shape: tuple[int | Dimension | None, ...]
    typical_shape: tuple[int, ...]


class Decoder(NamedTuple):
    """A language model's limits. `source_shape` is that of an encoder's input, whose ids may be fewer."""

    context: int
    sequences: int
    vocabulary: int
    source_shape: tuple[int, ...]
    source_dtype: str
    start_tokens: tuple[int, ...]


class Token(NamedTuple):
    """A sequence's new token. `ending` is None, "stop_token", "max_new_tokens", or "failed" if there is no token."""

    sequence: int
    token: int
    ending: str | None


class _Sampling(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("temperature", c_float),
        ("top_k", c_int32),
        ("top_p", c_float),
        ("repetition_penalty", c_float),
        ("seed", c_uint64),
        ("max_new_tokens", c_int64),
        ("stop_tokens", POINTER(c_int32)),
        ("stop_count", c_size_t),
    )


class _Decoder(ctypes.Structure):
    _fields_ = (
        ("context", c_int64),
        ("sequences", c_int64),
        ("vocabulary", c_int64),
        ("sampling", POINTER(_Sampling)),
        ("source_type", c_int32),
        ("source_rank", c_int32),
        ("source_shape", POINTER(c_int64)),
        ("start_tokens", POINTER(c_int32)),
        ("start_count", c_size_t),
    )


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("shape", POINTER(c_int64)),
        ("rank", c_int32),
        ("type", c_int32),
        ("memory", c_int32),
    )


class _Result(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("capacity", c_size_t),
        ("memory", c_int32),
        ("shape", POINTER(c_int64)),
        ("size", c_size_t),
    )


class _Dimension(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("min", c_int64), ("max", c_int64))


class _Port(ctypes.Structure):
    _fields_ = (
        ("name", c_void_p),
        ("name_length", c_size_t),
        ("type", c_int32),
        ("element_size", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("typical_shape", POINTER(c_int64)),
        ("dimensions", POINTER(POINTER(_Dimension))),
    )


class _Options(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("weights_path", c_char_p), ("device", c_int32), ("threads", c_int32))


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _DLVersioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _DLTensor),
    )


_library = ctypes.CDLL(os.path.join(os.path.dirname(os.path.abspath(__file__)), f"lib{_NAME}.so"))


def _function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *parameters)((f"{_NAME}_{name}", _library))


_last_error = _function("last_error", c_char_p)
_output_shape = _function("output_shape", c_int32, POINTER(_Tensor), c_size_t, c_size_t, POINTER(c_int64))
_model_create = _function("model_create", c_int32, POINTER(_Options), POINTER(c_void_p))
_model_destroy = _function("model_destroy", None, c_void_p)
_context_create = _function("context_create", c_int32, c_void_p, POINTER(c_void_p))
_context_destroy = _function("context_destroy", None, c_void_p)
_output_is_found = _function("output_is_found", c_int32, c_size_t)
_run = _function("run", c_int32, c_void_p, POINTER(_Tensor), c_size_t, POINTER(_Tensor), c_size_t, c_void_p)
_run_into = _function("run_into", c_int32, c_void_p, POINTER(_Tensor), c_size_t, POINTER(_Result), c_size_t, c_void_p)
_fetch = _function("fetch", c_int32, c_void_p, c_size_t, POINTER(_Result), c_void_p)
_set_limits = _function("set_limits", c_int32, c_void_p, c_int64, c_int64)
_seed = _function("seed", c_int32, c_void_p, c_uint64)
_cancel = _function("cancel", None, c_void_p)
_decoder = _function("decoder", POINTER(_Decoder))()
_batch_create = _function("batch_create", c_int32, c_void_p, c_int64, POINTER(c_void_p))
_batch_destroy = _function("batch_destroy", None, c_void_p)
_batch_cache_bytes = _function("batch_cache_bytes", c_int32, c_void_p, POINTER(c_int64))
_sequence_open = _function("sequence_open", c_int32, c_void_p, POINTER(_Sampling), POINTER(c_int32))
_sequence_close = _function("sequence_close", c_int32, c_void_p, c_int32)
_sequence_encode = _function("sequence_encode", c_int32, c_void_p, c_int32, c_void_p, c_size_t)
_sequence_append = _function("sequence_append", c_int32, c_void_p, c_int32, POINTER(c_int32), c_size_t)
_sequence_rewind = _function("sequence_rewind", c_int32, c_void_p, c_int32, c_int64)
_sequence_tokens = _function(
    "sequence_tokens", c_int32, c_void_p, c_int32, POINTER(POINTER(c_int32)), POINTER(c_size_t)
)
_sequence_prefill = _function("sequence_prefill", c_int32, c_void_p, c_int32, c_int64, c_void_p, POINTER(c_int64))
_step = _function("step", c_int32, c_void_p, POINTER(c_int32), c_size_t, POINTER(c_int32), c_void_p)
_capsule_name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


def _check(status: int) -> None:
    if status != 0:
        raise Error(_last_error().decode(errors="replace"), status)


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _extent(port: _Port, axis: int) -> int | Dimension | None:
    if port.dimensions[axis]:
        dimension = port.dimensions[axis].contents
        return Dimension(_text(dimension.name), dimension.min, dimension.max)
    return int(port.shape[axis]) if port.shape[axis] >= 0 else None


def _ports(side: str) -> list[Port]:
    describe = _function(side, POINTER(_Port), c_size_t)
    return [
        Port(
            _text(ctypes.string_at(port.name, port.name_length)),
            _TYPES[port.type][0],
            tuple(_extent(port, axis) for axis in range(port.rank)),
            tuple(port.typical_shape[: port.rank]),
        )
        for port in (describe(index).contents for index in range(_function(f"{side}_count", c_size_t)()))
    ]


def _is_torch(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _is_row_major(view: _DLTensor) -> bool:
    shape = view.shape[: view.ndim]
    if not view.strides or 0 in shape:
        return True
    step = 1
    for axis in reversed(range(view.ndim)):
        if shape[axis] > 1 and view.strides[axis] != step:
            return False
        step *= shape[axis]
    return True


@functools.cache
def _type_of(dtype: Any) -> int | None:
    """NumPy takes microseconds to give a type's name."""
    return _TYPE_OF_NAME.get(dtype.name)


def _borrow_numpy(name: str, value: Any, alive: list[Any]) -> _Tensor:
    array = np.asarray(value, order="C")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    number = _type_of(array.dtype)
    if number is None:
        raise Error(f"{name!r} has type {array.dtype}, which no model takes", _WRONG_TYPE)
    alive.append(array)
    return _Tensor(array.ctypes.data, (c_int64 * array.ndim)(*array.shape), array.ndim, number, _HOST)


def _capsule_of(value: Any, stream: int) -> Any:
    if _is_torch(value):
        # The run goes to PyTorch's own stream, so it needs no ordering; and `__dlpack__` takes only the current GPU.
        return sys.modules["torch"].utils.dlpack.to_dlpack(value.detach().resolve_neg().contiguous())
    on_device = _MEMORY_OF_DLPACK.get(int(value.__dlpack_device__()[0])) == _DEVICE
    options = {"stream": stream or 1} if on_device else {}  # DLPack calls the default stream 1.
    try:
        # Only version 1 can say that an array is read-only, so such an array's producer refuses the older form.
        return value.__dlpack__(max_version=(1, 0), **options)
    except TypeError:
        return value.__dlpack__(**options)


def _view_of(capsule: Any) -> _DLTensor:
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return _DLTensor.from_address(address)
    versioned = _DLVersioned.from_address(address)
    if versioned.major != 1:
        raise Error(f"an array comes in version {versioned.major} of DLPack, though version 1 was asked for")
    return versioned.tensor


def _row_major_copy(view: _DLTensor) -> Any:
    size = view.bits // 8
    interface = {
        "version": 3,
        "data": (view.data + view.byte_offset, True),
        "typestr": f"|V{size}",
        "shape": tuple(view.shape[: view.ndim]),
        "strides": tuple(stride * size for stride in view.strides[: view.ndim]),
    }
    return np.array(SimpleNamespace(__array_interface__=interface), order="C")


def _borrow(name: str, value: Any, stream: int, alive: list[Any]) -> _Tensor:
    """Describes a caller's array, and adds to `alive` what must last until the run has taken it."""
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return _borrow_numpy(name, value, alive)
    capsule = _capsule_of(value, stream)
    alive.append(capsule)
    view = _view_of(capsule)
    memory = _MEMORY_OF_DLPACK.get(view.device_type)
    if memory is None:
        raise Error(f"{name!r} is neither in host memory nor on a CUDA device")
    number = _TYPE_OF_DLPACK.get((view.code, view.bits, view.lanes))
    if number is None:
        raise Error(f"{name!r} has a type that no model takes", _WRONG_TYPE)
    if _is_row_major(view):
        return _Tensor((view.data or 0) + view.byte_offset, view.shape, view.ndim, number, memory)
    if memory == _DEVICE:
        raise Error(f"{name!r} is on the device and is not contiguous")
    alive.append(_row_major_copy(view))
    return _Tensor(alive[-1].ctypes.data, view.shape, view.ndim, number, memory)


def _empty(port: Port, shape: Sequence[int], like: Any) -> Any:
    if like is not None:
        torch = sys.modules["torch"]
        return torch.empty(shape, dtype=getattr(torch, port.dtype), device=like.device)
    if port.dtype != "bfloat16":
        return np.empty(shape, port.dtype)
    try:
        return np.empty(shape, importlib.import_module("ml_dtypes").bfloat16)
    except ImportError:
        raise Error(f"{port.name!r} is bfloat16: install ml_dtypes, or pass PyTorch tensors", _WRONG_TYPE) from None


def _room(port: Port, array: Any, stream: int, alive: list[Any]) -> _Result:
    """Describes an array that an output is written to. None stands for no room."""
    shape = (c_int64 * len(port.shape))()
    if array is None:
        return _Result(shape=shape)
    if isinstance(array, np.ndarray):
        usable = array.flags.c_contiguous and array.flags.writeable and array.dtype.isnative
    else:
        usable = _is_torch(array) and array.is_contiguous() and not array.is_neg()
    if not usable:
        raise Error(f"the array for {port.name!r} must be a contiguous, writable NumPy array or PyTorch tensor")
    tensor = _borrow(port.name, array, stream, alive)
    name, _, bits = _TYPES[tensor.type]
    if name != port.dtype:
        raise Error(f"the array for {port.name!r} has type {name}, but the model has {port.dtype}", _WRONG_TYPE)
    return _Result(tensor.data, math.prod(array.shape) * bits // 8, tensor.memory, shape)


def _shaped(array: Any, shape: tuple[int, ...]) -> Any:
    return array if tuple(array.shape) == shape else array.reshape(-1)[: math.prod(shape)].reshape(shape)


class _TorchCall:
    """A run's arguments for PyTorch tensors of given shapes, types and devices, but for their addresses."""

    def __init__(self, *inputs: tuple[Any, Any, Any]) -> None:
        torch = sys.modules["torch"]
        self.device = max((device for _, _, device in inputs), key=lambda device: bool(device.type == "cuda"))
        self.on_gpu = self.device.type == "cuda"
        self.inputs = self._describe(inputs)
        outputs = []
        for index, port in enumerate(Model.outputs):
            shape = (c_int64 * len(port.shape))()
            _check(_output_shape(self.inputs, len(inputs), index, shape))
            outputs.append((tuple(shape), getattr(torch, port.dtype), self.device))
        self.outputs = self._describe(outputs)
        self.allocators = [functools.partial(torch.empty, x[0], dtype=x[1], device=x[2]) for x in outputs]

    @staticmethod
    def _describe(tensors: Sequence[tuple[Any, Any, Any]]) -> Any:
        described = (_Tensor * len(tensors))()
        for i, (shape, dtype, device) in enumerate(tensors):
            number, memory = _TYPE_OF_NAME[str(dtype).removeprefix("torch.")], _MEMORY_OF_TORCH[device.type]
            described[i] = _Tensor(None, (c_int64 * len(shape))(*shape), len(shape), number, memory)
        return described

    @staticmethod
    def place(described: Any, tensors: Sequence[Any]) -> Any:
        placed = type(described).from_buffer_copy(described)
        for i, tensor in enumerate(tensors):
            placed[i].data = tensor.data_ptr()
        return placed


@functools.lru_cache(256)
def _torch_call(*inputs: tuple[Any, Any, Any]) -> _TorchCall | None:
    """None where a run must take the general way, which also explains what is wrong with a tensor."""
    if any(map(_output_is_found, range(len(Model.outputs)))):
        return None
    try:
        return _TorchCall(*inputs)
    except KeyError:
        return None


def _torch_stream(device: Any, asked: int | None) -> int:
    current: int = sys.modules["torch"].cuda.current_stream(device.index).cuda_stream
    if asked not in (None, current):
        raise Error("PyTorch tensors run on the current stream: use `with torch.cuda.stream(...)`")
    return current


def _release(model: c_void_p, contexts: list[c_void_p]) -> None:
    while contexts:
        _context_destroy(contexts.pop())
    _model_destroy(model)


class _Owner:
    """Frees a model and its contexts when the last `Model` that shares them, by being a copy, is gone."""

    def __init__(self, model: c_void_p, contexts: list[c_void_p]) -> None:
        # Not at exit, when a daemon thread may still be running it.
        weakref.finalize(self, _release, model, contexts).atexit = False


def _describe_decoder() -> Decoder | None:
    if not _decoder:
        return None
    x = _decoder.contents
    source = tuple(x.source_shape[: x.source_rank]), _TYPES[x.source_type][0]
    return Decoder(x.context, x.sequences, x.vocabulary, *source, tuple(x.start_tokens[: x.start_count]))


def _ids(tokens: Iterable[int]) -> Any:
    try:
        values = [operator.index(token) for token in tokens]
    except TypeError:
        raise Error("tokens must be a list of integers", _WRONG_TYPE) from None
    for value in values:
        if not -(2**31) <= value < 2**31:
            raise Error(f"the token {value} is outside the vocabulary, 0..{_decoder.contents.vocabulary - 1}")
    return (c_int32 * len(values))(*values)


class Batch:
    """A language model's sequences with their caches, for one thread at a time. The header describes each call."""

    def __init__(self, model: Model, max_cache_bytes: int = 0) -> None:
        self._batch = c_void_p()
        _check(_batch_create(model._model, max_cache_bytes, self._batch))
        weakref.finalize(self, _batch_destroy, self._batch).atexit = False

    def __reduce__(self) -> Any:
        raise TypeError("a batch cannot be copied")

    @property
    def cache_bytes(self) -> int:
        size = c_int64()
        _check(_batch_cache_bytes(self._batch, size))
        return size.value

    def open(
        self,
        *,
        max_new_tokens: int = 0,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int = 0,
        stop_tokens: Iterable[int] | None = None,
    ) -> int:
        """Returns a new sequence's number. None takes the value in the model's configuration."""
        sampling = _Sampling.from_buffer_copy(_decoder.contents.sampling.contents)
        sampling.max_new_tokens, sampling.seed = min(max_new_tokens, 2**62), seed % 2**64
        if top_k is not None:
            sampling.top_k = max(min(top_k, 2**31 - 1), -1)
        for name, value in (("temperature", temperature), ("top_p", top_p), ("repetition_penalty", repetition_penalty)):
            if value is not None:
                setattr(sampling, name, value)
        if stop_tokens is not None:
            stops = _ids(stop_tokens)
            sampling.stop_tokens, sampling.stop_count = stops, len(stops)
        sequence = c_int32()
        _check(_sequence_open(self._batch, sampling, sequence))
        return sequence.value

    def close(self, sequence: int) -> None:
        _check(_sequence_close(self._batch, sequence))

    def encode(self, sequence: int, source: Any) -> None:
        """Runs the encoder, on token ids or on an array of floats."""
        decoder = Model.decoder
        if decoder is None or decoder.source_dtype == "int32":
            values = np.array(_ids(source), np.int32)
        else:
            values = np.ascontiguousarray(source, np.float32)
            if values.shape != decoder.source_shape:
                raise Error(f"the source has shape {values.shape}, but the encoder takes {decoder.source_shape}", 3)
        _check(_sequence_encode(self._batch, sequence, values.ctypes.data, values.size))

    def append(self, sequence: int, tokens: Iterable[int]) -> None:
        ids = _ids(tokens)
        _check(_sequence_append(self._batch, sequence, ids, len(ids)))

    def rewind(self, sequence: int, length: int) -> None:
        _check(_sequence_rewind(self._batch, sequence, length))

    def tokens(self, sequence: int) -> list[int]:
        tokens, count = POINTER(c_int32)(), c_size_t()
        _check(_sequence_tokens(self._batch, sequence, tokens, count))
        return list(tokens[: count.value])

    def prefill(self, sequence: int, most: int, *, logits: Any = None) -> int:
        """`logits` is None, or a float32 array of [most, vocabulary] to write to."""
        count = c_int64()
        _check(_sequence_prefill(self._batch, sequence, most, self._rows(logits, most), count))
        return count.value

    def step(self, sequences: Sequence[int], *, logits: Any = None) -> list[Token]:
        """`logits` is None, or a float32 array of [sequences, vocabulary] to write to."""
        count = len(sequences)
        fields = (c_int32 * (3 * count))()
        status = _step(self._batch, (c_int32 * count)(*sequences), count, fields, self._rows(logits, count))
        endings = (None, "stop_token", "max_new_tokens", "failed")
        tokens = [Token(fields[i], fields[i + 1], endings[fields[i + 2]]) for i in range(0, 3 * count, 3)]
        try:
            _check(status)
        except Error as error:
            error.tokens = tokens
            raise
        return tokens

    @staticmethod
    def _rows(logits: Any, count: int) -> int | None:
        if logits is None:
            return None
        shape = (count, _decoder.contents.vocabulary)
        if not isinstance(logits, np.ndarray) or logits.dtype != np.float32 or logits.shape != shape:
            raise Error(f"the logits need a NumPy array of float32 with shape {shape}")
        if not logits.flags.carray:
            raise Error("the array for the logits must be contiguous and writable")
        return int(logits.ctypes.data)


class Model:
    """The loaded model. Any number of threads may run it at once."""

    device: str = _function("device", c_char_p)().decode()
    inputs: Sequence[Port] = tuple(_ports("input"))
    outputs: Sequence[Port] = tuple(_ports("output"))
    decoder: Decoder | None = _describe_decoder()

    def __init__(
        self,
        weights: str | os.PathLike[str] | None = None,
        *,
        gpu: int = 0,
        threads: int = 0,
        seed: int = 0,
        max_bytes: int = 0,
        max_iterations: int = 0,
    ) -> None:
        """Loads the weights, by default from beside the library. With 0 threads, the CPU uses all that it may.

        `seed` is for random operators. The limits are those of the header's `set_limits`, where 0 is the default.
        """
        options = _Options(ctypes.sizeof(_Options), None if weights is None else os.fsencode(weights), gpu, threads)
        self._model = c_void_p()
        _check(_model_create(options, self._model))
        self._idle: list[c_void_p] = []
        self._contexts: list[c_void_p] = []
        self._seeds = itertools.count(seed)
        self._limits = max_bytes, max_iterations
        self._owner = _Owner(self._model, self._contexts)
        self._idle_batches: list[Batch] = []
        if self.decoder is None:
            self._idle.append(self._take_context())

    def __deepcopy__(self, _: object) -> Model:
        """Weights never change, so even a deep copy shares them."""
        return copy.copy(self)

    def run(
        self, inputs: Mapping[str, Any], *, out: Sequence[Any] | None = None, stream: int | None = None
    ) -> list[Any]:
        """Returns the outputs, as new arrays, or in those of `out` that are not None, which may be larger.

        Inputs are NumPy arrays, or anything that speaks DLPack; contiguous ones are not copied. If one is a PyTorch
        tensor the outputs are too, on its device. With all on the GPU, the call returns once the work is in PyTorch's
        current stream. `stream` is a cudaStream_t, for other libraries' device arrays.
        """
        names = [port.name for port in self.inputs]
        if self.decoder is not None:
            raise Error("the model keeps its own cache, and has no ports: call `generate`")
        if inputs.keys() != set(names):
            raise Error(f"the model's inputs are {names}, but the call has {list(inputs)}")
        values = [inputs[name] for name in names]
        if out is None and values and all(map(_is_torch, values)):
            call = _torch_call(*[(tensor.shape, tensor.dtype, tensor.device) for tensor in values])
            if call is not None:
                return self._run_on_torch(call, values, stream)
        like = max(filter(_is_torch, inputs.values()), key=lambda tensor: bool(tensor.is_cuda), default=None)
        if like is not None and like.is_cuda:
            stream = _torch_stream(like.device, stream)

        alive: list[Any] = []
        given = (_Tensor * len(names))(*(_borrow(name, inputs[name], stream or 0, alive) for name in names))
        arrays: list[Any] = [None] * len(self.outputs) if out is None else list(out)
        if len(arrays) != len(self.outputs):
            raise Error(f"the model has {len(self.outputs)} outputs, but `out` has {len(arrays)}")
        rooms = (_Result * len(arrays))()
        for index, port in enumerate(self.outputs):
            if arrays[index] is None and not _output_is_found(index):
                shape = (c_int64 * len(port.shape))()
                _check(_output_shape(given, len(given), index, shape))
                arrays[index] = _empty(port, tuple(shape), like)
            rooms[index] = _room(port, arrays[index], stream or 0, alive)
        context = self._take_context()
        try:
            status = _run_into(context, given, len(given), rooms, len(rooms), stream)
            if status != _TOO_SMALL:
                _check(status)
            for index, port in enumerate(self.outputs):
                room = rooms[index]
                extents = tuple(room.shape[: len(port.shape)])
                if arrays[index] is None:
                    arrays[index] = _empty(port, extents, like)
                if room.size > room.capacity:
                    _check(_fetch(context, index, _room(port, arrays[index], stream or 0, alive), stream))
                arrays[index] = _shaped(arrays[index], extents)
        finally:
            self._idle.append(context)
        return arrays

    def _run_on_torch(self, call: _TorchCall, inputs: Sequence[Any], stream: int | None) -> list[Any]:
        """The general way takes a third of the time that a GPU needs for a small model."""
        inputs = [tensor.resolve_neg().contiguous() for tensor in inputs]
        outputs = [allocate() for allocate in call.allocators]
        if call.on_gpu:
            stream = _torch_stream(call.device, stream)
        given, made = call.place(call.inputs, inputs), call.place(call.outputs, outputs)
        context = self._take_context()
        try:
            _check(_run(context, given, len(inputs), made, len(outputs), stream))
        finally:
            self._idle.append(context)
        return outputs

    def generate(self, prompts: Iterable[Any], *, max_new_tokens: int, **options: Any) -> list[list[int]]:
        """Returns the new token ids of each prompt, up to and with a stop token. The options are those of `stream`."""
        prompts = list(prompts)
        results: list[list[int]] = [[] for _ in prompts]
        try:
            for number, token in self.stream(prompts, max_new_tokens=max_new_tokens, **options):
                results[number].append(token)
        except Error as error:
            error.tokens = results
            raise
        return results

    def stream(
        self,
        prompts: Iterable[Any],
        *,
        max_new_tokens: int,
        seed: int = 0,
        start_tokens: Sequence[int] | None = None,
        **sampling: Any,
    ) -> Iterator[tuple[int, int]]:
        """Yields a prompt's number and its next token, as they come. `sampling` is for `Batch.open`.

        A prompt is a list of token ids; or an encoder's input, after which the sequence begins with `start_tokens`.
        Prompts beyond the library's sequences wait for a free one. Each has the seed plus its number. If one fails, the
        others go on, and then its error is raised.
        """
        if self.decoder is None:
            raise Error("the model generates no tokens: export a decoder with --context")
        if max_new_tokens < 0:
            raise Error("max_new_tokens is negative")
        try:
            batch = self._idle_batches.pop()
        except IndexError:
            batch = Batch(self)
        waiting = enumerate(prompts if max_new_tokens > 0 else ())
        going: dict[int, int] = {}  # The prompts' numbers, by sequence.
        failures: list[Error] = []
        try:
            while True:
                while len(going) < self.decoder.sequences and (entry := next(waiting, None)):
                    sequence = batch.open(max_new_tokens=max_new_tokens, seed=seed + entry[0], **sampling)
                    going[sequence] = entry[0]
                    try:
                        self._begin(batch, sequence, entry[1], start_tokens)
                    except Error as error:
                        failures.append(Error(f"prompt {going.pop(sequence)}: {error}", error.status))
                        batch.close(sequence)
                if not going:
                    break
                try:
                    tokens = batch.step(list(going))
                except Error as error:
                    tokens = error.tokens
                    first = next(going[token.sequence] for token in tokens if token.ending == "failed")
                    failures.append(Error(f"prompt {first}: {error}", error.status))
                for sequence, token, ending in tokens:
                    if ending != "failed":
                        yield going[sequence], token
                    if ending is not None:
                        del going[sequence]
                        batch.close(sequence)
        finally:
            for sequence in going:
                batch.close(sequence)
            self._idle_batches.append(batch)
        if failures:
            raise failures[0]

    def _begin(self, batch: Batch, sequence: int, prompt: Any, start_tokens: Sequence[int] | None) -> None:
        if self.decoder is not None and self.decoder.source_shape:
            batch.encode(sequence, prompt)
            prompt = self.decoder.start_tokens if start_tokens is None else start_tokens
        batch.append(sequence, prompt)
        if not batch.tokens(sequence):
            raise Error("it has no tokens to continue")

    def cancel(self) -> None:
        """From another thread: makes each run in progress raise an error, at its next iteration of a loop."""
        for context in list(self._contexts):
            _cancel(context)

    def _take_context(self) -> c_void_p:
        try:
            return self._idle.pop()
        except IndexError:
            context = c_void_p()
            _check(_context_create(self._model, context))
            self._contexts.append(context)
            _check(_set_limits(context, *self._limits))
            _check(_seed(context, next(self._seeds) % 2**64))
            return context
