#!/bin/sh
# Runs a command with Weft held to what an A100 has: no wgmma, TMA, clusters or dependent launch, and 163 KiB of shared
# memory. It times the sm_80 templates on a newer GPU.
#
#     tests/bench/as_sm80.sh tests/bench/bench.py resnet50 bert_base
set -eu
kernels=$(mktemp -d)
trap 'rm -rf "$kernels"' EXIT
for file in "$(dirname "$0")"/../../resources/kernels/*/*.weft; do
  sed 's/device\.capability/80/g; s/device\.shared_bytes/166912/g' "$file" >"$kernels/${file##*/}"
done
WEFT_KERNELS=$kernels WEFT_CUDA_PDL=0 "$@"
