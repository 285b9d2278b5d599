"""The `weft` command, with this environment's NVRTC and ONNX Runtime."""

import os
import signal
import sys

from weft._command import environment, program


def main() -> None:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(program(), ["weft", *sys.argv[1:]], environment())


if __name__ == "__main__":
    main()
