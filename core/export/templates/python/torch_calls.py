"""Prepares calls on PyTorch tensors once for each set of shapes, since a GPU would otherwise wait for Python."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from ctypes import c_int64
from typing import Any

from c_interface import _DEVICE, _HOST, _TYPE_OF_NAME, Error, _check, _output_is_found, _output_shape, _Tensor
from ports import _OUTPUTS

_MEMORY_OF_TORCH = {"cpu": _HOST, "cuda": _DEVICE}


class _TorchCall:
    """A run's arguments for PyTorch tensors of given shapes, types and devices, but for their addresses."""

    def __init__(self, *inputs: tuple[Any, Any, Any]) -> None:
        torch = sys.modules["torch"]
        self.device = max((device for _, _, device in inputs), key=lambda device: bool(device.type == "cuda"))
        self.on_gpu = self.device.type == "cuda"
        self.inputs = self._describe(inputs)
        outputs = []
        for index, port in enumerate(_OUTPUTS):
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
    if any(map(_output_is_found, range(len(_OUTPUTS)))):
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
