#!/usr/bin/env bash
# run.sh BUILD_FOLDER [TEST...]: installs Triton's server and client, downloads the models, and runs the tests in a
# network namespace that has only loopback. `./build.sh test-triton` runs this.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
WEFT_PROGRAM=$(realpath "$1/bin/weft")
shift
VIRTUAL_ENV=${WEFT_TRITON_ENV:-${XDG_CACHE_HOME:-$HOME/.cache}/weft-triton-$(sha256sum <"$here/requirements.txt" | cut -c1-12)}
export WEFT_PROGRAM VIRTUAL_ENV PATH=$VIRTUAL_ENV/bin:$PATH PYTHONPATH=$here/../../app/python ORT_DISABLE_TELEMETRY=1
if [[ ! -f $VIRTUAL_ENV/complete ]]; then
  python3 -m venv "$VIRTUAL_ENV"
  pip=("$VIRTUAL_ENV/bin/pip" install --quiet --disable-pip-version-check --no-compile)
  "${pip[@]}" --requirement "$here/requirements.txt"
  # Only its tritonserver is used, which needs none of the Python packages that it asks for.
  "${pip[@]}" --no-deps nvidia-pytriton==0.7.0
  touch "$VIRTUAL_ENV/complete"
fi
cd "$here"
python models.py
(($#)) || set -- serving_test streaming_test
HF_HUB_OFFLINE=1 exec unshare --user --map-root-user --net \
  bash -c 'PATH=$PATH:/usr/sbin ip link set lo up && exec python "$@"' bash -m unittest --verbose "$@"
