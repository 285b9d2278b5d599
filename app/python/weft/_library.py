"""Compiles a model into a library in the cache, and loads that."""

import contextlib
import hashlib
import json
import os
import shlex
import sys
import tempfile
import types
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, Unpack

from weft import _command
from weft._operations import Report, call
from weft._options import Data, Options, Source, words_for


class Model(Protocol):
    """A loaded model: the `Model` of an export's Python bindings, which docs/deploying.md describes."""

    device: str
    inputs: Sequence[Any]
    outputs: Sequence[Any]

    def run(self, inputs: Mapping[str, Any], *, stream: int | None = None) -> list[Any]: ...


def _name_of(explained: Report, budget: object, check: object) -> str:
    """Stands for all that decides the library. A tuned one is not tuned again, whatever the search has found since."""
    schedules = [kernel["schedule"] for kernel in explained["kernels"]]
    program = os.stat(_command.program())
    facts = [explained["library_key"], budget or schedules, check, program.st_size, program.st_mtime_ns]
    return "model_" + hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


def _files_of(name: str) -> list[str]:
    return [f"lib{name}.so", f"{name}.weights", f"{name}.py"]


def _folder_for(options: Options, stack: contextlib.ExitStack) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "weft")
    folder = Path(options.get("cache") or default, "libraries").absolute()
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else Path(stack.enter_context(tempfile.TemporaryDirectory()))


def _take(folder: Path, name: str) -> bool:
    """Whether the library is there. It then counts as just used, for the cache's pruning."""
    try:
        for file in _files_of(name):
            os.utime(folder / file)
    except OSError:
        return False
    return True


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
    where = Options(workers=options.get("workers"), cache=options.get("cache"), progress=options.get("progress", True))
    with contextlib.ExitStack() as stack:
        words = stack.enter_context(words_for(model, options))
        # The later commands take the settings and the decisions from this, so calibration runs once.
        project = options["save"] = words.folder / "model.weftproj"
        name = _name_of(call("explain", words.source(model), options, data=data), budget, [tolerance, reference])
        folder = _folder_for(options, stack)
        if not _take(folder, name):
            if budget:
                call("tune", project, {**where, "save": project}, budget=budget, data=data)
            staging = stack.enter_context(tempfile.TemporaryDirectory(dir=folder))
            call(
                "export", project, where, output=staging, name=name, data=data, tolerance=tolerance, reference=reference
            )
            for file in _files_of(name):
                os.replace(Path(staging, file), folder / file)
        bindings = _load(folder, name)
        loaded: Model = bindings.Model(folder / f"{name}.weights", gpu=gpu, threads=options.get("threads") or 0)
        return loaded
