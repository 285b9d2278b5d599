"""Python's values as the command line's words."""

import contextlib
import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypedDict

import numpy as np

Location = str | os.PathLike[str]
Extent = int | str | tuple[int, int] | tuple[int, int, int]
"""A size, a range as (min, max), or (min, typical, max). A string is as on the command line: "1..32@8"."""
Data = Location | Mapping[str, Any]
"""A folder or an .npz archive, or arrays by the names of inputs and of expected outputs."""


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


Source = Location | ModelProto
"""An ONNX file, a .weftproj project, or an `onnx.ModelProto` that holds its weights."""


class Options(TypedDict, total=False):
    """What all functions take. docs/command-line.md describes the option of the same name."""

    target: str | Sequence[str] | None
    precision: str | None
    threads: int | None
    dims: Mapping[str, Extent] | None
    shapes: Mapping[str, Sequence[Extent]] | None
    bind: Mapping[str, Any] | None
    cut: Sequence[str] | None
    context: int | None
    sequences: int | None
    plugins: Sequence[Location] | None
    calibrate: Data | None
    keep_fp32: Sequence[str] | None
    split: Sequence[str] | None
    fuse: Sequence[str] | None
    pins: Mapping[str, str] | None
    workers: Sequence[str] | None
    cache: Location | None
    save: Location | None
    progress: bool


def _extent(extent: Extent) -> str:
    if not isinstance(extent, tuple | list):
        return str(extent)
    if len(extent) not in (2, 3):
        raise ValueError(f"a range is (min, max) or (min, typical, max), not {extent}")
    return f"{extent[0]}..{extent[-1]}" + (f"@{extent[1]}" if len(extent) == 3 else "")


class Words:
    """Builds a command's arguments. What is in memory goes to files in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._count = 0

    def source(self, source: Source) -> str:
        if isinstance(source, str | os.PathLike):
            return os.path.abspath(source)
        path = self.folder / "model.onnx"
        path.write_bytes(source.SerializeToString())
        return str(path)

    def options(self, options: Mapping[str, Any]) -> list[str]:
        """Joins each value to its option, so that none can pass for an option itself."""
        return [
            f"--{flag}={value}"
            for name, given in options.items()
            if given is not None and name != "progress"
            for flag, value in self._pairs(name, given)
        ]

    def _pairs(self, name: str, given: Any) -> list[tuple[str, object]]:
        match name:
            case "dims":
                return [("dim", f"{dimension}={_extent(extent)}") for dimension, extent in given.items()]
            case "shapes":
                return [(name, f"'{key}':{'x'.join(map(_extent, shape)) or 'scalar'}") for key, shape in given.items()]
            case "bind":
                return [(name, f"{key}={self._array(values)}") for key, values in given.items()]
            case "pins":
                return [("pin", f"{kernel}={schedule}") for kernel, schedule in given.items()]
            case "target":
                return [(name, target) for target in ([given] if isinstance(given, str) else given)]
            case "data" | "calibrate":
                return [(name, self._data(given))]
            case "cut" | "split" | "fuse" | "keep_fp32" | "keep_float" | "plugins" | "workers" | "kernels":
                flag = name.replace("_", "-").removesuffix("s")
                return [(flag, item) for item in ([given] if isinstance(given, str | os.PathLike) else given)]
        return [(name.replace("_", "-"), given)]

    def _new_file(self, extension: str) -> Path:
        self._count += 1
        return self.folder / f"{self._count}{extension}"

    def _array(self, values: Any) -> object:
        if isinstance(values, str | os.PathLike):
            return values
        if not hasattr(values, "dtype"):
            # As typed values, these take the input's own type.
            return "[" + ",".join(map(str, np.ravel(values).tolist())) + "]"
        path = self._new_file(".npy")
        np.save(path, values)
        return path

    def _data(self, data: Data) -> object:
        if not isinstance(data, Mapping):
            return data
        path = self._new_file(".npz")
        # numpy.savez would take an input called `file` for its own parameter.
        with zipfile.ZipFile(path, "w") as archive:
            for name, values in data.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, values)
        return path


@contextlib.contextmanager
def words_for(source: Source, options: Options) -> Iterator[Words]:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"unknown options {sorted(unknown)}; there are {sorted(Options.__optional_keys__)}")
    if options.get("save") is not None and not isinstance(source, str | os.PathLike):
        raise ValueError("a project refers to its model's file, so save the model first and pass its path")
    with tempfile.TemporaryDirectory(prefix="weft-") as folder:
        yield Words(Path(folder))
