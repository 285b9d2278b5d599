#!/usr/bin/env bash
# wheel.sh BUILD_FOLDER [torch]: makes the wheel, installs it in a new virtual environment, and runs the package's tests
# there. With "torch" it also installs PyTorch, which is large, and tests the back end for torch.compile.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
if [[ ${VIRTUAL_ENV:-} != *weft-tests* && ${2:-} != torch ]]; then
  echo "This installs from PyPI, so it runs only under ./build.sh test."
  exit 77
fi
build=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
wheel=$("$here/../../packaging/wheel.sh" "$build" "$work")
cd "$work"
python3 -m venv "an environment"
unset VIRTUAL_ENV WEFT_PROGRAM PYTHONPATH
python=$PWD/an\ environment/bin/python
install() { "$python" -m pip install --quiet --disable-pip-version-check --no-compile "$@"; }
install "${wheel}[${2:-onnxruntime}]" onnx
"an environment/bin/weft" --version | grep '^weft '
export ORT_DISABLE_TELEMETRY=1
if [[ ${2:-} == torch ]]; then
  install torchvision transformers
  "$python" "$here/torch_test.py"
  "$python" "$here/../docs/guides_test.py" "$build/bin/weft" "$here/../../docs/pytorch.md"
  "$python" "$here/../bench/hosts.py" torch resnet50 bert vit --seconds 0
else
  "$python" "$here/package_test.py"
  [[ ${WEFT_PROVIDER:-1} == 0 ]] || "$python" "$here/provider_test.py"
fi
