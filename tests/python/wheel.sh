#!/usr/bin/env bash
# wheel.sh BUILD_FOLDER [torch]: makes the wheel, installs it in a new virtual environment, and runs the package's tests
# there. With "torch" it also installs PyTorch, which is large, and tests the back end for torch.compile.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
if [[ ${VIRTUAL_ENV:-} != *weft-tests* && ${2:-} != torch ]]; then
  echo "This installs from PyPI, so it runs only under ./build.sh test."
  exit 77
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
wheel=$("$here/../../packaging/wheel.sh" "$1" "$work")
cd "$work"
python3 -m venv "an environment"
unset VIRTUAL_ENV WEFT_PROGRAM PYTHONPATH
"an environment/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "${wheel}[${2:-onnxruntime}]" onnx
"an environment/bin/weft" --version | grep '^weft '
export ORT_DISABLE_TELEMETRY=1
"an environment/bin/python" "$here/${2:-package}_test.py"
[[ -n ${2:-} || ${WEFT_PROVIDER:-1} == 0 ]] || "an environment/bin/python" "$here/provider_test.py"
