"""The loaded model."""

from __future__ import annotations

import copy
import ctypes
import itertools
import os
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from ctypes import c_char_p, c_int64, c_void_p
from typing import Any

from arrays import _borrow, _empty, _is_torch, _room, _shaped
from batch import Batch
from c_interface import (
    _TOO_SMALL,
    Error,
    _cancel,
    _check,
    _context_create,
    _context_destroy,
    _fetch,
    _function,
    _model_create,
    _model_destroy,
    _Options,
    _output_is_found,
    _output_shape,
    _Result,
    _run,
    _run_into,
    _seed,
    _set_limits,
    _Tensor,
)
from ports import _DECODER, _INPUTS, _OUTPUTS, Decoder, Port
from torch_calls import _torch_call, _torch_stream, _TorchCall


def _release(model: c_void_p, contexts: list[c_void_p]) -> None:
    while contexts:
        _context_destroy(contexts.pop())
    _model_destroy(model)


class _Owner:
    """Frees a model and its contexts when the last `Model` that shares them, by being a copy, is gone."""

    def __init__(self, model: c_void_p, contexts: list[c_void_p]) -> None:
        # Not at exit, when a daemon thread may still be running it.
        weakref.finalize(self, _release, model, contexts).atexit = False


class Model:
    """The loaded model. Any number of threads may run it at once."""

    device: str = _function("device", c_char_p)().decode()
    inputs: Sequence[Port] = _INPUTS
    outputs: Sequence[Port] = _OUTPUTS
    decoder: Decoder | None = _DECODER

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
