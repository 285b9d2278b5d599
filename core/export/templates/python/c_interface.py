"""The library's C interface, as its header declares it."""

from __future__ import annotations

import ctypes
import os
from ctypes import POINTER, c_char_p, c_float, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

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


class Error(RuntimeError):
    """A refusal, with the `weft_status` of the header as `status`."""

    def __init__(self, message: str, status: int = _INVALID_ARGUMENT) -> None:
        super().__init__(message)
        self.status = status
        self.tokens: Any = None  # What `generate` or `step` would have returned, had no sequence failed.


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


def _check(status: int) -> None:
    if status != 0:
        raise Error(_last_error().decode(errors="replace"), status)
