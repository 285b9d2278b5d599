"""Compiles a model into a library in the cache, and loads that."""

import shlex
import sys
import tempfile
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, Unpack

from weft import _command
from weft._operations import call
from weft._options import Data, Options, Source


class Model(Protocol):
    """A loaded model: the `Model` of an export's Python bindings, which docs/deploying.md describes."""

    device: str
    inputs: Sequence[Any]
    outputs: Sequence[Any]

    def run(self, inputs: Mapping[str, Any], *, stream: int | None = None) -> list[Any]: ...

    def generate(self, prompts: Iterable[Any], *, max_new_tokens: int, **options: Any) -> list[list[int]]: ...

    def stream(self, prompts: Iterable[Any], *, max_new_tokens: int, **options: Any) -> Iterator[tuple[int, int]]: ...


def _load(folder: Path, name: str) -> Any:
    if name not in sys.modules:
        module = types.ModuleType(name)
        module.__file__ = str(folder / f"{name}.py")
        # An import would leave bytecode in the cache.
        exec(Path(module.__file__).read_text(encoding="utf-8"), vars(module))
        sys.modules[name] = module
    return sys.modules[name]


def compile(
    model: Source,
    *,
    budget: float | str | None = None,
    data: Data | None = None,
    tolerance: float | None = None,
    reference: str | None = None,
    gpu: int = 0,
    **options: Unpack[Options],
) -> Model:
    """Compiles the model, checks it on `data` or on random inputs, and loads it. A second call loads it from the cache.

    With a `budget`, in seconds or as "5m", it first tunes for at most that long.
    """
    if options.get("save") is not None:
        raise TypeError("compile saves no project: make one with weft.tune(model, save=...), and compile that")
    if gpu and not options.get("workers"):
        options["workers"] = [shlex.join([_command.program(), "worker", "--gpu", str(gpu)])]
    with tempfile.TemporaryDirectory(prefix="weft-") as spare:
        library = call(
            "compile", model, options, budget=budget, data=data, tolerance=tolerance, reference=reference, output=spare
        )
        folder, name = Path(library["folder"]), library["name"]
        bindings = _load(folder, name)
        loaded: Model = bindings.Model(folder / f"{name}.weights", gpu=gpu, threads=options.get("threads") or 0)
        return loaded


def provider_library() -> str:
    """The path to give to `onnxruntime.register_execution_provider_library("weft", ...)`."""
    path = Path(_command.program()).resolve().parents[1] / "lib" / "weft" / "libonnxruntime_providers_weft.so"
    if not path.exists():
        raise _command.Error(f"{path} is missing: this Weft was built without the provider for ONNX Runtime")
    return str(path)
