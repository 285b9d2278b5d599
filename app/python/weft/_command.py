"""Runs the `weft` program, which does all the work."""

import os
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple


class Error(RuntimeError):
    """A refusal or a failure, with the command line's message, and its exit status as `status`."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class UnsupportedError(Error):
    """The model is valid, and needs something that Weft lacks."""


class Outcome(NamedTuple):
    status: int
    output: str
    complaint: str

    def error(self) -> Error:
        kind = UnsupportedError if self.status == 3 else Error
        return kind(self.complaint or f"weft ended with status {self.status}", self.status)


def program() -> str:
    """The one in this package, unless WEFT_PROGRAM names another."""
    path = os.environ.get("WEFT_PROGRAM") or str(Path(__file__).parent / "bin" / "weft")
    if not os.access(path, os.X_OK):
        raise Error(f"{path} is missing. Install the package with pip, or set WEFT_PROGRAM to a built `weft`")
    return path


def environment() -> dict[str, str]:
    """Weft looks for NVRTC and ONNX Runtime in the active environment, and this one need not have been activated."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    return {**os.environ, "VIRTUAL_ENV": sys.prefix, "PATH": path}


def _relay(lines: Iterable[str], progress: bool) -> tuple[str, list[str]]:
    """Shows progress and notes as they come. Returns the error, which is the last thing printed, and the warnings."""
    complaint = ""
    cautions = []
    for line in lines:
        if line.startswith("weft: warning: "):
            cautions.append(line.removeprefix("weft: warning: ").rstrip())
        elif complaint or line.startswith(("weft: error: ", "weft: internal error: ")):
            complaint += line.removeprefix("weft: ").removeprefix("error: ")
        elif progress and not line.startswith("weft: note: saved "):
            print(line, end="", file=sys.stderr, flush=True)
    return complaint.rstrip(), cautions


def run(words: Sequence[str], progress: bool) -> Outcome:
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output,
        subprocess.Popen(
            [program(), *words],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            env=environment(),
            encoding="utf-8",
            errors="replace",
            # It must get Ctrl-C exactly once, in a notebook too: a second would not let it save its work.
            process_group=0,
        ) as process,
    ):
        try:
            complaint, cautions = _relay(process.stderr or (), progress)
        except BaseException:
            process.send_signal(signal.SIGINT)
            process.communicate()
            raise
        status = process.wait()
        for caution in cautions:
            warnings.warn(caution, stacklevel=4)
        output.seek(0)
        return Outcome(status, output.read(), complaint)
