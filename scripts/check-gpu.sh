#!/usr/bin/env bash
# Usage: check-gpu.sh WHEEL [ARGUMENT...]
# Tests a wheel on this machine's GPU, and races it against eager PyTorch and Inductor. The arguments
# go to benchmarks/gpu.py. PYTHON must have PyTorch and the models' libraries, and is not changed.
set -euo pipefail

wheel=$(realpath "${1:?Usage: check-gpu.sh WHEEL [ARGUMENT...]}")
python=${PYTHON:-python3}
cd "$(dirname "$0")/.."
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

"$python" -m pip install --quiet --no-deps --no-index --target "$folder" "$wheel"
PYTHONPATH=$folder:$PWD "$python" -m benchmarks.gpu "${@:2}"
