#!/usr/bin/env bash
# Checks and times each step of docs/matmul-tutorial.md on a Hopper GPU, and then Weft's own templates.
# It needs `weft` on the PATH.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../../plugins/tutorial"
cache=$(mktemp -d)
trap 'rm -rf "$cache"' EXIT
model=(matmul.onnx --target cuda --cache "$cache" --kernel matmul)
show() { weft explain "${model[@]}" "${@:2}" | awk -v wanted="^  $1" '$0 ~ wanted && / measured /'; }

for step in step1_naive step2_tiled step3_mma "step4_pipelined stages="{2,3,4} step5_wgmma; do
  weft tune "${model[@]}" --plugin steps.weft --schedule "$step" >/dev/null
  show "$step" --plugin steps.weft
done
weft tune "${model[@]}" --budget 4s >/dev/null
show matmul_
