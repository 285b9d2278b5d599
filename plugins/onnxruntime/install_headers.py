"""Installs ONNX Runtime's headers from conda-forge in the folder that is named. It needs `py-rattler`, and no conda.

The provider is built against the oldest release that has all it calls, and loads in every later one.
"""

import asyncio
import os
import sys

import rattler

PACKAGE = "onnxruntime-cpp ==1.24.2 *cpu"


async def install(folder: str) -> None:
    # The headers are the same on every platform, and the package's own library and its dependencies are not used.
    (records,) = await rattler.Gateway().query(["conda-forge"], ["linux-64"], [PACKAGE], recursive=False)
    if not records:
        sys.exit(f"conda-forge has no {PACKAGE}")
    await rattler.install(records[:1], folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(os.path.abspath(sys.argv[1])))
    os._exit(0)  # One of rattler's threads may still hold the interpreter's lock, and would abort its shutdown.
