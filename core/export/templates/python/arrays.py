"""Hands callers' arrays to the library: NumPy's directly, and the others through DLPack."""

from __future__ import annotations

import ctypes
import functools
import importlib
import math
import sys
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from types import SimpleNamespace
from typing import Any

import numpy as np
from c_interface import _DEVICE, _HOST, _TYPE_OF_NAME, _TYPES, _WRONG_TYPE, Error, _Result, _Tensor
from ports import Port

_TYPE_OF_DLPACK = {(code, bits, 1): number for number, (_, code, bits) in enumerate(_TYPES)}
# DLPack's CPU, CUDA, pinned and managed memory.
_MEMORY_OF_DLPACK = {1: _HOST, 2: _DEVICE, 3: _HOST, 13: _DEVICE}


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


_capsule_name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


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
