"""A language model's sequences."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Iterable, Sequence
from ctypes import POINTER, c_int32, c_int64, c_size_t, c_void_p
from typing import Any, NamedTuple, Protocol

import numpy as np
from c_interface import (
    _WRONG_TYPE,
    Error,
    _batch_cache_bytes,
    _batch_create,
    _batch_destroy,
    _check,
    _decoder,
    _Sampling,
    _sequence_append,
    _sequence_close,
    _sequence_encode,
    _sequence_open,
    _sequence_prefill,
    _sequence_rewind,
    _sequence_tokens,
    _step,
)
from ports import _DECODER


class Token(NamedTuple):
    """A sequence's new token. `ending` is None, "stop_token", "max_new_tokens", or "failed" if there is no token."""

    sequence: int
    token: int
    ending: str | None


def _ids(tokens: Iterable[int]) -> Any:
    try:
        values = [operator.index(token) for token in tokens]
    except TypeError:
        raise Error("tokens must be a list of integers", _WRONG_TYPE) from None
    for value in values:
        if not -(2**31) <= value < 2**31:
            raise Error(f"the token {value} is outside the vocabulary, 0..{_decoder.contents.vocabulary - 1}")
    return (c_int32 * len(values))(*values)


class _Loaded(Protocol):
    """A `Model`."""

    _model: c_void_p


class Batch:
    """A language model's sequences with their caches, for one thread at a time. The header describes each call."""

    def __init__(self, model: _Loaded, max_cache_bytes: int = 0) -> None:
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
        if _DECODER is None or _DECODER.source_dtype == "int32":
            values = np.array(_ids(source), np.int32)
        else:
            values = np.ascontiguousarray(source, np.float32)
            if values.shape != _DECODER.source_shape:
                raise Error(f"the source has shape {values.shape}, but the encoder takes {_DECODER.source_shape}", 3)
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
