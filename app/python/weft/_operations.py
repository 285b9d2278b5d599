"""The commands as functions. Each returns what the command prints under --json."""

import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from weft import _command
from weft._options import Data, Location, Options, Source, words_for

Report = dict[str, Any]


def call(verb: str, source: Source, options: Options, *flags: str, tolerated: int = 0, **more: Any) -> Report:
    """A command that prints its report and ends with the status `tolerated` has not failed."""
    with words_for(source, options) as words:
        arguments = [verb, words.source(source), "--json", *flags, *words.options({**options, **more})]
        outcome = _command.run(arguments, options.get("progress", True))
    if outcome.status not in (0, tolerated) or not outcome.output:
        raise outcome.error()
    report: Report = json.loads(outcome.output)
    return report


def inspect(model: Source, **options: Unpack[Options]) -> Report:
    """Lists the inputs, the outputs and the operators, and under "unsupported" all that Weft lacks."""
    return call("inspect", model, options, tolerated=3)


def explain(model: Source, *, data: Data | None = None, **options: Unpack[Options]) -> Report:
    """Gives the fusion groups, their kernels, and the reason for each boundary."""
    return call("explain", model, options, data=data)


def tune(
    model: Source,
    *,
    budget: float | str | None = None,
    data: Data | None = None,
    kernels: Sequence[str] = (),
    **options: Unpack[Options],
) -> Report:
    """Searches for fast schedules, for `budget` seconds or until more is unlikely to help. The cache keeps them."""
    return call("tune", model, options, budget=budget, data=data, kernels=kernels)


def verify(
    model: Source,
    *,
    data: Data | None = None,
    tolerance: float | None = None,
    reference: str | None = None,
    trace: bool = False,
    **options: Unpack[Options],
) -> Report:
    """Compares the outputs with a reference. A difference raises nothing: see the report's "passed"."""
    flags = ["--trace"] if trace else []
    return call("verify", model, options, *flags, tolerated=1, data=data, tolerance=tolerance, reference=reference)


def bench(model: Source, *, baselines: bool = False, label: str | None = None, **options: Unpack[Options]) -> Report:
    """Times the model and each of its kernels."""
    return call("bench", model, options, *(["--baselines"] if baselines else []), label=label)


def quantise(
    model: Source,
    output: Location | None = None,
    *,
    to: str | None = None,
    max_error: float | None = None,
    keep_float: Sequence[str] = (),
    ranges: str | None = None,
    percentile: float | None = None,
    smoothing: bool = True,
    block: int | None = None,
    samples: int | None = None,
    survey: bool = False,
    budget: float | str | None = None,
    **options: Unpack[Options],
) -> Report:
    """Makes an "int8", "fp8" or "int4" model from the inputs `calibrate`, as the ONNX file `output` or in `save`."""
    flags = ["--no-smoothing"] * (not smoothing) + ["--survey"] * survey
    how = {"to": to, "ranges": ranges, "percentile": percentile, "block": block, "samples": samples}
    more: dict[str, Any] = {"output": output, "max_error": max_error, "keep_float": keep_float, "budget": budget, **how}
    return call("quantise", model, options, *flags, **more)


def export(
    model: Source,
    folder: Location,
    *,
    name: str | None = None,
    data: Data | None = None,
    tolerance: float | None = None,
    reference: str | None = None,
    triton: bool = False,
    weights_only: bool = False,
    **options: Unpack[Options],
) -> Report:
    """Builds a C library with its header and bindings in `folder`, and checks it. `target` may be a list."""
    flags = ["--triton"] * triton + ["--weights-only"] * weights_only
    return call(
        "export", model, options, *flags, output=folder, name=name, data=data, tolerance=tolerance, reference=reference
    )


def sample(name: str) -> Path:
    """The file of a built-in model: "convnet" or "transformer"."""
    outcome = _command.run(["sample", "--", name], progress=False)
    if outcome.status != 0:
        raise outcome.error()
    return Path(outcome.output.removesuffix("\n"))


def open_workbench(source: Location) -> subprocess.Popen[bytes]:
    """Opens a project or a model in the workbench, which is installed apart from this package, and returns at once."""
    places = os.pathsep.join([os.path.dirname(_command.program()), os.environ.get("PATH", os.defpath)])
    workbench = shutil.which("weft-workbench", path=places)
    if workbench is None:
        raise _command.Error("weft-workbench is not on the PATH. It comes in Weft's Debian package and in its archive")
    return subprocess.Popen([workbench, os.path.abspath(source)], env=_command.environment(), start_new_session=True)
