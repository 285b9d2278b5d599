"""What the model takes and gives, as the library describes it."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_size_t
from typing import NamedTuple

from c_interface import _TYPES, _decoder, _function, _Port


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


def _describe_decoder() -> Decoder | None:
    if not _decoder:
        return None
    x = _decoder.contents
    source = tuple(x.source_shape[: x.source_rank]), _TYPES[x.source_type][0]
    return Decoder(x.context, x.sequences, x.vocabulary, *source, tuple(x.start_tokens[: x.start_count]))


_INPUTS = tuple(_ports("input"))
_OUTPUTS = tuple(_ports("output"))
_DECODER = _describe_decoder()
