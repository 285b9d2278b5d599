#!/usr/bin/env bash
# wheel.sh BUILD_FOLDER FOLDER [PIP_OPTION...]: packs the `weft` that is built there into a wheel, and prints its path.
set -euo pipefail
build=$(realpath "$1") folder=$2
shift 2
python=${VIRTUAL_ENV:-$build/wheel-tools}/bin/python
[[ -x $python ]] || python3 -m venv "$build/wheel-tools"
mkdir -p "$folder"
rm -f "$folder"/weft_compiler-*.whl
"$python" -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir "$folder" \
  --config-settings "cmake.define.WEFT_BUILD=$build" "$@" "$(dirname "${BASH_SOURCE[0]}")/.."
ls "$folder"/weft_compiler-*.whl
